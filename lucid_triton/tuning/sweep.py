"""A sweep: tunes each case that the store lacks, and saves it at once, so a rerun goes on where this one stopped."""

import json
import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import torch

from ..base import schema
from ..bench import idioms
from ..checking import fits
from ..codegen import Config
from ..configs import lookup, store
from ..configs.entries import Effort, Entry, has_no_clock
from ..configs.lookup import Target
from ..runner import Device, Incident, Runner
from ..runtime.faults import one_line
from ..workloads import Workload
from . import compilers
from .cases import TuningCase, cases_of
from .ranks import RankError, Ranks
from .search import SearchError
from .trials import KernelBench, Rival
from .tuner import MakeBench, tune


@dataclass(frozen=True)
class Outcome:
    """`known` was tuned by an earlier run, and `waiting` has not had its turn."""

    status: Literal["tuned", "known", "skipped", "failed", "waiting"]
    entry: Entry | None = None
    note: str = ""

    @property
    def faults(self) -> list[str]:
        """That the case failed, or which of its configs were wrong."""
        wrong = [trial for trial in (self.entry.trials if self.entry else ()) if trial.outcome == "wrong"]
        return (
            [f"failed: {self.note}"] if self.status == "failed" else [f"WRONG with {t.config}: {t.note}" for t in wrong]
        )


@dataclass(frozen=True)
class TuneJob:
    case: TuningCase
    target: Target
    effort: Effort
    hints: tuple[Config, ...]
    resumed: bool  # an earlier run's budget cut its search short, or its trials went badly
    seconds: float = math.inf
    clock: Callable[[], float] = time.monotonic
    make_bench: MakeBench = KernelBench

    @property
    def name(self) -> str:
        return self.case.name

    def run(self, device: Device) -> Outcome:
        case, estimated = self.case, has_no_clock(self.target.gpu)
        if not fits(case.workload, device.torch):
            return Outcome("skipped", note="too large for the memory of this device or its host")
        try:
            entry = tune(
                case.name,
                case.task,
                device.torch,
                self.target,
                self.effort,
                small=case.small if estimated else None,
                hints=self.hints,
                rival=partial(self._rival, device.torch),
                deadline=self.clock() + self.seconds,
                clock=self.clock,
                make_bench=self.make_bench,
            )
        except (torch.OutOfMemoryError, MemoryError) as error:
            return Outcome("skipped", note=f"too large: {one_line(error).partition(': ')[2]}")
        except SearchError as error:
            return Outcome("failed", note=str(error))
        return Outcome("tuned", entry)

    def _rival(self, device: torch.device, on_small: bool) -> Rival | None:
        workload = self.case.workload.reduced() if on_small else self.case.workload
        try:
            return idioms.torch_function(workload, device) if self.case.is_whole_call else None
        except idioms.NoEquivalent:
            return None


@dataclass(frozen=True)
class _Message:
    target: int
    key: str
    outcome: Outcome


def _spoiled(entry: Entry) -> bool:
    """Whether a trial was wrong or most failed. The cause may have gone since, such as a full disk."""
    outcomes = [trial.outcome for trial in entry.trials]
    return "wrong" in outcomes or 2 * outcomes.count("failed") >= len(outcomes)


class Sweep:
    """Only the leading rank needs the workloads, and only it has the outcomes and a store that can be written."""

    def __init__(
        self, workloads: Sequence[Workload], ranks: Ranks, effort: Effort, leave_out: Collection[str] = ()
    ) -> None:
        """`leave_out` names cases."""
        self.ranks, self.effort = ranks, effort
        self._cases = [(w, cases_of(w)) for w in workloads]
        self._distinct: dict[str, TuningCase] = {}
        for case in (case for _, cases in self._cases for case in cases):
            self._distinct.setdefault(case.key, case)
        self._distinct = {key: case for key, case in self._distinct.items() if case.name not in leave_out}
        self._outcomes: dict[tuple[Target, str], Outcome] = {}
        self._earlier: dict[str, list[Entry]] = {}  # what each search sets out to replace
        store.refresh()
        jobs = {target: sorted(self._jobs_for(target), key=lambda job: job.resumed) for target in ranks.targets}
        self.pending = sum(map(len, jobs.values()))
        if self.pending:
            store.require_writable(store.root())
        self._jobs = ranks.share(jobs)[ranks.target]

    def _jobs_for(self, target: Target) -> Iterator[TuneJob]:
        for key, case in self._distinct.items():
            transfer = case.task.transfer
            choices = lookup.own_choices(transfer, target)
            entries = [choice.entry for choice in choices if choice.entry]
            default = lookup.choose_for(transfer, target, tables=False).config
            current = [c.entry for c in choices if c.entry and not c.hint and c.entry.default == default]
            settled = bool(current) and current[0].as_thorough_as(self.effort) and not _spoiled(current[0])
            resumed = any(entry.effort == "partial" or _spoiled(entry) for entry in current)
            if settled or resumed:  # a resumed case has had a turn, so it is not left if it gets no second one
                self._outcomes[target, key] = Outcome("known", current[0])
            if not settled:
                self._earlier.setdefault(key, []).extend(entries)
                hints = tuple(winner.config for entry in entries for winner in (entry.best, entry.general))
                yield TuneJob(case, target, self.effort, hints, resumed)

    def run(
        self, runner: Runner, aim: float = math.inf, make_bench: MakeBench = KernelBench
    ) -> Iterator[tuple[str, Outcome]]:
        """Yields each case's name and outcome once it is saved.

        Searches are shortened so as to end by `aim`, or by the runner's deadline. Only the deadline leaves cases out.
        """
        target = self.ranks.targets.index(self.ranks.target)
        try:
            for job, result in runner.run(
                partial(self._next_job, runner, min(aim, runner.deadline), make_bench), compilers.processes
            ):
                outcome = Outcome("failed", note=str(result)) if isinstance(result, Incident) else result
                self.ranks.send(json.dumps(schema.encode(_Message(target, job.case.key, outcome))))
                yield from self._merge()
            for _ in self.ranks.finish():
                yield from self._merge()
        except (KeyboardInterrupt, RankError):
            list(self._merge())  # stores what other ranks have sent
            raise
        yield from self._merge()

    def _next_job(self, runner: Runner, end: float, make_bench: MakeBench) -> TuneJob | None:
        """New cases share the time that is left equally. Resumed ones then finish one by one, so reruns get on."""
        if (number := self.ranks.claim()) >= len(self._jobs):
            return None
        new = sum(not job.resumed for job in self._jobs)
        turns = max(1, (new - number) / self.ranks.peers / runner.side_by_side)
        return replace(
            self._jobs[number], seconds=(end - runner.clock()) / turns, clock=runner.clock, make_bench=make_bench
        )

    def _merge(self) -> Iterator[tuple[str, Outcome]]:
        for text in self.ranks.receive() if self.ranks.leads else ():
            message: _Message = schema.decode(json.loads(text), _Message)
            if message.outcome.entry:
                store.merge([message.outcome.entry], self._earlier.get(message.key, ()))
            self._outcomes[self.ranks.targets[message.target], message.key] = message.outcome
            yield self._distinct[message.key].name, message.outcome

    def outcomes(self, target: Target) -> Iterator[tuple[str, Outcome]]:
        """Of every case so far, in the workloads' order."""
        for workload, cases in self._cases:
            if not cases:
                yield workload.name, Outcome("skipped", note="it moves no data")
            for case in cases:
                yield case.name, self._outcomes.get((target, case.key), Outcome("waiting"))
