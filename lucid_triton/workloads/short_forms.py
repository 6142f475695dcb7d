"""What a file may leave out: a slice runs to the end, a pattern of counts repeats, and a batch has random sizes."""

import math
import random
from collections.abc import Sequence
from dataclasses import replace

from ..base.chains import Link
from ..ops.arguments import axis_index, distinct_axes, integers
from .specs import Shape, TensorSpec

MOST_COUNTS = 100_000_000  # that a pattern may stand for; as a list they take 800 MB


def is_batch(op: str) -> bool:
    """Whether this op's `shape` is a number of tensors, and then the shape of the largest."""
    return op == "pad_stack"


def batch(largest: TensorSpec, smallest: Shape | None) -> list[TensorSpec]:
    """The first is the largest, and the others' sizes are spread evenly down to the least."""
    least, rng = smallest or (1, *largest.shape[1:]), random.Random(0)
    bounds = [(min(low, high), high) for low, high in zip(least, largest.shape, strict=False)]
    shapes = [tuple(rng.randint(low, high) if i else high for low, high in bounds) for i in range(largest.count)]
    return [replace(largest, shape=shape, count=1) for shape in shapes]


def may_omit(op: str, argument: str) -> bool:
    return (op, argument) == ("slice", "shape")


def is_pattern(link: Link) -> bool:
    counts = link.args.get("repeats")
    return link.op == "repeat" and isinstance(counts, list) and len(counts) > 1


def needs_shape(link: Link) -> bool:
    return is_pattern(link) or (link.op == "slice" and "shape" not in link.args)


def completed(link: Link, shape: Sequence[int]) -> Link:
    """The link with every argument that the library needs for an input of this shape."""
    op, args = link.op, link.args
    if is_pattern(link):
        _, length = _repeated_axis(link, shape)
        return link._replace(args={**args, "repeats": (args["repeats"] * -(-length // len(args["repeats"])))[:length]})
    if op != "slice":
        return link
    lists = {name: list(integers(name, args[name])) for name in ("start", "shape", "stride") if name in args}
    if "shape" not in args:
        axes, starts, strides = distinct_axes("axes", args.get("axes"), len(shape)), lists["start"], lists["stride"]
        if not len(starts) == len(strides) == len(axes):
            raise ValueError(f"start {starts} and stride {strides} must have {len(axes)} entries each, one per axis")
        if 0 in strides:
            raise ValueError("a slice with a stride of 0 has no end to run to, so it needs a shape")
        ends = [shape[axis] if stride > 0 else -1 for axis, stride in zip(axes, strides, strict=True)]
        lists["shape"] = [max(0, -((a - end) // by)) for a, end, by in zip(starts, ends, strides, strict=True)]
    return link._replace(args={**args, **lists})


def shape_after_pattern(link: Link, shape: Sequence[int]) -> tuple[int, ...]:
    """Without spelling the counts out."""
    (axis, length), pattern = _repeated_axis(link, shape), integers("repeats", link.args["repeats"], least=0)
    turns, rest = divmod(length, len(pattern))
    total = turns * sum(pattern) + sum(pattern[:rest])
    return (total,) if axis is None else (*shape[:axis], total, *shape[axis + 1 :])


def _repeated_axis(link: Link, shape: Sequence[int]) -> tuple[int | None, int]:
    """The axis, or None for the flattened tensor, and its length."""
    axis = link.args.get("axis")
    axis = None if axis is None else axis_index("axis", axis, len(shape) or 1)
    length = shape[axis] if shape and axis is not None else math.prod(shape)
    if length > MOST_COUNTS:
        raise ValueError(f"repeats would have {length:,} counts, and a pattern may stand for at most {MOST_COUNTS:,}")
    return axis, length
