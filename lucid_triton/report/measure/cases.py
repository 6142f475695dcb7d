"""Which workloads a report covers, and how each is labelled."""

import math
from collections.abc import Sequence

import torch

from ...base import host, units
from ...runner import Device
from ...runtime.faults import one_line
from ...workloads import GROUPS, TensorSpec, Workload
from ...workloads.planning import planned
from ..records import CaseRecord, Direction, Group, RunRecord

_BUILT_IN: dict[str, Group] = dict(zip(GROUPS, ("ops", *GROUPS[1:]), strict=True))  # type: ignore[arg-type]
_LAUNCH_BOUND_BYTES = 4 << 20  # an H100 moves this in less time than a launch takes
_MEMORY_FACTOR = 8  # a run holds the oracle's answers, and each contender's buffers
_SWEEP_BYTES = [4096 << 3 * step for step in range(7)]  # to 1 GiB
_QUICK_SWEEP_BYTES = 2 << 20
_CARD_ELEMENTS = 1 << 16  # a case makes dozens of launches, and the emulator runs each whole
_MOST_DESCRIBED = 4  # inputs in a label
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
    """The first workload of each op, of each chain, and of each other form: per element, in place, and with a cast."""
    first = {_op_name(workload, modes=False): workload for workload in reversed(workloads)}
    return [workload for workload in workloads if first[_op_name(workload, modes=False)] is workload]


def as_measured(workloads: Sequence[Workload], device: Device, quick: bool) -> list[Workload]:
    """With the shapes that a report runs. The emulator alone takes a sample of the real ones."""
    if device.is_emulated_card:
        # A user's own calls keep their shapes where they can, so that their tuned entries are the ones that run.
        return [each.reduced(_CARD_ELEMENTS if quick or each.group in GROUPS else None) for each in workloads]
    return [workload.reduced() if quick and device.kind != "emulated" else workload for workload in workloads]


def sweeps_for(device: Device, quick: bool) -> list[Workload]:
    """The size sweeps show how time grows, so they are for devices that have a clock."""
    return [] if device.emulates_kernels else size_sweeps(quick)


def _op_name(workload: Workload, modes: bool = True) -> str:
    stages = workload.file_steps
    if len(stages) != 1:
        return " + ".join(stage["op"] for stage in stages)
    op, mode, repeats = stages[0]["op"], stages[0].get("mode", "constant"), stages[0].get("repeats")
    if workload.out == "input":
        return f"{op}, in place"
    if workload.converts:
        return f"{op}, with a cast"
    if not isinstance(mode, str):
        return f"{op}, mode per axis"
    if isinstance(repeats, list) and len(repeats) > 1:
        return f"{op}, per element"
    return f"{op}, {mode}" if modes and mode != "constant" else op


def directions(workload: Workload) -> tuple[Direction, ...]:
    """Those in which data moves. The gradient of a plain join, and of many a permute, is only views."""
    backward = workload.differentiable and planned(workload).gradient is not None
    return ("backward",) if workload.upstream is not None else ("forward", "backward") if backward else ("forward",)


def dense_bytes(workload: Workload) -> int:
    """Input and output together."""
    return sum(spec.nbytes for spec in (*workload.inputs, *workload.outputs))


def group(workload: Workload) -> Group:
    if workload.group == "sweep" and workload in size_sweeps(quick=False):
        return "sweep"
    if workload.group in _BUILT_IN:
        return _BUILT_IN[workload.group]
    return "launch" if dense_bytes(workload) < _LAUNCH_BOUND_BYTES else "chains" if workload.op == "fuse" else "ops"


def obstacle(workload: Workload, device_bytes: float = math.inf) -> str | None:
    """Why this workload cannot be measured here, if it cannot."""
    if not any(map(math.prod, workload.input_shapes)) or not any(spec.nbytes for spec in workload.outputs):
        return "an empty tensor leaves nothing to measure"
    if workload.upstream is not None and planned(workload).gradient is None:
        return "its gradient is only views of the upstream one, which leaves nothing to measure"
    needed, capacity = _MEMORY_FACTOR * dense_bytes(workload), min(host.memory_bytes(), device_bytes)
    return f"needs about {units.size(needed)} of memory, of {units.size(capacity)}" if needed > capacity else None


def describe(workload: Workload) -> tuple[str, str]:
    """The call, and its input."""
    stages = workload.file_steps
    calls = [f"{s['op']}({', '.join(f'{key}={value!r}' for key, value in s.items() if key != 'op')})" for s in stages]
    first = TensorSpec(workload.shape, workload.dtype, workload.order, workload.row, workload.strides, workload.offset)
    inputs = [_described(spec) for spec in (first, *workload.others)]
    extras = [
        f"{key}={value}" for key in ("smallest", "out", "upstream") if (value := getattr(workload, key)) is not None
    ]
    more = f" and {len(inputs) - _MOST_DESCRIBED} more" if len(inputs) > _MOST_DESCRIBED else ""
    return " then ".join(calls), " ".join([", ".join(inputs[:_MOST_DESCRIBED]) + more, *extras])


def _described(spec: TensorSpec) -> str:
    layout = [f"{key}={value}" for key, value in spec.layout_fields.items()]
    return " ".join([*[f"{spec.count} of"] * (spec.count > 1), f"{spec.dtype}{list(spec.shape)}", *layout])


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
    return RunRecord("failed", one_line(error))
