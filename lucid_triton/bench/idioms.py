"""A workload as a user of torch, NumPy or CuPy would write it: op by op, each in its most direct form."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from ..ops import padding
from ..ops.arguments import distinct_axes, integers, per_axis
from ..oracle.formats import encode
from ..oracle.ops import OPS
from ..workloads import Step, Workload

Shape = tuple[int, ...]
Function = Callable[[Any], Any]
_TORCH_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}
_VIEWS = ("transpose", "slice")


class Unsupported(Exception):
    """The peer has no op for this."""


def plain_steps(workload: Workload) -> list[tuple[Step, Shape]]:
    """Each step with its input's shape, and its arguments in one form. Pads of every kind have one mode each."""
    found, shape = [], workload.shape
    for op, args in workload.steps:
        result = shape
        for move in OPS[op](shape, **args):
            result = move.result_shape(result)
        found += [(step, shape) for step in _plain(op, dict(args), shape, result)]
        shape = result
    return found


def _plain(op: str, args: dict[str, Any], shape: Shape, result: Shape) -> list[Step]:
    rank = len(shape)
    if op == "tile" and args.get("interleave", True):
        return [Step("stretch", {"reps": per_axis("reps", args["reps"], rank)})]
    if op == "transpose":
        return [Step(op, {"axes": OPS[op](shape, **args)[0].axes})]  # type: ignore[union-attr]
    if op == "padding_nd":
        args = {"pad_width": list(zip(args["pre_padding"], args["post_padding"], strict=True)), "axes": (-2, -1)}
    axes = distinct_axes("axes", args.get("axes"), rank)
    if op == "slice":
        index = [slice(None)] * rank
        for axis, start, count, stride in zip(axes, args["start"], args["shape"], args["stride"], strict=True):
            last = start + (count - 1) * stride
            if stride <= 0 or start < 0 or last >= shape[axis]:
                raise Unsupported("a slice that leaves its input or does not step forward")
            index[axis] = slice(start, last + 1, stride)
        return [Step(op, {"index": tuple(index)})]
    if op == "pad_to":
        args["pad_width"] = [padding.share(result[axis] - shape[axis], args.get("align", "start")) for axis in axes]
    if "pad_width" not in args:
        return [Step(op, args)]
    mode = args.get("mode", "constant")
    modes = [mode] * len(axes) if isinstance(mode, str) else mode
    pairs: dict[str, list[tuple[int, int]]] = {}
    for axis, pair, name in zip(axes, padding.widths_of(args["pad_width"], len(axes)), modes, strict=True):
        pairs.setdefault(name, [(0, 0)] * rank)[axis] = pair
    return [Step("pad", {"pairs": pairs[name], "mode": name, "value": args.get("value", 0)}) for name in pairs]


def _chain(functions: list[Function]) -> Function:
    def call(x: Any) -> Any:
        for function in functions:
            x = function(x)
        return x

    return functions[0] if len(functions) == 1 else call


def _stack_pairs(workload: Workload) -> list[list[tuple[int, int]]]:
    align, common = workload.args.get("align", "start"), workload.output_shape[1:]
    return [[padding.share(m - n, align) for m, n in zip(common, s, strict=True)] for s in workload.input_shapes]


def torch_function(workload: Workload, device: torch.device) -> Function:
    if workload.op == "pad_stack":
        pads = [_torch_pad(pairs, "constant", workload.args.get("value", 0)) for pairs in _stack_pairs(workload)]
        return lambda tensors: torch.stack([pad(x) for pad, x in zip(pads, tensors, strict=True)])
    steps = plain_steps(workload)
    functions = [_torch_step(*step, shape, device) for step, shape in steps]
    if not steps or steps[-1][0].op in _VIEWS:
        functions.append(lambda x: x.clone(memory_format=torch.contiguous_format))
    return _chain(functions)


def pad_sequence(workload: Workload) -> Function:
    pairs, align = _stack_pairs(workload), workload.args.get("align", "start")
    if align == "center" or workload.args.get("multiple") or any(any(map(any, each[1:])) for each in pairs):
        raise Unsupported("it pads one end of the first axis, to the longest")
    side, value = "right" if align == "start" else "left", workload.args.get("value", 0)
    return functools.partial(torch.nn.utils.rnn.pad_sequence, batch_first=True, padding_value=value, padding_side=side)


def _torch_pad(pairs: list[tuple[int, int]], mode: str, value: Any) -> Function:
    if mode not in _TORCH_MODES:
        raise Unsupported(f"F.pad has no {mode} mode")
    rank = len(pairs)
    count = next((rank - axis for axis, pair in enumerate(pairs) if any(pair)), 1)
    if mode != "constant":  # these modes pad the last one to three axes, behind one or two others
        if count > 3:
            raise Unsupported(f"F.pad's {_TORCH_MODES[mode]} mode pads only the last three axes")
        count = max(count, rank - 2) if rank <= 5 else count
    widths, name = [width for pair in pairs[::-1][:count] for width in pair], _TORCH_MODES[mode]
    if mode == "constant":
        return lambda x: F.pad(x, widths, value=value)
    if rank - count in (1, 2):
        return lambda x: F.pad(x, widths, name)
    sizes = slice(rank - count, None)
    return lambda x: (y := F.pad(x.reshape(-1, *x.shape[sizes]), widths, name)).reshape(x.shape[:-count] + y.shape[1:])


