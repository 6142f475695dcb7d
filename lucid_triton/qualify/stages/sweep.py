"""Tuning, into the store in the working folder."""

from pathlib import Path

import torch

from ...configs import store
from ...configs.entries import EMULATED, Entry
from ...configs.lookup import Target
from ...runner import Runner, Workers
from ...runtime.compiler import import_triton
from ...tuning.ranks import Ranks
from ..journal import StepRecord
from .selection import Selection
from .step import QualifyStep, Setting

_CARD_BYTES = 6e9  # for each process: its CUDA context, and the buffers that trials rotate through
_LEAST_SECONDS = 60.0  # with less, most of the time would go to starting


def entries(folder: Path) -> list[Entry]:
    """What the sweeps in this working folder have stored."""
    return [entry for path in sorted(folder.glob("cache/tuning/*/*.json")) for entry in store.read_table(path)]


class Tune(QualifyStep):
    """It is finished once each case has had a turn, or the reports would wait for every search to be run in full."""

    def __init__(self, name: str, setting: Setting, selection: Selection, share: float) -> None:
        """It aims to take this `share` of the time that is left in the run."""
        super().__init__(name, "sweep", setting)
        self.selection, self.share = selection, share

    def obstacle(self) -> str:
        return "CPU tensors have no configs" if self.setting.device.kind == "cpu" else self.selection.obstacle()

    def workers(self) -> Workers:
        """Each compiles on twice its share of the cores, since it also spends time waiting for its turn."""
        count = self.setting.room_for(_CARD_BYTES) if self.setting.device.kind == "cuda" else 1
        sharers = str(-(-count // 2))
        return self._workers(count, **self.setting.taking_turns(count), OMP_NUM_THREADS="1", LOCAL_WORLD_SIZE=sharers)

    def run(self, record: StepRecord, runner: Runner) -> bool:
        from ...tuning.sweep import Sweep  # needs Triton

        target = self._target()
        sweep = Sweep(
            self.selection.workloads(), Ranks(target), "quick" if self.setting.quick else "full", record.outcomes
        )
        seconds = max(self.share * (runner.limit - runner.clock()), _LEAST_SECONDS)
        expected = len(record.outcomes) + sweep.pending
        for name, outcome in sweep.run(runner, aim=runner.clock() + seconds):
            record.outcomes[name] = outcome.status
            record.failures += [f"{name}: {fault}" for fault in outcome.faults]
            record.note = f"{list(record.outcomes.values()).count('tuned')} cases tuned"
        return len(record.outcomes) == expected

    def _target(self) -> Target:
        """As the workers will see it. This process never installs the emulator."""
        gpu = torch.cuda.get_device_name() if self.setting.device.kind == "cuda" else f"{EMULATED}sm_90"
        return Target(gpu, import_triton().__version__)
