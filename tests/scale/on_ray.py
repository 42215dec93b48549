"""The checks behind test_ray.py. They share one cluster, and their outcomes go to a JSON file."""

import json
import os
import signal
import sys
import time
import traceback
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fiberfuse as ff

TRANSFORM = "X(K,i,m) = I(K,u,v) C(u,i) P(v,m)"
TERMS = "X(i) = A(i,j) A(j,k) A(k,i) - 1/2 A(i,j) A(j,k) A(k,l) A(l,i) + A(j,i) A(j,i)"
# Limits that give each of them several slices.
LIMITS = {TRANSFORM: "14MB", TERMS: "5MB"}


def banded(rng, shape, width):
    """Entries near the diagonal, as integrals over local orbitals are."""
    places = np.indices(shape, sparse=True)
    spots = [place / extent for place, extent in zip(places, shape, strict=True)]
    near = sum(abs(spot - spots[0]) for spot in spots[1:]) < width
    return ff.SparseTensor.from_dense(rng.standard_normal(shape) * near)


def integrals():
    rng = np.random.default_rng(0)
    return (
        banded(rng, (400, 100, 100), 0.2),
        banded(rng, (100, 30), 0.1),
        banded(rng, (100, 100), 0.1),
    )


def matrix():
    rng = np.random.default_rng(1)
    return ff.SparseTensor.from_coo(
        rng.integers(3000, size=(2, 30_000)), rng.standard_normal(30_000), (3000, 3000)
    )


def in_slices(text, *operands):
    return ff.contract(text, *operands, executor="ray", memory_limit=LIMITS[text])


def assert_close(found, expected):
    assert_array_equal(found.coords, expected.coords)
    assert_allclose(found.data, expected.data, atol=1e-9)
    assert found.data.flags.writeable
    assert not found.pattern.borrowed


def watched(before):
    """Calls `before(slice, operands)` on the worker ahead of each slice."""
    from fiberfuse import executable

    def run(piece, *operands):
        from fiberfuse.executable import run_slice

        before(piece, operands)
        return run_slice(piece, *operands)

    patch = pytest.MonkeyPatch()
    patch.setattr(executable, "run_slice", run)
    return patch


def without_a_connection_the_error_says_how_to_make_one():
    import ray

    with pytest.raises(ff.FiberfuseError, match=r"ray\.init"):
        ff.contract("i->", np.ones(3), executor="ray")
    assert not ray.is_initialized()


def results_equal_the_local_ones(nodes, folder):
    tensors, a = integrals(), matrix()
    found = in_slices(TRANSFORM, *tensors)
    assert_close(found, ff.contract(TRANSFORM, *tensors))
    reference = np.einsum("Kuv,ui,vm->Kim", *(x.todense() for x in tensors), optimize=True)
    assert_allclose(found.todense(), reference, atol=1e-9)
    assert_close(in_slices(TERMS, a), ff.contract(TERMS, a))
    for options in ({}, {"drop_tol": 1.0}, {"onto": a}):
        expected = ff.contract("ij,jk->ik", a, a, **options)
        assert_close(ff.contract("ij,jk->ik", a, a, executor="ray", **options), expected)
    ones = np.ones((4, 4))
    doubled = ff.contract("Y(i,k) = A(i,j) A(j,k); X(i,k) = 2 Y(i,k)", ones, executor="ray")
    doubled += 1
    assert_array_equal(doubled, 9 * ones)


def tiles_and_packed_operands_give_the_local_results(nodes, folder):
    labels = [np.arange(n) % 2 for n in (4, 70, 70)]
    B = ff.SparseTensor.conserving(labels, "xor", symmetry={(0, 2, 1): 1})
    B.data[:] = np.random.default_rng(2).standard_normal(B.nnz)
    text, e = (
        "v(i,a,j,b) = B(Q,i,a) B(Q,j,b); v(i,a,j,b) v(i,b,j,a) / (e(i) + e(j) + e(a) + e(b))",
        np.arange(1.0, 71),
    )
    assert "tiles" in ff.plan(text, B, e).report.to_dict()
    assert_allclose(ff.contract(text, B, e, executor="ray"), ff.contract(text, B, e))
    square = ff.contract("Qia,Qja->ij", B, B, executor="ray")
    assert_allclose(square.todense(), np.einsum("Qia,Qja->ij", B.todense(), B.todense()), atol=1e-9)


def many_partial_sums_give_the_same_bits_each_time(nodes, folder):
    vectors = {f"v{n}": np.random.default_rng(n).standard_normal(50) * 3.0**n for n in range(20)}
    text = "X(i) = " + " + ".join(f"{name}(i)" for name in vectors)
    first, second = (ff.contract(text, vectors, executor="ray") for _ in "12")
    assert_array_equal(first, second)
    assert_allclose(first, sum(vectors.values()))


