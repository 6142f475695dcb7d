"""Workloads broken down into what a sweep tunes: one case for each launch, forward and gradient."""

from collections import Counter
from dataclasses import dataclass

from ..base.caches import cached
from ..configs.keys import key_of
from ..engine.tasks import Task
from ..workloads import Workload
from ..workloads.planning import planned


@dataclass(frozen=True)
class TuningCase:
    name: str
    workload: Workload
    number: int  # among the workload's tasks
    task: Task

    @cached
    def key(self) -> str:
        """The same for cases that one entry serves."""
        return key_of(self.task.transfer)

    @property
    def small(self) -> Task | None:
        """The same launch in the workload's reduced call."""
        tasks = planned(self.workload.reduced()).tasks
        return tasks[self.number] if len(tasks) == len(planned(self.workload).tasks) else None

    @property
    def is_whole_call(self) -> bool:
        forward = [task for task in planned(self.workload).tasks if task.direction == "forward"]
        return self.number == 0 and len(forward) == 1


def cases_of(workload: Workload) -> list[TuningCase]:
    """A launch that would write nothing is left out."""
    tasks = planned(workload).tasks
    totals, seen = Counter(task.direction for task in tasks), Counter[str]()
    cases = []
    for number, task in enumerate(tasks):
        seen[task.direction] += 1
        stage = f" {seen[task.direction]}" if totals[task.direction] > 1 else ""
        if not task.empty:
            cases.append(TuningCase(f"{workload.name} {task.direction}{stage}", workload, number, task))
    return cases
