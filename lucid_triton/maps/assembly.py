"""A map's results as pieces of its inputs, and the tensors that have to be stored on the way."""

from collections.abc import Sequence
from dataclasses import replace

from .casts import is_torchs_own
from .formats import CONTIGUOUS
from .index_map import IndexMap
from .joins import Join, Read
from .parts import Part, Region, Term
from .pieces import MOST_PIECES, Joined, Piece, zeros
from .slices import as_one_map, same_map
from .stages import Cast, Stage


class Assembly:
    """`stored` has the pieces of each tensor that is written, the results last. `tensors` has the identity maps of
    the inputs and then of those."""

    def __init__(self, inputs: Sequence[IndexMap], joins: Sequence[Join], results: Sequence[Read]) -> None:
        self.inputs, self.results, self.result_count = inputs, results, len(results)
        self.tensors = list(inputs)
        self.stored: list[Joined] = []
        self._reasons: list[str] = []  # why each is stored
        self._joined: dict[int, Joined] = {}
        needed = {source for source, _ in results}
        for number, join in reversed(list(enumerate(joins, len(inputs)))):
            needed |= {source for source, _ in join.reads} if number in needed else set()
        for number, join in enumerate(joins, len(inputs)):
            if number in needed:
                self._joined[number] = self._join(join.reads, join.axis, join.stacked)
        last = [self._in_one_pass(self._read(*result), len(results) > 1) for result in results]
        self.first_result = len(self.tensors)
        for joined in last:
            self._keep(joined, "")

    @property
    def is_path(self) -> bool:
        """Whether this is a chain of index maps on one input after all."""
        return len(self.inputs) == len(self.results) == 1 and all(
            len(joined.pieces) == 1 and joined.pieces[0].source == number for number, joined in enumerate(self.stored)
        )

    def parts(self) -> tuple[Part, ...]:
        """One for each tensor on the way, and one for all the results."""
        on_the_way = [self._part([number]) for number in range(len(self.inputs), self.first_result)]
        return (*on_the_way, self._part(range(self.first_result, len(self.tensors))))

    def _part(self, numbers: Sequence[int]) -> Part:
        place, results = numbers[0] - len(self.inputs), [self._laid_out(number) for number in numbers]
        (source, first, _), *others = self.stored[place].pieces
        if len(numbers) == 1 and not others and (len(self.stored) > 1 or len(self.inputs) == 1 or first.left_to_torch):
            return Part.along(first.laid_out(results[0].result_format), source, self._reasons[place])
        regions = [
            Region(i, joined.box(results[i], piece), (Term(piece.source, self.tensors[piece.source], piece.index_map),))
            for i, joined in enumerate(self.stored[place : place + len(numbers)])
            if len(numbers) == 1 or 0 not in joined.shape
            for piece in joined.pieces
        ]
        return Part(range(numbers[0]), results, tuple(regions), why=self._reasons[place])

    def _laid_out(self, number: int) -> IndexMap:
        place = number - self.first_result
        return self.tensors[number].laid_out(self.results[place].index_map.result_format if place >= 0 else CONTIGUOUS)

    def _read(self, source: int, index_map: IndexMap) -> Joined:
        if source < len(self.inputs):
            return Joined.whole(source, index_map.laid_out(CONTIGUOUS))
        joined = self._joined[source]
        for stage in index_map.stages:
            by_torch = is_torchs_own(stage) and len(joined.pieces) > 1
            following = None if by_torch else joined.then(stage)
            if following is None:
                why = _spelled(stage) + (" that is torch's own" if by_torch else ", which cuts across the pieces")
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
        """Makes a pass of `joined`. Returns what reads it back."""
        source = self._keep(self._in_one_pass(joined, False), why)
        return Joined.whole(source, self.tensors[source])

    def _in_one_pass(self, joined: Joined, with_others: bool) -> Joined:
        """Stores what the pieces need first. `with_others`, the pass also writes other tensors."""
        if len(joined.pieces) == 1:
            joined = Joined.whole(joined.pieces[0].source, joined.pieces[0].index_map.reshape(joined.shape))
        pieces = []
        for source, index_map, corner in joined.pieces:
            *earlier, (last, _) = index_map.sections
            if last.left_to_torch and (with_others or len(joined.pieces) > 1):
                casts = any(isinstance(stage, Cast) for stage in last.stages)
                what = f"the cast of a piece to {index_map.dtype}" if casts else "the negation of a complex piece"
                why = f"{what} is torch's own, and takes a pass to itself"
                earlier, last = [*earlier, (last, why)], IndexMap.identity(index_map.shape, index_map.dtype)
            for section, why in earlier:
                source = self._keep(Joined.whole(source, section), why)
            pieces.append(Piece(source, last, corner))
        return replace(joined, pieces=tuple(pieces))

    def _keep(self, joined: Joined, why: str) -> int:
        source, index_map, _ = joined.pieces[0]
        casts = [stage.target for stage in index_map.stages if isinstance(stage, Cast)]
        self.tensors.append(IndexMap.identity(joined.shape, casts[-1] if casts else self.tensors[source].dtype))
        dtype = self.tensors[-1].dtype
        pieces = tuple(piece._replace(index_map=replace(piece.index_map, dtype=dtype)) for piece in joined.pieces)
        self.stored.append(replace(joined, pieces=pieces))
        self._reasons.append(why)
        return len(self.tensors) - 1


def _repeats_as_tiles(reads: Sequence[tuple[int, IndexMap]], axis: int) -> list[tuple[int, IndexMap]]:
    """The same tensor several times running is one piece."""
    runs: list[tuple[int, IndexMap, int]] = []
    for source, m in reads:
        again = bool(runs) and runs[-1][0] == source and same_map(runs[-1][1], m)
        runs.append((source, m, runs.pop()[2] + 1 if again else 1))
    return [(s, m if count == 1 else m.resample(axis, count * m.shape[axis], rule="wrap")) for s, m, count in runs]


def _spelled(stage: Stage) -> str:
    axis = getattr(stage, "axis", None)
    kind = {"Resample": "a pad, slice or roll", "Repeat": "a repeat", "Band": "a triangle", "Permute": "a permute"}
    kind |= {"Unfold": "an unfold", "Cast": "a cast", "Negate": "a negation"}
    return kind[type(stage).__name__] + ("" if axis is None else f" of axis {axis}")
