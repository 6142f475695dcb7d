"""A join map as passes over memory, each of which fills regions of its results in one launch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .casts import fits_kernel
from .formats import CONTIGUOUS
from .index_map import IndexMap
from .pieces import MOST_PIECES, Joined, Piece, zeros
from .slices import Slice, as_one_map, cells, followed_by, same_map, sliced
from .stages import Cast, Lift, Permute, Resample, Reshape, Stage, shapes_through

Schedule = tuple[tuple[Any, ...], tuple[tuple[int, ...], ...] | None]  # the parts, and the tensors that each takes
MOST_TERMS = 16  # that one kernel adds up; each has code and arguments of its own


class Term(NamedTuple):
    """`index_map` applied to a `view` of the source with this number."""

    source: int
    view: IndexMap
    index_map: IndexMap

    def on_whole(self) -> IndexMap:
        """A gradient's map with the view made a part of it, for a source that strides cannot show in that view."""
        m, view = self.index_map.transpose, self.view
        for stage, shape in reversed(
            list(zip(view.stages, shapes_through(view.stages, view.input_shape), strict=False))
        ):
            m = (
                m.resample(stage.axis, shape[stage.axis], -stage.start)
                if isinstance(stage, Resample)
                else m.reshape(shape)
            )
        return m.transpose


class Region(NamedTuple):
    """A `view` of the result with this number. It gets the sum of its terms, or zeros if there are none."""

    result: int
    view: IndexMap
    terms: tuple[Term, ...]


@dataclass(frozen=True, eq=False)
class Assembly:
    """One launch. The regions cover the `results`, which are given by their identity maps, exactly once."""

    results: tuple[IndexMap, ...]
    regions: tuple[Region, ...]
    transposed: bool = False


@dataclass(frozen=True, eq=False)
class Concatenation:
    """One launch that makes one `join` of any number of inputs as they are."""

    inputs: Sequence[IndexMap]
    join: Any
    result: tuple[int, IndexMap]
    transposed: bool = False

    @property
    def results(self) -> tuple[IndexMap, ...]:
        return (self.result[1],)

    def assembly(self) -> Assembly | None:
        """The same, piece by piece, if that takes one pass."""
        parts, reads = Passes(self.inputs, [self.join], self.result).forward()
        return None if reads else parts[0]


