"""A workload as a user of torch, NumPy or CuPy would write it: op by op, each in its most direct form.

An op that has no such form here is `NoEquivalent`, and is measured without that peer.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import einops
import numpy as np
import torch
import torch.nn.functional as F

from ..base.chains import Link
from ..ops import padding
from ..ops.arguments import distinct_axes, integers, is_sequence, per_axis
from ..oracle.formats import FORMATS, encode, promoted
from ..oracle.ops import OPS
from ..workloads import TensorSpec, Workload, leaves, short_forms

Shape = tuple[int, ...]
Function = Callable[[Any], Any]
_TORCH_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}
_VIEWS = ("transpose", "slice", "reshape", "rearrange", "unfold")  # where they can be


class NoEquivalent(Exception):
    """The peer has no op for this."""


def plain_steps(workload: Workload) -> list[list[tuple[Link, list[TensorSpec]]]]:
    """For each step, those that a peer takes for it, each with the tensors that the step is given.

    Their arguments have one form, and pads of every kind have one mode each.
    """
    made, found = workload.inputs + workload.results, []
    for link, result in zip(workload.chain.links, workload.results, strict=True):
        given = [made[number] for number in link.taken]
        found.append([(step, given) for step in _plain(link.op, dict(link.args), given[0].shape, result.shape)])
    return found


def _plain(op: str, args: dict[str, Any], shape: Shape, result: Shape) -> list[Link]:
    rank = len(shape)
    if op == "tile" and args.get("interleave", True):
        return [Link("stretch", {"reps": per_axis("reps", args["reps"], rank)})]
    if op == "transpose":
        return [Link(op, {"axes": OPS[op](shape, **args)[0].axes})]  # type: ignore[union-attr]
    if op not in ("pad", "pad_to", "padding_nd", "slice"):
        return [Link(op, args)]
    if is_sequence(args.get("value")):
        raise NoEquivalent("a fill for each side or axis")
    if op == "padding_nd":
        args = {"pad_width": list(zip(args["pre_padding"], args["post_padding"], strict=True)), "axes": (-2, -1)}
    axes = distinct_axes("axes", args.get("axes"), rank)
    if op == "slice":
        index = [slice(None)] * rank
        for axis, start, count, stride in zip(axes, args["start"], args["shape"], args["stride"], strict=True):
            last = start + (count - 1) * stride
            if stride <= 0 or start < 0 or last >= shape[axis]:
                raise NoEquivalent("a slice that leaves its input or does not step forward")
            index[axis] = slice(start, last + 1, stride)
        return [Link(op, {"index": tuple(index)})]
    if op == "pad_to":
        args["pad_width"] = [padding.share(result[axis] - shape[axis], args.get("align", "start")) for axis in axes]
    mode = args.get("mode", "constant")
    modes = [mode] * len(axes) if isinstance(mode, str) else mode
    pairs: dict[str, list[tuple[int, ...]]] = {}
    for axis, pair, name in zip(axes, padding.widths_of(args["pad_width"], len(axes)), modes, strict=True):
        pairs.setdefault(name, [(0, 0)] * rank)[axis] = pair
    return [Link("pad", {"pairs": pairs[name], "mode": name, "value": args.get("value", 0)}) for name in pairs]


def _is_zero(value: Any) -> bool:
    return value == 0 and "-" not in repr(value)


def _chain(functions: list[Function]) -> Function:
    def call(x: Any) -> Any:
        for function in functions:
            x = function(x)
        return x

    return functions[0] if len(functions) == 1 else call


def _whole(workload: Workload, functions: list[Function]) -> Function:
    """One function for each step, as one of the input."""
    if workload.op != "fuse":
        return functions[0]
    call = workload.chain.connected(functions)
    return (lambda tensors: call(*tensors)) if workload.takes_list else call


def _stack_pairs(workload: Workload) -> list[list[tuple[int, int]]]:
    align, common = workload.args.get("align", "start"), workload.output_shape[1:]
    return [[padding.share(m - n, align) for m, n in zip(common, s, strict=True)] for s in workload.input_shapes]


def torch_function(workload: Workload, device: torch.device) -> Function:
    if short_forms.is_batch(workload.op):
        pads = [_torch_pad(pairs, "constant", workload.args.get("value", 0)) for pairs in _stack_pairs(workload)]
        call: Function = lambda tensors: torch.stack([pad(x) for pad, x in zip(pads, tensors, strict=True)])  # noqa: E731
        return _torch_into(workload, call, device)
    steps = plain_steps(workload)
    call = _whole(
        workload,
        [_chain([_torch_step(step.op, step.args, given[0].shape, device) for step, given in each]) for each in steps],
    )
    ops = [step.op for each in steps for step, _ in each]
    if workload.out is not None:
        return _torch_into(workload, call, device)
    if len(workload.outputs) > 1:
        return _chain([call, _torch_dense(workload, call)])
    if set(ops) <= set(_VIEWS) and call(x := workload.empty("meta")).untyped_storage() is x.untyped_storage():
        return _chain([call, _contiguous_clone])
    return _chain([call, lambda x: x.contiguous()]) if ops[-1] in _VIEWS else call


def _contiguous_clone(x: torch.Tensor) -> torch.Tensor:
    return x.clone(memory_format=torch.contiguous_format)


def _torch_dense(workload: Workload, call: Function) -> Function:
    """Gives each of several results memory of its own, without gaps."""
    x, finishers = workload.empty("meta"), list[Function]()
    taken = leaves(x)
    for y in call(x):
        is_shared = any(y.untyped_storage() is each.untyped_storage() for each in taken)
        finishers.append(_contiguous_clone if is_shared else torch.Tensor.contiguous)
        taken.append(y)
    return lambda results: tuple([finish(results[number]) for number, finish in enumerate(finishers)])


def _torch_into(workload: Workload, call: Function, device: torch.device) -> Function:
    """With `out=`: a triangle in place, or an assignment of what `call` gives."""
    if workload.out is None:
        return call
    op, args, *_ = workload.chain.links[0]
    if workload.out == "input":
        if workload.op == "fuse" or not _is_zero(args.get("value", 0)):
            raise NoEquivalent("in place it has only triu_ and tril_")
        return lambda x: getattr(x, f"{op}_")(args.get("diagonal", 0))
    out, dtype = workload.laid_out(workload.out), workload.result_dtype
    shape, size, (strides, offset) = out.shape, out.storage_size, out.layout

    def empty() -> torch.Tensor:
        return torch.empty(size, dtype=dtype, device=device).as_strided(shape, strides, offset)

    if workload.op in ("concatenate", "stack") and (axis := args.get("axis", 0)) is not None:
        join = getattr(torch, op)
        return lambda tensors: join(tensors, axis, out=empty())
    return (lambda x: empty().copy_(x)) if workload.op == "copy" else lambda x: empty().copy_(call(x))


def pad_sequence(workload: Workload) -> Function:
    pairs, align = _stack_pairs(workload), workload.args.get("align", "start")
    if align == "center" or workload.args.get("multiple") or any(any(map(any, each[1:])) for each in pairs):
        raise NoEquivalent("it pads one end of the first axis, to the longest")
    side, value = "right" if align == "start" else "left", workload.args.get("value", 0)
    return functools.partial(torch.nn.utils.rnn.pad_sequence, batch_first=True, padding_value=value, padding_side=side)


def _torch_pad(pairs: list[tuple[int, int]], mode: str, value: Any) -> Function:
    if mode not in _TORCH_MODES:
        raise NoEquivalent(f"F.pad has no {mode} mode")
    if isinstance(value, complex):
        raise NoEquivalent("F.pad takes no complex fill")
    rank = len(pairs)
    count = next((rank - axis for axis, pair in enumerate(pairs) if any(pair)), 1)
    if mode != "constant":  # these modes pad the last one to three axes, behind one or two others
        if count > 3:
            raise NoEquivalent(f"F.pad's {_TORCH_MODES[mode]} mode pads only the last three axes")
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
            if _is_zero(value):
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
        case "unfold":
            return lambda x: x.unfold(axis, args["size"], args.get("step", 1))
        case "negative":
            return torch.neg
        case "transpose":
            return lambda x: x.permute(args["axes"])
        case "reshape":
            return lambda x: x.reshape(args["shape"])
        case "rearrange":
            return functools.partial(einops.repeat, **args)
        case "copy":
            dtype = getattr(torch, args["dtype"]) if "dtype" in args else None
            memory_format = getattr(torch, args.get("memory_format", "contiguous_format"))
            return lambda x: x.to(dtype=dtype or x.dtype, memory_format=memory_format, copy=True)
        case "concatenate" | "stack" if "dtype" in args:
            joined, target = (
                _torch_step(op, {"axis": args.get("axis", 0)}, shape, device),
                getattr(torch, args["dtype"]),
            )
            return lambda tensors: joined([x.to(target) for x in tensors])
        case "concatenate" if args.get("axis", 0) is None:
            return lambda tensors: torch.cat([x.flatten() for x in tensors])
        case "concatenate" | "stack":
            join = getattr(torch, op)
            return lambda tensors: join(tensors, axis or 0)
    raise NoEquivalent(f"no way to write {op} in it is known")


def array_function(workload: Workload, xp: ModuleType) -> Function:
    """For NumPy or CuPy. A dtype that they lack travels as its bits."""

    def filled(args: Any, dtype: str) -> Any:
        return {**args, "value": encode(args["value"], dtype).item()} if "value" in args else args

    dtypes = {spec.dtype for spec in workload.inputs + workload.results}
    if workload.out is not None or (len(dtypes) > 1 and dtypes & FORMATS.keys()):
        raise NoEquivalent("it has no out= for this" if workload.out is not None else "it lacks a dtype of the cast")
    if short_forms.is_batch(workload.op):
        value = filled(workload.args, workload.dtype).get("value", 0)
        pads = [_array_pad(xp, pairs, "constant", value) for pairs in _stack_pairs(workload)]
        return lambda arrays: xp.stack([pad(x) for pad, x in zip(pads, arrays, strict=True)])
    steps = plain_steps(workload)
    functions = [
        [_array_step(xp, op, filled(args, given[0].dtype), given) for (op, args, *_), given in each] for each in steps
    ]
    call, ops = _whole(workload, list(map(_chain, functions))), [step.op for each in steps for step, _ in each]

    def dense(x: Any, y: Any) -> Any:
        return y.copy() if not y.flags.c_contiguous or any(xp.may_share_memory(y, each) for each in leaves(x)) else y

    if len(workload.outputs) > 1:
        return lambda x: tuple([dense(x, y) for y in call(x)])
    return (lambda x: dense(x, call(x))) if not ops or ops[-1] in (*_VIEWS, "flip") else call


def _array_pad(xp: ModuleType, pairs: list[tuple[int, int]], mode: str, value: Any) -> Function:
    growth = [(max(before, 0), max(after, 0)) for before, after in pairs]
    if growth != pairs and mode != "constant":
        raise NoEquivalent(f"pad cannot trim in {mode} mode")
    kept = tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in pairs)
    options = {"constant_values": value} if mode == "constant" else {}
    return lambda x: xp.pad(x[kept], growth, mode, **options)


def _array_step(xp: ModuleType, op: str, args: Any, given: list[TensorSpec]) -> Function:
    shape = given[0].shape
    axis = tuple(args["axis"]) if isinstance(args.get("axis"), list) else args.get("axis")
    match op:
        case "pad":
            if any(min(pair) < -size for pair, size in zip(args["pairs"], shape, strict=True)):
                raise NoEquivalent("pad cannot trim more than there is")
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
            if _is_zero(args.get("value", 0)):
                return lambda x: keep(x, diagonal)
            return lambda x: xp.where(keep(xp.ones(shape[-2:], bool), diagonal), x, x.dtype.type(args["value"]))
        case "slice":
            return lambda x: x[args["index"]]
        case "roll":
            return lambda x: xp.roll(x, args["shift"], axis)
        case "flip":
            return lambda x: xp.flip(x, axis)
        case "unfold" if shape:
            hops = (*[slice(None)] * (args["axis"] % len(shape)), slice(None, None, args.get("step", 1)))
            return lambda x: xp.lib.stride_tricks.sliding_window_view(x, args["size"], axis)[hops]
        case "negative":
            return lambda x: x ^ 0x8000 if given[0].dtype == "bfloat16" else xp.negative(x)
        case "transpose":
            return lambda x: x.transpose(args["axes"])
        case "reshape":
            return lambda x: x.reshape(args["shape"])
        case "rearrange":
            return functools.partial(einops.repeat, **args)
        case "copy":
            dtype = None if args.get("dtype", given[0].dtype) == given[0].dtype else args["dtype"]
            channels = args.get("memory_format", "").startswith("channels_last")
            order: Any = (0, *range(2, len(shape)), 1) if channels else tuple(range(len(shape)))
            layout, back = "K" if args.get("memory_format") == "preserve_format" else "C", np.argsort(order).tolist()
            return lambda x: x.transpose(order).astype(dtype or x.dtype, layout).transpose(back)
        case "concatenate" | "stack":
            dtypes = {spec.dtype for spec in given}
            target = args.get("dtype") or promoted(list(dtypes))
            cast = {"dtype": target, "casting": "unsafe"} if dtypes != {target} else {}
            return functools.partial(getattr(xp, op), axis=args.get("axis", 0), **cast)
    raise NoEquivalent(f"no way to write {op} in it is known")
