"""Pickles of frozen contractions, today's and those of every earlier version."""

import copy
import pickle
from pathlib import Path

import numpy as np
import opt_einsum
import pytest
from equations.programs import Program
from networks import dense

import fiberfuse as ff
from fiberfuse.frozen import PICKLE_VERSION

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "frozen_version1.pickle"


def fixture_operands():
    f = ff.SparseTensor.from_dense(np.arange(25.0).reshape(5, 5) % 3)
    t = ff.SparseTensor.from_coo([[0, 1, 1], [2, 0, 1]], [1.0, -2.0, 3.0], (2, 3), layout="csc")
    return f, t, np.array([1.0, 2.0, 4.0])


def fixture_source():
    """What the stored pickle was made from. That file is never written again."""
    f, t, w = fixture_operands()
    text = "r(i,a) = f(i,a) + 1/2 t(i,b) f(b,a) w(a); e = r(i,a) t(i,a)"
    spaces = {"i": slice(0, 2), "ab": slice(2, 5)}
    return ff.freeze(text, f, t, w, spaces=spaces, outputs=("r", "e"), onto=(t, None))


@pytest.mark.parametrize(
    "load",
    [
        lambda: pickle.loads(VERSION_1.read_bytes()),
        lambda: pickle.loads(pickle.dumps(fixture_source())),
        lambda: copy.deepcopy(fixture_source()),
    ],
    ids=["stored", "pickled", "copied"],
)
def test_options_and_patterns_survive(load):
    f, t, w = fixture_operands()
    r, e = load()(f.data, t.data, w)
    expected = dense(f)[:2, 2:] + dense(t) @ dense(f)[2:, 2:] * w / 2
    np.testing.assert_array_equal(r, expected[tuple(t.coords)])
    np.testing.assert_array_equal(e, [(expected * dense(t)).sum()])


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(seed):
    program = Program(seed, ["float32", "complex128", "int64"][seed % 3])
    frozen = ff.freeze(program.text, program.operands, spaces=program.spaces, outputs=program.names)
    loaded = pickle.loads(pickle.dumps(frozen, 2 + seed % 4))
    # The original's patterns must describe the copy's values.
    pairs = zip(frozen.pattern, loaded(program.operands), strict=True)
    program.assert_close([pattern.with_data(x) for pattern, x in pairs], program.expected())
    assert loaded.dtype == program.dtype


@pytest.mark.parametrize(
    "optimize", [[(1, 2), (0, 1)], "optimal", lambda *args: opt_einsum.paths.greedy(*args)]
)
def test_any_choice_of_tree_can_be_pickled(optimize):
    f, _, _ = fixture_operands()
    frozen = pickle.loads(pickle.dumps(ff.freeze("ij,jk,kl->il", f, f, f, optimize=optimize)))
    result = frozen.pattern.with_data(frozen(f.data, f.data, f.data))
    np.testing.assert_array_equal(dense(result), np.linalg.matrix_power(dense(f), 3))


def test_a_pickle_holds_no_values():
    secret = np.float64(0.123456789)
    a = ff.SparseTensor.from_dense(secret * np.eye(3))
    assert secret.tobytes() not in pickle.dumps(ff.freeze("ij,jk->ik", a, dense(a), onto=a))


def test_a_newer_version_is_refused():
    load, (_, state) = fixture_source().__reduce__()
    with pytest.raises(ff.FiberfuseError, match="upgrade"):
        load(PICKLE_VERSION + 1, state)
