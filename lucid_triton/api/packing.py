"""What a fused function returns: tensors among plain values, in tuples, lists and dicts."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .inputs import NUMBERS, place_of
from .stand_in import StandIn
from .tensor import Tensor

_IMMUTABLE = NUMBERS | {complex, torch.Size, torch.dtype, torch.device, torch.memory_format}
_DEPTH = 32  # of containers in containers, which only one that holds itself should reach


class Packing(NamedTuple):
    """A returned value without its tensors.

    | `kind` | `content` |
    |---|---|
    | `torch.Tensor` or `Tensor` | The tensor's place among the results |
    | A container's class | A packing for each item. A dict also has `keys` |
    | None | A value that holds no result, as it is |
    """

    kind: Any
    content: Any
    keys: tuple[Any, ...] = ()

    def filled(self, results: Sequence[torch.Tensor]) -> Any:
        kind, content, keys = self
        if kind is torch.Tensor:
            return results[content]
        if kind is None:
            return content
        if kind is Tensor:
            return Tensor.wrap(results[content])
        items = [each.filled(results) for each in content]
        if kind is tuple or kind is list:
            return kind(items)
        return kind(zip(keys, items, strict=True)) if issubclass(kind, dict) else kind(*items)

    @property
    def is_constant(self) -> bool:
        """Whether it can serve another call, because no caller can change the values in it."""
        if self.kind is None:
            return _is_immutable(self.content)
        return self.kind in (torch.Tensor, Tensor) or all(each.is_constant for each in self.content)


def unpacked(returned: Any, is_result: Callable[[torch.Tensor], bool]) -> tuple[list[Any], Packing]:
    """The tensors that are results, each once, and how to put others in their places."""
    unpacking = _Unpacking(is_result)
    return unpacking.results, unpacking.packing(returned, _DEPTH)


def is_stand_in(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, StandIn)


class _Unpacking:
    def __init__(self, is_result: Callable[[torch.Tensor], bool]) -> None:
        self._is_result = is_result
        self._places: dict[int, int] = {}
        self.results: list[Any] = []

    def packing(self, value: Any, depth: int) -> Packing:
        kind = type(value)
        if isinstance(value, (torch.Tensor, Tensor)):
            tensor = value._torch if isinstance(value, Tensor) else value
            if not self._is_result(tensor):
                return Packing(None, value)
            return Packing(Tensor if isinstance(value, Tensor) else torch.Tensor, self._placed(tensor))
        is_dict = kind is dict or kind is OrderedDict
        is_named = isinstance(value, tuple) and kind not in (tuple, torch.Size) and hasattr(value, "_fields")
        if not (is_dict or is_named or kind is tuple or kind is list):
            if _hides_stand_in(value, 3):
                raise TypeError(f"return tensors in tuples, named tuples, lists or dicts, not in a {kind.__name__}")
            return Packing(None, value)
        if depth == 0:
            raise TypeError(f"the function returns containers that are nested more than {_DEPTH} deep")
        items = [self.packing(item, depth - 1) for item in (value.values() if is_dict else value)]
        if not [1 for item in items if item.kind is not None]:
            return Packing(None, value)
        return Packing(kind, items, tuple(value) if is_dict else ())

    def _placed(self, tensor: torch.Tensor) -> int:
        count = len(self.results)
        if torch.compiler.is_dynamo_compiling():
            place = place_of(tensor, self.results)
        else:
            place = self._places.setdefault(id(tensor), count)
        if place in (-1, count):
            self.results.append(tensor)
            return count
        return place


def _hides_stand_in(value: Any, depth: int) -> bool:
    """In an object that cannot be built again around real tensors, such as a dataclass."""
    if isinstance(value, (torch.Tensor, Tensor)):
        return isinstance(value._torch if isinstance(value, Tensor) else value, StandIn)
    if depth == 0 or isinstance(value, (int, float, str, torch.Size, torch.dtype, torch.device)) or value is None:
        return False
    if isinstance(value, (tuple, list, dict)):
        items = list(value.values() if isinstance(value, dict) else value)
    else:
        names = [*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())]
        items = [] if callable(value) else [getattr(value, name, None) for name in names]
    return bool([1 for item in items if _hides_stand_in(item, depth - 1)])


def _is_immutable(value: Any) -> bool:
    return all(map(_is_immutable, value)) if type(value) is tuple else type(value) in _IMMUTABLE
