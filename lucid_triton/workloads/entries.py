"""Turns the fields of one case in a file into a `Workload`, or says which field is wrong."""

import contextlib
import difflib
import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal, get_args, get_origin

import torch

from ..ops import OPS
from . import short_forms, wiring
from .specs import LAYOUT_FIELDS, Shape, TensorSpec, is_addressable
from .tensors import DTYPES
from .workload import Workload

_LAYOUT_FIELDS = ("layout", *LAYOUT_FIELDS)
_CALL_FIELDS = ("op", "shape", "small", "dtype", "args", *_LAYOUT_FIELDS, "smallest", "others", "out", "upstream")
FIELDS = ("name", *_CALL_FIELDS, "gradient", "count", "source")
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
MOST_INPUTS = 100_000  # of one call, each of which every command makes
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
    op = _choice("op", case["op"], [*(name for name, operation in OPS.items() if not operation.view), "fuse"])
    is_batch = short_forms.is_batch(op)
    shape = _sizes(case, "shape") or ()
    small = _sizes(case, "small", len(shape))
    for field, sizes in (("shape", shape), ("small", small)):
        if sizes is not None:
            _check_extent(field, op, sizes)
    if not is_batch and "smallest" in case:
        raise mistake("smallest", "is only for pad_stack")
    if "others" in case and op != "fuse" and (is_batch or not OPS[op].listed):
        raise mistake("others", f"is for the ops that join tensors, and for fuse; it is not for {op}")
    if "out" in case and "upstream" in case:
        raise mistake("upstream", "cannot be combined with 'out', since such a call has no gradient")
    layout = _layout(case, len(shape) - is_batch, max(shape[-1:], (small or ())[-1:]))
    dtype = _choice("dtype", case["dtype"], DTYPES)
    args = _arguments(op, case.get("args", {}))
    smallest, others = _sizes(case, "smallest", len(shape) - 1), _others(case.get("others", []), dtype)
    workload = Workload(name, op, shape, dtype, args, small, smallest=smallest, group=group, others=others, **layout)
    workload = replace(workload, **_uses(case))
    for field in {"out", "upstream"} & case.keys():
        workload = replace(workload, **{field: _like_result(field, case[field], workload)})
    return workload


def _uses(case: Mapping[str, Any]) -> dict[str, Any]:
    """How a model uses the call."""
    source = case.get("source", [])
    lines = [source] if isinstance(source, str) else source
    if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
        raise mistake("source", f'expected a list of lines, such as ["model.py:12"], got {source!r}')
    gradient = _argument("gradient", case.get("gradient", True), {bool})
    return {"gradient": gradient, "count": whole("count", case.get("count", 0), least=0), "source": tuple(lines)}


def _check_extent(field: str, op: str, shape: Shape) -> None:
    if len(shape) > MOST_AXES:
        raise mistake(field, f"has {len(shape):,} axes, and at most {MOST_AXES} are allowed")
    if short_forms.is_batch(op) and not (shape and shape[0]):
        raise mistake(field, f"{op} needs the number of tensors, then the shape of the largest")
    if short_forms.is_batch(op) and shape[0] > MOST_INPUTS:
        raise mistake(field, f"stacks {shape[0]:,} tensors, and at most {MOST_INPUTS:,} are allowed")


@contextlib.contextmanager
def _table(field: str, table: Any, known: Iterable[str]) -> Iterator[None]:
    """Checks the keys of a table within an entry, and puts its name before that of a field that is wrong inside."""
    if not isinstance(table, dict):
        raise mistake(field, f"expected a table of {', '.join(known)}, got {table!r}")
    for key in table.keys() - set(known):
        raise mistake(f"{field}.{key}", unknown("field", key, known))
    try:
        yield
    except WorkloadError as error:
        raise WorkloadError(str(error).replace("field '", f"field '{field}.", 1)) from None


