"""A report, which checks each workload at its real size and then times or counts it."""

import shutil
from collections.abc import Collection
from pathlib import Path

from ...report import storage
from ...report.measure.session import PARTIAL
from ...report.records import Report
from ..processes import Command
from .selection import Selection
from .step import Finding, QualifyStep, Setting, StageName


def results(folder: Path, name: str) -> Report | None:
    """What the step of this name has measured so far."""
    for file in (PARTIAL, "results.json"):
        try:
            return storage.load(folder / "reports" / name / file)
        except storage.ReportError:
            continue
    return None


class Measure(QualifyStep):
    def __init__(self, name: str, stage: StageName, setting: Setting, selection: Selection, share: float = 1.0) -> None:
        super().__init__(name, stage, setting)
        self.selection, self.pace, self._out = selection, (3, share), setting.folder / "reports" / name
        if stage == "untuned":
            self.first_turn = 180.0
        else:
            self.needs = ("models", "sweep")

    def obstacle(self) -> str:
        return self.selection.obstacle()

    def commands(self, set_aside: Collection[str], seconds: float) -> list[Command]:
        untuned = self.stage == "untuned"
        options = ["--out", self._out, f"--budget={seconds:.0f}", *self.selection.options(), *self.setting.quick_flag]
        command = self.setting.command("report", *options, *["--eager-only"] * untuned, only=self._wanted(set_aside))
        return [Command(command, self.log, {"LUCID_TRITON_TUNING": "off" if untuned else "on"})]

    def inspect(self, set_aside: Collection[str]) -> Finding:
        report, wanted = results(self.setting.folder, self.name), self._wanted(set_aside)
        cases = report.cases if report else []
        done = {case.workload for case in cases}
        faulty = (case for case in cases if case.ours.status in ("wrong", "failed"))
        failures = [f"{case.workload} {case.direction}: {case.ours.status}: {case.ours.note}" for case in faulty]
        finished = not wanted or bool(report and report.complete and not (self._out / PARTIAL).exists())
        note = f"{len(done)} of {len(self.selection.workloads())} workloads"
        return Finding(finished, len(done), note, failures, next((name for name in wanted if name not in done), ""))

    def forget(self) -> None:
        super().forget()
        shutil.rmtree(self._out, ignore_errors=True)

    def _wanted(self, set_aside: Collection[str]) -> list[str]:
        return [workload.name for workload in self.selection.workloads() if workload.name not in set_aside]
