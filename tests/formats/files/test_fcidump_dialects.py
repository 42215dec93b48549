"""Symmetries below eightfold, and the ways in which programs lay out headers and lines."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from packed_tensors import assert_is, group_of

from fiberfuse.errors import FormatError, OptionError
from fiberfuse.formats.files import integrals, read_fcidump, table

IMAGES = [
    *[(0, 1, 2, 3), (2, 3, 0, 1), (1, 0, 3, 2), (3, 2, 1, 0)],
    *[(1, 0, 2, 3), (2, 3, 1, 0), (0, 1, 3, 2), (3, 2, 0, 1)],
]
H1 = "-1.0 1 1 0 0\n0.5 2 1 0 0\n"


@pytest.fixture(autouse=True, params=[2**17, 20], ids=["at once", "in batches"])
def batches(request, monkeypatch):
    monkeypatch.setattr(integrals, "STRETCH", request.param)


def images(index, fold):
    return {tuple(index[mode] for mode in modes) for modes in IMAGES[:fold]}


def symmetric(fold, n=4):
    g = np.random.default_rng(fold).integers(1, 999, (n,) * 4).astype(float)
    return sum(g.transpose(modes) for modes in IMAGES[:fold])


def in_momentum_space(n):
    p, q, r, s = np.indices((n,) * 4)
    return 1.25 * ((p - q + r - s) % n == 0)


def text_of(g, keep, keys=""):
    indices = filter(keep, map(tuple, np.argwhere(g).tolist()))
    lines = [f"{g[index]} {' '.join(str(i + 1) for i in index)}\n" for index in indices]
    return f"&FCI NORB={len(g)},NELEC=2,\nISYM=1\n{keys}\n&END\n{''.join(lines)}{H1}"


def once_under(fold):
    return lambda index: index == max(images(index, fold))


@pytest.mark.parametrize(
    ("keys", "fold"),
    [
        ("KSYM", 2),
        ("ksym=.true.", 2),
        ("KSYM=0,1,2,3,KMOD=4", 8),
        ("KSYM=4*0", 8),
        ("ST=1", 2),
        ("ST=0", 8),
        ("PROPBITLEN=15, NPROP= 4 1 1", 4),
        ("PROPBITLEN=0, NPROP=3*0", 8),
        ("NPROP=1,1,1", 8),
        ("SYMLZ=0,0,1,-1", 4),
        ("IGENERAL=1", 1),
    ],
)
def test_the_header_says_how_many_images_there_are(written, keys, fold):
    g = symmetric(fold)
    dump = read_fcidump(written("FCIDUMP", text_of(g, once_under(fold), keys)))
    assert_array_equal(dump.eri.todense(), g)
    assert dump.h1[0, 1] == (0 if keys == "ST=1" else 0.5)


@pytest.mark.parametrize("keys", ["", "KSYM", "IGENERAL=1"])
@pytest.mark.parametrize("fold", [1, 2, 4, 8])
def test_the_caller_has_the_last_word(written, fold, keys):
    g = symmetric(fold)
    path = written("FCIDUMP", text_of(g, once_under(fold), keys))
    dump = read_fcidump(path, permutations=fold)
    assert_array_equal(dump.eri.todense(), g)
    assert dump.h1[0, 1] == 0.5


def test_without_hermitian_images_h1_may_list_both_triangles(written):
    path = written("FCIDUMP", "&FCI NORB=2 /\n0.25 1 2 0 0\n" + H1)
    assert read_fcidump(path, permutations=2).h1.todense().tolist() == [[-1, 0.25], [0.5, 0]]
    with pytest.raises(FormatError, match=r"line 4: line 2 .* not Hermitian"):
        read_fcidump(path)


@pytest.mark.parametrize("wrong", [0, 3, True, "8"])
def test_other_numbers_of_permutations(written, wrong):
    with pytest.raises(OptionError, match="1, 2, 4 or 8"):
        read_fcidump(written("FCIDUMP", "&FCI NORB=2 /\n" + H1), permutations=wrong)


def test_complex_values_cannot_have_eight_images(written):
    with pytest.raises(FormatError, match="line 2: permutations=8"):
        read_fcidump(written("FCIDUMP", "&FCI NORB=2 /\n(1,2) 2 1 2 1\n" + H1), permutations=8)


@pytest.mark.parametrize(
    ("n", "keep"),
    [
        *[(n, once_under(fold)) for n in (3, 4, 5) for fold in (1, 2)],
        (4, once_under(4)),
        (3, lambda index: index != (0, 1, 2, 1)),
    ],
)
def test_nothing_is_added_to_a_list_that_shows_fewer_images(written, n, keep):
    g = in_momentum_space(n)
    path = written("FCIDUMP", text_of(g, keep))
    with pytest.raises(FormatError, match=r"less than 8-fold .* pass permutations=4"):
        read_fcidump(path)
    assert_array_equal(read_fcidump(path, permutations=4).eri.todense(), g)


@pytest.mark.parametrize("keys", ["", "TREL=T"])
def test_a_list_that_shows_only_the_exchange(written, keys):
    body = "0.5 1 2 3 3\n0.5 3 3 1 2\n0.25 2 1 1 1\n0.25 1 1 2 1\n"
    with pytest.raises(FormatError, match="pass permutations"):
        read_fcidump(written("FCIDUMP", f"&FCI NORB=3 {keys} /\n{body}{H1}"))


def test_noise_neither_hides_nor_feigns_a_lower_symmetry(written):
    g = in_momentum_space(3)
    g[1, 0, 0, 0] = 1e-15
    with pytest.raises(FormatError, match="pass permutations"):
        read_fcidump(written("FCIDUMP", text_of(g, once_under(1))))
    g = symmetric(8) * (np.indices((4,) * 4).sum(axis=0) % 2 == 0)
    g[tuple(np.transpose(list(images((0, 1, 2, 2), 2))))] = 1e-15
    found = read_fcidump(written("FCIDUMP", text_of(g, once_under(1)))).eri.todense()
    np.testing.assert_allclose(found, g, atol=1e-14)


RANK = [2, 0, 3, 1]  # as where a program loops by irrep, but numbers by energy
LOOPS = {
    "all": lambda p, q, r, s: True,
    "pairs": lambda p, q, r, s: p >= q and r >= s,
    "rising pairs": lambda p, q, r, s: p <= q and r <= s,
    "pairs by irrep": lambda p, q, r, s: RANK[p] >= RANK[q] and RANK[r] >= RANK[s],
    "first pair": lambda p, q, r, s: p >= q,
    "opposite pairs": lambda p, q, r, s: p >= q and r <= s,
    "exchange": lambda p, q, r, s: (p, q) >= (r, s),
    "physicists": lambda p, q, r, s: (p, r) >= (q, s),
    "physicists' pairs": lambda p, q, r, s: p >= q and r >= s and p >= r,
    "any one": lambda *index: index == min(images(index, 8), key=lambda image: hash(image) % 997),
}


@pytest.mark.parametrize("loop", LOOPS)
def test_the_repeats_of_programs_with_real_orbitals_are_no_sign(written, loop):
    g = symmetric(8) * (symmetric(8) % 3 > 0)
    path = written("FCIDUMP", text_of(g, lambda index: LOOPS[loop](*index)))
    assert_array_equal(read_fcidump(path).eri.todense(), g)


@pytest.mark.parametrize(
    ("keys", "lines", "constant"),
    [
        ("CORE=0.71", "", 0.71),
        ("CORE= -7.5D+01,", "0.0 0 0 0 0\n", -75),
        ("CORE=(0.5,0.0)", "", 0.5),
        ("CORE\n=\n 0.5", "0.5 0 0 0 0\n", 0.5),
        ("CORE=0.0", "2.5 0 0 0 0\n", 2.5),
        ("FOCK= -0.5,\n 0.7, 1.5\n -2.5 3.5 4 5", "2.5 0 0 0 0\n", 2.5),
    ],
)
def test_the_constant_may_be_in_the_header(written, keys, lines, constant):
    dump = read_fcidump(written("FCIDUMP", f"&FCI NORBS=2,\n{keys}\n/\n{H1}{lines}"))
    assert (dump.core_energy, dump.norb, dump.nelec) == (constant, 2, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("CORE=1.0 /\n2.0 0 0 0 0\n", "line 2: the header gives another core energy"),
        ("CORE=1.0 2.0 /\n", "line 1: CORE must be one number"),
        ("/\n0.5 1 1\n 1\n", "line 2: expected 5"),
        ("/\n0.5 1 1 1 1\n1\n", "line 3: expected 5"),
        ("/\n0.5 1 1 1 1\n0.5 1 1 1 1 1\n", "line 3: expected 5"),
        ("/\n0.7\n0.5 1 1 1 1\n", "line 2: expected 5"),
        ("/\n0,5E-01 1 1 1 1\n", "line 2: field 1"),
        ("/\n(0.5,\n0.0) 1 1 1\n1\n\n(0.5,0.0) 1 1\n 9 9\n", "line 6: an index exceeds"),
    ],
)
def test_faults_name_the_line_on_which_the_record_starts(written, text, message):
    with pytest.raises(FormatError, match=message):
        read_fcidump(written("FCIDUMP", f"&FCI NORB=2 {text}{H1}"))


@pytest.mark.parametrize("chunk", [1, 40, 1 << 18])
@pytest.mark.parametrize("imaginary", [0, 1j])
def test_records_may_be_wrapped_anywhere_and_mix_their_forms(
    written, monkeypatch, chunk, imaginary
):
    monkeypatch.setattr(table, "_CHUNK", chunk)
    rng = np.random.default_rng(chunk)
    g = (rng.integers(1, 9, (3,) * 4) + imaginary * rng.integers(0, 2, (3,) * 4)) / 4
    g[0, 0, 0, 0] = 1
    records = []
    for index, value in np.ndenumerate(g):
        gaps = rng.choice([" ", "\t", ", ", "\n ", "\r\n"], 5)
        forms = [f"({value.real},{gaps[4].strip(',')}{value.imag})", f"{value.real} {value.imag}"]
        text = rng.choice(forms) if value.imag else str(value.real)
        records.append(text + "".join(f"{gap}{i + 1}" for gap, i in zip(gaps, index, strict=False)))
    text = "&FCI NORB=3,IGENERAL=1 /\n" + "\n".join(records) + " ! last\n" + H1
    assert_array_equal(read_fcidump(written("FCIDUMP", text)).eri.todense(), g, strict=True)
    with pytest.raises(FormatError, match=f"line {text.count(chr(10)) + 1}: an index exceeds"):
        read_fcidump(written("FCIDUMP", text + "0.5 1 1\n 9 9"))


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("fold", [1, 2, 4, 8])
def test_integrals_are_packed_under_their_images(written, fold):
    g = symmetric(fold)
    path = written("FCIDUMP", text_of(g, once_under(fold), "ORBSYM=1,2,1,1"))
    eri = read_fcidump(path, permutations=fold, packed=True).eri
    assert_is(eri, g)
    assert len(group_of(eri)) == fold
