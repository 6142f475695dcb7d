"""What one pass over memory does: it fills regions of its results, each with the sum of some terms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .index_map import IndexMap
from .stages import Resample, with_shapes


class Term(NamedTuple):
    """`index_map` applied to a `view` of the source with this number."""

    source: int
    view: IndexMap
    index_map: IndexMap

    def on_whole(self) -> IndexMap:
        """A gradient's map with the view made a part of it, for a source that strides cannot show in that view."""
        m = self.index_map.transpose
        for stage, shape in reversed(with_shapes(self.view.stages, self.view.input_shape)):
            is_slice = isinstance(stage, Resample)
            m = m.resample(stage.axis, shape[stage.axis], -stage.start) if is_slice else m.reshape(shape)  # type: ignore[union-attr]
        return m.transpose


class Region(NamedTuple):
    """A `view` of the result with this number. It gets the sum of its terms, or zeros if there are none."""

    result: int
    view: IndexMap
    terms: tuple[Term, ...]


@dataclass(frozen=True, eq=False)
class Part:
    """The regions cover the `results`, which are given by their identity maps, exactly once."""

    reads: Sequence[int]  # its sources, counting those of the whole map and then the results of each part
    results: Sequence[IndexMap]
    regions: tuple[Region, ...]
    transposed: bool = False
    why: str = ""  # the reason for storing its result, if that is not the map's own
    ragged: Any = None  # in place of regions, a whole map for kernels that find their pieces in a table

    @staticmethod
    def along(path: IndexMap, source: int, why: str = "") -> "Part":
        """For an index map that takes one pass."""
        whole = IndexMap.identity(path.shape if path.transposed else path.input_shape)
        return Part((source,), (path.result,), (Region(0, path.result, (Term(0, whole, path),)),), path.transposed, why)

    @staticmethod
    def in_turn(path: IndexMap, source: int, first: int) -> Iterator["Part"]:
        """For any index map. The results get the numbers from `first` on."""
        for number, (section, why) in enumerate(path.sections, first):
            yield Part.along(section, source, why)
            source = number

    @property
    def path(self) -> IndexMap | None:
        """The index map that this part is `along`, if there is one."""
        if len(self.reads) == len(self.results) == len(self.regions) == 1:
            ((_, view, terms),) = self.regions
            if len(terms) == 1 and not view.stages and not terms[0].view.stages:
                return terms[0].index_map
        return None
