"""`accelerate`, `enable` and `disable`."""

import operator
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from ..base import settings
from ..base.locks import Lock
from .blocks import Block, Calls, Limits, blocks
from .skipping import skipped_by

_lock = Lock()
_enabled = ExitStack()  # holds the block that `enable` opened


@contextmanager
def accelerate(*, min_bytes: int | None = None, skip: Iterable[str] = ()) -> Iterator[Calls]:
    """Inside, the moves that torch runs slowly run our kernels, forward and backward, whoever makes the call.

    >>> import torch
    >>> with accelerate(min_bytes=0) as calls:
    ...     mask = torch.ones(4, 4).tril().T.contiguous().roll(1, 0)
    >>> calls.moves
    Counter({'tril': 1, 'copy_': 1, 'roll': 1})

    A call that moves fewer than `min_bytes` stays with torch. `None` is a default for the device, which takes no CPU
    tensor. `calls.moves` has all that ran our kernels, by operator, and `skip` takes such names to leave to torch.
    A block holds for every thread, and nests.
    """
    block = Block(Calls(), Limits.of(_checked(min_bytes)), skipped_by(skip))
    try:
        try:
            with _lock:
                _serve((*blocks.open, block))
        except (ImportError, AttributeError) as error:
            warnings.warn(f"lucid_triton.torch.accelerate does nothing on this version of torch: {error}", stacklevel=3)
        yield block.calls
    finally:
        with _lock:
            if block in blocks.open and not sys.is_finalizing():  # by then nothing can be imported
                _serve(tuple(other for other in blocks.open if other is not block))


def enable(*, min_bytes: int | None = None, skip: Iterable[str] = ()) -> Calls:
    """`accelerate` until `disable`, or the end of the process. A second call replaces the first."""
    with _lock, ExitStack() as opened:
        calls = opened.enter_context(accelerate(min_bytes=min_bytes, skip=skip))
        disable()
        _enabled.push(opened.pop_all())
    return calls


def disable() -> None:
    """Undoes `enable`, if it was called. Blocks of `accelerate` stay open."""
    with _lock:
        _enabled.close()


@contextmanager
def recording() -> Iterator[None]:
    """Inside, the default `min_bytes` lets through the calls that `record` should see, on any device."""
    _add_recordings(1)
    try:
        yield
    finally:
        _add_recordings(-1)


def _add_recordings(count: int) -> None:
    with _lock:
        blocks.recordings += count
        if blocks.open:
            _serve(blocks.open)


def _serve(open_blocks: tuple[Block, ...]) -> None:
    from .installing import installation  # it needs private names of torch, and nothing else in the library does

    installation.serve(open_blocks)


def _checked(min_bytes: int | None) -> int | None:
    settings.backend(), settings.tuning_enabled()  # a bad setting would otherwise send every call to torch, unsaid
    if min_bytes is None:
        return None
    if isinstance(min_bytes, bool) or not hasattr(min_bytes, "__index__"):
        raise TypeError(f"min_bytes must be an integer or None, not {min_bytes!r}")
    if min_bytes < 0:
        raise ValueError(f"min_bytes must be at least 0, not {min_bytes}")
    return min(operator.index(min_bytes), 2**64)
