"""An op with its arguments and its inputs' shapes. Its map is built only when someone needs it."""

import marshal
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import torch

from ..base.caches import Cache
from ..base.dtypes import name_of
from ..maps import IndexMap, Shape

Op = Callable[..., Any]  # takes the identity map of its input, or a list of those, then its arguments; gives a map
Inputs = tuple[tuple[Shape, torch.dtype], ...]

_PLAIN = (float, complex, bool, str, type(None))  # and integers, lists and tuples


class Arguments(NamedTuple):
    """An op's plain arguments, in a copy that no change to the caller's lists can reach."""

    values: tuple[Any, ...]
    key: tuple[Op, Hashable]  # equal for equal calls
    pattern: Hashable  # equal for calls that differ only in their integers
    integers: tuple[int, ...]


_known: Cache[Arguments] = Cache(4096)


class Call:
    """A map has `transpose` and `parts`, and a kind of `Task` that runs it.

    `transposes` counts how many times the op's map is transposed: once for its gradient. A call without `plain`
    arguments has no `key`, and its plans are not cached.
    """

    __slots__ = ("_map", "_transpose", "arguments", "inputs", "key", "listed", "op", "plain", "transposes")

    def __init__(
        self, op: Op, arguments: tuple[Any, ...], inputs: Inputs, plain: Arguments | None = None, listed: bool = False
    ) -> None:
        self.op, self.inputs, self.plain, self.listed = op, inputs, plain, listed
        self.arguments = arguments if plain is None else plain.values
        self.key = None if plain is None else plain.key
        self.transposes = 0
        self._map: Any = None
        self._transpose: Call | None = None

    @staticmethod
    def of(linear_map: Any) -> "Call":
        """For a map that is at hand. Its plans are not cached."""
        call = Call(lambda _: linear_map, (), (((), torch.uint8),))
        call._map = linear_map
        return call

    def built(self) -> Any:
        """`map`, with no side effect, which suits torch's compiler. Raises what the op does."""
        if self._map is not None:
            return self._map
        inputs = [IndexMap.identity(tuple(shape), name_of(dtype)) for shape, dtype in self.inputs]
        linear_map = self.op(inputs if self.listed else inputs[0], *self.arguments)
        for _ in range(self.transposes):
            linear_map = linear_map.transpose
        return linear_map

    @property
    def map(self) -> Any:
        self._map = self.built()
        return self._map

    @property
    def transpose(self) -> "Call":
        if self._transpose is None:
            call = Call(self.op, self.arguments, self.inputs, self.plain, self.listed)
            call.key = self.key and (self.op, (self.key[1], self.inputs))
            call.transposes, call._map = self.transposes + 1, self._map and self._map.transpose
            self._transpose = call
        return self._transpose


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
