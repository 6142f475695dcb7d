"""A report, which checks each workload at its real size and then times or counts it."""

import shutil
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from ...report import storage
from ...report.measure.session import PARTIAL
from ...report.records import Report
from ..archive import SCRATCH
from ..processes import Command
from .selection import Selection
from .step import Finding, QualifyStep, Setting, StageName

_CARD_BYTES = 6e9  # for each process: its CUDA context, and every contender's buffers


def results(folder: Path, name: str) -> Report | None:
    """What the step of this name has measured so far."""
    return _load(folder / "reports" / name)


def _load(folder: Path) -> Report | None:
    for file in (PARTIAL, "results.json"):
        try:
            return storage.load(folder / file)
        except storage.ReportError:
            continue
    return None


class Measure(QualifyStep):
    """Several processes each write a report of their share, and these are gathered into one."""

    def __init__(self, name: str, stage: StageName, setting: Setting, selection: Selection) -> None:
        super().__init__(name, stage, setting)
        self.selection, self._out = selection, setting.folder / "reports" / name
        self._parts = setting.folder / SCRATCH / name
        if stage == "untuned":
            self.first_turn = 180.0
        else:
            self.needs = ("models", "sweep")

    def obstacle(self) -> str:
        return self.selection.obstacle()

    def commands(self, set_aside: Collection[str], seconds: float) -> list[Command]:
        untuned = self.stage == "untuned"
        options = ["--budget=inf", *self.selection.options(), *self.setting.quick_flag]
        options += ["--eager-only"] * untuned
        environment = self.setting.taking_turns | {"LUCID_TRITON_TUNING": "off" if untuned else "on"}
        remaining = self._remaining(self._gathered(set_aside), set_aside)
        # The CPU path needs all the cores, and the emulated report ends by timing the host.
        shares = self.setting.shares(remaining, _CARD_BYTES, most=16 if self.setting.device == "cuda" else 1)
        environment |= {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"} if len(shares) > 1 else {}
        shutil.rmtree(self._parts, ignore_errors=True)
        return [
            Command(
                self.setting.command("report", "--out", self._parts / str(i), *options, only=part),
                self.log,
                environment,
            )
            for i, part in enumerate(shares)
        ]

    def inspect(self, set_aside: Collection[str]) -> Finding:
        report = self._gathered(set_aside)
        remaining = self._remaining(report, set_aside)
        cases = report.cases if report else []
        done = {case.workload for case in cases}
        faulty = (case for case in cases if case.ours.status in ("wrong", "failed"))
        failures = [f"{case.workload} {case.direction}: {case.ours.status}: {case.ours.note}" for case in faulty]
        note = f"{len(done)} of {len(self.selection.workloads())} workloads"
        return Finding(not remaining, len(done), note, failures, remaining[0] if remaining else "")

    def forget(self) -> None:
        super().forget()
        for folder in (self._out, self._parts):
            shutil.rmtree(folder, ignore_errors=True)

    def _remaining(self, report: Report | None, set_aside: Collection[str]) -> list[str]:
        done = {*set_aside, *(case.workload for case in (report.cases if report else ()))}
        return [workload.name for workload in self.selection.workloads() if workload.name not in done]

    def _gathered(self, set_aside: Collection[str]) -> Report | None:
        """Adds what the parts have to the step's report, which starts over if their software or host is another."""
        whole = before = _load(self._out)
        for part in filter(None, map(_load, sorted(self._parts.glob("*")))):
            if whole is None or whole.environment != part.environment:
                whole = part
            cases = {case.key: case for case in (*whole.cases, *part.cases)}
            conditions, crashes = part.conditions | whole.conditions, part.crashes | whole.crashes
            host = part.host or whole.host
            whole = replace(whole, cases=list(cases.values()), conditions=conditions, crashes=crashes, host=host)
        if whole:
            order = {workload.name: place for place, workload in enumerate(self.selection.workloads())}
            ordered = sorted(whole.cases, key=lambda case: order.get(case.workload, len(order)))
            whole = replace(whole, cases=ordered, complete=not self._remaining(whole, set_aside))
            if whole != before:
                storage.save(whole, self._out / "results.json")
                (self._out / PARTIAL).unlink(missing_ok=True)
        return whole
