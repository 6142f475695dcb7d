"""Makes a failing case as plain as it can be while it still fails."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ..ops import OPS
from ..workloads import TensorSpec, Workload
from .case import Case


def shrink(case: Case, fails: Callable[[Case], bool], seconds: float) -> Case:
    """Takes one simplification at a time, until none keeps the failure or the time is up."""
    deadline, seen = time.monotonic() + seconds, {case}
    candidates = _simpler(case)
    while time.monotonic() < deadline and (candidate := next(candidates, None)):
        if candidate not in seen and _is_valid(candidate.workload) and fails(candidate):
            case, candidates = candidate, _simpler(candidate)
        seen.add(candidate)
    return case


def _is_valid(workload: Workload) -> bool:
    try:
        workload.oracle  # noqa: B018
    except (ValueError, TypeError, LookupError, ArithmeticError):
        return False
    return True


def _simpler(case: Case) -> Iterator[Case]:
    yield replace(case, config=None)
    yield replace(case, out=None)
    yield replace(case, upstream=None)
    workload = case.workload
    for changes in _changes(workload):
        yield replace(case, workload=replace(workload, **changes))
    for shape in _smaller(list(workload.shape), least=1):
        yield replace(case, workload=workload.resized(tuple(shape)))


def _changes(workload: Workload) -> Iterator[dict[str, Any]]:
    others = workload.others
    if workload.op == "fuse":
        steps = workload.file_steps
        for i, (op, args, *_) in enumerate(workload.written_chain.links):
            if not OPS[op].view:
                yield {"op": op, "args": args, "others": others if OPS[op].listed else ()}
            for kept in (steps[:i], steps[:i] + steps[i + 1 :]):
                yield from ({"args": {"steps": kept}, "others": others[:n]} for n in range(len(others) + 1) if kept)
    for i, other in enumerate(others):
        for simpler in ([], [TensorSpec(other.shape, other.dtype)], [replace(other, dtype=workload.dtype)]):
            yield {"others": (*others[:i], *simpler, *others[i + 1 :])}
    yield {"order": None, "row": None, "strides": None}
    yield {"offset": 0}
    yield {"dtype": "float32"}
    if workload.order is None and workload.row is None and workload.smallest is None and not others:
        for axis in range(len(workload.shape)):
            yield _without_axis(workload, axis)
    for args in _smaller(workload.args, least=0):
        yield {"args": args}


def _without_axis(workload: Workload, axis: int) -> dict[str, Any]:
    def cut(value: Any) -> Any:
        per_axis = isinstance(value, list | tuple) and len(value) == len(workload.shape)
        return value[:axis] + value[axis + 1 :] if per_axis else value

    args = {name: cut(value) for name, value in workload.args.items()} if workload.op != "fuse" else workload.args
    return {"shape": cut(workload.shape), "strides": cut(workload.strides), "args": args}


def _smaller(value: Any, least: int) -> Iterator[Any]:
    """Copies with one integer nearer to `least`, or without one optional argument."""
    if isinstance(value, Mapping):
        for name in value:
            if name in ("value", "fill", "mode", "align", "memory_format"):
                yield {other: item for other, item in value.items() if other != name}
            elif name not in ("axis", "axes"):
                yield from ({**value, name: item} for item in _smaller(value[name], least))
    elif isinstance(value, list):
        for i in range(len(value)):
            yield from ([*value[:i], item, *value[i + 1 :]] for item in _smaller(value[i], least))
    elif type(value) is int and abs(value) > least:
        size, sign = abs(value), 1 if value > 0 else -1
        sizes = (least, size // 2, size // 32 * 16 + size % 16, size - 16, size - 1)  # some keep the alignment
        yield from (sign * smaller for smaller in sizes if least <= smaller < size)
