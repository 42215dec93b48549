"""What is exported is promised in every later release: these tables may only grow."""

import doctest
import inspect
import operator

import numpy as np
import pytest

import fiberfuse as ff
from fiberfuse import errors

PLAN_OPTIONS = (
    "dtype=None, format=None, optimize=None, onto=None, drop_tol=None, spaces=None, outputs=None, "
    "threads=None, memory_limit=None, executor=None, progress=False, **named"
)
LAYOUT = "*, layout='csf', mode_order=None"
FLOAT64 = "<class 'numpy.float64'>"

FUNCTIONS = {
    "cache_info": "",
    "clear_cache": "",
    "concatenate": "arrays, axis=0",
    "contract": f"expression, /, *operands, out=None, {PLAN_OPTIONS}",
    "contract_slices": f"expression, /, *operands, {PLAN_OPTIONS}",
    "einsum": "*operands, out=None, dtype=None, order='K', casting='safe', optimize=False",
    "freeze": (
        "expression, /, *operands, dtype=None, optimize=None, onto=None, spaces=None, "
        "outputs=None, threads=None, memory_limit=None, **named"
    ),
    "integrals_from_pairs": "array, irreps=None, right_irreps=None, *, orbitals=None,"
    " right_orbitals=None",
    "load": "path, *, base=1, shape=None, dtype=None, mmap=False, layout=None",
    "plan": f"expression, /, *operands, {PLAN_OPTIONS}",
    "read_fcidump": "path, *, permutations=None, packed=False",
    "save": "path, tensor",
    "set_cache_limit": "nbytes",
    "stack": "arrays, axis=0",
    "tensordot": "a, b, axes=2",
    "transpose": "a, axes=None",
    "write_fcidump": (
        "path, h1, eri, nelec, *, ms2=None, core_energy=0.0, orbsym=None, orbital_energies=None, "
        "unrestricted=False"
    ),
}
CONSTRUCTORS = {
    "SparseTensor": f"shape, dtype={FLOAT64}, {LAYOUT}",
    "TensorSpec": f"shape, nnz=None, dtype={FLOAT64}, mode_order=None",
}
METHODS = {
    "Frozen.as_linear_operator": "self",
    "Frozen.bind": "self, values=None, /, **named",
    "Frozen.jvp": "self, operands, /, *, tangents=None, onto=None",
    "Frozen.vjp": "self, operands, /",
    "Plan.__call__": "self, /, *operands, out=None, **named",
    "Plan.profile": "self, /, *operands, **named",
    "SparseTensor.astype": "self, dtype",
    "SparseTensor.conj": "self",
    "SparseTensor.copy": "self",
    "SparseTensor.diagonal": "self, offset=0, axis1=0, axis2=1",
    "SparseTensor.flatten": "self, order='C'",
    "SparseTensor.from_bytes": "buffer",
    "SparseTensor.from_blocks": "blocks, sectors",
    "SparseTensor.conserving": f"labels, rules, signs=None, total=0, dtype={FLOAT64}, "
    "symmetry=None",
    "SparseTensor.blocks": "self",
    "SparseTensor.from_coo": f"coords, data, shape, {LAYOUT}",
    "SparseTensor.from_dense": f"array, tol=0.0, {LAYOUT}",
    "SparseTensor.from_sparse": "array",
    "SparseTensor.items": "self",
    "SparseTensor.max": "self, axis=None, *, keepdims=False",
    "SparseTensor.mean": "self, axis=None, dtype=None, *, keepdims=False",
    "SparseTensor.min": "self, axis=None, *, keepdims=False",
    "SparseTensor.norm": "self",
    "SparseTensor.prune": "self, tol=0.0",
    "SparseTensor.reshape": "self, *shape, order='C'",
    "SparseTensor.squeeze": "self, axis=None",
    "SparseTensor.sum": "self, axis=None, dtype=None, *, keepdims=False",
    "SparseTensor.swapaxes": "self, axis1, axis2",
    "SparseTensor.to_bytes": "self",
    "SparseTensor.to_pydata": "self",
    "SparseTensor.to_scipy": "self",
    "SparseTensor.to_torch": "self",
    "SparseTensor.todense": "self",
    "SparseTensor.transpose": "self, *axes",
    "SparseTensor.with_data": "self, data",
    "SparseTensor.with_layout": "self, layout='csf', *, mode_order=None",
    "SparseTensor.with_symmetry": "self, generators",
    "TensorSpec.conserving": f"labels, rules, signs=None, total=0, dtype={FLOAT64}, symmetry=None",
}
ATTRIBUTES = {
    "Frozen": "dtype pattern",
    "PathOptimizer": "effort threads",
    "Plan": "path report",
    "SparseTensor": (
        "T coords data dtype imag layout mode_order nbytes ndim nnz pattern real shape size "
        "symmetry"
    ),
    "TensorSpec": "dtype mode_order nnz shape symmetry",
}
ERRORS = {
    "CoordinateError": (ValueError, IndexError),
    "ExpressionError": (ValueError,),
    "FormatError": (ValueError,),
    "MemoryLimitError": (MemoryError,),
    "OperandTypeError": (TypeError,),
    "OptionError": (ValueError,),
    "ShapeError": (ValueError,),
}
SIGNATURES = FUNCTIONS | CONSTRUCTORS | METHODS


def test_exported_names():
    assert sorted(ff.__all__) == sorted([*FUNCTIONS, *ATTRIBUTES, "FiberfuseError"])
    assert set(ff.__all__) <= set(dir(ff))
    assert all(getattr(ff, name).__doc__ for name in ff.__all__)


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    parameters = inspect.signature(operator.attrgetter(name)(ff)).parameters.values()
    plain = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    assert str(plain) == f"({SIGNATURES[name]})"


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_members(name):
    tensor = ff.SparseTensor.from_coo([[0]], [1.0], (2,))
    instance = {
        "Frozen": ff.freeze("a,a->a", tensor, tensor),
        "PathOptimizer": ff.PathOptimizer(),
        "Plan": ff.plan("a,a->a", tensor, tensor),
        "SparseTensor": tensor,
        "TensorSpec": ff.TensorSpec((2,), nnz=1),
    }[name]
    assert isinstance(instance, getattr(ff, name))
    methods = [method.partition(".")[2] for method in METHODS if method.startswith(f"{name}.")]
    expected = {*ATTRIBUTES[name].split(), *methods} - {"__call__"}
    assert {member for member in dir(instance) if not member.startswith("_")} == expected


def test_errors_share_a_base_and_are_the_usual_builtin_ones():
    assert {name for name in vars(errors) if name.endswith("Error")} == {*ERRORS, "FiberfuseError"}
    for name, builtins in ERRORS.items():
        assert all(issubclass(getattr(errors, name), b) for b in (ff.FiberfuseError, *builtins))


@pytest.mark.parametrize("name", [*ff.__all__, *METHODS, "SparseTensor.real", "SparseTensor.imag"])
def test_each_name_has_an_example_that_runs(name, tmp_path, monkeypatch):
    if name.endswith("to_pydata"):
        pytest.importorskip("sparse")
    if name.endswith("to_torch"):
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    names = {"np": np, "ff": ff} | {public: getattr(ff, public) for public in ff.__all__}
    text = operator.attrgetter(name)(ff).__doc__
    example = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    failed, tried = doctest.DocTestRunner().run(example)
    assert tried and not failed