def _others(tables: Any, dtype: str) -> tuple[TensorSpec, ...]:
    if not isinstance(tables, list):
        raise mistake("others", f"expected a list of tables, such as [{{ shape = [2, 3] }}], got {tables!r}")
    specs = []
    for number, table in enumerate(tables, 1):
        with _table(f"others[{number}]", table, ("shape", "dtype", "count", *_LAYOUT_FIELDS)):
            if (shape := _sizes(table, "shape")) is None:
                raise mistake("shape", "is missing")
            _check_extent("shape", "", shape)
            own, count = _choice("dtype", table.get("dtype", dtype), DTYPES), whole("count", table.get("count", 1), 1)
            specs.append(TensorSpec(shape, own, count=count, **_layout(table, len(shape), shape[-1:])))
    if (total := 1 + sum(spec.count for spec in specs)) > MOST_INPUTS:
        raise mistake("others", f"makes {total:,} tensors, and at most {MOST_INPUTS:,} are allowed")
    return tuple(specs)


def _like_result(field: str, table: Any, workload: Workload) -> Any:
    """The layout of a tensor that has the result's shape. For several results, a list of those."""
    if (field, table) == ("out", "input"):
        return table
    validate(workload)
    if field == "upstream" and not workload.differentiable:
        raise mistake(field, "is for a gradient, and this call has none")
    if (count := len(outputs := workload.outputs)) == 1:
        return _like(field, table, outputs[0])
    if field == "out":
        raise mistake(field, f"is for a call with one result, and this has {count}")
    if not isinstance(table, list) or len(table) != count:
        raise mistake(field, f"expected a list with a table for each of the {count} results, got {table!r}")
    return [_like(f"{field}[{number}]", each, outputs[number - 1]) for number, each in enumerate(table, 1)]


def _like(field: str, table: Any, result: TensorSpec) -> dict[str, Any]:
    with _table(field, table, _LAYOUT_FIELDS):
        spec = replace(result, **_layout(table, len(result.shape), result.shape[-1:]))
        _check_memory("shape", spec)
    return spec.layout_fields


def validate(workload: Workload) -> None:
    """Has the library check the arguments, on a tensor without data."""
    _check_names(workload)
    cases = {"shape": workload} | ({"small": workload.reduced()} if workload.small else {})
    for field, case in cases.items():
        first, *others = case.written_inputs
        if not is_addressable(case.shape, case.torch_dtype):
            raise mistake(field, f"{case.dtype} of shape {list(case.shape)} is too large to address")
        _check_memory(field, first)
        for number, spec in enumerate(others, 1):
            with _table(f"others[{number}]", {}, ()):
                _check_memory("shape", spec)
        _check_call("args" if field == "shape" else field, case)


def _check_memory(field: str, spec: TensorSpec) -> None:
    if not is_addressable(spec.shape, spec.torch_dtype):
        raise mistake(field, f"{spec.dtype} of shape {list(spec.shape)} is too large to address")
    if not is_addressable((max((spec.storage_size, *spec.layout[0])),), spec.torch_dtype):
        causes = {"offset": spec.offset, "strides": max(spec.strides or (0,)), "row": max(spec.row or (0,))}
        raise mistake(max(causes, key=causes.__getitem__), "spreads the tensor over more memory than can be addressed")


