"""Random tensor networks, NumPy's answer to them, and the parts of the engine that ran."""

import string

import numpy as np

import fiberfuse as ff
from fiberfuse.kernels.nest import spec as nest_spec
from fiberfuse.methods.nest.routine import NestRoutine

DTYPES = [
    *("float64", "float64", "float32", "complex128", "complex64"),
    *("int64", "int8", "uint16", "bool"),
]


def random_values(rng, shape, dtype):
    """Small whole numbers, whose sums are exact in any order."""
    values = rng.integers(-3, 4, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.integers(-3, 4, shape)
    return np.asarray(values).astype(dtype)


def random_array(rng, shape, dtype):
    """A dense operand with permuted, stepped, reversed or broadcast strides."""
    order = rng.permutation(len(shape))
    steps = rng.choice([1, 1, 1, 2, -1], len(shape))
    base = random_values(rng, [shape[m] * abs(s) for m, s in zip(order, steps, strict=True)], dtype)
    array = base[(*(slice(None, None, s) for s in steps), ...)].transpose(np.argsort(order))
    return np.broadcast_to(array[:1], shape) if shape and rng.random() < 0.05 else array


def random_tensor(rng, shape, dtype="float64", density=None):
    """A sparse operand in any mode order and with any level kinds."""
    density = rng.choice([0.02, 0.15, 0.4, 0.8, 1.0]) if density is None else density
    coords = np.argwhere(np.asarray(rng.random(shape) < density)).T
    kinds = [str(kind) for kind in rng.choice(["compressed"] * 2 + ["dense"], len(shape))]
    layout = [kinds, "csf", "csf", "coo"][rng.integers(4)] or "csf"
    data = random_values(rng, coords.shape[1], dtype)
    mode_order = rng.permutation(len(shape)).tolist()
    return ff.SparseTensor.from_coo(coords, data, shape, layout=layout, mode_order=mode_order)


def scattered(rng, shape, nnz, dtype="float64"):
    """About `nnz` entries at random places, for shapes too large to draw cell by cell."""
    coords = [rng.integers(0, extent, nnz) for extent in shape]
    return ff.SparseTensor.from_coo(coords, random_values(rng, nnz, dtype), shape)


def operands_for(rng, expression, extents, densities, dtype="float64"):
    """An operand for each term of an einsum: sparse, or an array where the density is None.

    The density "blocks" gives a checkerboard of blocks with interleaved sectors.
    """
    terms = expression.partition("->")[0].split(",")
    shapes = [tuple(extents[label] for label in term) for term in terms]
    operands = []
    for shape, density in zip(shapes, densities, strict=True):
        if density is None:
            operands.append(random_values(rng, shape, dtype))
        elif density == "blocks":
            zeros = ff.SparseTensor.conserving([np.arange(n) % 2 for n in shape], "xor")
            operands.append(zeros.with_data(random_values(rng, zeros.nnz, dtype)))
        else:
            coords = np.argwhere(np.asarray(rng.random(shape) < density)).T
            data = random_values(rng, coords.shape[1], dtype)
            operands.append(ff.SparseTensor.from_coo(coords, data, shape))
    return operands


def random_network(rng, dtype="float64", most_operands=5, most_indices=6, largest=7):
    labels = list(string.ascii_lowercase[: rng.integers(1, most_indices + 1)])
    extents = {label: int(rng.integers(1, largest + 1)) for label in labels}
    if rng.random() < 0.02:
        extents["a"] = 0
    terms, operands = [], []
    for _ in range(rng.integers(1, most_operands + 1)):
        order = min(rng.choice([0, 1, 2, 2, 2, 2, 3, 3, 4]), len(labels))
        term = "".join(rng.choice(labels, order, replace=rng.random() < 0.1))
        make = random_array if rng.random() < 0.25 else random_tensor
        terms.append(term)
        operands.append(make(rng, tuple(extents[label] for label in term), dtype))
    used = sorted(set("".join(terms)))
    output = "".join(rng.permutation(used)[: rng.integers(0, min(len(used), 4) + 1)])
    return ",".join(terms) + "->" + output, operands


def dense(x):
    return x.todense() if isinstance(x, ff.SparseTensor) else np.asarray(x)


def presence(x):
    """True where an operand or a result stores a value."""
    if isinstance(x, ff.SparseTensor):
        return x.with_data(np.ones(x.nnz, bool)).todense()
    return np.ones(np.shape(x), bool)


def assert_canonical(tensor):
    """Sorted in the natural order of the modes, without duplicates, and inside the shape."""
    points = list(map(tuple, tensor.coords.T.tolist()))
    assert points == sorted(set(points))
    assert tensor.data.shape == (len(points),)
    assert all(0 <= c < n for point in points for c, n in zip(point, tensor.shape, strict=True))


def assert_matches_einsum(result, expression, operands):
    """Value, dtype, type and pattern, for operands of whole numbers."""
    expected = np.einsum(expression, *map(dense, operands), optimize=False)
    assert result.dtype == expected.dtype
    np.testing.assert_array_equal(dense(result), expected, err_msg=expression)
    if not expected.ndim:
        assert isinstance(result, np.generic)
    elif any(isinstance(x, ff.SparseTensor) for x in operands):
        assert_canonical(result)
        reached = np.einsum(expression, *map(presence, operands), optimize=False)
        np.testing.assert_array_equal(presence(result), reached, err_msg=expression)
    else:
        assert isinstance(result, np.ndarray)


def assert_identical(found, expected):
    """The same type, pattern and bits."""
    assert type(found) is type(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if isinstance(expected, ff.SparseTensor):
        np.testing.assert_array_equal(found.coords, expected.coords)
        found, expected = found.data, expected.data
    assert found.tobytes() == expected.tobytes()


def nest_steps(runner):
    return [step for step in runner.recording.routines if isinstance(step, NestRoutine)]


def _nodes(node):
    yield node
    for child in getattr(node, "body", ()):
        yield from _nodes(child)


def features(runner):
    """Names for the parts of the executor that a runner goes through."""
    found = set()
    for step in runner.recording.routines:
        if not isinstance(step, NestRoutine):
            found |= {f"{op.kind.name} operation" for op in step.spec.operations}
            found |= {"runs" for op in step.spec.operations if op.in_runs}
            found |= {"woven list"} if step.tape.woven_bytes else set()
            if step.threads > 1 and any(np.size(s.bounds) > 2 for s in step.stretches):
                found.add("shared operation")
            continue
        spec = step.nest.spec
        nodes = list(_nodes(spec.root))
        loops = [node for node in nodes if isinstance(node, nest_spec.Loop)]
        leaves = [node for node in nodes if isinstance(node, nest_spec.Leaf)]
        found |= {f"{leaf.kind.name} leaf" for leaf in leaves}
        found |= {f"{workspace.kind.name} workspace" for workspace in spec.workspaces}
        occurred = {
            "fusion": any(isinstance(node, nest_spec.Produce) for node in nodes),
            "tile": step.tiles,
            "fetching ahead": any(getattr(node, "fetches_ahead", False) for node in nodes),
            "top loop": any(getattr(node, "top_extent", 0) for node in nodes),
            "three rows": any(len(x.inner_factors) == 3 and x.kind.name == "DOT" for x in leaves),
            "intersection": any(len(loop.levels) == 2 for loop in loops),
            "multi-way intersection": any(len(loop.levels) > 2 for loop in loops),
            "table": any(level.tabled for level in spec.levels),
            "long key": any(workspace.words > 1 for workspace in spec.workspaces),
            "long result key": spec.result_words > 1,
            "wide level": any(level.extent > 2**31 for level in spec.levels),
            "shared nest": step.threads > 1 and len(step.bounds) > 2,
        }
        found |= {name for name, holds in occurred.items() if holds}
    return found
