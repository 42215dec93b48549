"""SciPy's BLAS, loaded when first needed, and the number of threads that it uses."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fiberfuse.errors import MemoryLimitError
from fiberfuse.kernels import processor
from fiberfuse.runtime.blas_buffers import SCIPY, threads_with_buffers
from fiberfuse.runtime.lazy import computed_once
from fiberfuse.runtime.threads import prepare_helpers

T = TypeVar("T")
_Counts = dict[Any, int]  # of threads, by threadpoolctl's controller of a library

_GEMM = {"f": "sgemm", "d": "dgemm", "F": "cgemm", "D": "zgemm"}


def gemm_address(dtype: np.dtype[Any]) -> int:
    """0 for the dtypes that BLAS lacks, and where it has no room. Our own loops then multiply."""
    if dtype.char not in _GEMM or not threads_with_buffers(SCIPY, 1):
        return 0
    from scipy.linalg import cython_blas

    return processor.capsule_address(cython_blas.__pyx_capi__[_GEMM[dtype.char]])


def _counts_by_thread(blas: Any) -> bool:
    """Whether threadpoolctl sets this library's count for the calling thread alone."""
    if blas.internal_api == "openblas":
        return bool(blas.threading_layer == "openmp")
    if blas.internal_api == "mkl":
        return True
    # BLIS and FlexiBLAS differ by version and backend, so threadpoolctl tries it on a new thread.
    with suppress(RuntimeError):  # none can start
        return bool(blas.info(debugging_info=True)["thread_limit_scope"] == "current_thread")
    return False


def _set_process_counts(counts: _Counts) -> None:
    from threadpoolctl import OpenBLASController

    # threadpoolctl ignores every thread but the one that last set a count, until that is cleared.
    OpenBLASController.clear_controlling_thread(force=True)
    for blas, count in counts.items():
        blas.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()


def _hold_on_this_thread(found: _Counts) -> None:
    for blas in found:
        previous = blas.set_num_threads(1)
        if blas.internal_api == "mkl" and previous is not None:
            found[blas] = previous  # 0 if the thread followed MKL's global count, as it then will


class _Libraries(NamedTuple):
    by_process: list[Any]
    by_thread: list[Any]


class _User(NamedTuple):
    """A call that is inside BLAS."""

    threads: int
    caller: int
    found: _Counts  # of the libraries that count by thread


class _BlasThreads:
    """Holds BLAS to one thread while any of our calls uses it, since our threads share its work.

    Of a count for the whole process, the last call to leave restores what the first one found.
    Each call restores its own thread's counts, and those of our helpers stay at 1.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()  # a signal's handler may contract while this is held
        self.users: dict[object, _User] = {}
        self.found: _Counts = {}

    @computed_once
    def libraries(self) -> _Libraries:
        from threadpoolctl import ThreadpoolController

        gemm_address(np.dtype(np.float64))  # only libraries that are loaded can be found
        loaded = ThreadpoolController().select(user_api="blas").lib_controllers
        by_thread = list(filter(_counts_by_thread, loaded))
        if by_thread:
            prepare_helpers(lambda: _hold_on_this_thread(dict.fromkeys(by_thread, 1)))
        return _Libraries([blas for blas in loaded if blas not in by_thread], by_thread)

    def run(self, work: Callable[[int], T], threads: int = 1, extension: str = SCIPY) -> T:
        """`work` is told on how many of its threads it may call the extension's BLAS.

        This is not a context manager, whose exit Ctrl-C could skip.
        """
        key = object()
        try:
            with self.lock:
                taken = sum(user.threads for user in self.users.values())
                threads = threads_with_buffers(extension, threads, taken)
                if not threads:
                    raise MemoryLimitError("too little address space is left for BLAS's buffers")
                by_process, by_thread = self.libraries
                own = {blas: blas.get_num_threads() for blas in by_thread}
                self.users[key] = _User(threads, threading.get_ident(), own)
                # What another call found is still to be restored.
                self.found = self.found or {blas: blas.get_num_threads() for blas in by_process}
                _hold_on_this_thread(own)
                _set_process_counts(dict.fromkeys(by_process, 1))
            return work(threads)
        finally:
            try:
                self.leave(key)
            except BaseException:
                self.leave(key)  # Ctrl-C may land in the middle of leaving, too
                raise

    def leave(self, key: object) -> None:
        with self.lock:
            if self.found and self.users.keys() <= {key}:
                _set_process_counts(self.found)
                self.found = {}
            # These come second, because FlexiBLAS passes its count on to its backend.
            if key in self.users:
                for blas, count in self.users[key].found.items():
                    blas.set_num_threads(count)
                del self.users[key]

    def after_fork(self) -> None:
        """The child has the forking thread alone, which will not return to the calls it is in."""
        self.lock = threading.RLock()
        caller = threading.get_ident()
        self.users = {key: user for key, user in self.users.items() if user.caller == caller}
        for key in [*reversed(self.users), None]:
            self.leave(key)


_blas_threads = _BlasThreads()
single_threaded = _blas_threads.run
os.register_at_fork(after_in_child=_blas_threads.after_fork)
