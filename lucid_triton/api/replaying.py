"""A fused function's chain as an op, which holds nothing of the function and can be replayed on new shapes."""

from collections.abc import Hashable, Sequence
from typing import Any

from ..aten import OPERATORS
from ..base.chains import Chain, Link
from ..engine.calls import filled, key_of
from ..maps import CONTIGUOUS, IndexMap, Join, Layout, Map, Read, as_view, channels_last
from ..maps.layouts import dense_strides

_VIEW = OPERATORS["view"]


class Replay:
    """It takes one map, or a list of them if it `joins`."""

    def __init__(self, name: str, chain: Chain, on_cpu: bool, channels_last: bool) -> None:
        self.__name__, self.chain, self.on_cpu, self.channels_last = name, chain, on_cpu, channels_last
        self.joins = any([link.joins for link in chain.links])  # noqa: C419  (torch's compiler traces this)
        self.has_view = any([link.op is _VIEW for link in chain.links])  # noqa: C419

    def identified(self) -> tuple[Hashable, tuple[int, ...] | None]:
        """A key that is equal for chains that differ only in their integers, and the integers of this one.

        So one replay, with its templates, serves a function whatever sizes and shifts that works out.
        """
        links = self.chain.links
        outline = (self.__name__, self.on_cpu, self.channels_last, *((link.op, link.takes) for link in links))
        known = key_of(Replay, tuple([(link.positional, tuple(link.args.items())) for link in links]))
        return ((outline, known.pattern), known.integers) if known else (None, None)

    def __call__(self, inputs: Any, integers: Sequence[int] | None, strides: Any) -> IndexMap | Map:
        """`integers` replace those of the links. Views are checked against `strides`: None if contiguous, or False."""
        inputs = tuple(inputs) if self.joins else (inputs,)
        chain = self.chain if integers is None else _with_integers(self.chain, integers)
        joins, (source, m) = self._composed(chain, inputs)
        if self.has_view and strides is not False:
            self._check_views(chain, inputs, strides or [dense_strides(each.shape) for each in inputs])
        if self.channels_last:
            m = m.laid_out(channels_last(m.rank))
        if not self.joins:
            return m
        return Map(inputs, joins, (Read(source, m if m.result_format.rule == "fixed" else m.laid_out(CONTIGUOUS)),))

    def _composed(self, chain: Chain, inputs: Sequence[IndexMap]) -> tuple[tuple[Join, ...], Read]:
        """The joins, and the last tensor as a map of an input or of a join."""
        joins: list[Join] = []

        def read_after(link: Link, taken: Any) -> Read:
            if not link.joins:
                return Read(taken.source, self._extended(link, taken.index_map))
            join = _join(link, [read.index_map for read in taken])
            joins.append(join._replace(reads=tuple([Read(taken[number].source, m) for number, m in join.reads])))
            return Read(len(inputs) + len(joins) - 1, join.result())

        result = chain.follow([Read(number, m) for number, m in enumerate(inputs)], read_after)[-1]
        return tuple(joins), result

    def _extended(self, link: Link, m: IndexMap) -> IndexMap:
        """Pads keep their input's channels-last format, but not past an op whose result torch makes contiguous."""
        result, format = link.op.stages(m, *link.positional, **link.args), link.op.format
        if result.format == CONTIGUOUS or format is None:
            return result
        is_contiguous = format(m, self.on_cpu, *link.positional, **link.args) == CONTIGUOUS
        return result.laid_out(CONTIGUOUS) if is_contiguous else result

    def _check_views(self, chain: Chain, inputs: Sequence[IndexMap], strides: Sequence[Any]) -> None:
        maps = chain.follow(inputs, alone)
        layouts = [Layout(m.shape, tuple(own)) for m, own in zip(inputs, strides, strict=True)]
        for link in chain.links:
            layouts.append(next_layout(link, maps, layouts, self.on_cpu))


def _with_integers(chain: Chain, integers: Sequence[int]) -> Chain:
    stream, links = iter(integers), []
    for link in chain.links:
        positional = filled(link.positional, stream)
        links.append(Link(link.op, dict(filled(link.args.items(), stream)), link.takes, positional))
    return Chain(chain.inputs, tuple(links))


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


def next_layout(link: Link, maps: Sequence[IndexMap], layouts: Sequence[Layout], on_cpu: bool) -> Layout:
    """What torch would give the tensor after those of `layouts`, which `link` makes. `maps` are each link's `alone`."""
    op, m, sources = link.op, maps[len(layouts)], [layouts[number] for number in link.taken]
    if not op.is_view:
        format = op.format(link.picked(maps), on_cpu, *link.positional, **link.args) if op.format else m.result_format
        return Layout(m.shape, format.strides(m.shape, sources))
    view = as_view(m, sources[0])
    if view is None and op is _VIEW:
        raise ValueError(
            f"view: the size {m.shape} is not compatible with a tensor of size {sources[0].shape} and stride "
            f"{sources[0].strides}, so torch would refuse it; use reshape, or contiguous first"
        )
    return Layout(m.shape, dense_strides(m.shape) if view is None else view.strides)
