"""Who watches calls, and who picks their configs."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..base.locks import Lock
from ..configs.lookup import Choice
from .operands import Tensors
from .tasks import Task

Observer = Callable[[Any, Tensors], None]  # takes a plan and its sources, before it runs
Chooser = Callable[[Task], Choice]


class Context:
    """It holds for every thread, because autograd runs CUDA gradients on one of its own."""

    __slots__ = ("_choosers", "_lock", "_numbers", "chooser", "chooser_number", "observers")

    def __init__(self) -> None:
        self.observers: tuple[Observer, ...] = ()
        self.chooser: Chooser | None = None
        self.chooser_number = 0  # part of every plan's key, so that a chooser gets plans of its own
        self._choosers: dict[int, Chooser] = {}
        self._numbers, self._lock = itertools.count(1), Lock()

    @contextmanager
    def observing(self, observer: Observer, first: bool = False) -> Iterator[None]:
        with self._lock:
            self.observers = (observer, *self.observers) if first else (*self.observers, observer)
        try:
            yield
        finally:
            with self._lock:
                self.observers = tuple(other for other in self.observers if other is not observer)

    @contextmanager
    def choosing(self, chooser: Chooser) -> Iterator[None]:
        with self._lock:
            number = self.chooser_number = next(self._numbers)
            self.chooser = self._choosers[number] = chooser
        try:
            yield
        finally:
            with self._lock:
                del self._choosers[number]
                self.chooser_number = max(self._choosers, default=0)
                self.chooser = self._choosers.get(self.chooser_number)

    def announce(self, plan: Any, sources: Tensors) -> None:
        for observer in self.observers:
            observer(plan, sources)


context = Context()
