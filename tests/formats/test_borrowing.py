"""What is derived from a view of a buffer does not go on reading that buffer."""

import numpy as np
import pytest

import fiberfuse as ff

ARRAY = np.array([[1.0, 0, 2], [0, 3, 0], [4, 5, 0]])


def added_to(tensor):
    total = ff.SparseTensor(tensor.shape)
    total += tensor
    return total


def assigned(tensor):
    target = ff.SparseTensor(tensor.shape)
    target[:] = tensor
    return target


DERIVATIONS = {
    "methods": lambda t: [t.copy(), t.astype("f4"), t.conj(), t.real, t.imag, t.prune(), t.T],
    "values": lambda t: [t.with_data(np.ones(t.nnz)), t.with_data(t.data)],
    "layouts": lambda t: [t.with_layout(t.layout), t.reshape(3, 3), t.swapaxes(0, 1), t.flatten()],
    "operators": lambda t: [2 * t, t + t, t * t.T, t + t[:], t / t, t**2, -t, abs(t), np.sqrt(t)],
    "parts": lambda t: [t[:], t[1:], t[2], t[:, 0], t[[0, 2]], t.diagonal(), t.sum(()), t.max(0)],
    "joins": lambda t: [ff.concatenate([t]), ff.stack([t]), added_to(t), assigned(t)],
    "exports": lambda t: [t.to_scipy()],
}


@pytest.mark.parametrize("layout", ["csf", "csr", "coo"])
@pytest.mark.parametrize("name", DERIVATIONS)
def test_derived_tensors_outlive_the_buffer(name, layout):
    tensor = ff.SparseTensor.from_dense(ARRAY, layout=layout)
    buffer = bytearray(tensor.to_bytes())
    derived = DERIVATIONS[name](ff.SparseTensor.from_bytes(buffer))
    buffer.clear()  # a BufferError while anything views it
    for found, expected in zip(derived, DERIVATIONS[name](tensor), strict=True):
        np.testing.assert_array_equal(found.todense(), expected.todense())


def test_derived_tensors_share_one_copy_and_operators_write_through():
    buffer = bytearray(ff.SparseTensor.from_dense(ARRAY).to_bytes())
    view = ff.SparseTensor.from_bytes(buffer)
    first, second = 2 * view, -view
    assert first.pattern is second.pattern
    view *= 2
    view += second
    view += first
    np.testing.assert_array_equal(ff.SparseTensor.from_bytes(buffer).todense(), 3 * ARRAY)
