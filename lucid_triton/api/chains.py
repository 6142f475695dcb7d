"""What a fused function did, as a list of ops that holds nothing of the function and can be replayed on new shapes."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch

from ..engine.calls import filled, key_of
from ..maps import (
    CONTIGUOUS,
    IndexMap,
    Join,
    Layout,
    Map,
    Read,
    Resample,
    Shape,
    as_view,
    channels_last,
    channels_last_order,
)
from ..maps.layouts import cloned_strides, dense_strides, is_channels_last
from ..ops import aten
from ..ops.joining import stacked_order


class Link(NamedTuple):
    """One op. Its `operands` are the numbers of earlier tensors.

    `layout` says how torch lays the result out, which decides whether it would take a later `view`:

    | `layout` | Strides |
    |---|---|
    | `own` | Those that the op's map asks for |
    | `view` | A view's where there is one, else contiguous |
    | `clone` | The operand's order of axes |
    | `format` | Channels-last if every operand is |
    | `rolled` | The same, if the op moves along each axis that it names |
    | `stacked` | Those of `format` for a concatenation, with the new axis split off |
    | `channels_last` | Channels-last |
    """

    op: Callable[..., Any]
    operands: tuple[int, ...]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    layout: str = "own"
    joins: bool = False  # the op takes a list of maps

    def alone(self, operands: Sequence[IndexMap]) -> IndexMap:
        """The map of this op by itself, on tensors like the results of `operands`. A join gives an identity."""
        inputs = [IndexMap.identity(m.shape, m.dtype) for m in operands]
        return self.join(inputs).result() if self.joins else self.op(inputs[0], *self.arguments, **self.keywords)

    def join(self, operands: Sequence[IndexMap]) -> Join:
        joined = self.op(operands, *self.arguments, **self.keywords)
        if joined.ragged:
            raise TypeError("it cannot be fused; call it before or after the fused function")
        return joined.joins[0]

    def result_layout(self, alone: IndexMap, operands: Sequence[Layout]) -> Layout:
        """What torch would give the result. It may refuse a view."""
        first, shape = operands[0], alone.shape
        if self.layout == "clone":
            return Layout(shape, cloned_strides(shape, first.strides))
        if self.layout not in ("own", "view"):
            return Layout(shape, dense_strides(shape, self._order(alone, operands)))
        if self.layout == "own":
            return Layout(shape, alone.result_format.strides(shape, operands))
        view = as_view(alone, first)
        if view is None and self.op is aten.view:
            raise ValueError(
                f"view: the size {shape} is not compatible with a tensor of size {first.shape} and stride "
                f"{first.strides}, so torch would refuse it; use reshape, or contiguous first"
            )
        return Layout(shape, dense_strides(shape) if view is None else view.strides)

    def _order(self, alone: IndexMap, operands: Sequence[Layout]) -> Shape | None:
        if self.layout != "channels_last" and not all(is_channels_last(o.shape, o.strides) for o in operands):
            return None
        if self.layout == "stacked":
            return stacked_order(alone.rank - 1, aten.index(self.arguments[0]) % alone.rank)
        if self.layout == "rolled" and not all(isinstance(s, Resample) and s.start % s.size for s in alone.stages):
            return None
        return channels_last_order(alone.rank)


class Value(NamedTuple):
    """What is known of a tensor whatever the sizes. It is the result of `link`, or else the input numbered `source`."""

    dtype: torch.dtype
    device: torch.device
    rank: int
    requires_grad: bool
    source: int = -1
    link: Link | None = None
    grad_enabled: bool = True  # when the link was made
    detaches: bool = False
    stages: int = 0  # since the last input or join


class Chain:
    """An op that replays links, whose operands count the inputs first and then the result of each link.

    It takes one map, or a list of them if it `joins`. Its result is that of the last link.
    """

    def __init__(self, name: str, links: Sequence[Link], channels_last: bool) -> None:
        self.__name__, self.links, self.channels_last = name, links, channels_last
        self.joins = any([link.joins for link in links])  # noqa: C419  (torch's compiler traces this)
        self.has_view = any([link.op is aten.view for link in links])  # noqa: C419

    def identified(self) -> tuple[Hashable, tuple[int, ...] | None]:
        """A key that is equal for chains that differ only in their integers, and the integers of this one.

        One chain so serves a function whatever sizes and shifts it works out, and so do its templates.
        """
        outline = (self.__name__, self.channels_last, *((link.op, link.operands, link.layout) for link in self.links))
        arguments = tuple([(link.arguments, tuple(link.keywords.items())) for link in self.links])
        known = key_of(Chain, arguments)
        return ((outline, known.pattern), known.integers) if known else (None, None)

    def __call__(self, inputs: Any, integers: Sequence[int] | None, strides: Any) -> IndexMap | Map:
        """`integers` replace those of the links. Views are checked against `strides`: None if contiguous, or False."""
        inputs, links = tuple(inputs) if self.joins else (inputs,), self.links
        if integers is not None:
            stream = iter(integers)
            links = [
                link._replace(
                    arguments=filled(link.arguments, stream), keywords=dict(filled(link.keywords.items(), stream))
                )
                for link in links
            ]
        joins, (source, m) = _composed(inputs, links)
        if self.has_view and strides is not False:
            _check_views(inputs, links, strides or [dense_strides(each.shape) for each in inputs])
        if self.channels_last:
            m = m.laid_out(channels_last(m.rank))
        if not self.joins:
            return m
        return Map(inputs, joins, (Read(source, m if m.result_format.rule == "fixed" else m.laid_out(CONTIGUOUS)),))


def _composed(inputs: Sequence[IndexMap], links: Sequence[Link]) -> tuple[tuple[Join, ...], Read]:
    """The joins, and the last tensor as a map of an input or of a join."""
    reads = [Read(number, m) for number, m in enumerate(inputs)]
    joins: list[Join] = []
    for link in links:
        operands = [reads[number] for number in link.operands]
        if link.joins:
            join = link.join([read.index_map for read in operands])
            reads.append(Read(len(inputs) + len(joins), join.result()))
            joins.append(join._replace(reads=tuple([Read(operands[number].source, m) for number, m in join.reads])))
        else:
            reads.append(Read(operands[0].source, link.op(operands[0].index_map, *link.arguments, **link.keywords)))
    return tuple(joins), reads[-1]


def _check_views(inputs: Sequence[IndexMap], links: Sequence[Link], strides: Sequence[Shape]) -> None:
    maps, layouts = list(inputs), [Layout(m.shape, tuple(own)) for m, own in zip(inputs, strides, strict=True)]
    for link in links:
        maps.append(link.alone([maps[number] for number in link.operands]))
        layouts.append(link.result_layout(maps[-1], [layouts[number] for number in link.operands]))
