"""Maps that read slices of one tensor: when they add up to a single map, and which of them meet in its gradient."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .index_map import IndexMap
from .layouts import inverse_order
from .stages import Band, Lift, Permute, Repeat, Resample, Reshape, Shape, Stage, Unfold, does_nothing, with_shapes

_MOST_RESIDUES = 8  # a longer step is not cut into its residues, most of which would be zeros
_FEW_CELLS = 32  # boxes that an input may always be cut into; each gets a kernel of its own in the gradient


class Slice(NamedTuple):
    start: int
    size: int
    step: int = 1


class Sliced(NamedTuple):
    """A map as a reshape to `frame`, a slice of each axis, and then the `rest` of its stages."""

    frame: Shape
    slices: tuple[Slice, ...]
    rest: tuple[Stage, ...]

    @staticmethod
    def of(index_map: IndexMap) -> "Sliced":
        stages = list(index_map.stages)
        frame = stages.pop(0).shape if stages and isinstance(stages[0], Reshape) else index_map.input_shape  # type: ignore[union-attr]
        slices, rest = [Slice(0, size) for size in frame], []
        origins: list[int | None] = list(range(len(frame)))  # of the axes that are still slices of the frame's
        for number, stage in enumerate(stages):
            if isinstance(stage, Reshape | Band):
                rest += stages[number:]
                break
            origin = origins[stage.axis] if isinstance(stage, Resample) else None
            if isinstance(stage, Resample) and origin is not None and _only_slices(stage, slices[origin].size):
                start, _, step = slices[origin]
                slices[origin] = Slice(start + stage.start * step, stage.size, step * stage.stride)
                continue
            rest.append(stage)
            if isinstance(stage, Resample | Repeat):
                origins[stage.axis] = None
            elif isinstance(stage, Unfold):
                origins = [None if axis == stage.axis else origin for axis, origin in enumerate([*origins, None])]
            elif isinstance(stage, Permute):
                origins = [origins[axis] for axis in stage.order]
            elif isinstance(stage, Lift):
                origins = [None] * stage.count + origins
        return Sliced(frame, tuple(slices), tuple(rest))

    @property
    def shape(self) -> Shape:
        return tuple(own.size for own in self.slices)

    @property
    def whole(self) -> bool:
        return self.shape == self.frame


def _only_slices(stage: Resample, length: int) -> bool:
    return stage.stride > 0 and stage.start >= 0 and stage.start + (stage.size - 1) * stage.stride < length


def sliced(index_map: IndexMap, slices: Sequence[Slice]) -> IndexMap:
    """What lies out of bounds is 0."""
    for axis, (start, size, step) in enumerate(slices):
        if (start, size, step) != (0, index_map.shape[axis], 1):
            index_map = index_map.resample(axis, size, start, step)
    return index_map


def followed_by(index_map: IndexMap, stages: Sequence[Stage]) -> IndexMap:
    for stage in stages:
        index_map = index_map.reshape(stage.shape) if isinstance(stage, Reshape) else index_map.then(stage)
    return index_map


def undone(index_map: IndexMap) -> list[Permute | Reshape] | None:
    """The stages that lead back, if these only rearrange."""
    stages: list[Permute | Reshape] = []
    for stage, shape in with_shapes(index_map.stages, index_map.input_shape):
        if isinstance(stage, Permute):
            stages.append(Permute(inverse_order(stage.order)))
        elif isinstance(stage, Reshape | Lift) or does_nothing(stage, shape):
            stages.append(Reshape(shape))
        else:
            return None
    return stages[::-1]


def as_one_map(source: IndexMap, maps: Sequence[IndexMap], axis: int) -> IndexMap | None:
    """`maps` of `source` joined along `axis`, if they differ only in taking turns through a grid of slices.

    That holds for the four corners of 2x2 patches, and for two halves that change places.
    """
    first, *others = found = [Sliced.of(index_map) for index_map in maps]
    steps = [own.step for own in first.slices]
    for other in others:
        alike = other.frame == first.frame and other.shape == first.shape and _same(other.rest, first.rest)
        if not alike or [own.step for own in other.slices] != steps:
            return None
    turns = _turns([[own.start for own in each.slices] for each in found])
    if turns is None:
        return None

    slices, split, outer, inner = [], list[int](), {}, []
    for number, (start, size, step) in enumerate(first.slices):
        count, gap = turns.get(number, (1, 0))
        interleaved = abs(gap) == 1 and count == step
        if count > 1 and not interleaved and not (abs(gap) == size and step == 1):
            return None
        slices.append(Slice(start + min(0, gap * (count - 1)), size * count, step if count == 1 else 1))
        outer[number] = len(split) + interleaved
        inner.append(len(split) + (count > 1 and not interleaved))
        split += [size] if count == 1 else [size, count] if interleaved else [count, size]
    result = sliced(source.reshape(first.frame), slices).reshape(tuple(split))
    rest = followed_by(IndexMap.identity(first.shape), first.rest)
    for number, (count, gap) in turns.items():
        result = result.resample(outer[number], count, count - 1, -1) if gap < 0 else result
        rest = rest.batched(count)
    result = followed_by(result.then(Permute((*[outer[number] for number in reversed(turns)], *inner))), rest.stages)
    added, shape = len(turns), maps[0].shape
    result = result.then(Permute((*range(added, added + axis), *range(added), *range(added + axis, result.rank))))
    return result.reshape((*shape[:axis], shape[axis] * len(maps), *shape[axis + 1 :]))


def same_map(a: IndexMap, b: IndexMap) -> bool:
    return a.input_shape == b.input_shape and _same(a.stages, b.stages)


def _same(a: Sequence[Stage], b: Sequence[Stage]) -> bool:
    """Fills of 0.0 and -0.0 are equal, and differ."""
    return a == b and all(repr(x.fill) == repr(y.fill) for x, y in zip(a, b, strict=True) if hasattr(x, "fill"))  # type: ignore[union-attr]


def _turns(starts: list[list[int]]) -> dict[int, tuple[int, int]] | None:
    """By axis, fastest first, the count and the gap of nested loops that run through these starts."""
    turns: dict[int, tuple[int, int]] = {}
    made = starts[:1]
    while len(made) < len(starts):
        moved = [axis for axis, start in enumerate(starts[len(made)]) if start != starts[0][axis]]
        if len(moved) != 1 or moved[0] in turns:
            return None
        axis, period = moved[0], len(made)
        gap = starts[period][axis] - starts[0][axis]
        while len(made) < len(starts):
            following = [[at + gap if i == axis else at for i, at in enumerate(each)] for each in made[-period:]]
            if following != starts[len(made) : len(made) + period]:
                break
            made = made + following
        if len(made) == period:
            return None
        turns[axis] = len(made) // period, gap
    return turns


class SharedView(NamedTuple):
    """A `view` of a tensor, and the maps that read it: each one's number, and that map from the view alone."""

    view: IndexMap
    readers: list[tuple[int, IndexMap]]


