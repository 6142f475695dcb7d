"""One run: gives each step that is left its turn, until the budget is spent."""

import datetime
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..runner import Incident, Job, Runner
from ..runtime.faults import one_line
from . import archive, summary
from .journal import Invocation, Journal, StepRecord
from .stages import QualifyStep, Setting

_MOST_INCIDENTS = 3  # in one step; after that its fault is not in single jobs
_SAVE_SECONDS = 20.0  # the most work that a kill can lose
_CLOSING_SECONDS = 12.0  # to kill the workers, write the archive and leave Python
_LEAST_TURN = 10.0  # a worker takes about this long to start on a cold machine
# Seconds without progress that count as a hang. A model's first step compiles for a minute, and the emulator is slow.
_PATIENCE = {"cuda": 150.0, "cpu": 300.0, "emulated": 600.0, "card": 600.0}


class _GivenUp(Exception):
    """A step has had too many incidents."""


class BudgetedRun:
    def __init__(
        self,
        setting: Setting,
        journal: Journal,
        out: Path,
        budget: float,
        start: float,
        environment: dict[str, str],
        say: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """The budget counts from `start`, by `clock`."""
        self.setting, self.journal, self.out, self.say, self.clock = setting, journal, out, say, clock
        self.budget, self.start, self.source = budget, start, environment["source digest"]
        self.deadline = start + budget - min(_CLOSING_SECONDS, max(3, budget / 8))
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        journal.runs.append(Invocation(now, budget, environment))
        self._saved = start

    def work(self, steps: Sequence[QualifyStep]) -> None:
        """First each step has its `first_turn`, so that a slow one starves no other. Then they share what is left."""
        for step in steps:
            self._reopen(step)
        try:
            self.save()
            for first in (True, False):
                for step in steps:
                    waits = any(other.stage in step.needs and self._record(other).status == "left" for other in steps)
                    if not waits:
                        self._turn(step, step.first_turn if first else math.inf)
        finally:
            self.save()

    def save(self) -> None:
        self._saved = self.clock()
        self.journal.runs[-1].seconds = round(self._saved - self.start, 1)
        self.journal.save(self.setting.folder)
        archive.pack(self.setting.folder, self.out / archive.NAME)
        summary.write(self.journal, self.setting.folder, self.out)

    def _record(self, step: QualifyStep) -> StepRecord:
        return self.journal.steps.setdefault(step.name, StepRecord())

    def _reopen(self, step: QualifyStep) -> None:
        """What was missing may have been installed, and what failed may have been mended."""
        record = self._record(step)
        if record.status == "skipped" or (record.problems and record.source != self.source):
            step.forget()
            self.journal.steps[step.name] = StepRecord()

    def _turn(self, step: QualifyStep, most_seconds: float) -> None:
        record, least = self._record(step), min(_LEAST_TURN, self.budget / 10)
        if record.status == "left" and (obstacle := step.obstacle()):
            record.status, record.note = "skipped", obstacle
            self.say(f"{step.name}: skipped: {obstacle}")
        while record.status == "left":
            if (seconds := min(self.deadline - self.clock(), most_seconds - record.seconds)) < least:
                return
            self.say(f"{step.name}: started, with {self.deadline - self.clock():.0f} s left in this run")
            try:
                with self.setting.applied(tuning=step.uses_tables):
                    self._attempt(step, record, self.clock() + seconds)
            except _GivenUp:
                record.status = "failed"
            except Exception as error:  # a fault in one step's plumbing must not cost the others their turn
                record.status = "failed"
                record.incidents.append(one_line(error))
            self.save()
            self.say(
                f"{step.name}: {record.status} after {record.seconds:.0f} s" + f": {record.note}" * bool(record.note)
            )

    def _attempt(self, step: QualifyStep, record: StepRecord, limit: float) -> None:
        record.source, start, earlier, progress = self.source, self.clock(), record.seconds, step.progress(record)
        had_result = False  # a step may keep none of its results until it has them all

        def meanwhile() -> None:
            now = self.clock()
            record.seconds = earlier + now - start
            if now - self._saved > _SAVE_SECONDS and limit - now > _CLOSING_SECONDS:
                self.save()

        def on_result(job: Job[Any], result: object) -> None:
            nonlocal had_result
            had_result = True
            if isinstance(result, Incident) and result.kind != "lost":  # a lost context is what a step finds
                record.incidents.append(f"{job.name}: {result}")
                if len(record.incidents) >= _MOST_INCIDENTS:
                    raise _GivenUp

        runner = Runner(
            self.setting.device,
            clock=self.clock,
            workers=step.workers(),
            limit=limit,
            patience=_PATIENCE[self.journal.basis],
            stalled=record.stalled,
            meanwhile=meanwhile,
            on_result=on_result,
        )
        try:
            finished = step.run(record, runner)
        finally:
            record.seconds = earlier + self.clock() - start
        got_further = had_result or step.progress(record) != progress
        record.stalled = 0.0 if got_further else record.stalled + record.seconds - earlier
        if finished:
            record.status = "failed" if record.problems else "passed"
            if obstacle := step.obstacle():  # one that only trying could show
                record.status, record.note, record.failures, record.incidents = "skipped", obstacle, [], []
