"""Opening files: names, gzip, and writing that is all or nothing."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, TextIO, TypeAlias, cast

import numpy as np

from fiberfuse.errors import FormatError, OperandTypeError, ShapeError
from fiberfuse.formats.stretches import stretches

PathLike: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def checked_path(path: PathLike) -> str:
    try:
        name = os.fsdecode(path)
    except TypeError:
        raise OperandTypeError(f"expected the path of a file, not {type(path).__name__}") from None
    # Text is opened twice, which would lose lines of a pipe, and saving replaces its target.
    if os.path.exists(name) and not os.path.isfile(name):
        raise FormatError(f"{name}: is a folder, a pipe or a device, not a regular file")
    return name


def is_gzipped(path: str) -> bool:
    return path.lower().endswith(".gz")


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
    if not is_gzipped(path):
        with open(path, encoding="utf-8-sig", errors="replace") as stream:
            yield stream
        return
    import gzip
    import zlib

    try:
        with gzip.open(path, "rt", encoding="utf-8-sig", errors="replace") as stream:
            yield stream
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FormatError(f"cannot be unpacked with gzip: {error}") from None


@contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """Write beside `path` and rename, so that readers see the old file or all of the new one."""
    target = os.path.realpath(path)  # A symbolic link stays a link.
    scratch = os.path.join(os.path.dirname(target), f".fiberfuse-{os.urandom(8).hex()}.tmp")
    try:
        with open(scratch, "xb") as stream:
            with suppress(FileNotFoundError):
                os.chmod(scratch, stat.S_IMODE(os.stat(target).st_mode))
            if is_gzipped(path):
                import gzip

                # Without a name and a time in its header, equal tensors give equal files.
                with gzip.GzipFile("", "wb", 6, stream, mtime=0) as packed:
                    yield cast(BinaryIO, packed)
            else:
                yield stream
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
