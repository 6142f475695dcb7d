"""Holding the kernels against the oracle, plainly and under a sanitizer."""

import os
import re
import shutil
from collections.abc import Collection
from pathlib import Path

from ..processes import Command
from .selection import Selection
from .step import Finding, QualifyStep, Setting, StageName, text_of

_VERDICT = re.compile(r"^(\S+) +[\dx]* +\w+ +(values.*|WRONG: .*|skipped: .*)$", re.MULTILINE)
_CLOSING_LINE = re.compile(r"^\w+: \d+ right, \d+ wrong|brought down the CUDA context", re.MULTILINE)
_SANITIZER_SUMMARY = re.compile(r"^=+ (\w+ SUMMARY: (\d+) .*)$", re.MULTILINE)
_CARD_BYTES = 4e9  # for each process: its CUDA context, and several copies of a model's largest call


def _wrong(output: str) -> list[str]:
    return [f"{name}: {text}" for name, text in dict(_VERDICT.findall(output)).items() if text.startswith("WRONG")]


class Check(QualifyStep):
    first_turn = 150.0

    def __init__(self, name: str, stage: StageName, setting: Setting, selection: Selection, small: bool) -> None:
        super().__init__(name, stage, setting)
        self.selection, self.small = selection, small

    def obstacle(self) -> str:
        return self.selection.obstacle()

    def commands(self, set_aside: Collection[str], seconds: float) -> list[Command]:
        names, options = self._remaining(set_aside), [*self.selection.options(), *["--quick"] * self.small]
        parts = (self.setting.command("check", *options, only=part) for part in self.setting.shares(names, _CARD_BYTES))
        return [Command(part, self.log, {"OMP_NUM_THREADS": "2"}) for part in parts]

    def inspect(self, set_aside: Collection[str]) -> Finding:
        output, names = self.output(), self._remaining(set_aside)
        verdicts = dict(_VERDICT.findall(output))
        right = sum(text.startswith("values") for text in verdicts.values())
        note = f"{right} of {len(self.selection.workloads())} workloads match the oracle"
        return Finding(not names, len(verdicts), note, _wrong(output), names[0] if names else "")

    def _remaining(self, set_aside: Collection[str]) -> list[str]:
        done = {*dict(_VERDICT.findall(self.output())), *set_aside}
        return [workload.name for workload in self.selection.workloads() if workload.name not in done]


class Sanitizer(QualifyStep):
    """A kernel of each strategy under `compute-sanitizer`, or on the emulator, which has its own such checks."""

    def __init__(self, setting: Setting) -> None:
        super().__init__("sanitizer", "tests", setting)
        tools = ("memcheck", "racecheck") if setting.device == "cuda" else ("emulator",)
        self._logs = {tool: self.log.with_suffix(f".{tool}.log") for tool in tools}

    def obstacle(self) -> str:
        if self.setting.device == "cpu":
            return "CPU tensors run no kernels"
        if self.setting.device == "cuda" and not _sanitizer():
            return "compute-sanitizer is not installed"
        return "compute-sanitizer does not support this device" if "Device not supported" in self.output() else ""

    def commands(self, set_aside: Collection[str], seconds: float) -> list[Command]:
        check = self.setting.command("check", "--strategies")
        if self.setting.device != "cuda":
            return [Command([*check, "--sass"], log) for log in self._logs.values()]
        # torch and Triton probe the driver with calls that may fail, and the compilers that they start use no GPU.
        options = ["--error-exitcode", "1", "--report-api-errors", "no", "--target-processes", "application-only"]
        options += ["--kernel-name-exclude", "kns=_Z"]  # torch's own kernels, whose names are mangled
        exact_bounds = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        return [
            Command([_sanitizer(), "--tool", tool, *options, *check], self._logs[tool], exact_bounds)
            for tool in self._unfinished()
        ]

    def inspect(self, set_aside: Collection[str]) -> Finding:
        outputs = {tool: text_of(log) for tool, log in self._logs.items()}
        failures = [f"{tool}: {wrong}" for tool, output in outputs.items() for wrong in _wrong(output)]
        for tool, output in outputs.items():
            failures += [f"{tool}: {line}" for line, count in _SANITIZER_SUMMARY.findall(output) if int(count)]
        counts = {tool: len(dict(_VERDICT.findall(output))) for tool, output in outputs.items()}
        note = "; ".join(
            f"{count} strategies under {'the ' * (tool == 'emulator')}{tool}" for tool, count in counts.items()
        )
        return Finding(not self._unfinished(), sum(counts.values()), note, failures)

    def _unfinished(self) -> list[str]:
        """The sanitizer gives its verdict only after the check has."""
        endings = [_CLOSING_LINE, *[_SANITIZER_SUMMARY] * (self.setting.device == "cuda")]
        return [tool for tool, log in self._logs.items() if not all(end.search(text_of(log)) for end in endings)]


def _sanitizer() -> str:
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda", "bin")
    return shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit) or ""
