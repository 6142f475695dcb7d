"""A record of the launches that reach the card. Only a process on the card can import this."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...compat.frames import never_compiled
from .library import Launched, hooks


class CardLaunch(NamedTuple):
    name: str  # mangled, for torch's own kernels
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int  # of dynamic shared memory
    device: int
    stream: int


@contextlib.contextmanager
def record() -> Iterator[list[CardLaunch]]:
    """Collects every thread's launches, torch's and Triton's, as they are queued or captured. It does not nest."""
    launches: list[CardLaunch] = []

    def launched(
        name: bytes, fatbin: int | None, grid: Any, block: Any, shared: int, device: int, stream: int | None, _: Any
    ) -> None:
        sizes = tuple(grid.contents), tuple(block.contents)
        launches.append(CardLaunch(name.decode(), *sizes, shared, device, stream or 0))

    hooks.launched = Launched(never_compiled(launched))
    try:
        yield launches
    finally:
        hooks.launched = Launched()
