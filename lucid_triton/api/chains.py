"""What a traced function did, as a list of ops that holds nothing of the function and can be replayed on new shapes."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from ..engine.calls import filled, key_of
from ..maps import IndexMap, Join, JoinMap, Layout, Read, Shape, as_view, channels_last_order
from ..maps.join_map import has_gradient
from ..ops import aten
from ..runtime.memory import cloned_strides, dense_strides, is_channels_last, result_strides


class Link(NamedTuple):
    """One op. Its `operands` count the inputs first, and then the result of each link.

    `layout` says how torch lays the result out, which decides whether it would take a later `view`:

    | `layout` | Strides |
    |---|---|
    | `own` | Those that the op's map asks for |
    | `view` | A view's where there is one, else contiguous |
    | `clone` | The operand's order of axes |
    | `format` | Channels-last if every operand is |
    | `channels_last` | Channels-last |
    """

    op: Callable[..., Any]
    operands: tuple[int, ...]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    layout: str = "own"
    joins: bool = False  # the op takes a list of maps


class Values:
    """The tensors that links have made so far, each as a map of an input or of a join."""

    def __init__(self, inputs: Sequence[IndexMap]) -> None:
        self.inputs = tuple(inputs)
        self.reads = [Read(number, index_map) for number, index_map in enumerate(inputs)]
        self.joins: list[Join] = []

    def follow(self, link: Link) -> None:
        operands = [self.reads[number] for number in link.operands]
        if not link.joins:
            self.reads.append(
                Read(operands[0].source, link.op(operands[0].index_map, *link.arguments, **link.keywords))
            )
            return
        joined = link.op([read.index_map for read in operands], *link.arguments, **link.keywords)
        if not isinstance(joined, JoinMap):
            raise TypeError("it cannot be fused; call it before or after the fused function")
        (join,) = joined.joins
        reads = tuple([Read(operands[number].source, index_map) for number, index_map in join.reads])
        self.reads.append(Read(len(self.inputs) + len(self.joins), join.result()))
        self.joins.append(Join(reads, join.axis, join.stacked))

    def layouts(self, links: Sequence[Link], strides: Sequence[Shape] | None) -> list[Layout]:
        """What torch would give each tensor, from the inputs' `strides` or contiguous ones. It may refuse a view."""
        given = strides or [dense_strides(m.shape) for m in self.inputs]
        layouts = [Layout(m.shape, tuple(own)) for m, own in zip(self.inputs, given, strict=True)]
        for link in links:
            shape, dtype = self.reads[len(layouts)].index_map.shape, self.reads[link.operands[0]].index_map.dtype
            layouts.append(Layout(shape, _strides(link, [layouts[number] for number in link.operands], shape, dtype)))
        return layouts


def _strides(link: Link, operands: list[Layout], shape: Shape, dtype: str | None) -> Shape:
    first = operands[0]
    if link.layout == "clone":
        return cloned_strides(first.shape, first.strides)
    if link.layout in ("format", "channels_last"):
        last = link.layout == "channels_last" or all(is_channels_last(each.shape, each.strides) for each in operands)
        return dense_strides(shape, channels_last_order(len(shape)) if last else None)
    if link.joins:
        return dense_strides(shape)
    alone = link.op(IndexMap.identity(first.shape, dtype), *link.arguments, **link.keywords)
    if link.layout == "own":
        return result_strides(alone, first.shape, first.strides)
    view = as_view(alone, first)
    if view is None and link.op is aten.view:
        raise ValueError(
            f"view: the size {shape} is not compatible with a tensor of size {first.shape} and stride {first.strides}, "
            "so torch would refuse it; use reshape, or contiguous first"
        )
    return dense_strides(shape) if view is None else view.strides


class Chain:
    """An op that replays links. It takes one map, or a list of them if it `joins`, and the inputs' strides or None."""

    def __init__(self, name: str, values: Values, links: Sequence[Link], result: int) -> None:
        """Keeps only what leads to the tensor numbered `result`. `used` lists the inputs among that.

        Those that lead there only by way of integers are `detached`, as they get no gradient from torch.
        """
        inputs, smooth = len(values.inputs), [has_gradient(read.index_map.dtype) for read in values.reads]
        needed, tracked = {result}, {result}
        for number in reversed(range(inputs, inputs + len(links))):
            operands = links[number - inputs].operands
            needed.update(operands if number in needed else ())
            tracked.update(operands if number in tracked and smooth[number] else ())
        kept = sorted(needed)
        renumbered = {old: new for new, old in enumerate(kept)}
        self.__name__ = name
        self.used = tuple([number for number in kept if number < inputs])
        self.detached = tuple([number for number in self.used if smooth[number] and number not in tracked])
        self.links = [_renumbered(links[number - inputs], renumbered) for number in kept if number >= inputs]
        self.joins = any([link.joins for link in self.links])  # noqa: C419  (torch's compiler traces this)
        self.has_view = any([link.op is aten.view for link in self.links])  # noqa: C419

    def identified(self, by_shape: bool) -> tuple[Hashable, tuple[int, ...] | None]:
        """A key that is equal for chains that do the same, and the integers to call any of them with.

        Where the function has worked its integers out `by_shape`, they are left out of the key. One chain then serves
        the traces of many shapes, and so do its templates.
        """
        outline = (
            self.__name__,
            self.used,
            self.detached,
            *((link.op, link.operands, link.layout) for link in self.links),
        )
        arguments = tuple([(link.arguments, tuple(link.keywords.items())) for link in self.links])
        if by_shape and (known := key_of(Chain, arguments)):
            return (outline, known.pattern), known.integers
        return (outline, repr(arguments)), None  # unlike the arguments, their text tells 1 from 1.0 and 0.0 from -0.0

    def __call__(self, inputs: Any, strides: Any = None, integers: Sequence[int] | None = None) -> IndexMap | JoinMap:
        """`strides` is False where views are not to be checked. `integers` replace those of the links."""
        values, links = Values(inputs if self.joins else [inputs]), self.links
        if integers is not None:
            stream = iter(integers)
            links = [
                link._replace(
                    arguments=filled(link.arguments, stream), keywords=dict(filled(link.keywords.items(), stream))
                )
                for link in links
            ]
        for link in links:
            values.follow(link)
        if self.has_view and strides is not False:
            values.layouts(links, strides)
        source, m = values.reads[-1]
        if not self.joins:
            return m
        result = Read(source, IndexMap(m.input_shape, m.shape, m.stages, order=m.order, dtype=m.dtype))
        return JoinMap(values.inputs, tuple(values.joins), result)


def _renumbered(link: Link, numbers: dict[int, int]) -> Link:
    return Link(link.op, tuple([numbers[number] for number in link.operands]), *link[2:])
