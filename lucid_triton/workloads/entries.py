"""Turns the fields of one case in a file into a `Workload`, or says which field is wrong."""

import contextlib
import difflib
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from ..oracle.ops import OPS
from . import calls, short_forms
from .tensors import DTYPES
from .workload import Shape, Workload, is_addressable

FIELDS = ("name", "op", "shape", "small", "dtype", "args", "layout", "order", "row", "strides", "offset", "smallest")
_ALIASES = {
    **{f"{short}{bits}": f"float{bits}" for short in ("fp", "f") for bits in (16, 32, 64)},
    **{f"{short}{bits}": f"{kind}{bits}" for short, kind in (("i", "int"), ("u", "uint")) for bits in (8, 16, 32, 64)},
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "bf16": "bfloat16",
    "long": "int64",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
}
MOST_AXES = 60  # NumPy and torch stop at 64, and checking a result adds a few
MOST_STACKED = 100_000  # tensors of one pad_stack, each of which every command makes
MOST_STEPS = 1000
_LONGEST_MESSAGE = 600  # characters; a message may quote a list of any length
_LAYOUTS = {"contiguous": 0, "transposed": 2, "channels_last": 3, "channels_last_3d": 5}  # with the least rank of each


class WorkloadError(ValueError):
    """A mistake in a file of workloads, or in a selection from them."""


def mistake(field: str, problem: str) -> WorkloadError:
    if len(problem) > _LONGEST_MESSAGE:
        problem = f"{problem[: _LONGEST_MESSAGE // 2]} ... {problem[-_LONGEST_MESSAGE // 2 :]}"
    return WorkloadError(f"field '{field}': {problem}")


def unknown(kind: str, word: Any, known: Iterable[str]) -> str:
    """A complaint about a word, with the likeliest correction or else all the choices."""
    close = difflib.get_close_matches(str(word), known := list(known), n=1, cutoff=0.75)
    return f"unknown {kind} {word!r}; " + (f"did you mean {close[0]!r}?" if close else f"use {', '.join(known)}")


def parse(case: Mapping[str, Any], name: str, group: str) -> Workload:
    """Checks all that can be checked without the library."""
    for field in case:
        if field not in FIELDS:
            raise mistake(field, unknown("field", field, FIELDS) + " (an op's arguments go under 'args')")
    for field in ("op", "shape", "dtype"):
        if field not in case:
            raise mistake(field, "is missing")
    op = _choice("op", case["op"], [*(op for op in OPS if op != "transpose"), "pad_stack", "fuse"])
    shape = _sizes(case, "shape") or ()
    small = _sizes(case, "small", len(shape))
    for field, sizes in (("shape", shape), ("small", small)):
        if sizes is not None:
            _check_extent(field, op, sizes)
    if op != "pad_stack" and "smallest" in case:
        raise mistake("smallest", "is only for pad_stack")
    rank = len(shape) - (op == "pad_stack")
    offset = whole("offset", case.get("offset", 0), least=0)
    layout = _layout(case, rank, max(shape[-1:], (small or ())[-1:]))
    dtype = _choice("dtype", case["dtype"], DTYPES)
    args = _arguments(op, case.get("args", {}))
    smallest = _sizes(case, "smallest", rank)
    return Workload(name, op, shape, dtype, args, small, offset=offset, smallest=smallest, group=group, **layout)


def _check_extent(field: str, op: str, shape: Shape) -> None:
    if len(shape) > MOST_AXES:
        raise mistake(field, f"has {len(shape):,} axes, and at most {MOST_AXES} are allowed")
    if op == "pad_stack" and not (shape and shape[0]):
        raise mistake(field, "pad_stack needs the number of tensors, then the shape of the largest")
    if op == "pad_stack" and shape[0] > MOST_STACKED:
        raise mistake(field, f"stacks {shape[0]:,} tensors, and at most {MOST_STACKED:,} are allowed")


def validate(workload: Workload) -> None:
    """Has the library check the arguments, on a tensor without data."""
    _check_names(workload)
    _check_memory("shape", workload)
    _check_call("args", workload)
    if workload.small:
        _check_memory("small", small := workload.reduced())
        _check_call("small", small)


def _check_memory(field: str, case: Workload) -> None:
    shape = case.shape[1:] if case.op == "pad_stack" else case.shape
    if not is_addressable(case.shape, case.torch_dtype):
        raise mistake(field, f"{case.dtype} of shape {list(case.shape)} is too large to address")
    strides, _ = case.layout(shape)
    if not is_addressable((max((case.storage_size(shape), *strides)),), case.torch_dtype):
        causes = {"offset": case.offset, "strides": max(case.strides or (0,)), "row": max(case.row or (0,))}
        raise mistake(max(causes, key=causes.__getitem__), "spreads the input over more memory than can be addressed")


def _check_call(field: str, case: Workload) -> None:
    shapes, place, shape = case.result_shapes(), field, case.shape
    try:
        for number, step in enumerate(case.written_steps, 1):
            place = f"args.steps[{number}]" if (case.op, field) == ("fuse", "args") else field
            if case.op == "fuse" and short_forms.is_pattern(step):
                raise ValueError("a repeat with a count for each element cannot be fused; give it an entry of its own")
            if len(result := next(shapes)) > MOST_AXES:
                raise ValueError(f"the result has {len(result):,} axes, and at most {MOST_AXES} are allowed")
            shape = result
        if case.op == "fuse":
            place, shape = "args.steps" if field == "args" else field, case.shape
            case.call()(case.empty("meta"))
    except (ValueError, TypeError, IndexError, OverflowError, RuntimeError, MemoryError) as error:
        raise mistake(place, f"{error} (for {case.dtype} of shape {list(shape)})") from None


