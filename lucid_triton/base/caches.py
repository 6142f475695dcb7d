"""Caches that take no lock, so that threads, a fork and torch's compiler can all pass through them."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Cache(dict[Hashable, T], Generic[T]):
    """A dictionary that drops its older half when it is full."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity

    def keep(self, key: Hashable, value: T) -> T:
        if len(self) >= self.capacity:
            for old in list(self)[: -(self.capacity // 2) or None]:
                self.pop(old, None)
        self[key] = value
        return value


class cached(Generic[T]):
    """`functools.cached_property` without the lock that it has on Python 3.11."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self.name] = self.compute(instance)
        return value
