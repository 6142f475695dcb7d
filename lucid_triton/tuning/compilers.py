"""Where candidates compile side by side: in threads, or in processes for a command that can afford to fork."""

import contextlib
import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MOST = 16  # a search has no more candidates than this at one time
_forked: list[Executor] = []


def count() -> int:
    """This process's share of the cores."""
    return max(1, min(_MOST, len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))


@contextlib.contextmanager
def processes() -> Iterator[None]:
    """Inside, work goes to forked processes, because Triton's front end and the emulator both hold the GIL.

    Enter it before making a CUDA context or a connection, which the children would inherit. They never use the GPU.
    """
    from triton.runtime.cache import triton_key

    triton_key()  # hashes the whole compiler, so let the children inherit it
    _forked.append(_fork())
    try:
        yield
    finally:
        _forked.pop().shutdown(cancel_futures=True)


def _fork() -> Executor:
    pool = ProcessPoolExecutor(count(), multiprocessing.get_context("fork"), _follow_parent)
    pool.submit(int).result()  # the first call starts them all
    return pool


def _follow_parent() -> None:
    """A worker leaves Ctrl-C to its parent, and ends with it even if that is killed."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    gc.freeze()  # collecting the parent's CUDA objects here would call CUDA, which a forked process cannot
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def started(work: Callable[[T], R], items: Iterable[T]) -> Iterator[list[Future[R]]]:
    """One future for each item. Should a worker die, those unfinished raise `BrokenExecutor`."""
    with contextlib.nullcontext(_living()) if _forked else ThreadPoolExecutor(count()) as pool:
        futures = [pool.submit(work, item) for item in items]
        try:
            yield futures
        finally:
            for future in futures:
                future.cancel()


def _living() -> Executor:
    try:
        _forked[-1].submit(int).result()
    except BrokenExecutor:
        _forked[-1].shutdown()
        _forked[-1] = _fork()
    return _forked[-1]
