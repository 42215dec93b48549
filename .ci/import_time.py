"""Fail if importing fiberfuse, NumPy included, takes over twice as long as importing NumPy."""

import subprocess
import sys

# Both are timed in one process, and the least of many tries leaves out the machine's other work.
PROBE = """
from time import perf_counter
start = perf_counter()
import numpy
middle = perf_counter()
import fiberfuse
print(middle - start, perf_counter() - middle)
"""

tries = [subprocess.check_output([sys.executable, "-I", "-c", PROBE]).split() for _ in range(20)]
numpy_seconds, own_seconds = (min(map(float, column)) for column in zip(*tries, strict=True))
ratio = 1 + own_seconds / numpy_seconds
print(f"importing fiberfuse takes {ratio:.2f} times NumPy's {numpy_seconds * 1000:.0f} ms")
sys.exit(ratio > 2)
