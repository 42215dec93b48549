"""Tensors in files: FROSTT, Matrix Market, NumPy's and our own, and FCIDUMP integrals."""

from fiberfuse.formats.files.fcidump import Fcidump, read_fcidump
from fiberfuse.formats.files.fcidump_writing import write_fcidump
from fiberfuse.formats.files.suffixes import load, save

__all__ = ["Fcidump", "load", "read_fcidump", "save", "write_fcidump"]
