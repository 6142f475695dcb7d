"""Holding the kernels against the oracle, plainly and under a sanitizer."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ... import workloads
from ...checking.jobs import CheckJob, Verdict, for_each_strategy
from ...runner import Runner, WorkerError, Workers, one_by_one
from ..journal import StepRecord
from .selection import Selection
from .step import QualifyStep, Setting, StageName, is_finding, text_of

_SANITIZER_SUMMARY = re.compile(r"^=+ (\w+ SUMMARY: (\d+) .*)$", re.MULTILINE)
_CARD_BYTES = 4e9  # for each process: its CUDA context, and several copies of a model's largest call
_SANITIZER_OPTIONS = (
    *("--error-exitcode", "1"),
    *("--report-api-errors", "no"),  # torch and Triton probe the driver with calls that may fail
    *("--target-processes", "application-only"),  # the compilers that they start use no GPU
    *("--launch-timeout", "0"),  # wait for the first CUDA call, however long importing torch takes
    *("--kernel-name-exclude", "kns=_Z"),  # torch's own kernels, whose names are mangled
)


def _check(jobs: Sequence[CheckJob], record: StepRecord, runner: Runner, prefix: str = "") -> Iterator[None]:
    """Runs those that have no outcome yet, and yields after each."""
    left = [job for job in jobs if prefix + job.name not in record.outcomes]
    for job, result in runner.run(one_by_one(left)):
        verdict = Verdict.of(result)
        record.outcomes[prefix + job.name] = verdict.status
        if verdict.status == "wrong" and is_finding(result):
            record.failures.append(f"{prefix}{job.name}: WRONG: {verdict.note}")
        yield


class Check(QualifyStep):
    first_turn = 150.0

    def __init__(self, name: str, stage: StageName, setting: Setting, selection: Selection, small: bool) -> None:
        super().__init__(name, stage, setting)
        self.selection, self.small = selection, small or setting.device.emulates_kernels

    def obstacle(self) -> str:
        return self.selection.obstacle()

    def workers(self) -> Workers:
        return self._workers(self.setting.room_for(_CARD_BYTES), OMP_NUM_THREADS="2")

    def run(self, record: StepRecord, runner: Runner) -> bool:
        jobs = [CheckJob(each.reduced() if self.small else each) for each in self.selection.workloads()]
        for _ in _check(jobs, record, runner):
            record.note = f"{list(record.outcomes.values()).count('right')} of {len(jobs)} workloads match the oracle"
        return all(job.name in record.outcomes for job in jobs)


class Sanitizer(QualifyStep):
    """A kernel of each strategy under `compute-sanitizer`, or on the emulator, which has its own such checks."""

    def __init__(self, setting: Setting) -> None:
        super().__init__("sanitizer", "tests", setting)

    def obstacle(self) -> str:
        device = self.setting.device
        if device.kind == "cpu":
            return "CPU tensors run no kernels"
        if device.is_emulated_card:
            return "compute-sanitizer needs a real GPU"
        if device.kind == "cuda" and not _sanitizer():
            return "compute-sanitizer is not installed"
        unsupported = any("Device not supported" in text_of(log) for log in self.logs())
        return "compute-sanitizer does not support this device" if unsupported else ""

    def run(self, record: StepRecord, runner: Runner) -> bool:
        on_gpu = self.setting.device.kind == "cuda"
        jobs = [replace(job, sass=not on_gpu) for job in for_each_strategy(workloads.builtin())]
        tools = ("memcheck", "racecheck") if on_gpu else ("the emulator",)
        for tool in (tool for tool in tools if tool not in record.outcomes):
            if not self.under(
                tool, jobs, record, replace(runner, workers=self.tool_workers(tool) if on_gpu else runner.workers)
            ):
                return False
        record.note = f"{len(jobs)} strategies under {' and '.join(tools)}"
        return True

    def tool_workers(self, tool: str) -> Workers:
        workers = self._workers(1, PYTORCH_NO_CUDA_MEMORY_CACHING="1")  # so that each tensor has exact bounds
        return replace(
            workers, log=self.log.with_suffix(f".{tool}.log"), tool=(_sanitizer(), "--tool", tool, *_SANITIZER_OPTIONS)
        )

    def under(self, tool: str, jobs: Sequence[CheckJob], record: StepRecord, runner: Runner) -> bool:
        """A sanitizer gives its verdict only as its process ends, so a run that is cut off counts for nothing."""
        own = StepRecord()
        try:
            list(_check(jobs, own, runner, f"{tool}: "))
        except WorkerError:
            if self.obstacle():
                return True
            raise
        if len(own.outcomes) < len(jobs) or runner.clock() >= runner.limit:
            return False
        if runner.workers and runner.workers.tool and runner.workers.log:
            summaries = _SANITIZER_SUMMARY.findall(text_of(runner.workers.log))
            own.failures += [f"{tool}: {line}" for line, count in summaries if int(count)]
            own.failures += [] if summaries else [f"{tool}: compute-sanitizer gave no verdict"]
        record.outcomes[tool] = "wrong" if own.failures else "right"
        record.failures += own.failures
        return True


def _sanitizer() -> str:
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda", "bin")
    return shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit) or ""
