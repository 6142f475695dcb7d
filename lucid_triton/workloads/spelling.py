"""An index map spelled out as public ops, which is how sweep files and the oracle take it."""

from typing import Any

from ..base.chains import Link
from ..maps import Band, Cast, IndexMap, Lift, Negate, Permute, Repeat, Resample, Reshape, Shape, Stage, Unfold
from ..maps.stages import shape_after, with_shapes

_SLICE_MODES = {"edge": "clamp"}


def links_of(index_map: IndexMap, exact: bool = False) -> list[Link]:
    """Those of the forward direction, whether or not the map is transposed.

    Stages that change nothing are left out unless `exact`, which is for where they matter: they decide which
    pieces of a join are alike, and take a pass beside a cast that is torch's.
    """
    links = list[Link]()
    only_pads = index_map.result_format.rule == "keep_channels_last"
    for stage, shape in with_shapes(index_map.stages, index_map.input_shape):
        if link := _exactly(stage, shape) if exact else _spelled(stage, shape, only_pads):
            links[-1:] = _joined(links[-1], link) if links else [link]
    return links


def _exactly(stage: Stage, shape: Shape) -> Link | None:
    """By an op that makes one stage, even if that changes nothing."""
    match stage:
        case Resample():
            return _resampling(stage, shape, only_pads=True)
        case Repeat(axis, count):
            return Link("repeat", {"repeats": count, "axis": axis})
        case Lift():
            return _spelled(Reshape(shape_after(stage, shape)), shape, False)
    return _spelled(stage, shape, False)


def _spelled(stage: Stage, shape: Shape, only_pads: bool) -> Link | None:
    """None for a stage that changes nothing."""
    match stage:
        case Repeat(axis, count) if count != 1:
            return Link("repeat", {"repeats": count, "axis": axis})
        case Unfold(axis, size, step):
            return Link("unfold", {"axis": axis, "size": size, "step": step})
        case Negate():
            return Link("negative", {})
        case Band(upper, diagonal, fill):
            return Link("triu" if upper else "tril", {"diagonal": diagonal, "value": fill})
        case Permute(order) if list(order) != sorted(order):
            return Link("transpose", {"axes": list(order)})
        case Lift(count):
            return Link("tile", {"reps": [1] * (count + len(shape)), "interleave": False})
        case Cast(_, target):
            return Link("copy", {"dtype": target})
        case Reshape(sizes):  # with a -1 for the outermost, so that the link also fits a smaller shape
            free = next((axis for axis, size in enumerate(sizes) if size > 1 and 0 not in sizes), None)
            return Link("reshape", {"shape": [-1 if axis == free else size for axis, size in enumerate(sizes)]})
        case Resample(axis, size, start, stride) if (size, start, stride) != (shape[axis], 0, 1):
            return _resampling(stage, shape, only_pads)
    return None


def _resampling(stage: Resample, shape: Shape, only_pads: bool) -> Link:
    """Where it can, by an op whose arguments name no size, so that the link also fits a smaller shape."""
    axis, size, start, stride, rule = stage.axis, stage.size, stage.start, stage.stride, stage.rule
    length = shape[axis]
    widths = [-start, start + size - length]
    if (size, start, stride) == (length, length - 1, -1):
        return Link("flip", {"axis": axis})
    if stride == 1 and rule == "wrap" and not only_pads:
        if size == length:
            return Link("roll", {"shift": -start, "axis": axis})
        if start == 0 and length and size % length == 0:
            reps = [size // length if other == axis else 1 for other in range(len(shape))]
            return Link("tile", {"reps": reps, "interleave": False})
    if stride == 1 and (rule != "wrap" or min(widths) >= 0):  # `wrap` would trim first
        mode = "constant" if rule == "fill" else rule
        return Link("pad", {"pad_width": [widths], "mode": [mode], "value": stage.fill, "axes": [axis]})
    bounds = {"mode": _SLICE_MODES.get(rule, rule), "fill": stage.fill}
    return Link("slice", {"start": [start], "shape": [size], "stride": [stride], **bounds, "axes": [axis]})


def _joined(first: Link, second: Link) -> list[Link]:
    """As one link if they are reshapes, tiles, or pads of different axes with one fill."""
    a: Any = first.args
    b: Any = second.args
    if first.op == second.op == "reshape":
        return [second]
    if first.op == second.op == "tile" and len(a["reps"]) == len(b["reps"]):
        return [Link("tile", {**a, "reps": [m * n for m, n in zip(a["reps"], b["reps"], strict=True)]})]
    if first.op == second.op == "pad" and repr(a["value"]) == repr(b["value"]) and b["axes"][0] not in a["axes"]:
        return [Link("pad", a | {name: a[name] + b[name] for name in ("pad_width", "mode", "axes")})]
    return [first, second]
