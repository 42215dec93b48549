"""Imports run one way, and importing fiberfuse loads nothing heavy."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = {"contract": "fiberfuse", "kernels": "fiberfuse.kernels", "formats": "fiberfuse.formats"}
# Each layer may import those before it. The public calls, above them all, may import any.
LAYERS = [
    *("errors", "kernels", "runtime", "expression", "formats", "estimation", "job", "specs"),
    *("recording", "operands", "methods", "planning", "scheduling", "thinning", "ranges"),
    *("slicing", "tiling", "reporting"),
]
# A tensor's `@` and NumPy's functions on it are contractions, which it imports when asked for one.
UPWARDS = "fiberfuse.formats.products"
HEAVY = {
    *("scipy", "networkx", "opt_einsum", "threadpoolctl", "tqdm"),
    *("torch", "sparse", "ray", "matplotlib"),
    *("fiberfuse.formats.files", "fiberfuse.reporting", "fiberfuse.slicing.statements"),
}


def modules():
    found = {}
    for folder, package in PACKAGES.items():
        for path in (ROOT / folder).rglob("*"):
            if path.suffix in (".py", ".pyx"):
                parts = path.relative_to(ROOT / folder).with_suffix("").parts
                found[".".join([package, *parts]).removesuffix(".__init__")] = path
    return found


MODULES = modules()


def statements(node):
    """Imports inside functions count; those only for the type checker do not."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield node
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from statements(child)


def imported(module):
    text = MODULES[module].read_text("utf-8")
    if MODULES[module].suffix == ".pyx":
        text = "\n".join(re.findall(r"^(?:from \S+ )?import [^(\n]*$", text, re.MULTILINE))
    found = set()
    for statement in statements(ast.parse(text)):
        for alias in statement.names:
            if isinstance(statement, ast.Import):
                found.add(alias.name)
            else:
                assert not statement.level, f"{module} has a relative import"
                name = f"{statement.module}.{alias.name}"
                found.add(name if name in MODULES else statement.module)
    upwards = {"fiberfuse.contraction", "fiberfuse.numpy_calls"} if module == UPWARDS else set()
    return found & MODULES.keys() - upwards


def layer_of(module):
    return module.removeprefix("fiberfuse.").partition(".")[0]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_below_it(layer):
    members = [module for module in MODULES if layer_of(module) == layer]
    assert members
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    edges = [(module, other) for module in members for other in imported(module)]
    assert [edge for edge in edges if layer_of(edge[1]) not in allowed] == []


def test_there_is_no_cycle():
    order = graphlib.TopologicalSorter({module: imported(module) for module in MODULES})
    assert set(order.static_order()) == set(MODULES)


def test_the_kernels_headers_have_no_cycle():
    headers = {
        ".".join(path.relative_to(ROOT / "kernels").with_suffix("").parts): re.findall(
            r"^from fiberfuse\.kernels\.(\S+) cimport", path.read_text("utf-8"), re.MULTILINE
        )
        for path in (ROOT / "kernels").rglob("*.pxd")
    }
    assert "nest.structs" in headers["nest.cells"]
    specs = {f"{path.parent.name}.spec" for path in (ROOT / "kernels").rglob("spec.py")}
    assert set(graphlib.TopologicalSorter(headers).static_order()) - specs == set(headers)


def test_every_extension_that_python_can_call_has_a_stub():
    extensions = [
        path
        for path in MODULES.values()
        if path.suffix == ".pyx" and re.search(r"^ *(def|include) ", path.read_text("utf-8"), re.M)
    ]
    assert extensions
    assert [path for path in extensions if not path.with_suffix(".pyi").exists()] == []


@pytest.mark.parametrize(
    "code",
    [
        "import fiberfuse",
        "import fiberfuse as ff; t = ff.SparseTensor.from_coo([[0, 1], [1, 0]], [1., 2.], (2, 2)); "
        "ff.contract('X(a,c) = T(a,b) T(b,c)', t)",
    ],
    ids=["import", "first small call"],
)
def test_nothing_heavy_is_loaded(code):
    code += "; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split()
    assert "fiberfuse" in loaded
    assert HEAVY.intersection(loaded) == set()
    assert ("fiberfuse.planning" in loaded) == ("contract" in code)
