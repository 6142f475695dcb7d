"""A sweep: tunes each case that the store lacks, and saves it at once, so a rerun goes on where this one stopped."""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch

from ..base import schema
from ..bench import idioms
from ..checking import fits
from ..codegen import Config, heuristic
from ..configs import lookup, store
from ..configs.entries import Effort, Entry
from ..configs.lookup import Target
from ..runtime.faults import DeviceLost
from ..workloads import Workload
from .cases import TuningCase, cases_of
from .ranks import Ranks
from .screening import brief
from .search import SearchError
from .trials import Rival
from .tuner import tune


@dataclass(frozen=True)
class Outcome:
    """`known` was tuned by an earlier run, and `waiting` has not had its turn."""

    status: Literal["tuned", "known", "skipped", "failed", "waiting"]
    entry: Entry | None = None
    note: str = ""


class _PendingCase(NamedTuple):
    case: TuningCase
    hints: tuple[Config, ...]
    resumed: bool  # an earlier run's budget cut its search short, or its trials went badly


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

    def __init__(self, workloads: Sequence[Workload], ranks: Ranks, device: torch.device, effort: Effort) -> None:
        self.ranks, self.device, self.effort = ranks, device, effort
        self._cases = [(w, cases_of(w)) for w in workloads]
        self._distinct: dict[str, TuningCase] = {}
        for case in (case for _, cases in self._cases for case in cases):
            self._distinct.setdefault(case.key, case)
        self._outcomes: dict[tuple[Target, str], Outcome] = {}
        store.refresh()
        jobs = {target: sorted(self._jobs_for(target), key=lambda job: job.resumed) for target in ranks.targets}
        self.pending = sum(map(len, jobs.values()))
        if self.pending:
            store.require_writable(store.root())
        self._jobs = ranks.share(jobs)[ranks.target]

    def _jobs_for(self, target: Target) -> Iterator[_PendingCase]:
        for key, case in self._distinct.items():
            transfer = case.task.transfer
            choices = lookup.own_choices(transfer, target)
            entries = [choice.entry for choice in choices if choice.entry]
            current = [c.entry for c in choices if c.entry and not c.hint and c.entry.default == heuristic(transfer)]
            settled = bool(current) and current[0].as_thorough_as(self.effort) and not _spoiled(current[0])
            resumed = any(entry.effort == "partial" or _spoiled(entry) for entry in current)
            if settled or resumed:  # a resumed case has had a turn, so it is not left if it gets no second one
                self._outcomes[target, key] = Outcome("known", current[0])
            if not settled:
                hints = tuple(winner.config for entry in entries for winner in (entry.best, entry.general))
                yield _PendingCase(case, hints, resumed)

    def run(self, deadline: float) -> Iterator[tuple[str, Outcome]]:
        """Yields each case's name and outcome once it is saved. No case starts after `time.monotonic()` passes."""
        try:
            for key, outcome in self._work(deadline):
                self.ranks.send(
                    json.dumps(schema.encode(_Message(self.ranks.targets.index(self.ranks.target), key, outcome)))
                )
                yield from self._merge()
            for _ in self.ranks.finish():
                yield from self._merge()
        finally:
            last = list(self._merge())
        yield from last

    def _work(self, deadline: float) -> Iterator[tuple[str, Outcome]]:
        """New cases share the time that is left equally. Resumed ones then finish one by one, so reruns get on."""
        new = sum(not job.resumed for job in self._jobs)
        while (now := time.monotonic()) < deadline and (number := self.ranks.claim()) < len(self._jobs):
            job, turns = self._jobs[number], max(1, (new - number) / self.ranks.peers)
            try:
                yield job.case.key, self._attempt(job, now + (deadline - now) / turns)
            except DeviceLost as error:
                yield job.case.key, Outcome("failed", note=str(error))
                return

    def _merge(self) -> Iterator[tuple[str, Outcome]]:
        for text in self.ranks.receive() if self.ranks.leads else ():
            message: _Message = schema.decode(json.loads(text), _Message)
            if message.outcome.entry:
                store.save(message.outcome.entry)
            self._outcomes[self.ranks.targets[message.target], message.key] = message.outcome
            yield self._distinct[message.key].name, message.outcome

    def _attempt(self, job: _PendingCase, deadline: float) -> Outcome:
        case, target = job.case, self.ranks.target
        if not fits(case.workload, self.device):
            return Outcome("skipped", note="too large for the memory of this device or its host")
        try:
            small, rival = (case.small, None) if target.emulated else (None, self._rival(case))
            entry = tune(case.name, case.task, self.device, target, self.effort, small, job.hints, rival, deadline)
            return Outcome("tuned", entry)
        except DeviceLost:
            raise
        except (torch.OutOfMemoryError, MemoryError) as error:
            return Outcome("skipped", note=f"too large: {brief(error).partition(': ')[2]}")
        except SearchError as error:
            return Outcome("failed", note=str(error))
        except Exception as error:  # one case must not end a long sweep
            return Outcome("failed", note=brief(error))

    def _rival(self, case: TuningCase) -> Rival | None:
        try:
            return idioms.torch_function(case.workload, self.device) if case.is_whole_call else None
        except idioms.NoEquivalent:
            return None

    def outcomes(self, target: Target) -> Iterator[tuple[str, Outcome]]:
        """Of every case so far, in the workloads' order."""
        for workload, cases in self._cases:
            if not cases:
                yield workload.name, Outcome("skipped", note="it moves no data")
            for case in cases:
                yield case.name, self._outcomes.get((target, case.key), Outcome("waiting"))
