"""A joined tensor as pieces, each an index map that fills one box. Further stages go into every piece."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from .index_map import IndexMap
from .runs import runs
from .slices import Slice, sliced
from .stages import (
    Band,
    Cast,
    Lift,
    Negate,
    Permute,
    Repeat,
    Resample,
    Reshape,
    Shape,
    Stage,
    Unfold,
    does_nothing,
    shape_after,
)
from .steps import resampling
from .transfer import Axis

MOST_PIECES = 256  # in one pass; each takes a millisecond or so to plan
_FEW_PIECES = 16  # a joined axis is tiled by listing its pieces again, up to this many


class Piece(NamedTuple):
    source: int
    index_map: IndexMap
    corner: Shape

    def moved(self, axis: int, index_map: IndexMap, start: int) -> "Piece":
        return Piece(self.source, index_map, (*self.corner[:axis], start, *self.corner[axis + 1 :]))


@dataclass(frozen=True)
class Joined:
    """The pieces' boxes tile `frame`, which is a reshape of `shape`. Of several pieces, none is empty."""

    shape: Shape
    frame: Shape
    pieces: tuple[Piece, ...]

    @staticmethod
    def whole(source: int, index_map: IndexMap) -> "Joined":
        return Joined(index_map.shape, index_map.shape, (Piece(source, index_map, (0,) * index_map.rank),))

    @staticmethod
    def along(axis: int, parts: Sequence["Joined"]) -> "Joined":
        """Each of `parts` is `unframed`, and not empty."""
        pieces, length = [], 0
        for part in parts:
            pieces += [piece.moved(axis, piece.index_map, piece.corner[axis] + length) for piece in part.pieces]
            length += part.shape[axis]
        shape = (*parts[0].shape[:axis], length, *parts[0].shape[axis + 1 :])
        return Joined(shape, shape, tuple(pieces))

    def box(self, whole: IndexMap, piece: Piece) -> IndexMap:
        """The view of `whole`, the joined tensor's identity map, that the piece fills."""
        return sliced(whole.reshape(self.frame), list(map(Slice, piece.corner, piece.index_map.shape)))

    def unframed(self) -> "Joined | None":
        """The same with boxes of `shape` itself, if a few will do."""
        refined = self._refined()
        return refined[0] if refined and len(refined[0].frame) == len(self.shape) else None

    def then(self, stage: Stage) -> "Joined | None":
        """None if the stage would cut the pieces into something other than a few boxes."""
        shape, (source, first, _) = shape_after(stage, self.shape), self.pieces[0]
        if len(self.pieces) == 1:
            first = first.reshape(self.shape)
            return Joined.whole(source, first.reshape(shape) if isinstance(stage, Reshape) else first.then(stage))
        if isinstance(stage, Reshape | Lift) or does_nothing(stage, self.shape):
            return replace(self, shape=shape)
        if isinstance(stage, Cast | Negate):
            return replace(self, pieces=tuple(p._replace(index_map=p.index_map.then(stage)) for p in self.pieces))
        if 0 in shape:
            return Joined.whole(source, zeros(first, shape))
        refined = self._refined()
        result = refined and refined[0]._in_frame(stage, refined[1])
        return replace(result, shape=shape) if result and len(result.pieces) <= MOST_PIECES else None

    def _in_frame(self, stage: Permute | Resample | Repeat | Unfold | Band, groups: list[range]) -> "Joined | None":
        """`groups` has, for each axis of the shape, the axes of the frame that make it up."""
        if isinstance(stage, Permute):
            stage = Permute(tuple(axis for old in stage.order for axis in groups[old]))
            pieces = [Piece(s, m.then(stage), shape_after(stage, corner)) for s, m, corner in self.pieces]
        elif isinstance(stage, Band):
            if len(groups[-1]) + len(groups[-2]) > 2:
                return None
            pieces = [
                Piece(source, m.then(replace(stage, diagonal=stage.diagonal + corner[-2] - corner[-1])), corner)
                for source, m, corner in self.pieces
            ]
        elif len(groups[stage.axis]) > 1:
            return None
        elif isinstance(stage := replace(stage, axis=groups[stage.axis][0]), Repeat):
            axis, count = stage.axis, stage.count
            pieces = [p.moved(axis, p.index_map.then(stage), p.corner[axis] * count) for p in self.pieces]
        elif isinstance(stage, Unfold):
            if any(m.shape[stage.axis] != self.frame[stage.axis] for _, m, _ in self.pieces):
                return None
            pieces = [Piece(source, m.then(stage), (*corner, 0)) for source, m, corner in self.pieces]
        else:
            return self._resampled(stage)
        return Joined(self.shape, shape_after(stage, self.frame), tuple(pieces))

    def _resampled(self, stage: Resample) -> "Joined | None":
        axis, length, frame = stage.axis, self.frame[stage.axis], shape_after(stage, self.frame)
        if self._ends_suffice(stage):
            return Joined(self.shape, frame, tuple(self._read(stage, 0)))
        found = runs(Axis(stage.size, 1, 1, tuple(resampling(stage, length))))
        tiles = stage.rule == "wrap" and (stage.start, stage.stride) == (0, 1) and stage.size % length == 0
        if tiles and (found is None or len(found) * len(self.pieces) > _FEW_PIECES):
            return self._tiled(axis, stage.size // length)
        if found is None:
            return None
        stretches = [(Resample(axis, r.end - r.begin, r.source or 0, r.slope, "fill", 0), r.begin) for r in found]
        return Joined(self.shape, frame, tuple(p for stretch in stretches for p in self._read(*stretch)))

    def _ends_suffice(self, stage: Resample) -> bool:
        """Whether what lies out of bounds comes from the pieces at the axis's ends alone."""
        axis, length = stage.axis, self.frame[stage.axis]
        if stage.rule in ("fill", "edge"):
            return True
        low, high = _extremes(stage)
        for _, m, corner in self.pieces:
            room = 0 if stage.rule == "wrap" else m.shape[axis] - (stage.rule == "reflect")
            before, after = corner[axis] == 0, corner[axis] + m.shape[axis] == length
            if before != after and (-low if before else high + 1 - length) > room:
                return False
        return True

    def _read(self, stage: Resample, place: int) -> list[Piece]:
        """Each piece's share of `stage`, whose first index is to lie at `place`. Those at the ends take the rest."""
        axis, (low, high), found = stage.axis, _extremes(stage), []
        for piece in self.pieces:
            begin = piece.corner[axis]
            end = begin + piece.index_map.shape[axis]
            first, count = _readers(stage, low if begin == 0 else begin, high + 1 if end == self.frame[axis] else end)
            if count > 0:
                own = replace(stage, size=count, start=stage.start + first * stage.stride - begin)
                m = piece.index_map if does_nothing(own, piece.index_map.shape) else piece.index_map.then(own)
                found.append(piece.moved(axis, m, place + first))
        return found

    def _tiled(self, axis: int, count: int) -> "Joined":
        def widened(sizes: Shape, size: int) -> Shape:
            return (*sizes[:axis], size, *sizes[axis:])

        pieces = [
            Piece(source, m.reshape(widened(m.shape, 1)).then(Repeat(axis, count)), widened(corner, 0))
            for source, m, corner in self.pieces
        ]
        return Joined(self.shape, widened(self.frame, count), tuple(pieces))

    def _refined(self) -> tuple["Joined", list[range]] | None:
        """The same in a frame that only splits axes of the shape, and the frame's axes for each of those."""
        if self.frame == self.shape or len(self.pieces) == 1:
            own = self if self.frame == self.shape else self.then(Reshape(self.shape))
            return None if own is None else (own, [range(axis, axis + 1) for axis in range(len(self.shape))])
        cut = [a for a, size in enumerate(self.frame) if any(p.index_map.shape[a] != size for p in self.pieces)]
        # The pieces' pattern along a cut axis comes round again after this many elements.
        periods = [math.prod(self.frame[axis:]) for axis in cut]
        frame: list[int] = []
        groups = []
        for axis in range(len(self.shape)):
            outer, inner = math.prod(self.shape[axis:]), math.prod(self.shape[axis + 1 :])
            marks = [outer, *(period for period in periods if inner < period < outer), inner]
            if any(a % b != 0 for a, b in itertools.pairwise(marks)):
                return None
            groups.append(range(len(frame), len(frame) + len(marks) - 1))
            frame += [a // b for a, b in itertools.pairwise(marks)]
        starts = [next(i for i in range(len(frame)) if math.prod(frame[i:]) == period) for period in periods]
        pieces = tuple(part for piece in self.pieces for part in self._recut(piece, cut, tuple(frame), starts))
        return (Joined(self.shape, tuple(frame), pieces), groups) if len(pieces) <= MOST_PIECES else None

    def _recut(self, piece: Piece, cut: list[int], frame: Shape, starts: list[int]) -> list[Piece]:
        """Flattened from each cut axis to the next, a piece is one range of each, which takes a few boxes."""
        ranges = []
        for axis, end in itertools.pairwise([*cut, len(self.frame)]):
            unit = math.prod(self.frame[axis + 1 : end])
            ranges.append((piece.corner[axis] * unit, piece.index_map.shape[axis] * unit))
        stretches = [frame[begin:end] for begin, end in itertools.pairwise([*starts, len(frame)])]
        leading, found = frame[: starts[0]], []
        flat = piece.index_map.reshape((*leading, *(length for _, length in ranges)))
        for boxes in itertools.product(*(_boxes(*each, sizes) for each, sizes in zip(ranges, stretches, strict=True))):
            m, corner, shape = flat, (0,) * len(leading), leading
            for axis, (skipped, own_corner, sizes) in enumerate(boxes, len(leading)):
                m = m if math.prod(sizes) == m.shape[axis] else m.resample(axis, math.prod(sizes), skipped)
                corner, shape = (*corner, *own_corner), (*shape, *sizes)
            found.append(Piece(piece.source, m.reshape(shape), corner))
        return found


def zeros(index_map: IndexMap, shape: Shape) -> IndexMap:
    """Zeros in `shape`, which read nothing of `index_map`."""
    return index_map.flatten().resample(0, 0).resample(0, math.prod(shape)).reshape(shape)


def _extremes(stage: Resample) -> tuple[int, int]:
    last = stage.start + (stage.size - 1) * stage.stride
    return (stage.start, last) if stage.stride >= 0 else (last, stage.start)


def _readers(stage: Resample, begin: int, end: int) -> tuple[int, int]:
    """The first index that reads from `[begin, end)`, and how many do, which may be negative for none."""
    if stage.stride == 0:
        return 0, stage.size if begin <= stage.start < end else 0
    near, far = (begin - stage.start, end - stage.start)
    near, far = (near, far) if stage.stride > 0 else (1 - far, 1 - near)
    first, last = (min(stage.size, max(0, -(-distance // abs(stage.stride)))) for distance in (near, far))
    return first, last - first


def _boxes(begin: int, length: int, sizes: Shape) -> list[tuple[int, Shape, Shape]]:
    """A range of flat indices as boxes of `sizes`: for each, how far into the range it starts, its corner and shape."""
    units, found, done = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))], [], 0
    while done < length:
        at = begin + done
        axis = next(axis for axis, unit in enumerate(units) if at % unit == 0 and length - done >= unit)
        corner = tuple(at // unit % size for unit, size in zip(units, sizes, strict=True))
        count = min((length - done) // units[axis], sizes[axis] - corner[axis])
        found.append((done, corner, (*(1,) * axis, count, *sizes[axis + 1 :])))
        done += count * units[axis]
    return found
