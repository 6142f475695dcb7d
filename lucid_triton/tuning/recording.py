"""Writes the calls that a model makes as a sweep file."""

import contextlib
import os
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..base.caches import Cache
from ..configs.store import TuningWarning, require_writable
from ..engine.context import context
from ..engine.passes import Plan
from ..engine.tasks import Tensors
from ..torch.acceleration import recording

if TYPE_CHECKING:
    from ..workloads import Workload


@contextlib.contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Write the distinct calls made inside, from any thread, to a sweep file for `lucid-triton tune --workloads`.

    The file is replaced on the way out, after an exception too.
    """
    from ..workloads import reader, write
    from ..workloads.recorded import without_covered, workloads_of

    path = Path(path).absolute()
    if path.suffix.lower() == ".json":
        raise ValueError(f"record writes TOML, so its file cannot be named {path.name!r}")
    if path.is_dir():
        raise IsADirectoryError(f"record needs the name of a file, and {path} is a folder")
    require_writable(path.parent)
    calls: dict[Workload, None] = {}

    seen: Cache[bool] = Cache(4096)

    def observe(plan: Plan, sources: Tensors) -> None:
        if plan not in seen and len(calls) <= reader.MOST_CASES:
            seen.keep(plan, True)
            calls.update(dict.fromkeys(workloads_of(plan, sources)))

    try:
        with context.observing(observe), recording():
            yield
    finally:
        if len(calls) > reader.MOST_CASES:
            _warn(f"{path} has only the first {reader.MOST_CASES:,} distinct calls, the most that a sweep takes")
        if calls:
            write(path, _numbered(without_covered(calls)[: reader.MOST_CASES]))
        else:
            _warn(
                f"no call was recorded, so {path} was not written; "
                "a torch model needs lucid_triton.torch.accelerate() and no torch.compile"
            )


def _warn(message: str) -> None:
    warnings.warn(message, TuningWarning, stacklevel=4)


def _numbered(workloads: list["Workload"]) -> Iterator["Workload"]:
    seen: Counter[str] = Counter()
    for workload in workloads:
        seen[workload.op] += 1
        yield replace(workload, name=f"{workload.op}_{seen[workload.op]}")
