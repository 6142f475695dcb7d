"""Who watches calls, and who picks their configs."""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..base.locks import Lock
from ..configs.lookup import Choice
from .operands import Tensors
from .passes import Idle, Plan
from .tasks import Task

Observer = Callable[[Plan, Tensors], None]  # takes a plan and its sources, before it runs
Chooser = Callable[[Task], Choice]


class _Thread(threading.local):
    plans: list[Plan] | None = None  # while it is only planning


class Context:
    """It holds for every thread, because autograd runs CUDA gradients on one of its own."""

    __slots__ = ("_choosers", "_lock", "_numbers", "_thread", "chooser", "chooser_number", "observers")

    def __init__(self) -> None:
        self.observers: tuple[Observer, ...] = ()
        self.chooser: Chooser | None = None
        self.chooser_number = 0  # part of every plan's key, so that a chooser gets plans of its own
        self._choosers: dict[int, Chooser] = {}
        self._numbers, self._lock = itertools.count(1), Lock()
        self._thread = _Thread()

    @contextmanager
    def observing(self, observer: Observer) -> Iterator[None]:
        with self._lock:
            self.observers = (*self.observers, observer)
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

    @contextmanager
    def planning(self) -> Iterator[list[Plan]]:
        """Collects the plans of this thread's calls, which do not run and which no observer sees."""
        outer = self._thread.plans
        self._thread.plans = found = list[Plan]()
        try:
            with self.observing(lambda plan, sources: None):  # a call is announced only if there are observers
                yield found
        finally:
            self._thread.plans = outer

    def announce(self, plan: Plan, sources: Tensors) -> Plan:
        """Gives the plan to run."""
        if (found := self._thread.plans) is not None:
            found.append(plan)
            return Idle(plan)
        for observer in self.observers:
            observer(plan, sources)
        return plan


context = Context()
