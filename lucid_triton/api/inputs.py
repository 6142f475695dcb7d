"""Finding the tensors among a fused function's arguments, and putting others in their places."""

from typing import Any

import numpy as np
import torch

from ..compat.eager import ORDINARY, are_eager
from .tensor import Tensor

_CONTAINERS = (tuple, list, dict)  # any other object goes to the function as it is
NUMBERS = frozenset({int, float, bool, str, type(None)})  # and the other plain values that `marshal` writes
_FEW = 64  # tensors that are compared with each other


def plain_places(args: tuple[Any, ...]) -> tuple[list[torch.Tensor], list[int]] | None:
    """The tensors and their places, for the usual call: each is an eager argument by itself, and is passed once."""
    tensors, places, place = [], [], 0
    for each in args:
        kind = type(each)
        if kind in ORDINARY:
            tensors.append(each)
            places.append(place)
        elif kind is tuple or kind is list:
            if not NUMBERS.issuperset(map(type, each)):
                return None
        elif kind not in NUMBERS and (kind is dict or isinstance(each, (torch.Tensor, Tensor))):
            return None
        place += 1  # noqa: SIM113
    if not (tensors and are_eager(tensors)) or (len(tensors) > 1 and len(set(map(id, tensors))) < len(tensors)):
        return None
    return tensors, places


def tensors_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """Each once, in order."""
    found: list[torch.Tensor] = []
    _collect(args, found)
    if kwargs:
        _collect(kwargs.values(), found)
    if len(found) > _FEW:
        return list({id(tensor): tensor for tensor in found}.values())
    return found if len(found) < 2 else [each for place, each in enumerate(found) if place_of(each, found) == place]


def _collect(values: Any, found: list[torch.Tensor]) -> None:
    for value in values:
        kind = type(value)
        if kind is int:
            continue
        if kind in _CONTAINERS:
            _collect(value.values() if kind is dict else value, found)
        elif isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, Tensor):
            found.append(value._torch)


def place_of(value: Any, values: list[Any]) -> int:
    """By `is`, since `id` would tie a compiled graph to these very tensors."""
    for place, each in enumerate(values):
        if each is value:
            return place
    return -1


class Replacing:
    """Puts stand-ins in the places of tensors. A list or dict that holds tensors is copied for that."""

    def __init__(self, tensors: list[torch.Tensor], stand_ins: list[Any]) -> None:
        self._tensors, self._stand_ins = tensors, stand_ins
        self._places = {id(tensor): place for place, tensor in enumerate(tensors)} if len(tensors) > _FEW else None
        self._wrapped: dict[int, Tensor] = {}
        self.copies: list[tuple[Any, list[Any]]] = []

    def of(self, value: Any) -> Any:
        kind = type(value)
        if kind in _CONTAINERS:
            return self._of_container(value)
        if isinstance(value, torch.Tensor):
            return self._stand_ins[self._places[id(value)] if self._places else place_of(value, self._tensors)]
        if isinstance(value, Tensor):
            return self._wrapped.setdefault(id(value), kind.wrap(self.of(value._torch)))
        return value

    def _of_container(self, value: Any) -> Any:
        found: list[torch.Tensor] = []
        _collect((value,), found)
        if not found:
            return value
        if type(value) is tuple:
            return tuple([self.of(item) for item in value])
        copy = (
            {key: self.of(item) for key, item in value.items()}
            if type(value) is dict
            else [self.of(item) for item in value]
        )
        self.copies.append((copy, _contents(copy)))
        return copy

    def require_unchanged(self, name: str) -> None:
        """The caller would not see a change to a copy."""
        for copy, before in self.copies:
            now = _contents(copy)
            if len(now) != len(before) or [1 for new, old in zip(now, before, strict=True) if new is not old]:
                raise TypeError(f"{name}: changing an argument, a {type(copy).__name__} of tensors, cannot be fused")


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if type(container) is dict else list(container)


def with_tensors(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Where no argument is a tensor, lists and arrays become `Tensor`s, and so does a first number or tuple."""

    def converted(value: Any, first: bool = False) -> Any:
        is_data = isinstance(value, (list, np.ndarray)) or (
            first and isinstance(value, (tuple, int, float, np.generic))
        )
        return Tensor(value) if is_data else value

    args = tuple([converted(value, number == 0) for number, value in enumerate(args)])
    if not any(isinstance(value, Tensor) for value in args):
        kwargs = {key: converted(value) for key, value in kwargs.items()}
        if not any(isinstance(value, Tensor) for value in kwargs.values()):
            raise TypeError(f"{name} takes at least one tensor, by itself or in a list, tuple or dict")
    return args, kwargs
