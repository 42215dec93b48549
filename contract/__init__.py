"""Sparse einsum: contraction trees from nonzero counts, run as fused loop nests on CSF."""

import typing as _typing

from fiberfuse.cache import cache_info, clear_cache, set_cache_limit
from fiberfuse.contraction import contract
from fiberfuse.errors import FiberfuseError
from fiberfuse.formats.pairs import integrals_from_pairs
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.frozen import Frozen, freeze
from fiberfuse.numpy_calls import concatenate, einsum, stack, tensordot, transpose
from fiberfuse.plans import Plan, plan
from fiberfuse.specs import TensorSpec
from fiberfuse.streaming import contract_slices

if _typing.TYPE_CHECKING:
    from fiberfuse.formats.files import load, read_fcidump, save, write_fcidump
    from fiberfuse.planning.search.optimizer import PathOptimizer
else:

    def __getattr__(name: str) -> object:
        """The readers and writers of files, and opt_einsum, are loaded when first asked for."""
        if name == "PathOptimizer":
            from fiberfuse.planning.search.optimizer import PathOptimizer

            return PathOptimizer
        if name not in ("load", "read_fcidump", "save", "write_fcidump"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from fiberfuse.formats import files

        return getattr(files, name)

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
