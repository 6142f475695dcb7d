"""Workloads broken down into what a sweep tunes: one case for each launch, forward and gradient."""

import functools
from collections import Counter
from dataclasses import dataclass
from typing import cast

import torch

from ..api.tracer import Tracer
from ..configs.keys import key_of
from ..engine.tasks import Task, tasks_of
from ..maps import IndexMap
from ..workloads import Workload, calls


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


def is_tunable(workload: Workload) -> bool:
    """`pad_stack` and per-element repeat counts have fixed kernels."""
    counts = (step.args["repeats"] for step in workload.steps if step.op == "repeat")
    return workload.op != "pad_stack" and not any(isinstance(each, list) and len(each) != 1 for each in counts)


def cases_of(workload: Workload) -> list[Case]:
    """For a tunable workload. A launch that would write nothing is left out."""
    tasks = _tasks(workload)
    totals, seen = Counter(task.direction for task in tasks), Counter[str]()
    cases = []
    for number, task in enumerate(tasks):
        seen[task.direction] += 1
        stage = f" {seen[task.direction]}" if totals[task.direction] > 1 else ""
        if task.transfer.size:
            cases.append(Case(f"{workload.name} {task.direction}{stage}", workload, number, task))
    return cases


def _tasks(workload: Workload) -> list[Task]:
    stand_in = Tracer(IndexMap.identity(workload.shape), workload.torch_dtype, torch.device("meta"))
    traced = cast(Tracer, calls.one_by_one(workload.steps)(stand_in))
    return tasks_of(traced.index_map, workload.empty("meta"))
