"""Tuning, into the store in the working folder."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from ...configs import store
from ...configs.entries import Entry
from ..processes import Command
from .selection import Selection
from .step import Finding, QualifyStep, Setting

_PROGRESS = re.compile(r"^\[\d+/\d+\] (\S+) (.+): (\w+)$", re.MULTILINE)  # workload, direction, status
_TOTALS = re.compile(r"^\d+ tuned, .* failed\..*$", re.MULTILINE)
_FAULT = re.compile(r"^(\S+ \S.*?) +((?:failed:|WRONG with) .*)$", re.MULTILINE)
_CARD_BYTES = 6e9  # for each process: its CUDA context, and the buffers that trials rotate through
_LEAST_SECONDS = 60.0  # with less, most of the time would go to starting


def entries(folder: Path) -> list[Entry]:
    """What the sweeps in this working folder have stored."""
    return [entry for path in sorted(folder.glob("cache/tuning/*/*.json")) for entry in store.read_table(path)]


class Tune(QualifyStep):
    def __init__(self, name: str, setting: Setting, selection: Selection, share: float) -> None:
        """It aims to take this `share` of the time that is left in the run."""
        super().__init__(name, "sweep", setting)
        self.selection, self.share = selection, share

    def obstacle(self) -> str:
        return "CPU tensors have no configs" if self.setting.device == "cpu" else self.selection.obstacle()

    def commands(self, set_aside: Collection[str], seconds: float) -> list[Command]:
        budget = max(self.share * seconds, _LEAST_SECONDS)
        options = *self.selection.options(), *self.setting.quick_flag, f"--budget={budget:.0f}"
        shares = self._shares(set_aside)
        # Each compiles on twice its share of the cores, since it also spends time waiting for its turn.
        environment = self.setting.taking_turns | {
            "OMP_NUM_THREADS": "1",
            "LOCAL_WORLD_SIZE": str(-(-len(shares) // 2)),
        }
        return [Command(self.setting.command("tune", *options, only=part), self.log, environment) for part in shares]

    def inspect(self, set_aside: Collection[str]) -> Finding:
        output = self.output()
        progress = _PROGRESS.findall(output)
        faults = {f"{name} {way}": "failed" for name, way, status in progress if status == "failed"}
        faults |= dict(_FAULT.findall(output))
        totals = _TOTALS.findall(output.rpartition("\n$ ")[2])
        shares = self._shares(set_aside)
        finished = sum(not re.search(r"\d+ left", total) for total in totals) >= len(shares)
        tuned = {(name, way) for name, way, status in progress if status == "tuned"}
        failures = [f"{case}: {text}" for case, text in faults.items()]
        under_way = next(filter(None, map(self._under_way, shares)), "")
        return Finding(finished, len(progress), f"{len(tuned)} cases tuned", failures, under_way)

    def _shares(self, set_aside: Collection[str]) -> list[Sequence[str]]:
        """A case that has failed may have brought down the CUDA context, and would do so again."""
        failed = {name for name, _, status in _PROGRESS.findall(self.output()) if status == "failed"}
        wanted = [w.name for w in self.selection.workloads() if w.name not in failed and w.name not in set_aside]
        return self.setting.shares(wanted, _CARD_BYTES, most=16 if self.setting.device == "cuda" else 1)

    def _under_way(self, share: Sequence[str]) -> str:
        """New cases are tuned in order, each workload's forward one first."""
        progress = _PROGRESS.findall(self.output())
        seen = {(name, way.split()[0]) for name, way, _ in progress}
        chosen = [workload for workload in self.selection.workloads() if workload.name in share]
        last = max((i for i, w in enumerate(chosen) if any(name == w.name for name, _ in seen)), default=0)
        for workload in chosen[last:]:
            way = "gradient" if workload.differentiable else "forward"
            if (workload.name, way) not in seen:
                return workload.name
        return ""
