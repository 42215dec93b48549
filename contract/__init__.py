"""Sparse einsum: contraction trees from nonzero counts, run as fused loop nests on CSF."""

import importlib as _importlib
import typing as _typing

from fiberfuse.cache import cache_info, clear_cache, set_cache_limit
from fiberfuse.contraction import contract
from fiberfuse.errors import FiberfuseError
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.numpy_calls import concatenate, einsum, stack, tensordot, transpose
from fiberfuse.specs import TensorSpec

if _typing.TYPE_CHECKING:
    from fiberfuse.formats.files import load, read_fcidump, save, write_fcidump
    from fiberfuse.formats.pairs import integrals_from_pairs
    from fiberfuse.frozen import Frozen, freeze
    from fiberfuse.planning.search.optimizer import PathOptimizer
    from fiberfuse.plans import Plan, plan
    from fiberfuse.streaming import contract_slices
else:
    _LOADED_ON_DEMAND = {
        **dict.fromkeys(("load", "read_fcidump", "save", "write_fcidump"), "formats.files"),
        **dict.fromkeys(("Frozen", "freeze"), "frozen"),
        **dict.fromkeys(("Plan", "plan"), "plans"),
        "integrals_from_pairs": "formats.pairs",
        "PathOptimizer": "planning.search.optimizer",
        "contract_slices": "streaming",
    }

    def __getattr__(name: str) -> object:
        """What needs the engine, files or opt_einsum is loaded when it is first asked for."""
        if name not in _LOADED_ON_DEMAND:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = _importlib.import_module(f"{__name__}.{_LOADED_ON_DEMAND[name]}")
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__version__ = "0.1.0"

__all__ = [
    "FiberfuseError",
    "Frozen",
    "PathOptimizer",
    "Plan",
    "SparseTensor",
    "TensorSpec",
    "cache_info",
    "clear_cache",
    "concatenate",
    "contract",
    "contract_slices",
    "einsum",
    "freeze",
    "integrals_from_pairs",
    "load",
    "plan",
    "read_fcidump",
    "save",
    "set_cache_limit",
    "stack",
    "tensordot",
    "transpose",
    "write_fcidump",
]
