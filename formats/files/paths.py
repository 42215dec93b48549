"""Opening files: names, compression, and writing that is all or nothing."""

import errno
import importlib
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, BinaryIO, NamedTuple, TextIO, TypeAlias

import numpy as np

from fiberfuse.errors import FormatError, OperandTypeError, ShapeError
from fiberfuse.formats.stretches import stretches

PathLike: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]


class _Codec(NamedTuple):
    """The module is imported when needed, since Python may be built without it."""

    module: str
    packer: Callable[[Any, BinaryIO], BinaryIO]


_CODECS = {
    # Without a name and a time in its header, equal tensors give equal files.
    ".gz": _Codec("gzip", lambda gzip, stream: gzip.GzipFile("", "wb", 6, stream, mtime=0)),
    ".bz2": _Codec("bz2", lambda bz2, stream: bz2.BZ2File(stream, "wb")),
    # The default preset takes about a second for each piece of a tensor, while Ctrl-C waits.
    ".xz": _Codec("lzma", lambda lzma, stream: lzma.LZMAFile(stream, "wb", preset=1)),
}


def checked_path(path: PathLike) -> str:
    try:
        name = os.fsdecode(path)
    except TypeError:
        raise OperandTypeError(f"expected the path of a file, not {type(path).__name__}") from None
    # Text is opened twice, which would lose lines of a pipe, and saving replaces its target.
    if os.path.exists(name) and not os.path.isfile(name):
        raise FormatError(f"{name}: is a folder, a pipe or a device, not a regular file")
    return name


def compression_suffix(path: str) -> str:
    """In lower case, and empty for a plain file."""
    return next(filter(path.lower().endswith, _CODECS), "")


@contextmanager
def blaming(path: str) -> Iterator[None]:
    """Whatever is wrong with a file's content is a FormatError that starts with its name."""
    try:
        yield
    except (FormatError, ShapeError, OperandTypeError) as error:
        raise FormatError(f"{path}: {error}") from None


def read_bytes(path: str) -> memoryview:
    """Writable and aligned, and read a stretch at a time: a system call answers no Ctrl-C."""
    with open(path, "rb") as stream:
        content = np.empty(os.fstat(stream.fileno()).st_size, np.uint8).data
        count = sum(stream.readinto(content[part]) for part in stretches(len(content)))
    return content[:count]


@contextmanager
def open_text(path: str) -> Iterator[TextIO]:
    """Comments may be in any encoding; a replaced byte anywhere else fails as a bad field."""
    codec = _CODECS.get(compression_suffix(path))
    module = importlib.import_module(codec.module if codec else "io")
    with module.open(path, "rt", encoding="utf-8-sig", errors="replace") as stream:
        try:
            yield stream
        except Exception as error:
            if not codec or not _is_unpacking_error(error):
                raise
            raise FormatError(f"cannot be unpacked with {codec.module}: {error}") from None


def _is_unpacking_error(error: Exception) -> bool:
    if isinstance(error, OSError):
        return error.errno is None  # the system's own have a number
    return isinstance(error, EOFError) or type(error).__module__ in ("zlib", "_lzma")


@contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """Write beside `path` and rename, so that readers see the old file or all of the new one."""
    target = os.path.realpath(path)  # A symbolic link stays a link.
    _require_writable(target, path)
    scratch = os.path.join(os.path.dirname(target), f".fiberfuse-{os.urandom(8).hex()}.tmp")
    try:
        with open(scratch, "xb") as stream:
            with suppress(FileNotFoundError):
                os.chmod(scratch, stat.S_IMODE(os.stat(target).st_mode))
            with _packing(path, stream) as packed:
                yield packed
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(scratch, target)
    except OSError as error:
        if error.filename != scratch:
            raise
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        with suppress(OSError):
            os.unlink(scratch)


def _require_writable(target: str, path: str) -> None:
    """Renaming asks only the folder. A file that nobody may write is kept even from root."""
    with suppress(FileNotFoundError):
        effective = os.access in os.supports_effective_ids
        if not (
            os.stat(target).st_mode & 0o222 and os.access(target, os.W_OK, effective_ids=effective)
        ):
            raise PermissionError(errno.EACCES, "The file is not writable", path)


def _packing(path: str, stream: BinaryIO) -> AbstractContextManager[BinaryIO]:
    codec = _CODECS.get(compression_suffix(path))
    if codec is None:
        return nullcontext(stream)
    return codec.packer(importlib.import_module(codec.module), stream)