def _torch_step(op: str, args: Any, shape: Shape, device: torch.device) -> Function:
    axis = args.get("axis")
    match op:
        case "pad":
            return _torch_pad(**args)
        case "tile":
            reps = integers("reps", args["reps"])
            return lambda x: torch.tile(x, reps)
        case "stretch":  # one pass, where repeat_interleave would take one for each axis
            split = [n for size in shape for n in (size, 1)]
            spread = [n for pair in zip(shape, args["reps"], strict=True) for n in pair]
            merged = [size * reps for size, reps in zip(shape, args["reps"], strict=True)]
            return lambda x: x.view(split).expand(spread).clone(memory_format=torch.contiguous_format).view(merged)
        case "repeat" if len(repeats := integers("repeats", args["repeats"])) > 1:
            counts, total = torch.tensor(repeats, device=device), sum(repeats)
            return lambda x: torch.repeat_interleave(x, counts, axis, output_size=total)
        case "repeat":
            return lambda x: torch.repeat_interleave(x, repeats[0], axis)
        case "triu" | "tril":
            keep, diagonal, value = getattr(torch, op), args.get("diagonal", 0), args.get("value", 0)
            diagonal = min(max(diagonal, -shape[-2]), shape[-1])
            if value == 0:
                return lambda x: keep(x, diagonal)
            cleared = ~keep(torch.ones(shape[-2:], dtype=torch.bool, device=device), diagonal)
            return lambda x: x.masked_fill(cleared, value)
        case "slice":
            return lambda x: x[args["index"]]
        case "roll":
            shifts, dims = (side.ravel().tolist() for side in np.broadcast_arrays(args["shift"], axis or 0))
            return (lambda x: torch.roll(x, sum(shifts))) if axis is None else lambda x: torch.roll(x, shifts, dims)
        case "flip":
            flipped = distinct_axes("axis", axis, len(shape))
            return lambda x: torch.flip(x, flipped)
        case "transpose":
            return lambda x: x.permute(args["axes"])
    raise Unsupported(op)


def array_function(workload: Workload, xp: ModuleType) -> Function:
    """For NumPy or CuPy. A dtype that they lack travels as its bits."""

    def fill(args: Any) -> Any:
        return encode(args.get("value", 0), workload.dtype).item()

    if workload.op == "pad_stack":
        pads = [_array_pad(xp, pairs, "constant", fill(workload.args)) for pairs in _stack_pairs(workload)]
        return lambda arrays: xp.stack([pad(x) for pad, x in zip(pads, arrays, strict=True)])
    steps = plain_steps(workload)
    functions = [_array_step(xp, op, {**args, "value": fill(args)}, shape) for (op, args), shape in steps]
    if steps[-1][0].op in (*_VIEWS, "flip"):
        functions.append(lambda x: x.copy())
    return _chain(functions)


def _array_pad(xp: ModuleType, pairs: list[tuple[int, int]], mode: str, value: Any) -> Function:
    growth = [(max(before, 0), max(after, 0)) for before, after in pairs]
    if growth != pairs and mode != "constant":
        raise Unsupported(f"pad cannot trim in {mode} mode")
    kept = tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in pairs)
    options = {"constant_values": value} if mode == "constant" else {}
    return lambda x: xp.pad(x[kept], growth, mode, **options)


def _array_step(xp: ModuleType, op: str, args: Any, shape: Shape) -> Function:
    axis = tuple(args["axis"]) if isinstance(args.get("axis"), list) else args.get("axis")
    match op:
        case "pad":
            return _array_pad(xp, **args)
        case "tile":
            return lambda x: xp.tile(x, args["reps"])
        case "stretch":  # innermost first, while there are fewest elements
            repeats = [(reps, along) for along, reps in enumerate(args["reps"]) if reps != 1][::-1]
            return _chain([lambda x, how=how: xp.repeat(x, *how) for how in repeats] or [xp.copy])  # type: ignore[misc]
        case "repeat":
            return lambda x: xp.repeat(x, args["repeats"], axis)
        case "triu" | "tril":
            keep, diagonal = getattr(xp, op), args.get("diagonal", 0)
            if args["value"] == 0:
                return lambda x: keep(x, diagonal)
            return lambda x: xp.where(keep(xp.ones(shape[-2:], bool), diagonal), x, x.dtype.type(args["value"]))
        case "slice":
            return lambda x: x[args["index"]]
        case "roll":
            return lambda x: xp.roll(x, args["shift"], axis)
        case "flip":
            return lambda x: xp.flip(x, axis)
        case "transpose":
            return lambda x: x.transpose(args["axes"])
    raise Unsupported(op)
