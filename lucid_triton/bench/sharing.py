"""Lets processes share a card, so that they prepare side by side and each is alone while it times.

Compiling and the oracle take many times as long as the timing. Processes that name the same folder in
`LUCID_TRITON_SHARED_CARD` go in rounds: once all have something to time, they time it one after another.
"""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path

SETTING = "LUCID_TRITON_SHARED_CARD"


class _Turns:
    """`card` is held shared to prepare and exclusively to time. `queue` is held shared by all who are yet to time."""

    def __init__(self, folder: Path) -> None:
        import fcntl  # which only POSIX has

        self._flags, self._lock = fcntl, fcntl.flock
        folder.mkdir(parents=True, exist_ok=True)
        self._card, self._queue = (os.open(folder / name, os.O_CREAT, 0o666) for name in (".card", ".queue"))
        self._timing = False
        self._go_on()

    def _go_on(self) -> None:
        self._lock(self._queue, self._flags.LOCK_EX)
        self._lock(self._card, self._flags.LOCK_SH)
        self._lock(self._queue, self._flags.LOCK_UN)

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        if self._timing:
            yield
            return
        try:
            self._timing = True
            self._lock(self._queue, self._flags.LOCK_SH)
            self._lock(self._card, self._flags.LOCK_UN)
            self._lock(self._card, self._flags.LOCK_EX)
            yield
        finally:
            self._timing = False
            self._lock(self._card, self._flags.LOCK_UN)
            self._lock(self._queue, self._flags.LOCK_UN)
            self._go_on()


@functools.cache
def join() -> _Turns | None:
    """From now until this process ends, the others time only while it waits for its own turn."""
    return _Turns(Path(folder)) if (folder := os.environ.get(SETTING)) else None


def alone() -> contextlib.AbstractContextManager[None]:
    """Inside, every other process that has joined is idle. It nests."""
    return turns.alone() if (turns := join()) else contextlib.nullcontext()
