"""Writes the calls that a model makes as a sweep file."""

import contextlib
import inspect
import os
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from .. import ops
from ..api import dispatch
from ..base.dtypes import name_of
from ..configs.store import TuningWarning, require_writable
from ..engine import plans
from ..engine.tasks import tasks_of
from ..maps import IndexMap
from ..runtime.memory import is_channels_last

if TYPE_CHECKING:
    from ..workloads import Workload


@contextlib.contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Write the distinct calls made inside, from any thread, to a sweep file for `lucid-triton tune --workloads`.

    The file is replaced on the way out, after an exception too.
    """
    from ..workloads import reader, write

    path = Path(path).absolute()
    if path.suffix.lower() == ".json":
        raise ValueError(f"record writes TOML, so its file cannot be named {path.name!r}")
    if path.is_dir():
        raise IsADirectoryError(f"record needs the name of a file, and {path} is a folder")
    require_writable(path.parent)
    calls: dict[Workload, None] = {}

    def observe(op: dispatch.Op, tensor: torch.Tensor, arguments: tuple[Any, ...], index_map: IndexMap) -> None:
        if len(calls) <= reader.MOST_CASES:
            calls.update(dict.fromkeys(_workloads(op, tensor, arguments, index_map)))

    dispatch.observers.append(observe)
    plans.cache.clear()
    try:
        yield
    finally:
        dispatch.observers.remove(observe)
        if len(calls) > reader.MOST_CASES:
            _warn(f"{path} has only the first {reader.MOST_CASES:,} distinct calls, the most that a sweep takes")
        if calls:
            write(path, _numbered(list(calls)[: reader.MOST_CASES]))
        else:
            _warn(
                f"no call was recorded, so {path} was not written; "
                "a torch model needs lucid_triton.torch.accelerate() and no torch.compile, "
                "and pad_stack and per-element counts have nothing to tune"
            )


def _warn(message: str) -> None:
    warnings.warn(message, TuningWarning, stacklevel=4)


def _numbered(workloads: list["Workload"]) -> Iterator["Workload"]:
    seen: Counter[str] = Counter()
    for workload in workloads:
        seen[workload.op] += 1
        yield replace(workload, name=f"{workload.op}_{seen[workload.op]}")


def _workloads(
    op: dispatch.Op, tensor: torch.Tensor, arguments: tuple[Any, ...], index_map: IndexMap
) -> Iterator["Workload"]:
    """A public op's call as it was made. A fused chain, or one of torch's ops, is spelled out from its map."""
    from ..workloads import Workload
    from ..workloads.spelling import stretches
    from ..workloads.tensors import DTYPES

    try:
        for task in tasks_of(index_map, tensor)[: len(index_map.parts)]:
            task.transfer  # noqa: B018
    except (ValueError, RuntimeError):  # a fill that the dtype cannot hold, or too large a result: the call will say so
        return
    if name_of(tensor.dtype) not in DTYPES:
        return
    if getattr(ops, op.__name__, None) is op:
        _, *parameters = inspect.signature(op).parameters.values()
        given = zip(parameters, arguments, strict=False)
        yield Workload.of(tensor, op.__name__, {p.name: v for p, v in given if repr(v) != repr(p.default)})
        return
    for number, (shape, steps) in enumerate(stretches(index_map)):
        source = (
            tensor if number == 0 and shape == tensor.shape else torch.empty(shape, dtype=tensor.dtype, device="meta")
        )
        chain = [{"op": step.op, **step.args} for step in steps]
        if is_channels_last(source) and not index_map.keeps_format and {step.op for step in steps} == {"pad"}:
            chain.append({"op": "transpose", "axes": list(range(source.ndim))})  # pads alone would keep the format
        if len(chain) == 1 and steps[0].op != "transpose":
            yield Workload.of(source, *steps[0])
        elif chain:
            yield Workload.of(source, "fuse", {"steps": chain})
