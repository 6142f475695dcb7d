"""One run: gives each step that is left its turn, until the budget is spent."""

import datetime
import math
import signal
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from . import archive, processes, summary
from .journal import Invocation, Journal, StepRecord
from .stages import Finding, QualifyStep, Setting

_MOST_INCIDENTS = 3  # in one step; after that its fault is not in single items
_POLL_SECONDS = 2.0
_SAVE_SECONDS = 20.0  # the most work that a kill can lose
_CLOSING_SECONDS = 12.0  # to kill the children, write the archive and leave Python
_LEAST_TURN = 10.0  # a child takes about this long to start on a cold machine
# Seconds without progress that count as a hang. A model's first step compiles for a minute, and the emulator is slow.
_PATIENCE = {"cuda": 150.0, "cpu": 300.0, "emulated": 600.0}

Ending = list[int] | Literal["hung", "out of time"]  # exit codes, if the children ended by themselves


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
    ) -> None:
        """The budget counts from `start`, by `time.monotonic()`."""
        self.setting, self.journal, self.out, self.say = setting, journal, out, say
        self.budget, self.start, self.source = budget, start, environment["source digest"]
        self.deadline = start + budget - min(_CLOSING_SECONDS, max(3, budget / 8))
        self.patience = _PATIENCE[journal.device]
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
        self._saved = time.monotonic()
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
            if (seconds := min(self.deadline - time.monotonic(), most_seconds - record.seconds)) < least:
                return
            self.say(f"{step.name}: started, with {self.deadline - time.monotonic():.0f} s left in this run")
            try:
                self._attempt(step, record, time.monotonic() + seconds)
            except Exception as error:  # a fault in one step's plumbing must not cost the others their turn
                record.status = "failed"
                record.incidents.append(f"{type(error).__name__}: {error}")
            self.save()
            self.say(
                f"{step.name}: {record.status} after {record.seconds:.0f} s" + f": {record.note}" * bool(record.note)
            )

    def _attempt(self, step: QualifyStep, record: StepRecord, deadline: float) -> None:
        record.source = self.source
        before = step.inspect(record.set_aside)
        commands = [] if before.finished else step.commands(record.set_aside, deadline - time.monotonic())
        with processes.running(commands, self.setting.environment(), self.setting.checkout) as children:
            ending = self._watch(step, record, children, before.done, deadline)
        found = self._inspect(step, record)
        if ending == "out of time" and not found.finished:
            return
        codes = [code for code in ending if code] if isinstance(ending, list) else []
        orderly = set(codes) <= {1}  # a command exits 1 when it finds a fault, and may stop early for a rerun to go on
        if found.finished:
            if not orderly or (codes and not found.failures):
                record.incidents.append(f"{_describe(codes)}: {step.last_words()}")
        elif ending == "hung" or not orderly or found.done == before.done:
            what = f"got no further in {record.stalled:.0f} s" if ending == "hung" else _describe(codes)
            record.incidents.append(f"{what}{f' at {found.next_item}' * bool(found.next_item)}: {step.last_words()}")
            record.stalled = 0
            if found.next_item and len(record.incidents) < _MOST_INCIDENTS:
                record.set_aside.append(found.next_item)
                found = self._inspect(step, record)
            else:
                found.finished = True
        if found.finished:
            record.status = "failed" if record.problems else "passed"
            if obstacle := step.obstacle():  # one that only trying could show
                record.status, record.note, record.failures, record.incidents = "skipped", obstacle, [], []

    def _watch(
        self, step: QualifyStep, record: StepRecord, children: processes.Children, done: int, deadline: float
    ) -> Ending:
        while True:
            start = time.monotonic()
            codes = children.wait(min(_POLL_SECONDS, deadline - start))
            done, before = self._inspect(step, record).done, done
            now = time.monotonic()
            record.seconds += now - start
            record.stalled = record.stalled + now - start if done == before else 0
            if codes is not None:
                return codes
            if record.stalled > self.patience:
                return "hung"
            if now >= deadline:
                return "out of time"
            if now - self._saved > _SAVE_SECONDS and deadline - now > _CLOSING_SECONDS:
                self.save()

    def _inspect(self, step: QualifyStep, record: StepRecord) -> Finding:
        found = step.inspect(record.set_aside)
        record.note, record.failures = found.note, found.failures
        return found


def _describe(codes: Sequence[int]) -> str:
    code = max(codes, key=abs, default=0)
    return f"was killed ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
