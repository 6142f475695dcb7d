"""Lets processes share a card, so that they prepare side by side and each is alone while it times.

Compiling and the oracle take many times as long as the timing. Processes that name the same folder in
`LUCID_TRITON_SHARED_CARD` go in rounds: once all have something to time, they time it one after another.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

SETTING = "LUCID_TRITON_SHARED_CARD"


class _Turns:
    """`card` is held shared to prepare and exclusively to time. `queue` is held shared by all who are yet to time."""

    def __init__(self, folder: Path) -> None:
        import fcntl  # which only POSIX has

        self._flags, self.waiting = fcntl, False
        folder.mkdir(parents=True, exist_ok=True)
        self._card, self._queue = (os.open(folder / name, os.O_CREAT, 0o666) for name in (".card", ".queue"))
        self._timing = False

    def _lock(self, file: int, how: int) -> None:
        self.waiting = True
        self._flags.flock(file, how)
        self.waiting = False

    def go_on(self) -> None:
        self._lock(self._queue, self._flags.LOCK_EX)
        self._lock(self._card, self._flags.LOCK_SH)
        self._lock(self._queue, self._flags.LOCK_UN)

    def close(self) -> None:
        os.close(self._card)
        os.close(self._queue)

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
            self.go_on()


_joined: list[_Turns] = []


def join() -> _Turns | None:
    """From now until this process ends, the others time only while it waits for its own turn."""
    if not _joined and (folder := os.environ.get(SETTING)):
        _joined.append(_Turns(Path(folder)))
        _joined[0].go_on()
    return _joined[0] if _joined else None


def leave() -> None:
    """This process will time nothing more, so the others need not wait for it."""
    while _joined:
        _joined.pop().close()


def alone() -> contextlib.AbstractContextManager[None]:
    """Inside, every other process that has joined is idle. It nests."""
    return turns.alone() if (turns := join()) else contextlib.nullcontext()


def is_waiting() -> bool:
    """Whether this process is held up by another's turn."""
    return any(turns.waiting for turns in _joined)
