import numpy as np
import pytest
from tensor_cases import read_only

from fiberfuse.formats.keys import pack, ranks, sort_words, unpack, word_ranges
from fiberfuse.kernels.index.sorting import sort_runs

EXTENTS = [
    (1,),
    (7,),
    (300, 300),
    (2**63 - 1,),
    (3, 2**61 + 1),
    (2**31 + 5, 1, 2**31 - 1),
    (2, 2**62, 2**62),
    (2**40, 3, 2**40, 2**40, 5),
]


def random_rows(rng, extents, count, spread):
    def row(extent):
        uniform = rng.integers(0, extent, count)
        if spread == "repeated":
            return rng.choice([0, extent // 2, extent - 1], count)
        # Keys of every magnitude nest the sort as deep as it goes.
        return uniform >> rng.integers(0, 63, count) if spread == "skewed" else uniform

    return np.array([row(extent) for extent in extents], np.int64)


@pytest.mark.parametrize(
    ("extents", "expected"),
    [
        ((), [range(0)]),
        ((0, 5), [range(2)]),
        ((2**63 - 1, 1), [range(2)]),
        ((2**62, 2), [range(1), range(1, 2)]),
        ((2**30, 2**30, 0, 2**30), [range(1), range(1, 4)]),
    ],
)
def test_words_fill_from_the_right(extents, expected):
    assert word_ranges(extents) == expected


@pytest.mark.parametrize("extents", EXTENTS)
@pytest.mark.parametrize("spread", ["uniform", "repeated", "skewed"])
@pytest.mark.parametrize("count", [0, 1, 24, 25, 700, 40_000])
def test_pack_sort_and_rank_agree_with_numpy(extents, spread, count):
    rows = random_rows(np.random.default_rng(count), extents, count, spread)
    words = [read_only(word) for word in pack(rows, extents, count)]
    assert np.array_equal(unpack(words, extents), rows)

    expected = np.lexsort(rows[::-1])
    ordered, order = sort_words(words)
    assert np.array_equal(unpack(ordered, extents), rows[:, expected])
    if np.array_equal(expected, np.arange(count)):
        assert order is None
    else:
        assert order.dtype == np.int32 and np.array_equal(order, expected)
    assert sort_words(ordered)[1] is None

    distinct, numbers = ranks(words, extents)
    found = unpack(distinct, extents)
    assert numbers.dtype == np.int32 and np.array_equal(found[:, numbers], rows)
    assert found.shape[1] == min(count, 1) + np.diff(rows[:, expected]).any(axis=0).sum()
    assert np.array_equal(np.lexsort(found[::-1]), np.arange(found.shape[1]))


@pytest.mark.parametrize(
    "lengths", [(0,), (1,), (50,), (1, 1), (1, 90), (90, 1), (70, 40), (9, 9, 9)]
)
def test_ranks_of_sorted_runs(lengths):
    rng = np.random.default_rng(0)
    keys = np.concatenate([np.sort(rng.integers(60, size=n)) for n in lengths]) << 55
    (distinct,), numbers = ranks([keys], [2**62])
    expected, places = np.unique(keys, return_inverse=True)
    assert (distinct.tolist(), numbers.tolist()) == (expected.tolist(), places.tolist())


def test_keys_are_row_major_positions():
    rows = np.array([[1, 0, 2], [3, 4, 0]], np.uint8)
    assert pack(rows, (3, 500), 3)[0].tolist() == [503, 4, 1000]


def test_no_extents_give_one_key():
    words = pack([], (), 3)
    assert unpack(words, ()).shape == (0, 3)
    distinct, numbers = ranks(words, ())
    assert (distinct[0].tolist(), numbers.tolist()) == ([0], [0, 0, 0])


def test_division_is_exact_beside_multiples_of_the_extent():
    rng = np.random.default_rng(0)
    for bits in range(1, 62):
        for inner in (2**bits - 1, 2**bits, 2**bits + 1, int(rng.integers(1, 2**bits))):
            outer = (2**63 - 1) // inner
            keys = [0, inner - 1, inner, (outer - 1) * inner - 1, outer * inner - 1]
            rows = unpack([np.array(keys)], (outer, inner))
            assert rows.T.tolist() == [list(divmod(key, inner)) for key in keys]


def test_the_sort_with_positions_past_int32():
    keys = np.random.default_rng(0).integers(0, 2**50, 50_000)
    expected, order = np.argsort(keys, kind="stable") + 2**40, np.arange(len(keys)) + 2**40
    sort_runs(np.arange(len(keys)) == 0, keys, order)
    assert np.array_equal(order, expected)
