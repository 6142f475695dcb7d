"""A record of the launches that reach the card. Only a process on the card can import this."""

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from ...compat.frames import never_compiled
from .. import sass
from . import fatbins
from .library import Launched, Worked, hooks


class CardLaunch(NamedTuple):
    name: str  # mangled, for torch's own kernels
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int  # of dynamic shared memory
    device: int
    stream: int
    start: sass.Start | None = None  # its machine code and arguments, if they were asked for
    unread: str = ""  # why there are none although they were


class CardWork(NamedTuple):
    """What CUDA or cuBLAS does with kernels or engines of its own. A transfer leaves the device, or comes to it."""

    kind: Literal["copy", "fill", "transfer", "product"]
    nbytes: int  # that it writes, where that is known


@contextlib.contextmanager
def record(with_code: bool = False) -> Iterator[list[CardLaunch]]:
    """Collects every thread's launches, torch's and Triton's, as they are queued or captured. It does not nest."""
    launches: list[CardLaunch] = []

    def launched(
        name: bytes, fatbin: int | None, grid: Any, block: Any, shared: int, device: int, stream: int | None, args: Any
    ) -> None:
        launch = CardLaunch(name.decode(), tuple(grid.contents), tuple(block.contents), shared, device, stream or 0)
        launches.append(_with_code(launch, fatbin, args) if with_code else launch)

    hooks.launched = Launched(never_compiled(launched))
    try:
        yield launches
    finally:
        hooks.launched = Launched()


@contextlib.contextmanager
def record_work() -> Iterator[list[CardWork]]:
    """Like `record`, for the work that is no launch."""
    work: list[CardWork] = []

    def worked(kind: Any, nbytes: int) -> None:
        work.append(CardWork(kind.decode(), nbytes))

    hooks.worked = Worked(never_compiled(worked))
    try:
        yield work
    finally:
        hooks.worked = Worked()


def _with_code(launch: CardLaunch, fatbin: int | None, pointers: Any) -> CardLaunch:
    """The arguments last only as long as the launch call. No exception can pass through the card."""
    if not fatbin:
        return launch._replace(unread="it is compiled at run time")
    try:
        kernel = sass.function(fatbins.cubin(fatbin), launch.name)
    except Exception as error:
        return launch._replace(unread=f"its machine code cannot be read ({error!r})")
    arguments = b""
    for place, (offset, size) in enumerate(kernel.parameters):
        arguments = arguments.ljust(offset, b"\0") + ctypes.string_at(pointers[place], size)
    return launch._replace(start=sass.Start(kernel, launch.grid, launch.block, launch.shared_bytes, arguments))
