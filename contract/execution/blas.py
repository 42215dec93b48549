"""SciPy's BLAS, loaded when first needed, and the number of threads that it uses."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fiberfuse.errors import MemoryLimitError
from fiberfuse.execution.blas_buffers import SCIPY, threads_with_buffers
from fiberfuse.formats.lazy import computed_once
from fiberfuse.kernels import processor

T = TypeVar("T")

_GEMM = {"f": "sgemm", "d": "dgemm", "F": "cgemm", "D": "zgemm"}


def gemm_address(dtype: np.dtype[Any]) -> int:
    """0 for the dtypes that BLAS lacks, and where it has no room. Our own loops then multiply."""
    if dtype.char not in _GEMM or not threads_with_buffers(SCIPY, 1):
        return 0
    from scipy.linalg import cython_blas

    return processor.capsule_address(cython_blas.__pyx_capi__[_GEMM[dtype.char]])


def _set_threads(counts: list[tuple[Any, int]]) -> None:
    from threadpoolctl import OpenBLASController

    # threadpoolctl ignores every thread but the one that last set a count, until that is cleared.
    OpenBLASController.clear_controlling_thread(force=True)
    for blas, count in counts:
        blas.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()


class _BlasThreads:
    """Holds BLAS to one thread while any of our calls uses it, since our threads share its work.

    The last call to leave restores what the first one found.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()  # a signal's handler may contract while this is held
        self.users: dict[object, int] = {}  # the threads of each call
        self.found: list[tuple[Any, int]] = []

    @computed_once
    def libraries(self) -> list[Any]:
        from threadpoolctl import ThreadpoolController

        gemm_address(np.dtype(np.float64))  # only libraries that are loaded can be found
        return list(ThreadpoolController().select(user_api="blas").lib_controllers)

    def run(self, work: Callable[[int], T], threads: int = 1, extension: str = SCIPY) -> T:
        """`work` is told on how many of its threads it may call the extension's BLAS.

        This is not a context manager, whose exit Ctrl-C could skip.
        """
        user = object()
        try:
            with self.lock:
                threads = threads_with_buffers(extension, threads, sum(self.users.values()))
                if not threads:
                    raise MemoryLimitError("too little address space is left for BLAS's buffers")
                self.users[user] = threads
                # What another call found is still to be restored.
                self.found = self.found or [(x, x.get_num_threads()) for x in self.libraries]
                _set_threads([(blas, 1) for blas, _ in self.found])
            return work(threads)
        finally:
            try:
                self.leave(user)
            except BaseException:
                self.leave(user)  # Ctrl-C may land in the middle of leaving, too
                raise

    def leave(self, user: object) -> None:
        with self.lock:
            self.users.pop(user, None)
            if not self.users:
                self.restore()

    def restore(self) -> None:
        if self.found:
            _set_threads(self.found)
        self.found = []

    def after_fork(self) -> None:
        self.lock = threading.RLock()
        self.users = {}
        self.restore()


_blas_threads = _BlasThreads()
single_threaded = _blas_threads.run
os.register_at_fork(after_in_child=_blas_threads.after_fork)
