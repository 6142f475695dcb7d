"""An op with its arguments and its inputs' shapes. Its map is built only when someone needs it."""

import marshal
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import torch

from ..base.caches import Cache
from ..base.dtypes import name_of
from ..maps import IndexMap, Map, Shape

# Takes the identity map of its input, or a list of those, and then its arguments. Gives a `Map`, or just its path.
Op = Callable[..., Any]
# The numbers of the sources that get a gradient, and of the outputs that have one. None stands for all that can.
Derivative = tuple[tuple[int, ...], tuple[int, ...]] | None
Inputs = tuple[tuple[Shape, torch.dtype], ...]

_MOST_GRADIENTS = 8  # that a call keeps, for different sources and outputs
_PLAIN = (float, complex, bool, str, type(None))  # and integers, lists and tuples


class Arguments(NamedTuple):
    """An op's plain arguments, in a copy that no change to the caller's lists can reach."""

    values: tuple[Any, ...]
    key: tuple[Op, Hashable]  # equal for equal calls
    pattern: Hashable  # equal for calls that differ only in their integers
    integers: tuple[int, ...]


_known: Cache[Arguments] = Cache(4096)


class Call:
    """A call without `plain` arguments has no `key`, and its plans are not cached.

    `derivatives` lead from the op's map to this call's: none for the op itself, and one for its gradient.
    """

    __slots__ = ("_gradients", "_map", "arguments", "derivatives", "inputs", "key", "listed", "op", "plain")

    def __init__(
        self, op: Op, arguments: tuple[Any, ...], inputs: Inputs, plain: Arguments | None = None, listed: bool = False
    ) -> None:
        self.op, self.inputs, self.plain, self.listed = op, inputs, plain, listed
        self.arguments = arguments if plain is None else plain.values
        self.key = None if plain is None else plain.key
        self.derivatives: tuple[Derivative, ...] = ()
        self._map: Map | None = None
        self._gradients: dict[Derivative, Call] | None = None

    @staticmethod
    def of(linear_map: Map) -> "Call":
        """For a map that is at hand. Its plans are not cached."""
        inputs = tuple([(m.shape, getattr(torch, str(m.dtype))) for m in linear_map.sources])
        call = Call(_at_hand, (linear_map,), inputs, listed=True)
        call._map = linear_map
        return call

    def built(self) -> Map:
        """`map`, with no side effect, which suits torch's compiler. Raises what the op does."""
        if self._map is not None:
            return self._map
        inputs = [IndexMap.identity(tuple(shape), name_of(dtype)) for shape, dtype in self.inputs]
        made = self.op(inputs if self.listed else inputs[0], *self.arguments)
        linear_map = Map.along(made) if isinstance(made, IndexMap) else made
        for derivative in self.derivatives:
            linear_map = _derived(linear_map, derivative)
        return linear_map

    @property
    def map(self) -> Map:
        if self._map is None:
            self._map = self.built()
        return self._map

    @property
    def transpose(self) -> "Call":
        """The gradient, from all the outputs to all the sources."""
        return (self._gradients and self._gradients.get(None)) or self.gradient(None)

    def gradient(self, derivative: Derivative) -> "Call":
        if self._gradients is None:
            self._gradients = {}
        if (call := self._gradients.get(derivative)) is None:
            call = Call(self.op, self.arguments, self.inputs, self.plain, self.listed)
            call.key = self.key and (self.op, (self.key[1], self.inputs, derivative))
            call.derivatives = (*self.derivatives, derivative)
            call._map = None if self._map is None else _derived(self._map, derivative)
            if len(self._gradients) < _MOST_GRADIENTS:
                self._gradients[derivative] = call
        return call


def _at_hand(sources: object, linear_map: Map) -> Map:
    return linear_map


def _derived(linear_map: Map, derivative: Derivative) -> Map:
    return linear_map.transpose if derivative is None else linear_map.gradient(*derivative)


def key_of(op: Op, arguments: tuple[Any, ...], dumped: bytes = b"") -> Arguments | None:
    """None unless the arguments are Python's own numbers, strings, lists and tuples.

    Unlike the arguments themselves, their bytes tell 1 from 1.0 and 0.0 from -0.0, and cover lists. A caller who
    has those bytes may pass them as `dumped`.
    """
    try:
        key = op, dumped or marshal.dumps(arguments, 2)
        if known := _known.get(key):
            return known
        integers: list[int] = []
        pattern = op, marshal.dumps(_blanked(arguments, integers), 2)
    except ValueError:
        return None
    try:
        hash(arguments)
    except TypeError:  # they hold a list, which the caller may change
        arguments = filled(arguments, iter(integers))
    return _known.keep(key, Arguments(arguments, key, pattern, tuple(integers)))


def _blanked(values: Any, integers: list[int]) -> list[Any]:
    """With 0 for each integer, which goes to `integers`."""
    blanked: list[Any] = []
    for value in values:
        kind = type(value)
        if kind is int:
            integers.append(value)
            blanked.append(0)
        elif kind is tuple or kind is list:
            blanked.append(_blanked(value, integers))
        elif kind in _PLAIN:
            blanked.append(value)
        else:
            raise ValueError("marshal would write any buffer as bare bytes")
    return blanked


def filled(values: Any, integers: Iterator[Any]) -> tuple[Any, ...]:
    """Plain arguments as tuples, with these in place of their integers."""
    return tuple(
        [next(integers) if type(v) is int else v if type(v) in _PLAIN else filled(v, integers) for v in values]
    )
