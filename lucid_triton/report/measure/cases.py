"""Which workloads a report covers, and how each is labelled."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ...base import host, units
from ...workloads import GROUPS, Workload
from ..records import CaseRecord, Direction, Group, RunRecord

_BUILT_IN: dict[str, Group] = dict(zip(GROUPS, ("ops", "chains", "extra", "hard", "launch"), strict=True))
_LAUNCH_BOUND_BYTES = 4 << 20  # an H100 moves this in less time than a launch takes
_MEMORY_FACTOR = 8  # a run holds the oracle's answers, and each contender's buffers
_SWEEP_BYTES = [4096 << 3 * step for step in range(7)]  # to 1 GiB
_QUICK_SWEEP_BYTES = 2 << 20
_SERIES = {"pad": "pad by 1, float16", "tile": "tile 2x2, float32", "tril": "tril, float32"}


def size_sweeps(quick: bool) -> list[Workload]:
    """Three ops on square planes, at sizes where input and output together are 4 KiB to 1 GiB."""
    ops: dict[str, tuple[str, dict, int]] = {
        "pad": ("float16", {"pad_width": [[0, 0], [1, 1], [1, 1]]}, 2 + 2),  # the last: bytes per input element
        "tile": ("float32", {"reps": [1, 2, 2]}, 4 + 16),
        "tril": ("float32", {}, 4 + 4),
    }
    sweeps = []
    for nbytes in _SWEEP_BYTES:
        for op, (dtype, args, weight) in ops.items():
            if not quick or (op == "pad" and nbytes <= _QUICK_SWEEP_BYTES):
                side = min(1 << math.isqrt(nbytes // weight).bit_length() - 1, 256)
                shape = (round(nbytes / weight / side**2), side, side)
                name = f"{op}_{nbytes >> 10}KiB" if nbytes < 1 << 20 else f"{op}_{nbytes >> 20}MiB"
                sweeps.append(Workload(name, op, shape, dtype, args, small=shape, group="sweep"))
    return sweeps


def one_per_op(workloads: Sequence[Workload]) -> list[Workload]:
    """The first workload of each op, of each form that takes a list, and of each chain."""
    first = {_op_name(workload, modes=False): workload for workload in reversed(workloads)}
    return [workload for workload in workloads if first[_op_name(workload, modes=False)] is workload]


def _stages(workload: Workload) -> list[dict[str, Any]]:
    return workload.args["steps"] if workload.op == "fuse" else [{"op": workload.op, **workload.args}]


def _op_name(workload: Workload, modes: bool = True) -> str:
    stages = _stages(workload)
    if len(stages) != 1:
        return " + ".join(stage["op"] for stage in stages)
    op, mode, repeats = stages[0]["op"], stages[0].get("mode", "constant"), stages[0].get("repeats")
    if not isinstance(mode, str):
        return f"{op}, mode per axis"
    if isinstance(repeats, list) and len(repeats) > 1:
        return f"{op}, per element"
    return f"{op}, {mode}" if modes and mode != "constant" else op


def directions(workload: Workload) -> tuple[Direction, ...]:
    return ("forward", "backward") if workload.differentiable else ("forward",)


def dense_bytes(workload: Workload) -> int:
    """Input and output together."""
    elements = sum(map(math.prod, workload.input_shapes)) + math.prod(workload.output_shape)
    return elements * workload.torch_dtype.itemsize


def group(workload: Workload) -> Group:
    if workload.group == "sweep" and workload in size_sweeps(quick=False):
        return "sweep"
    if workload.group in _BUILT_IN:
        return _BUILT_IN[workload.group]
    return "launch" if dense_bytes(workload) < _LAUNCH_BOUND_BYTES else "chains" if workload.op == "fuse" else "ops"


def obstacle(workload: Workload, device_bytes: float = math.inf) -> str | None:
    """Why this workload cannot be measured here, if it cannot."""
    if not math.prod(workload.shape) or not math.prod(workload.output_shape):
        return "an empty tensor leaves nothing to measure"
    needed, capacity = _MEMORY_FACTOR * dense_bytes(workload), min(host.memory_bytes(), device_bytes)
    return f"needs about {units.size(needed)} of memory, of {units.size(capacity)}" if needed > capacity else None


def describe(workload: Workload) -> tuple[str, str]:
    """The call, and its input."""
    stages = _stages(workload)
    calls = [f"{s['op']}({', '.join(f'{key}={value!r}' for key, value in s.items() if key != 'op')})" for s in stages]
    layout = {key: getattr(workload, key) for key in ("order", "row", "strides", "offset", "smallest")}
    extras = [f"{key}={value}" for key, value in layout.items() if value]
    return " then ".join(calls), " ".join([f"{workload.dtype}{list(workload.shape)}", *extras])


def make_case(
    workload: Workload,
    direction: Direction,
    floor: float,
    runs: dict[str, RunRecord],
    budget: dict[str, float] | None = None,
) -> CaseRecord:
    kind = group(workload)
    series = _SERIES[workload.op] if kind == "sweep" else ""
    labels = _op_name(workload), *describe(workload)
    return CaseRecord(workload.name, direction, kind, *labels, round(floor), runs, series, budget or {})


def failed(error: BaseException) -> RunRecord:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return RunRecord("skipped", "out of memory")
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return RunRecord("failed", f"{type(error).__name__}: {' '.join(lines[:2])}"[:300])