def whole(field: str, value: Any, least: int | None = None) -> int:
    """An integer, also where it is written `64.0`, `1e6` or `"64"`."""
    digits = isinstance(value, str) and value.strip().isdecimal() and len(value) < 100
    if digits or (isinstance(value, float) and value.is_integer()):
        value = int(value)
    if type(value) is not int or abs(value) >= 1 << 63:
        raise mistake(field, f"expected a whole number below 2^63, got {value!r}")
    if least is not None and value < least:
        raise mistake(field, f"expected {least} or more, got {value}")
    return value


def spelling(value: Any) -> str:
    """The usual spelling of a dtype, an op or a layout."""
    word = str(value).strip().lower().removeprefix("torch.")
    return _ALIASES.get(word, word)


def _choice(field: str, value: Any, known: Iterable[str]) -> str:
    word = spelling(value).replace("-", "_")
    if word not in known:
        raise mistake(field, unknown(field.rpartition(".")[2], value, known))
    return word


def _sizes(case: Mapping[str, Any], field: str, count: int | None = None) -> Shape | None:
    if field not in case:
        return None
    value = case[field]
    if not isinstance(value, list) or count not in (None, len(value)):
        raise mistake(field, f"expected a list of {'' if count is None else f'{count} '}whole numbers, got {value!r}")
    if any(isinstance(size, list) for size in value):
        raise mistake(field, f"{value!r} mixes sizes and lists; to try several sizes write {{ each = [1, 8] }}")
    return tuple(whole(field, size, least=0) for size in value)


def _layout(case: Mapping[str, Any], rank: int, width: Shape) -> dict[str, Any]:
    given = [field for field in ("layout", "order", "row", "strides") if field in case]
    if len(given) > 1:
        raise mistake(given[1], f"cannot be combined with '{given[0]}'")
    order, row = _sizes(case, "order", rank), _sizes(case, "row", 2)
    if order is not None and sorted(order) != list(range(rank)):
        raise mistake("order", f"must name each of the {rank} axes once, got {list(order)}")
    if row is not None and (rank == 0 or row[1] + width[0] > row[0]):
        raise mistake("row", f"rows of {row[0]} cannot hold the last axis {list(width)} from column {row[1]} on")
    layout = _choice("layout", case.get("layout", "contiguous"), _LAYOUTS)
    if rank < _LAYOUTS[layout]:
        raise mistake("layout", f"{layout} needs at least {_LAYOUTS[layout]} axes, and the shape has {rank}")
    if layout == "transposed":
        order = (*range(rank - 2), rank - 1, rank - 2)
    elif layout != "contiguous":
        order = (0, *range(2, rank), 1)
    return {"order": order, "row": row, "strides": _sizes(case, "strides", rank)}


def _arguments(op: str, args: Any, field: str = "args") -> dict[str, Any]:
    if not isinstance(args, dict):
        raise mistake(field, f"expected a table of keyword arguments, got {args!r}")
    if op == "fuse":
        steps = args.get("steps")
        if len(args) != 1 or not isinstance(steps, list) or not steps or not all(isinstance(s, dict) for s in steps):
            raise mistake("args.steps", "fuse takes only 'steps': a list of tables, each an 'op' and its arguments")
        if len(steps) > MOST_STEPS:
            raise mistake("args.steps", f"has {len(steps):,} steps, and at most {MOST_STEPS:,} are allowed")
        return {"steps": [_step(step, f"args.steps[{i}]") for i, step in enumerate(steps, 1)]}
    return {name: _argument(f"{field}.{name}", value) for name, value in args.items() if value is not None}


def _step(step: dict[str, Any], field: str) -> dict[str, Any]:
    if step.get("op") is None:
        raise mistake(f"{field}.op", "is missing")
    op = _choice(f"{field}.op", step["op"], OPS)
    return {"op": op, **_arguments(op, {name: value for name, value in step.items() if name != "op"}, field)}


def _argument(field: str, value: Any) -> Any:
    name = field.rpartition(".")[2]
    if isinstance(value, list):
        return [_argument(field, item) for item in value]
    if name in ("mode", "align"):
        return str(value).strip().lower()
    if name == "interleave" and not isinstance(value, bool):
        raise mistake(field, f"expected true or false, got {value!r}")
    if isinstance(value, str):  # JSON has no infinity, and neither format has 1+2j
        for number in (int, float, complex):
            with contextlib.suppress(ValueError):
                return number(value)
    is_whole = isinstance(value, float) and value.is_integer()
    return int(value) if is_whole and name not in ("value", "fill") else value


def _check_names(workload: Workload) -> None:
    """Every argument is one that the op takes, and none that it needs is missing."""
    stages = [("args", workload.op, workload.args)]
    if workload.op == "fuse":
        steps = enumerate(map(dict, workload.args["steps"]), 1)
        stages = [(f"args.steps[{i}]", step.pop("op"), step) for i, step in steps]
    for field, op, stage in stages:
        _, *parameters = inspect.signature(calls.function(op)).parameters.values()
        known = [parameter.name for parameter in parameters if parameter.name != "out"]
        for name in stage:
            if name not in known:
                raise mistake(f"{field}.{name}", unknown(f"argument of {op}", name, known))
        for parameter in parameters:
            if parameter.default is parameter.empty and parameter.name not in (*stage, "shape"):
                raise mistake(f"{field}.{parameter.name}", f"is missing, and {op} needs it")
