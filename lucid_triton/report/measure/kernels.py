"""The config, tuning trials and source behind a call."""

import math
from collections.abc import Sequence

from ...bench.timing import Call
from ...codegen import Config, Program
from ...configs.lookup import Choice
from ...engine import plans
from ...engine.passes import SinglePass
from ...engine.tasks import Task
from ..records import KernelRecord, TrialRecord


def behind(call: Call) -> tuple[KernelRecord, ...]:
    """Makes the call once."""
    with plans.capture() as used:
        call()
    return records(used)


def records(passes: Sequence[SinglePass]) -> tuple[KernelRecord, ...]:
    return tuple(_planned(plan.choice, plan.program) for plan in passes if plan.choice and plan.program)


def launched(passes: Sequence[SinglePass]) -> list[tuple[Task, Config]]:
    return [(plan.task, plan.choice.config) for plan in passes if plan.choice and plan.program]


def _planned(choice: Choice, program: Program) -> KernelRecord:
    source, entry = "\n\n".join(kernel.source for kernel in program.kernels), choice.entry
    if entry is None:
        return KernelRecord(str(choice.config), choice.origin, source)
    tried = [trial for trial in entry.trials if trial.outcome != "pruned"]
    tried.sort(key=lambda trial: (trial.seconds or math.inf, trial.estimate or math.inf))
    trials = [
        TrialRecord(t.config, f"{t.outcome}: {t.note}" if t.note else t.outcome, t.seconds, t.estimate) for t in tried
    ]
    origin = f"{choice.origin}: {entry.basis} for {entry.name} on {entry.gpu}, Triton {entry.triton}"
    if pruned := len(entry.trials) - len(tried):
        origin += f"; {pruned} more configs were pruned"
    return KernelRecord(str(choice.config), origin, source, tuple(trials))
