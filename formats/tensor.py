"""The sparse tensor: a shared pattern and its values. The work is done in the other modules."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fiberfuse.errors import OperandTypeError, OptionError
from fiberfuse.formats import (
    assembly,
    conservation,
    dense,
    encoding,
    export,
    foreign,
    given_blocks,
    indexing,
    packed_arithmetic,
    packed_layouts,
    packing,
    subscripts,
)
from fiberfuse.formats.array_methods import ArrayMethods
from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.edits import as_entry
from fiberfuse.formats.keys import Array
from fiberfuse.formats.layouts import (
    LayoutLike,
    checked_layout,
)
from fiberfuse.formats.limits import checked_shape, require_memory
from fiberfuse.formats.packed_blocks import PackedBlocks
from fiberfuse.formats.packing import StoredPattern
from fiberfuse.formats.store import overwrite
from fiberfuse.formats.symmetry import checked_symmetry
from fiberfuse.formats.values import as_values, checked_dtype
from fiberfuse.kernels.index.concatenation import concatenate

Generators = Mapping[tuple[int, ...], int]


class SparseTensor(ArrayMethods):
    """A tensor that stores only some of its entries; all others are zero.

    `SparseTensor(shape)` is empty and can be filled by assignment. `from_coo`, `from_dense`,
    `from_sparse` and `from_bytes` build a tensor at once. `layout` is "csf", "coo", "csr", "csc",
    "blocks", or "dense" or "compressed" for each level, and `mode_order` names the mode at each
    level.

    Any number of threads may read a tensor at once, but a write needs it to itself.

    >>> t = SparseTensor((2, 3))
    >>> t[1, 2] = 5
    >>> t
    SparseTensor(shape=(2, 3), dtype=float64, nnz=1)
    """

    __slots__ = ()

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DTypeLike = np.float64,
        *,
        layout: LayoutLike = "csf",
        mode_order: Sequence[int] | None = None,
    ) -> None:
        nothing = np.empty(0, checked_dtype(dtype))
        empty = self.from_coo([], nothing, shape, layout=layout, mode_order=mode_order)
        overwrite(self, empty.pattern, empty.data)

    @staticmethod
    def from_coo(
        coords: ArrayLike,
        data: ArrayLike,
        shape: Sequence[int],
        *,
        layout: LayoutLike = "csf",
        mode_order: Sequence[int] | None = None,
    ) -> "SparseTensor":
        """Copy entries in any order. `coords` is (ndim, nnz); duplicates add up and zeros stay.

        >>> SparseTensor.from_coo([[2, 0, 2]], [1, 5, 1], (3,)).todense()
        array([5, 0, 2])
        """
        extents = checked_shape(shape)
        stored = checked_layout(layout, mode_order, len(extents))
        return wrap(*assembly.from_entries(extents, stored, coords, foreign.without_torch(data)))

    @staticmethod
    def from_dense(
        array: ArrayLike,
        tol: float = 0.0,
        *,
        layout: LayoutLike = "csf",
        mode_order: Sequence[int] | None = None,
    ) -> "SparseTensor":
        """Copy the cells whose magnitude exceeds `tol`, and those that are NaN.

        >>> SparseTensor.from_dense([0.0, 1e-12, 2.0], tol=1e-10).data
        array([2.])
        """
        cells = foreign.read(array)
        if isinstance(cells, tuple):
            raise OperandTypeError(f"this {type(array).__name__} is sparse; use from_sparse")
        return wrap(*dense.from_dense(cells, checked_layout(layout, mode_order, cells.ndim), tol))

    @staticmethod
    def from_sparse(array: Any) -> "SparseTensor":
        """Copy a sparse array of SciPy, pydata/sparse or torch. CSR and CSC keep their layout.

        >>> import scipy.sparse
        >>> SparseTensor.from_sparse(scipy.sparse.csr_array(np.eye(2))).layout
        'csr'
        """
        if isinstance(array, SparseTensor):
            return array.copy()
        content = foreign.read(array)
        if not isinstance(content, tuple):
            raise OperandTypeError(f"this {type(array).__name__} is dense; use from_dense")
        return wrap(*content)

    @staticmethod
    def from_blocks(blocks: Mapping[Any, ArrayLike], sectors: Sequence[Any]) -> "SparseTensor":
        """Copy dense blocks, each under the numbers of its sectors.

        `sectors` has for each mode the sizes of its sectors, or the coordinates of each one.

        >>> SparseTensor.from_blocks({(0, 1): [[1, 2]]}, [(1, 1), (1, 2)]).todense()
        array([[0, 1, 2],
               [0, 0, 0]])
        """
        return wrap(*given_blocks.from_blocks(blocks, sectors))

    @staticmethod
    def conserving(
        labels: Sequence[ArrayLike],
        rules: conservation.Rules,
        signs: Sequence[int] | None = None,
        total: int | Sequence[int] = 0,
        dtype: DTypeLike = np.float64,
        symmetry: Generators | None = None,
    ) -> "SparseTensor":
        """Zeros in every block whose labels, each times its mode's sign, combine to `total`.

        A mode's labels are integers of shape (extent,) or (extent, k). Each of the k rules is
        "xor", "sum", or a number n for a sum modulo n. `symmetry` is as in `with_symmetry`.

        >>> SparseTensor.conserving([[0, 1, 0], [0, 1]], "sum", signs=(1, -1)).coords
        array([[0, 2, 1],
               [0, 0, 1]])
        """
        held = checked_dtype(dtype)
        blocks = conservation.conserving_pattern(labels, rules, signs, total)
        group = checked_symmetry({} if symmetry is None else symmetry, blocks.shape)
        packing.require_signed(group, held)
        pattern = packing.packed_pattern(blocks, group)
        require_memory(pattern.nnz * held.itemsize, "the blocks that these labels allow")
        return wrap(pattern, np.zeros(pattern.nnz, held))

    @staticmethod
    def from_bytes(buffer: Any) -> "SparseTensor":
        """Check the output of `to_bytes` and view it. The buffer must not change afterwards.

        >>> SparseTensor.from_bytes(SparseTensor.from_dense([0, 4]).to_bytes()).data
        array([4])
        """
        return wrap(*encoding.decode(buffer))

    @property
    def nbytes(self) -> int:
        """The bytes of the stored indices and values."""
        return self.pattern.nbytes + self.data.nbytes

    @property
    def layout(self) -> str | tuple[str, ...]:
        """The name of the layout, or the kind of each level where the layout has no name."""
        return packed_layouts.stored_layout(self._pattern).description

    @property
    def mode_order(self) -> tuple[int, ...]:
        """The mode stored at each level, outermost first."""
        return self._pattern.mode_order

    @property
    def symmetry(self) -> dict[tuple[int, ...], int] | None:
        """Generators of the symmetry under which it is packed, as `with_symmetry` takes them.

        >>> SparseTensor((2, 2)).with_symmetry({(1, 0): -1}).symmetry
        {(1, 0): -1}
        """
        return dict(packing.symmetry_of(self._pattern).generators) or None

    def __repr__(self) -> str:
        packed = f", symmetry={self.symmetry}" if self.symmetry else ""
        return f"SparseTensor(shape={self.shape}, dtype={self.dtype}, nnz={self.nnz}{packed})"

    # Entries

    def __getitem__(self, key: Any) -> Any:
        """One entry as a NumPy scalar, or a copy of a part. Subscripts are those of NumPy."""
        place = subscripts.parse(key, self._pattern.shape)
        if isinstance(place, subscripts.Selection):
            content = packed_layouts.excerpt(self.pattern, self.data, place.wanted)
            return wrap(*indexing.part(*content, place))
        return self._read_entry(place)

    def __setitem__(self, key: Any, value: Any) -> None:
        """Overwrite or insert one entry, or replace the entries of a part by those of `value`."""
        place = subscripts.parse(key, self._pattern.shape)
        if not isinstance(place, subscripts.Selection):
            self._write_entry(place, as_entry(value, self.dtype))
        elif isinstance(value, SparseTensor):
            self._write_part(place, value._whole())
        elif isinstance(value, int | float | complex):
            self._write_part(place, np.asarray(as_entry(value, self.dtype)))
        else:
            self._write_part(place, foreign.read(value, "the value"))

    def items(self) -> Iterator[tuple[tuple[int, ...], Any]]:
        """The stored entries as (coordinates, value), in the order of `data`.

        >>> [point for point, _ in SparseTensor.from_dense([[0, 4], [5, 0]]).items()]
        [(0, 1), (1, 0)]
        """
        return indexing.entries(self.coords, self.data)

    def blocks(self) -> Iterator[tuple[tuple[Array, ...], Array]]:
        """Each stored block's coordinates on every mode, and a view of its values.

        A packed tensor gives read-only copies of all the blocks of the whole.

        >>> list(SparseTensor.from_dense([4, 0, 5], layout="blocks").blocks())
        [((array([0, 2]),), array([4, 5]))]
        """
        pattern = self.pattern
        if isinstance(pattern, PackedBlocks):
            copies = packed_layouts.block_copies(pattern, self.data)
            return zip(pattern.whole.places(), copies, strict=True)
        if not isinstance(pattern, BlockPattern):
            raise OptionError(
                f"a tensor of layout {self.layout!r} has no blocks; call with_layout('blocks')"
            )
        return zip(pattern.places(), pattern.views(self.data), strict=True)

    def __iter__(self) -> NoReturn:
        # Python would otherwise slice out every row of a mode that may have 2**63 of them.
        raise OperandTypeError("a SparseTensor is not iterable; items() gives its entries")

    # New tensors

    def copy(self) -> "SparseTensor":
        """An independent tensor, which holds on to no buffer or file that this one views.

        >>> t = SparseTensor.from_dense([1, 0])
        >>> np.shares_memory(t.copy().data, t.data)
        False
        """
        return self._derived(self.pattern, self.data.copy())

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> "SparseTensor":
        return self.copy()

    def with_data(self, data: ArrayLike) -> "SparseTensor":
        """A tensor with the same pattern and other values. It views `data` where it can.

        >>> SparseTensor.from_dense([1, 0, 1]).with_data([7, 8]).todense()
        array([7, 0, 8])
        """
        pattern = self.pattern
        values = as_values(foreign.without_torch(data), pattern.nnz)
        if isinstance(pattern, packing.PackedPattern):
            packing.require_signed(pattern.symmetry, values.dtype)
        if np.may_share_memory(values, self._entry_values):
            return self._derived(
                pattern, values.copy()
            )  # An edit of one must not show in the other.
        return self._derived(pattern, values.view())  # The caller may still reshape its array.

    def with_layout(
        self, layout: LayoutLike = "csf", *, mode_order: Sequence[int] | None = None
    ) -> "SparseTensor":
        """A copy in another layout.

        >>> SparseTensor.from_dense([[0, 1], [2, 0]]).with_layout("csc").data
        array([2, 1])
        """
        stored = checked_layout(layout, mode_order, self.ndim)
        return self._derived(*packed_layouts.convert(self.pattern, self.data, stored))

    def with_symmetry(self, generators: Generators | None) -> "SparseTensor":
        """A copy that stores one entry of each set that a symmetry ties, or all for None.

        `generators` maps axes to the sign for which `t.transpose(axes)` equals `sign * t`.

        >>> t = SparseTensor.from_dense([[0, 2], [-2, 0]]).with_symmetry({(1, 0): -1})
        >>> t.data, int(t[1, 0])
        (array([2]), -2)
        """
        group = checked_symmetry({} if generators is None else generators, self.shape)
        return self._derived(*packing.with_symmetry(self.pattern, self.data, group))

    def prune(self, tol: float = 0.0) -> "SparseTensor":
        """A copy without the entries whose magnitude is at most `tol`.

        >>> SparseTensor.from_dense([1e-9, 1.0]).prune(1e-6).nnz
        1
        """
        return self._derived(*packed_arithmetic.prune(self.pattern, self.data, tol))

    def norm(self) -> float:
        """The Frobenius norm.

        >>> SparseTensor.from_dense([3, 0, 4]).norm()
        5.0
        """
        return packed_arithmetic.norm(self.pattern, self.data)

    # Other forms

    def todense(self) -> Array:
        """An array of all cells.

        >>> SparseTensor.from_coo([[1]], [5], (3,)).todense()
        array([0, 5, 0])
        """
        return dense.to_dense(*self._whole())

    def to_scipy(self) -> Any:
        """A `csr_array` or `csc_array` for those layouts, and otherwise a `coo_array`.

        >>> SparseTensor((2, 2), layout="csr").to_scipy().format
        'csr'
        """
        return export.to_scipy(*self._whole())

    def to_pydata(self) -> Any:
        """A `sparse.COO`.

        >>> SparseTensor((2, 3)).to_pydata().shape
        (2, 3)
        """
        return export.to_pydata(*self._whole())

    def to_torch(self) -> Any:
        """A torch tensor: CSR or CSC for those layouts, and otherwise coalesced COO.

        >>> SparseTensor((2, 3)).to_torch().is_sparse
        True
        """
        return export.to_torch(*self._whole())

    def to_bytes(self) -> bytes:
        """The tensor in the versioned format of a `.csf` file.

        >>> SparseTensor.from_bytes(SparseTensor((2, 3)).to_bytes()).shape
        (2, 3)
        """
        return concatenate(encoding.encode(self.pattern, self.data))

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        header, parts = encoding.encode_parts(self.pattern, self.data)
        if int(protocol) >= 5:
            return _unpickle, (header, *map(pickle.PickleBuffer, parts))
        return _unpickle, (header, *map(bytes, parts[:-1]), bytearray(parts[-1]))

    def _wrap(self, pattern: StoredPattern, data: Array) -> Any:
        return wrap(pattern, data)


def wrap(pattern: StoredPattern, data: Array) -> SparseTensor:
    """A tensor of `pattern.nnz` contiguous, aligned and native values. Nothing is checked."""
    tensor = object.__new__(SparseTensor)
    tensor._pattern = pattern
    tensor._entry_values = data
    tensor._inserts = None
    return tensor


def _unpickle(header: bytes, *buffers: Any) -> SparseTensor:
    # Stored pickles refer to this function by name.
    return wrap(*encoding.decode_parts(header, buffers))
