"""The project's tests, which `tests/ledger.py` notes one by one so that a later run can leave them out."""

import contextlib
import importlib.util
import json
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...base.files import write_atomically
from ...runner import Device, Incident, Runner, Workers, report_progress
from ..journal import StepRecord
from .step import QualifyStep, Setting

LEDGER = "tests.jsonl"

_POLL_SECONDS = 2.0
_CARD_BYTES_EACH = 4e9  # a CUDA context takes a fraction of that, which leaves room for one large test


def entries(folder: Path) -> list[dict[str, Any]]:
    found = []
    with contextlib.suppress(FileNotFoundError):
        for line in (folder / LEDGER).read_text().splitlines():
            with contextlib.suppress(ValueError):  # half written
                found.append(json.loads(line))
    return found


def outcomes(folder: Path) -> dict[str, dict[str, Any]]:
    """By test. One that passes and then fails in its teardown has failed."""
    return {entry["test"]: entry for entry in entries(folder) if "outcome" in entry}


@dataclass(frozen=True)
class PytestJob:
    """Gives pytest's exit status."""

    options: Sequence[str]
    checkout: Path | None
    ledger: Path
    name: str = "pytest"

    def run(self, device: Device) -> int:
        noted = 0
        with subprocess.Popen([sys.executable, "-m", "pytest", *self.options], cwd=self.checkout) as process:
            while True:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    return process.wait(_POLL_SECONDS)
                if noted != (noted := len(outcomes(self.ledger.parent))):
                    report_progress()


class Tests(QualifyStep):
    first_turn = 210.0

    def __init__(self, setting: Setting) -> None:
        super().__init__("tests", "tests", setting)
        self._ledger = setting.folder / LEDGER

    def obstacle(self) -> str:
        if self.setting.device.kind == "cpu":
            return "the tests need the kernels"
        if not self.setting.checkout:
            return "the tests come only with a checkout"
        return "" if importlib.util.find_spec("pytest") else "pytest is not installed"

    def workers(self) -> Workers:
        return self._workers(1, OMP_NUM_THREADS="1", TORCHINDUCTOR_COMPILE_THREADS="1")

    def run(self, record: StepRecord, runner: Runner) -> bool:
        """pytest starts again after a test that ends its process, for as long as that gets it further."""
        before = self.progress(record)

        def meanwhile() -> None:
            self._take_stock(record)
            runner.meanwhile()

        def next_job() -> PytestJob | None:
            return None if self._finished() or stuck else self.job(record.set_aside)

        stuck = False
        own = replace(runner, device=Device("cpu"), meanwhile=meanwhile, on_result=lambda job, result: None)
        for _, result in own.run(next_job):
            culprit, before, earlier = self._under_way(record), self.progress(record), before
            record.set_aside += [culprit] if culprit else []
            stuck = not culprit and before == earlier and not self._finished()
            if culprit or stuck:
                ending = result if isinstance(result, Incident) else f"pytest exited with status {result}"
                record.incidents.append(f"{culprit or 'outside any test'}: {ending}")
        self._take_stock(record)
        return stuck or self._finished()

    def job(self, set_aside: Sequence[str]) -> PytestJob:
        options = ["-q", "-p", "no:cacheprovider", "-p", "tests.ledger", f"--ledger={self._ledger}"]
        options += ["--continue-on-collection-errors", "--tb=short"]
        options += [f"--deselect={test}" for test in set_aside]
        if self.setting.device.emulates_kernels:
            options += ["-m", "smoke"]  # the rest is `make test`
        else:
            options += ["-m", "gpu or smoke"] if self.setting.quick else ["--all-configs"]
            options += ["--test-seconds=120"]  # under the runner's patience, so that one hang costs one test
        workers = self.setting.room_for(_CARD_BYTES_EACH)
        if workers > 1 and importlib.util.find_spec("xdist"):
            options += [f"-n={workers}", "--maxschedchunk=1", "--max-worker-restart=100"]
        return PytestJob(options, self.setting.checkout, self._ledger)

    def progress(self, record: StepRecord) -> int:
        return len(outcomes(self.setting.folder))

    def _finished(self) -> bool:
        return any("finished" in entry for entry in entries(self.setting.folder))

    def _under_way(self, record: StepRecord) -> str:
        """The test that started last, if it never ended."""
        last = next((entry["started"] for entry in reversed(entries(self.setting.folder)) if "started" in entry), "")
        return "" if last in outcomes(self.setting.folder) or last in record.set_aside else last

    def _take_stock(self, record: StepRecord) -> None:
        tests = outcomes(self.setting.folder)
        counts = Counter(entry["outcome"] for entry in tests.values())
        record.failures = [f"{name}: {entry['note']}" for name, entry in tests.items() if entry["outcome"] == "failed"]
        record.note = ", ".join(f"{counts[outcome]} {outcome}" for outcome in ("passed", "failed", "skipped"))

    def forget(self) -> None:
        super().forget()
        passed = [entry for entry in outcomes(self.setting.folder).values() if entry["outcome"] == "passed"]
        write_atomically(self._ledger, "".join(json.dumps(entry) + "\n" for entry in passed))