def _check_call(field: str, case: Workload) -> None:
    in_chain = (case.op, field) == ("fuse", "args")
    results, place, given = case.each_result(), "args.steps" if in_chain else field, TensorSpec(case.shape, case.dtype)
    try:
        for number, link in enumerate(case.written_chain.links, 1):
            place = f"args.steps[{number}]" if in_chain else field
            if case.op == "fuse" and short_forms.is_pattern(link):
                raise ValueError("a repeat with a count for each element cannot be fused; give it an entry of its own")
            if len((result := next(results)).shape) > MOST_AXES:
                raise ValueError(f"the result has {len(result.shape):,} axes, and at most {MOST_AXES} are allowed")
            given = result
        place, given = "args.steps" if in_chain else field, TensorSpec(case.shape, case.dtype)
        if case.op == "fuse":
            replace(case, out=None).call()(case.empty("meta"))
        if case.out is not None:
            place = "out"
            case.call()(case.empty("meta"))
    except (ValueError, TypeError, IndexError, OverflowError, RuntimeError, MemoryError) as error:
        raise mistake(place, f"{error} (for {given.dtype} of shape {list(given.shape)})") from None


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
    offset = whole("offset", case.get("offset", 0), least=0)
    return {"order": order, "row": row, "strides": _sizes(case, "strides", rank), "offset": offset}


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
    kinds = {parameter.name: _kinds(parameter.annotation) for parameter in OPS[op].parameters}
    given = {name: value for name, value in args.items() if value is not None}
    return {name: _argument(f"{field}.{name}", value, kinds.get(name, set())) for name, value in given.items()}


def _step(step: dict[str, Any], field: str) -> dict[str, Any]:
    if step.get("op") is None:
        raise mistake(f"{field}.op", "is missing")
    op = _choice(f"{field}.op", step["op"], OPS)
    names = {key: step[key] for key in ("of", "as") if step.get(key) is not None}
    for key, given in names.items():
        if not all(isinstance(name, str) for name in (given if key == "of" and isinstance(given, list) else [given])):
            raise mistake(f"{field}.{key}", f"expected a name, such as 'x0', got {given!r}")
    if _argument(f"{field}.result", step.get("result", False), {bool}):
        names["result"] = True
    args = _arguments(op, wiring.arguments_of(step), field)
    return {"op": op, **names, **args}


@functools.cache
def _kinds(annotation: Any) -> set[Any]:
    """The types that an annotation is made of. `Literal` stands for any choice of words."""
    if get_origin(annotation) is Literal:
        return {Literal}
    return set().union(*map(_kinds, get_args(annotation))) or {annotation}


def _argument(field: str, value: Any, kinds: set[Any]) -> Any:
    """A value in a file, as the type that the op's signature asks for."""
    if isinstance(value, list):
        return [_argument(field, item, kinds) for item in value]
    if isinstance(value, dict):  # by axis
        return {whole(field, _argument(field, key, set())): _argument(field, v, kinds) for key, v in value.items()}
    if type(None) in kinds and str(value).lower() == "none":
        return None
    if torch.dtype in kinds:
        return _choice(field, value, DTYPES)
    if Literal in kinds:
        return str(value).strip().lower().removeprefix("torch.")
    if kinds == {bool} and not isinstance(value, bool):
        raise mistake(field, f"expected true or false, got {value!r}")
    if isinstance(value, str) and str not in kinds:  # JSON has no infinity, and neither format has 1+2j
        for number in (int, float, complex):
            with contextlib.suppress(ValueError):
                return number(value)
    is_whole = isinstance(value, float) and value.is_integer()
    return int(value) if is_whole and float not in kinds else value


def _check_names(workload: Workload) -> None:
    """Every argument is one that the op takes, and none that it needs is missing."""
    for number, step in enumerate(workload.file_steps, 1):
        op, args = step["op"], wiring.arguments_of(step)
        field, parameters = f"args.steps[{number}]" if workload.op == "fuse" else "args", OPS[op].parameters
        named = {p.name: p.default is p.empty for p in parameters if p.kind is not p.VAR_KEYWORD}
        for name in args if workload.op == "fuse" else workload.args:
            if name not in named and (len(named) == len(parameters) or name in ("out", *wiring.KEYS)):
                raise mistake(f"{field}.{name}", unknown(f"argument of {op}", name, named))
        for name, needed in named.items():
            if needed and name not in args and not short_forms.may_omit(op, name):
                raise mistake(f"{field}.{name}", f"is missing, and {op} needs it")