class Passes:
    """The tensors that a join map has to store, the result last. They are numbered on from its inputs.

    `reasons` says in a sentence why each one before the last is stored.
    """

    def __init__(self, inputs: Sequence[IndexMap], joins: Sequence[Any], result: tuple[int, IndexMap]) -> None:
        self.inputs, self.format = inputs, result[1].result_format
        self.tensors = list(inputs)
        self.stored: list[Joined] = []
        self.reasons: list[str] = []
        self._joined: dict[int, Joined] = {}
        needed = {result[0]}
        for number, join in reversed(list(enumerate(joins, len(inputs)))):
            needed |= {source for source, _ in join.reads} if number in needed else set()
        for number, join in enumerate(joins, len(inputs)):
            if number in needed:
                self._joined[number] = self._join(join.reads, join.axis, join.stacked)
        self._store(self._read(*result), "")

    def _read(self, source: int, index_map: IndexMap) -> Joined:
        if source < len(self.inputs):
            return Joined.whole(source, _bare(index_map))
        joined = self._joined[source]
        for stage in index_map.stages:
            by_torch = isinstance(stage, Cast) and not fits_kernel(stage) and len(joined.pieces) > 1
            following = None if by_torch else joined.then(stage)
            if following is None:
                why = "a cast that is torch's own" if by_torch else f"{_spelled(stage)}, which cuts across the pieces"
                following = self._store(joined, f"the joined tensor is then given {why}").then(stage)
            assert following is not None
            joined = following
        return joined

    def _join(self, reads: Sequence[tuple[int, IndexMap]], axis: int, stacked: bool) -> Joined:
        if stacked:
            reads = [(source, m.reshape((*m.shape[:axis], 1, *m.shape[axis:]))) for source, m in reads]
        (source, first), length = reads[0], sum(m.shape[axis] for _, m in reads)
        reads = _repeats_as_tiles([read for read in reads if 0 not in read[1].shape], axis)
        if not reads:
            return self._read(source, zeros(first, (*first.shape[:axis], length, *first.shape[axis + 1 :])))
        source = reads[0][0]
        if len(reads) == 1:
            return self._read(*reads[0])
        one_input = source < len(self.inputs) and all(other == source for other, _ in reads)
        if one_input and (merged := as_one_map(self.inputs[source], [m for _, m in reads], axis)):
            return Joined.whole(source, merged)
        parts = [self._read(*read) for read in reads]
        crowded = sum(len(part.pieces) for part in parts) > MOST_PIECES
        for number, part in enumerate(parts):
            too_many = crowded and len(part.pieces) > 1
            why = f"would make more than {MOST_PIECES} pieces" if too_many else "has pieces that are not boxes of it"
            unframed = None if too_many else part.unframed()
            parts[number] = unframed or self._store(part, f"it is joined again, and {why}")
        return Joined.along(axis, parts)

    def _store(self, joined: Joined, why: str) -> Joined:
        """Makes a pass of `joined`, after those that its pieces need first. Returns what reads it back."""
        if len(joined.pieces) == 1:
            joined = Joined.whole(joined.pieces[0].source, joined.pieces[0].index_map.reshape(joined.shape))
        pieces = []
        for source, index_map, corner in joined.pieces:
            parts, reasons = list(index_map.parts), [split.partition(": ")[2] for split in index_map.splits]
            if len(joined.pieces) > 1 and parts[-1].left_to_torch:
                parts.append(IndexMap.identity(index_map.shape, index_map.dtype))
                reasons.append(f"the cast of a piece to {index_map.dtype} is torch's own, and takes a pass to itself")
            for part, reason in zip(parts, reasons, strict=False):
                source = self._keep(Joined.whole(source, part), reason)
            pieces.append(Piece(source, parts[-1], corner))
        source = self._keep(replace(joined, pieces=tuple(pieces)), why)
        return Joined.whole(source, self.tensors[source])

    def _keep(self, joined: Joined, why: str) -> int:
        source, index_map, _ = joined.pieces[0]
        casts = [stage.target for stage in index_map.stages if isinstance(stage, Cast)]
        self.tensors.append(IndexMap.identity(joined.shape, casts[-1] if casts else self.tensors[source].dtype))
        dtype = self.tensors[-1].dtype
        pieces = tuple(piece._replace(index_map=replace(piece.index_map, dtype=dtype)) for piece in joined.pieces)
        self.stored.append(replace(joined, pieces=pieces))
        self.reasons += [why] if why else []
        return len(self.tensors) - 1

    def _single(self) -> bool:
        """Whether this is a chain of index maps on one input after all."""
        return len(self.inputs) == 1 and all(
            len(joined.pieces) == 1 and joined.pieces[0].source == number for number, joined in enumerate(self.stored)
        )

    def forward(self) -> Schedule:
        parts: list[Any] = []
        reads: list[tuple[int, ...]] = []
        for number, joined in enumerate(self.stored, len(self.inputs)):
            format = self.format if number == len(self.tensors) - 1 else CONTIGUOUS
            (source, first, _), result = joined.pieces[0], replace(self.tensors[number], format=format)
            if len(joined.pieces) == 1 and (len(self.stored) > 1 or len(self.inputs) == 1 or first.left_to_torch):
                parts.append(replace(first, format=format))
                reads.append((source,))
            else:
                terms = [(Term(piece.source, self.tensors[piece.source], piece.index_map),) for piece in joined.pieces]
                boxes = [_box(result, joined, piece) for piece in joined.pieces]
                parts.append(Assembly((result,), tuple(Region(0, *each) for each in zip(boxes, terms, strict=True))))
                reads.append(tuple(range(number)))
        return tuple(parts), None if reads == [tuple(range(len(self.inputs)))] else tuple(reads)

    def backward(self) -> Schedule:
        """A stored tensor's gradient is whole before it is used, and the inputs' gradients come in one last launch."""
        if self._single():
            return tuple(part for each in self.stored[::-1] for part in each.pieces[0].index_map.transpose.parts), None
        parts: list[Any] = []
        reads: list[tuple[int, ...]] = []
        readers: list[list[Term]] = [[] for _ in self.tensors]  # of each tensor, as terms of its gradient

        def launched(tensors: Sequence[IndexMap], terms: Sequence[list[Term]]) -> int:
            """Adds a pass that makes these gradients, and gives the number of the last."""
            regions = [region for i, tensor in enumerate(tensors) for region in _gradient(i, tensor, terms[i])]
            parts.append(Assembly(tuple(tensors), tuple(regions), True))
            reads.append(tuple(range(len(parts))))
            return len(parts)

        def few(tensor: IndexMap, terms: list[Term]) -> list[Term]:
            """Where too many terms meet, some at a time are first added up, in float32 or wider."""
            if len(terms) <= MOST_TERMS or all(
                len(region.terms) <= MOST_TERMS for region in _gradient(0, tensor, terms)
            ):
                return terms
            dtype = str(tensor.dtype)
            wide = IndexMap.identity(tensor.shape, "float32" if dtype in ("float16", "bfloat16") else dtype)
            terms, back = [_widened(term, dtype, wide) for term in terms], tensor.cast(dtype, str(wide.dtype)).transpose
            groups = [terms[first : first + MOST_TERMS] for first in range(0, len(terms), MOST_TERMS)]
            return few(tensor, [Term(launched([wide], [group]), wide, back) for group in groups])

        def assembled(numbers: Sequence[int]) -> int:
            return launched([self.tensors[n] for n in numbers], [few(self.tensors[n], readers[n]) for n in numbers])

        for number, joined in reversed(list(enumerate(self.stored, len(self.inputs)))):
            if number == len(self.tensors) - 1:
                gradient = 0
            elif not readers[number]:
                continue
            elif (
                len(readers[number]) == 1 and not (only := readers[number][0]).view.stages and not only.index_map.stages
            ):
                gradient = only.source
            else:
                gradient = assembled([number])
            for piece in joined.pieces:
                m = piece.index_map
                if any(0 in shape for shape in shapes_through(m.stages, m.input_shape)):
                    continue
                term = Term(gradient, _box(self.tensors[number], joined, piece), m.transpose)
                if m.left_to_torch or len(m.transpose.parts) > 1:
                    for place, part in enumerate(term.on_whole().parts):
                        reads.append((len(parts) if place else gradient,))
                        parts.append(part)
                    term = Term(len(parts), self.tensors[piece.source], self.tensors[piece.source].transpose)
                readers[piece.source].append(term)
        assembled(range(len(self.inputs)))
        return tuple(parts), tuple(reads) if len(parts) > 1 else None

    def gradient_views(self) -> list[IndexMap | None]:
        """For each input, the view of the upstream gradient that is its own gradient, if there is one."""
        views: list[IndexMap | None] = [None] * len(self.inputs)
        if len(self.stored) == 1:
            (joined,) = self.stored
            sources = [piece.source for piece in joined.pieces]
            for piece in joined.pieces:
                if sources.count(piece.source) == 1 and (undone := _undone(piece.index_map)) is not None:
                    views[piece.source] = followed_by(_box(self.tensors[-1], joined, piece), undone)
        return views