def cells(source: IndexMap, maps: Sequence[IndexMap]) -> Iterator[SharedView]:
    """Cuts `source` into strided boxes, each of which as few of `maps` read as can be told from their slices."""
    if len(maps) < 2:
        yield SharedView(source, list(enumerate(maps)))
        return
    found = [Sliced.of(index_map) for index_map in maps]
    frame = next((each.frame for each in found if not each.whole), source.shape)
    everything = tuple(Slice(0, size) for size in frame)
    found = [
        each if each.frame == frame else Sliced(frame, everything, (Reshape(source.shape), *index_map.stages))
        for each, index_map in zip(found, maps, strict=True)
    ]
    parts = [_parts(size, [each.slices[axis] for each in found]) for axis, size in enumerate(frame)]
    while math.prod(map(len, parts)) > max(_FEW_CELLS, 2 * len(maps) + 1):
        axis = max(range(len(frame)), key=lambda axis: len(parts[axis]))
        parts[axis] = [everything[axis]]
    for box in itertools.product(*parts):
        view, readers = sliced(source.reshape(frame), box), []
        for number, each in enumerate(found):
            slices = [
                own if len(cut) == 1 else _within(part, own)
                for own, part, cut in zip(each.slices, box, parts, strict=True)
            ]
            if None not in slices and 0 not in each.shape:
                alone = sliced(IndexMap.identity(view.shape, source.dtype), slices)  # type: ignore[arg-type]
                readers.append((number, followed_by(alone, each.rest)))
        yield SharedView(view, readers)


def _parts(length: int, slices: Sequence[Slice]) -> list[Slice]:
    """The axis in parts that each slice takes whole or not at all. Slices with different steps leave it in one."""
    steps = [own.step for own in slices if own.size > 1] or [1]
    if all(own == slices[0] for own in slices) or any(step != steps[0] for step in steps) or steps[0] > _MOST_RESIDUES:
        return [Slice(0, length)]
    step, found = steps[0], []
    for residue in range(min(step, length)):
        marks = [0, (length - residue + step - 1) // step]
        for start, size, _ in slices:
            marks += [start // step, start // step + size] if start % step == residue and size > 0 else []
        found += [Slice(residue + a * step, b - a, step) for a, b in itertools.pairwise(sorted(marks)) if a < b]
    return found


def _within(part: Slice, own: Slice) -> Slice | None:
    """`own` counted from `part`, beyond whose ends it may reach. None if the two have nothing in common."""
    ahead, rest = divmod(part.start - own.start, part.step)
    return Slice(-ahead, own.size) if rest == 0 and 0 <= ahead < own.size else None
