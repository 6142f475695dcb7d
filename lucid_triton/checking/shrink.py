"""Makes a failing case as plain as it can be while it still fails."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..oracle import result_shape, stack
from ..workloads import Workload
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
        if workload.op == "pad_stack":
            stack([np.empty(shape, complex) for shape in workload.input_shapes], **workload.args)
        else:
            result_shape(workload.shape, workload.steps)
    except (ValueError, TypeError, LookupError, ArithmeticError):
        return False
    return True


def _simpler(case: Case) -> Iterator[Case]:
    yield replace(case, config=None)
    yield replace(case, out=None)
    yield replace(case, upstream=None)
    for changes in _changes(case.workload):
        yield replace(case, workload=replace(case.workload, **changes))


def _changes(workload: Workload) -> Iterator[dict[str, Any]]:
    if workload.op == "fuse":
        steps = workload.args["steps"]
        for i, step in enumerate(steps):
            if step["op"] != "transpose":
                yield {"op": step["op"], "args": {name: value for name, value in step.items() if name != "op"}}
            if len(steps) > 1:
                yield {"args": {"steps": steps[:i] + steps[i + 1 :]}}
    yield {"order": None, "row": None, "strides": None}
    yield {"offset": 0}
    yield {"dtype": "float32"}
    if workload.order is None and workload.row is None and workload.smallest is None:
        for axis in range(len(workload.shape)):
            yield _without_axis(workload, axis)
    for shape in _smaller(list(workload.shape), least=1):
        yield {"shape": tuple(shape)}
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
            if name in ("value", "fill", "mode", "align"):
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
