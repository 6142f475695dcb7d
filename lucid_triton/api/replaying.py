"""A fused function's chain as an op, which holds nothing of the function and can be replayed on new shapes."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ..aten import OPERATORS
from ..base.chains import Chain, Link
from ..engine.calls import filled, key_of
from ..maps import CONTIGUOUS, KEEP_CHANNELS_LAST, IndexMap, Join, Layout, Map, Permute, Read, Unfold, channels_last
from ..maps.layouts import dense_strides, is_channels_last
from ..maps.view_strides import view_strides

_VIEW = OPERATORS["view"]
_RESHAPES = ("view", "reshape", "flatten", "unflatten")


class Replay:
    """It takes one map, or a list of them if it is `listed`.

    For each result, `channels_last` says whether it has that format. With None, that depends on the inputs' strides.
    """

    def __init__(self, name: str, chain: Chain, on_cpu: bool, channels_last: tuple[bool | None, ...]) -> None:
        self.__name__, self.chain, self.on_cpu, self.channels_last = name, chain, on_cpu, channels_last
        self.listed = len(chain.results) > 1 or any([link.joins for link in chain.links])  # noqa: C419  (for compiling)
        self.has_view = any([link.op is _VIEW for link in chain.links])  # noqa: C419
        self.follows_strides = None in channels_last

    def identified(self) -> tuple[Hashable, tuple[int, ...] | None]:
        """A key that is equal for chains that differ only in their integers, and the integers of this one.

        So one replay, with its templates, serves a function whatever sizes and shifts that works out.
        """
        links = self.chain.links
        outline: tuple[Any, ...] = (self.__name__, self.on_cpu, self.channels_last, self.chain.results)
        outline += tuple([(link.op, link.takes) for link in links])
        known = key_of(Replay, tuple([(link.positional, tuple(link.args.items())) for link in links]))
        return ((outline, known.pattern), known.integers) if known else (None, None)

    def __call__(self, inputs: Any, integers: Sequence[int] | None, strides: Any, checks_views: bool) -> IndexMap | Map:
        """`integers` replace those of the links. `strides` are the inputs', or None if those count as contiguous."""
        inputs = tuple(inputs) if self.listed else (inputs,)
        chain = self.chain if integers is None else _with_integers(self.chain, integers)
        joins, results = self._composed(chain, inputs)
        layouts: list[Layout] = []
        reads = [*results, *[read for join in joins for read in join.reads]]
        may_be_last = self.follows_strides and (strides or checks_views or reorders([m for _, m in reads]))
        if may_be_last or (checks_views and self.has_view):
            layouts = self._layouts(chain, inputs, strides, checks_views)
        makers = [*[None] * len(inputs), *chain.links]
        for place, (number, is_last) in enumerate(zip(chain.results, self.channels_last, strict=True)):
            source, m = results[place]
            if is_last is None and layouts:
                is_last = keeps_channels_last(number, new_base(number, makers), lambda each: layouts[each])
            if is_last:  # where the format follows the input's, the gradient's follows the upstream one's
                follows = (
                    not self.listed and len(layouts) > 0 and is_channels_last(layouts[0].shape, layouts[0].strides)
                )
                m = m.laid_out(KEEP_CHANNELS_LAST if follows else channels_last(m.rank))
            elif self.listed and m.result_format.rule != "fixed":
                m = m.laid_out(CONTIGUOUS)
            results[place] = Read(source, m)
        return Map(inputs, joins, tuple(results)) if self.listed else results[0].index_map

    def _composed(self, chain: Chain, inputs: Sequence[IndexMap]) -> tuple[tuple[Join, ...], list[Read]]:
        """The joins, and each result as a map of an input or of a join."""
        joins: list[Join] = []

        def read_after(link: Link, taken: Any) -> Read:
            if not link.joins:
                return Read(taken.source, self._extended(link, taken.index_map))
            join = _join(link, [read.index_map for read in taken])
            joins.append(join._replace(reads=tuple([Read(taken[number].source, m) for number, m in join.reads])))
            return Read(len(inputs) + len(joins) - 1, join.result())

        reads = chain.follow([Read(number, m) for number, m in enumerate(inputs)], read_after)
        return tuple(joins), [reads[number] for number in chain.results]

    def _extended(self, link: Link, m: IndexMap) -> IndexMap:
        """Pads keep their input's channels-last format, but not past an op whose result torch makes contiguous."""
        result, format = link.op.stages(m, *link.positional, **link.args), link.op.format
        if result.format == CONTIGUOUS or format is None:
            return result
        is_contiguous = format(m, self.on_cpu, *link.positional, **link.args) == CONTIGUOUS
        return result.laid_out(CONTIGUOUS) if is_contiguous else result

    def _layouts(self, chain: Chain, inputs: Sequence[IndexMap], strides: Any, checks_views: bool) -> list[Layout]:
        """What torch would give each tensor."""
        maps, strides = chain.follow(inputs, alone), strides or [dense_strides(m.shape) for m in inputs]
        layouts = [Layout(m.shape, tuple(own)) for m, own in zip(inputs, strides, strict=True)]
        for link in chain.links:
            layouts.append(next_layout(link, maps, layouts, self.on_cpu, checks_views))
        return layouts


