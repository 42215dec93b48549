"""`out` is written in full or not at all, and keeps its dtype and layout."""

import itertools
import sys

import numpy as np
import pytest
from tensor_cases import assert_holds, in_random_layout, random_array, random_pairs

import fiberfuse as ff
from fiberfuse.errors import OperandTypeError
from fiberfuse.formats.writes import complete
from fiberfuse.results import write_results

tensor = ff.SparseTensor.from_dense
SQUARE = "ij,jk->ik"


@pytest.mark.parametrize("operand", [np.asarray, tensor], ids=["dense", "sparse"])
@pytest.mark.parametrize("target", [np.asarray, tensor], ids=["array", "tensor"])
@pytest.mark.parametrize("dtype", ["i8", "u1", "u2"])
def test_integers_fit_or_are_refused(operand, target, dtype):
    fits, large = (operand(np.diag(np.array([n, 2], dtype))) for n in (11, 12))
    for call in (lambda *x, out: ff.contract(SQUARE, *x, out=out), ff.plan(SQUARE, fits, fits)):
        out = target(np.ones((2, 2), "i1"))
        for _ in range(3):
            assert call(fits, fits, out=out) is out
            with pytest.raises(OperandTypeError, match="144, which does not fit int8"):
                call(large, large, out=out)
            assert np.asarray(out).tolist() == [[121, 0], [0, 4]]


def test_a_refusal_of_a_frozen_call_writes_no_target():
    a = tensor(np.diag([-200, 1]))
    frozen = ff.freeze("X(i) = A(i,i); Y(i) = -A(i,i)", a, outputs=("X", "Y"))
    out = np.zeros(2, "i8"), np.zeros(2, "i1")
    with pytest.raises(OperandTypeError, match="200"):
        frozen(a.data, out=out)
    assert not np.any(out)


@pytest.mark.parametrize("casting", ["same_kind", "unsafe"])
def test_einsum_wraps_where_numpy_does(casting):
    a, out = np.diag([200, 100]), np.zeros((2, 2), "i1")
    expected = np.einsum(SQUARE, a, a, out=out.copy(), casting=casting)
    assert (ff.einsum(SQUARE, tensor(a), a, out=out, casting=casting) == expected).all()
    assert (ff.einsum(SQUARE, tensor(a), a, dtype="i1", casting=casting) == expected).all()
    assert (ff.contract(SQUARE, tensor(a.astype("i1")), a.astype("i1"), out=out) == expected).all()


def test_a_tensor_keeps_its_layout():
    for rng, array, given in random_pairs(0, 60):
        out = in_random_layout(rng, random_array(rng, array.shape))
        before = out.layout, out.mode_order
        for operand in (given, array):
            ff.contract("...,...->...", operand, array, out=out)
            assert_holds(out, array * array)
            assert (out.layout, out.mode_order) == before


def test_values_stay_in_their_array_if_the_entries_are_the_same():
    a = tensor(np.triu(np.ones((3, 3))))
    out = a.with_layout("csc")
    values = out.data
    assert ff.contract(SQUARE, a, a, out=out).data is values
    assert values.tolist() == [1, 2, 1, 3, 2, 1]


def interrupted_at(line, call):
    """Whether KeyboardInterrupt came out of the call, raised as it reached its nth line."""
    lines = itertools.count()

    def trace(frame, event, _):
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(earlier)
    return False


def test_an_interrupt_at_any_line_writes_all_or_nothing(without_collections):
    large, small = np.arange(130.0**2).reshape(130, 130), np.eye(3)
    arrays = large, small, small, small
    results, outcomes = [tensor(large), small, tensor(small), tensor(small)], set()
    for line in itertools.count():
        targets = [-1 - large, -1 - small, tensor(2 * small), tensor(1 - small, layout="csc")]
        before = [np.array(target) for target in targets]
        if not interrupted_at(line, lambda: write_results(results, targets)):  # noqa: B023
            break
        written = all(map(np.array_equal, targets, arrays))
        assert written or all(map(np.array_equal, targets, before))
        outcomes.add(written)
    assert outcomes == {True, False}


def test_a_write_that_fails_by_itself_is_not_tried_forever():
    with pytest.raises(ZeroDivisionError):
        complete([lambda: 1 / 0])