def _bare(index_map: IndexMap) -> IndexMap:
    """Without a layout of its own."""
    return IndexMap(index_map.input_shape, index_map.shape, index_map.stages, dtype=index_map.dtype)


def _box(result: IndexMap, joined: Joined, piece: Piece) -> IndexMap:
    return sliced(_bare(result).reshape(joined.frame), list(map(Slice, piece.corner, piece.index_map.shape)))


def _gradient(result: int, tensor: IndexMap, readers: Sequence[Term]) -> list[Region]:
    if 0 in tensor.shape:
        return []
    return [
        Region(result, cell.view, tuple(readers[number]._replace(index_map=m.transpose) for number, m in cell.readers))
        for cell in cells(tensor, [reader.index_map.transpose for reader in readers])
    ]


def _widened(term: Term, dtype: str, wide: IndexMap) -> Term:
    """The term as one of a gradient in `wide`'s dtype. Unless it has casts of its own, it sums in that dtype too."""
    stages, source = term.index_map.stages, str(wide.dtype)
    if any(isinstance(stage, Cast) for stage in stages):
        return term._replace(index_map=followed_by(wide.cast(source, dtype), stages).transpose)
    return term._replace(index_map=followed_by(wide, stages).cast(source, dtype).transpose)


def _repeats_as_tiles(reads: Sequence[tuple[int, IndexMap]], axis: int) -> list[tuple[int, IndexMap]]:
    """The same tensor several times running is one piece."""
    runs: list[tuple[int, IndexMap, int]] = []
    for source, m in reads:
        again = bool(runs) and runs[-1][0] == source and same_map(runs[-1][1], m)
        runs.append((source, m, runs.pop()[2] + 1 if again else 1))
    return [(s, m if count == 1 else m.resample(axis, count * m.shape[axis], rule="wrap")) for s, m, count in runs]


def _undone(index_map: IndexMap) -> list[Stage] | None:
    """The stages that lead back, if these only rearrange."""
    stages: list[Stage] = []
    for stage, shape in zip(index_map.stages, shapes_through(index_map.stages, index_map.input_shape), strict=False):
        if isinstance(stage, Permute):
            stages.append(Permute(tuple(stage.order.index(axis) for axis in range(len(shape)))))
        elif isinstance(stage, Reshape | Lift):
            stages.append(Reshape(shape))
        else:
            return None
    return stages[::-1]


def _spelled(stage: Stage) -> str:
    axis = getattr(stage, "axis", None)
    kind = {"Resample": "a pad, slice or roll", "Repeat": "a repeat", "Band": "a triangle", "Permute": "a permute"}
    return kind[type(stage).__name__] + ("" if axis is None else f" of axis {axis}")
