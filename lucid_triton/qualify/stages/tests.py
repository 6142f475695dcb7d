"""The project's tests, which `tests/ledger.py` notes one by one so that a later run can leave them out."""

import contextlib
import importlib.util
import json
import sys
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ...base.files import write_atomically
from ..processes import Command
from .step import Finding, QualifyStep, Setting

LEDGER = "tests.jsonl"

_MOST_WORKERS = 16  # the time goes to compiling, but each worker first collects every test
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


class Tests(QualifyStep):
    first_turn = 210.0

    def __init__(self, setting: Setting) -> None:
        super().__init__("tests", "tests", setting)
        self._ledger = setting.folder / LEDGER

    def obstacle(self) -> str:
        if self.setting.device == "cpu":
            return "the tests need the kernels"
        if not self.setting.checkout:
            return "the tests come only with a checkout"
        return "" if importlib.util.find_spec("pytest") else "pytest is not installed"

    def commands(self, set_aside: Collection[str], seconds: float) -> list[Command]:
        options = ["-q", "-p", "no:cacheprovider", "-p", "tests.ledger", f"--ledger={self._ledger}"]
        options += ["--continue-on-collection-errors", "--tb=short"]
        options += [f"--deselect={test}" for test in set_aside]
        if self.setting.device == "cuda":
            options += ["-m", "gpu or smoke"] if self.setting.quick else ["--all-configs"]
            options += ["--test-seconds=120"]  # under the runner's patience, so that one hang costs one test
        else:
            options += ["-m", "smoke"]  # the rest is `make test`
        workers = min(_MOST_WORKERS, self.setting.room_for(_CARD_BYTES_EACH))
        if workers > 1 and importlib.util.find_spec("xdist"):
            options += [f"-n={workers}", "--maxschedchunk=1", "--max-worker-restart=100"]
        one_core_each = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
        return [Command([sys.executable, "-m", "pytest", *options], self.log, one_core_each)]

    def inspect(self, set_aside: Collection[str]) -> Finding:
        noted, tests = entries(self.setting.folder), outcomes(self.setting.folder)
        counts = Counter(entry["outcome"] for entry in tests.values())
        failures = [f"{name}: {entry['note']}" for name, entry in tests.items() if entry["outcome"] == "failed"]
        note = ", ".join(f"{counts[outcome]} {outcome}" for outcome in ("passed", "failed", "skipped"))
        last = next((entry["started"] for entry in reversed(noted) if "started" in entry), "")
        under_way = "" if last in tests or last in set_aside else last
        return Finding(any("finished" in entry for entry in noted), len(tests), note, failures, under_way)

    def forget(self) -> None:
        super().forget()
        passed = [entry for entry in outcomes(self.setting.folder).values() if entry["outcome"] == "passed"]
        write_atomically(self._ledger, "".join(json.dumps(entry) + "\n" for entry in passed))