def reorders(maps: Sequence[IndexMap]) -> bool:
    """Whether these could make a channels-last tensor of contiguous ones. Working that out ties a graph to strides."""
    return any([isinstance(stage, (Permute, Unfold)) for m in maps for stage in m.stages])  # noqa: C419


def new_base(number: int, makers: Sequence[Link | None]) -> int | None:
    """The tensor that this one is or is a view of, unless that is an input. `makers` has each tensor's link."""
    link = makers[number]
    while link is not None and link.op.is_view:
        number = link.taken[0]
        link = makers[number]
    return None if link is None else number


def keeps_channels_last(number: int, base: int | None, layout_of: Callable[[int], Layout]) -> bool:
    """Whether torch would give a new channels-last tensor, or a view of one that still has that format."""
    if base is None:
        return False
    return _lies_channels_last(layout_of(number)) and _lies_channels_last(layout_of(base))


def _lies_channels_last(layout: Layout) -> bool:
    """A view may leave any stride on a batch of 1, which does not change where the elements lie."""
    shape, strides = layout.shape, layout.strides
    if len(shape) in (4, 5) and shape[0] == 1:
        strides = (max([size * stride for size, stride in zip(shape, strides, strict=True)]), *strides[1:])
    return is_channels_last(shape, strides)


def _with_integers(chain: Chain, integers: Sequence[int]) -> Chain:
    stream, links = iter(integers), []
    for link in chain.links:
        positional = filled(link.positional, stream)
        links.append(Link(link.op, dict(filled(link.args.items(), stream)), link.takes, positional))
    return Chain(chain.inputs, tuple(links), chain.results)


def _join(link: Link, maps: Sequence[IndexMap]) -> Join:
    joined = link.op.stages(maps, *link.positional, **link.args)
    if joined.ragged:
        raise TypeError("it cannot be fused; call it before or after the fused function")
    return joined.joins[0]


def alone(link: Link, taken: Any) -> IndexMap:
    """The map of this op by itself, on tensors like the results of the maps that it takes. A join gives an identity."""
    if link.joins:
        return _join(link, [IndexMap.identity(m.shape, m.dtype) for m in taken]).result()
    return link.op.stages(IndexMap.identity(taken.shape, taken.dtype), *link.positional, **link.args)


def next_layout(
    link: Link, maps: Sequence[IndexMap], layouts: Sequence[Layout], on_cpu: bool, checks_views: bool = True
) -> Layout:
    """What torch would give the tensor after those of `layouts`, which `link` makes. `maps` are each link's `alone`."""
    op, m, sources = link.op, maps[len(layouts)], [layouts[number] for number in link.taken]
    if not op.is_view:
        format = op.format(link.picked(maps), on_cpu, *link.positional, **link.args) if op.format else m.result_format
        return Layout(m.shape, format.strides(m.shape, sources))
    strides = view_strides(m, sources[0].strides, op.name in _RESHAPES)
    if strides is None and op is _VIEW and checks_views:
        raise ValueError(
            f"view: the size {m.shape} is not compatible with a tensor of size {sources[0].shape} and stride "
            f"{sources[0].strides}, so torch would refuse it; use reshape, or contiguous first"
        )
    return Layout(m.shape, dense_strides(m.shape) if strides is None else strides)
