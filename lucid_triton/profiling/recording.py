"""Writes the calls that a model makes as a sweep file."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

from ..configs.store import TuningWarning, require_writable
from ..engine.context import context
from ..torch.acceleration import recording


@contextlib.contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Write the distinct calls made inside, from any thread, to a sweep file for `lucid-triton tune --workloads`.

    The file is replaced on the way out, after an exception too.
    """
    from ..workloads import reader, write
    from .recorded_calls import RecordedCalls, WithoutData

    path = Path(path).absolute()
    if path.suffix.lower() == ".json":
        raise ValueError(f"record writes TOML, so its file cannot be named {path.name!r}")
    if path.is_dir():
        raise IsADirectoryError(f"record needs the name of a file, and {path} is a folder")
    require_writable(path.parent)
    calls = RecordedCalls()
    try:
        with context.observing(calls.observe), recording(), WithoutData(calls):
            yield
    finally:
        if calls.overflowed:
            _warn(f"{path} has only the first {reader.MOST_CASES:,} distinct calls, the most that a sweep takes")
        if workloads := calls.workloads():
            write(path, workloads)
        else:
            _warn(
                f"no call was recorded, so {path} was not written; "
                "a torch model needs lucid_triton.torch.accelerate() and no torch.compile"
            )


def _warn(message: str) -> None:
    warnings.warn(message, TuningWarning, stacklevel=4)
