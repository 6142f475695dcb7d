"""The passes of an assembly's gradient."""

from collections.abc import Sequence
from dataclasses import replace

from .assembly import Assembly
from .index_map import IndexMap
from .parts import Part, Region, Term
from .slices import cells, followed_by, undone
from .stages import Cast, shapes_through

MOST_TERMS = 16  # that one kernel adds up; each has code and arguments of its own


def gradient_parts(assembly: Assembly) -> tuple[Part, ...]:
    """A stored tensor's gradient is whole before it is used, and the inputs' gradients come in one last launch."""
    passes, tensors, count = _Passes(assembly.result_count), assembly.tensors, len(assembly.inputs)
    if assembly.is_path:
        gradient = 0
        for joined in reversed(assembly.stored):
            gradient = passes.along(joined.pieces[0].index_map.transpose, gradient)
        return tuple(passes.parts)

    readers: list[list[Term]] = [[] for _ in tensors]  # of each tensor, as terms of its gradient
    for number, joined in reversed(list(enumerate(assembly.stored, count))):
        terms = readers[number]
        if number >= assembly.first_result:
            gradient = number - assembly.first_result
        elif not terms:
            continue
        elif len(terms) == 1 and not terms[0].view.stages and not terms[0].index_map.stages:
            gradient = terms[0].source
        else:
            gradient = passes.summing([tensors[number]], [terms])
        for piece in joined.pieces:
            m, read = piece.index_map, tensors[piece.source]
            if any(0 in shape for shape in shapes_through(m.stages, m.input_shape)):
                continue
            term = Term(gradient, joined.box(tensors[number], piece), m.transpose)
            if m.left_to_torch or len(m.transpose.sections) > 1:
                term = Term(passes.along(term.on_whole(), gradient), read, read.transpose)
            readers[piece.source].append(term)
    passes.summing(tensors[:count], readers[:count])
    return tuple(passes.parts)


def gradient_views(assembly: Assembly) -> list[IndexMap | None]:
    """For each input, the view of the one upstream gradient that is its own gradient, if there is one."""
    views: list[IndexMap | None] = [None] * len(assembly.inputs)
    if len(assembly.stored) == 1:
        (joined,) = assembly.stored
        sources = [piece.source for piece in joined.pieces]
        for piece in joined.pieces:
            if sources.count(piece.source) == 1 and (stages := undone(piece.index_map)) is not None:
                views[piece.source] = followed_by(joined.box(assembly.tensors[-1], piece), stages)
    return views


class _Passes:
    """The parts so far. Each method adds some, and gives the number of the last tensor that they write."""

    def __init__(self, upstream: int) -> None:
        self.parts: list[Part] = []
        self.tensors = upstream

    def along(self, path: IndexMap, source: int) -> int:
        for part in Part.in_turn(path, source, self.tensors):
            self._add(replace(part, why=""))
        return self.tensors - 1

    def summing(self, tensors: Sequence[IndexMap], terms: Sequence[list[Term]]) -> int:
        """Writes the gradients of these tensors, from the terms of each."""
        terms = [self._few(tensor, own) for tensor, own in zip(tensors, terms, strict=True)]
        regions = [region for i, tensor in enumerate(tensors) for region in _regions(i, tensor, terms[i])]
        self._add(Part(range(self.tensors), tensors, tuple(regions), transposed=True))
        return self.tensors - 1

    def _add(self, part: Part) -> None:
        self.parts.append(part)
        self.tensors += len(part.results)

    def _few(self, tensor: IndexMap, terms: list[Term]) -> list[Term]:
        """Where too many terms meet, some at a time are first added up, in float32 or wider."""
        if len(terms) <= MOST_TERMS or all(len(region.terms) <= MOST_TERMS for region in _regions(0, tensor, terms)):
            return terms
        dtype = str(tensor.dtype)
        wide = IndexMap.identity(tensor.shape, "float32" if dtype in ("float16", "bfloat16") else dtype)
        terms, back = [_widened(term, dtype, wide) for term in terms], tensor.cast(dtype, str(wide.dtype)).transpose
        groups = [terms[first : first + MOST_TERMS] for first in range(0, len(terms), MOST_TERMS)]
        return self._few(tensor, [Term(self.summing([wide], [group]), wide, back) for group in groups])


def _regions(result: int, tensor: IndexMap, readers: Sequence[Term]) -> list[Region]:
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
