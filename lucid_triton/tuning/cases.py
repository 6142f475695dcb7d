"""Workloads broken down into what a sweep tunes: one case for each launch, forward and gradient."""

import functools
from collections import Counter
from dataclasses import dataclass

from ..configs.keys import key_of
from ..engine import plans
from ..engine.tasks import Task
from ..workloads import Workload


@dataclass(frozen=True)
class Case:
    name: str
    workload: Workload
    number: int  # among the workload's tasks
    task: Task

    @functools.cached_property
    def key(self) -> str:
        """The same for cases that one entry serves."""
        return key_of(self.task.transfer)

    @property
    def small(self) -> Task | None:
        """The same launch in the workload's reduced call."""
        tasks = _tasks(self.workload.reduced())
        return tasks[self.number] if len(tasks) == len(_tasks(self.workload)) else None

    @property
    def is_whole_call(self) -> bool:
        forward = [task for task in _tasks(self.workload) if task.direction == "forward"]
        return self.number == 0 and len(forward) == 1


def cases_of(workload: Workload) -> list[Case]:
    """A launch that would write nothing is left out."""
    tasks = _tasks(workload)
    totals, seen = Counter(task.direction for task in tasks), Counter[str]()
    cases = []
    for number, task in enumerate(tasks):
        seen[task.direction] += 1
        stage = f" {seen[task.direction]}" if totals[task.direction] > 1 else ""
        if not task.empty:
            cases.append(Case(f"{workload.name} {task.direction}{stage}", workload, number, task))
    return cases


def _tasks(workload: Workload) -> list[Task]:
    forward = plans.planned(lambda: workload.call()(workload.empty("meta")))
    gradient = forward and plans.gradient_of(forward)
    return [each.task for plan in (forward, gradient) if plan for each in plan.passes]