def workers_read_their_parts_in_the_object_store(nodes, folder):
    def note(piece, operands):
        import ray

        mappings = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
        store = [[int(n, 16) for n in m[0].split("-")] for m in mappings if "plasma" in " ".join(m)]
        arrays = [array for x in operands for array in (x.data, *x.pattern.arrays)]
        context = ray.get_runtime_context()
        seen = {
            "views": all(any(lo <= a.ctypes.data < hi for lo, hi in store) for a in arrays),
            "entries": [x.nnz for x in operands],
            "threads": piece.threads,
            "node": context.get_node_id(),
        }
        (folder / f"{context.get_task_id()}.json").write_text(json.dumps(seen))

    import ray

    tensors, put = integrals(), []
    patch, real_put = watched(note), ray.put
    patch.setattr(ray, "put", lambda value: put.append(value) or real_put(value))
    try:
        in_slices(TRANSFORM, *tensors)
        seen = [json.loads(path.read_text()) for path in folder.glob("*.json")]
        assert len(seen) >= 4
        assert all(task["views"] and task["threads"] == 1 for task in seen)
        assert len({task["node"] for task in seen}) == 2
        assert sum(task["entries"][0] for task in seen) == tensors[0].nnz
        assert [sum(value is x for value in put) for x in tensors] == [0, 1, 1]
        for path in folder.glob("*.json"):
            path.unlink()
        # No node has five CPUs, and the larger one has two.
        ff.contract("ij->i", matrix(), executor="ray", threads=5)
        assert {json.loads(p.read_text())["threads"] for p in folder.glob("*.json")} == {2}
    finally:
        patch.undo()


def a_killed_worker_s_slices_count_once(nodes, folder):
    for number, (text, operands) in enumerate([(TRANSFORM, integrals()), (TERMS, [matrix()])]):
        expected = in_slices(text, *operands)
        marks = folder / str(number)
        marks.mkdir()

        def die_at_the_third(piece, operands, marks=marks):
            (marks / f"{os.getpid()}-{time.monotonic_ns()}").touch()
            if len(list(marks.iterdir())) >= 3 and not (marks / "killed").exists():
                (marks / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)

        patch = watched(die_at_the_third)
        try:
            found = in_slices(text, *operands)
        finally:
            patch.undo()
        assert (marks / "killed").exists()
        assert_array_equal(found.data, expected.data)
        assert_close(found, ff.contract(text, *operands))


def tensors_plans_and_frozen_contractions_work_in_users_tasks(nodes, folder):
    import ray

    @ray.remote(num_cpus=2)
    def square(a, plan, frozen):
        from fiberfuse.runtime.threads import default_threads

        by_call = ff.contract("ij,jk->ik", a, a)
        return (
            by_call,
            plan(a, a),
            frozen.pattern.with_data(frozen(a.data, a.data)),
            default_threads(),
        )

    a = matrix()
    made = [make("ij,jk->ik", a, a) for make in (ff.plan, ff.freeze)]
    *results, threads = ray.get(square.remote(ray.put(a), *made))
    expected = (a.to_scipy() @ a.to_scipy()).toarray()
    for result in results:
        assert_allclose(result.todense(), expected, atol=1e-12)
    assert threads == 2


def a_block_too_large_for_a_worker_is_done_in_halves(nodes, folder):
    def refuse(piece, operands):
        if operands[0].shape[0] > 1000:
            raise ff.errors.MemoryLimitError("too large")

    a, patch = matrix(), watched(refuse)
    try:
        found = ff.contract("ij->i", a, executor="ray")
    finally:
        patch.undo()
    assert_close(found, ff.contract("ij->i", a))


def a_lost_node_s_slices_count_once(nodes, folder):
    from concurrent.futures import ThreadPoolExecutor

    import ray

    (worker,) = nodes.worker_nodes
    doomed, a = worker.node_id, matrix()

    def stall_on_the_doomed_node(piece, operands):
        if ray.get_runtime_context().get_node_id() == doomed:
            (folder / "running").touch()
            time.sleep(60)
        deadline = time.monotonic() + 20
        while not (folder / "running").exists() and time.monotonic() < deadline:
            time.sleep(0.05)

    patch = watched(stall_on_the_doomed_node)
    try:
        with ThreadPoolExecutor(1) as pool:
            call = pool.submit(in_slices, TERMS, a)
            while not (folder / "running").exists():
                assert not call.done()
                time.sleep(0.05)
            nodes.remove_node(worker, allow_graceful=False)
            found = call.result()
    finally:
        patch.undo()
    assert_close(found, ff.contract(TERMS, a))


CHECKS = [
    results_equal_the_local_ones,
    tiles_and_packed_operands_give_the_local_results,
    many_partial_sums_give_the_same_bits_each_time,
    workers_read_their_parts_in_the_object_store,
    a_killed_worker_s_slices_count_once,
    tensors_plans_and_frozen_contractions_work_in_users_tasks,
    a_block_too_large_for_a_worker_is_done_in_halves,
    a_lost_node_s_slices_count_once,
]


def main(folder):
    import loopback  # beside this file, which runs as a script

    outcomes = {}

    def record(check, *arguments):
        try:
            check(*arguments)
            outcomes[check.__name__] = "passed"
        except (Exception, pytest.fail.Exception):
            outcomes[check.__name__] = traceback.format_exc()
        (folder / "outcomes.json").write_text(json.dumps(outcomes))

    loopback.enter()
    record(without_a_connection_the_error_says_how_to_make_one)
    # So that a lost node is noticed in seconds.
    health = {"health_check_period_ms": 1000, "health_check_failure_threshold": 3}
    with loopback.cluster(num_cpus=1, _system_config=health) as nodes:
        nodes.add_node(num_cpus=2)
        nodes.wait_for_nodes()
        for check in CHECKS:
            (folder / check.__name__).mkdir()
            record(check, nodes, folder / check.__name__)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
