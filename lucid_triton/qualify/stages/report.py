"""A report, which checks each workload at its real size and then times or counts it."""

import shutil
from pathlib import Path

from ...report import storage
from ...report.measure import cases
from ...report.measure.session import PARTIAL, Session
from ...report.records import Report
from ...report.render.view import our_failure
from ...runner import Runner, Workers
from ..journal import StepRecord
from .selection import Selection
from .step import QualifyStep, Setting, StageName

_CARD_BYTES = 6e9  # for each process: its CUDA context, and every contender's buffers


def results(folder: Path, name: str) -> Report | None:
    """What the step of this name has measured so far."""
    for file in (PARTIAL, "results.json"):
        try:
            return storage.load(folder / "reports" / name / file)
        except storage.ReportError:
            continue
    return None


class Measure(QualifyStep):
    def __init__(self, name: str, stage: StageName, setting: Setting, selection: Selection) -> None:
        super().__init__(name, stage, setting)
        self.selection, self._out = selection, setting.folder / "reports" / name
        if stage == "untuned":
            self.first_turn, self.uses_tables = 180.0, False
        else:
            self.needs = ("models", "sweep")

    def obstacle(self) -> str:
        return self.selection.obstacle()

    def workers(self) -> Workers:
        """The CPU path needs all the cores, and the emulated report ends by timing the host."""
        count = self.setting.room_for(_CARD_BYTES) if self.setting.device.kind == "cuda" else 1
        one_core_each = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"} if count > 1 else {}
        return self._workers(count, **self.setting.taking_turns(count), **one_core_each)

    def run(self, record: StepRecord, runner: Runner) -> bool:
        chosen = cases.as_measured(self.selection.workloads(), self.setting.device, self.setting.quick)
        session = Session(runner, chosen, self._out, self.setting.quick, self.stage == "untuned", retry=False)
        for _ in session.run():
            found = session.report.cases
            record.outcomes = {case.workload: case.ours.status for case in found}
            record.failures = [f"{c.workload} {c.direction}: {our_failure(c)}" for c in found if c.broken]
            record.note = f"{len(record.outcomes)} of {len(chosen)} workloads"
        if session.report.complete:
            storage.save(session.report, self._out / "results.json")
            session.path.unlink()
        return session.report.complete

    def forget(self) -> None:
        super().forget()
        shutil.rmtree(self._out, ignore_errors=True)
