import bz2
import gzip
import lzma

import pytest


@pytest.fixture
def written(tmp_path):
    """A function that puts text or bytes in a file of the given name and returns its path."""

    def write(name, content):
        content = content.encode() if isinstance(content, str) else content
        path = tmp_path / name
        codec = {".gz": gzip, ".bz2": bz2, ".xz": lzma}.get(path.suffix.lower())
        path.write_bytes(codec.compress(content) if codec else content)
        return path

    return write
