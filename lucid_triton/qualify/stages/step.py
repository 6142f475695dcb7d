"""What the steps have in common. Each hands the runner its jobs, and notes their results in the journal."""

import contextlib
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch

from ...base import host
from ...bench import sharing
from ...runner import Device, Incident, Runner, Workers, changed_environment
from ..archive import SCRATCH, read_log
from ..journal import StepRecord

StageName = Literal["check", "untuned", "tests", "models", "sweep", "report"]

_MOST_WORKERS = 16
_HOST_BYTES_EACH = 4e9  # torch, Triton, a CUDA context and the oracle's arrays
_ROOT = Path(__file__).parents[3]
_USER_SETTINGS = ("LUCID_TRITON_BACKEND", "TRITON_INTERPRET", "FORCE_COLOR", "PYTEST_ADDOPTS", sharing.SETTING)
_FOR_LOGS = {"PYTHONUNBUFFERED": "1", "NO_COLOR": "1", "PYTHONFAULTHANDLER": "1", "PYTHONUTF8": "1"}


@dataclass(frozen=True)
class Setting:
    device: Device
    quick: bool
    folder: Path  # everything in it goes into the archive
    checkout: Path | None = _ROOT if (_ROOT / "tests" / "ledger.py").exists() else None

    @contextlib.contextmanager
    def applied(self, tuning: bool) -> Iterator[None]:
        """Inside, this process and its workers use the store in the folder, and none of the user's settings."""
        own = {"LUCID_TRITON_CACHE": str(self.folder / "cache"), "LUCID_TRITON_TUNING": "on" if tuning else "off"}
        with changed_environment(dict.fromkeys(_USER_SETTINGS) | own):
            yield

    def room_for(self, card_bytes_each: float) -> int:
        """How many processes can run side by side."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        card = torch.cuda.get_device_properties(0).total_memory if self.device.kind == "cuda" else math.inf
        return max(1, int(min(_MOST_WORKERS, cores, host.memory_bytes() / _HOST_BYTES_EACH, card / card_bytes_each)))

    def taking_turns(self, count: int) -> dict[str, str]:
        """The environment of this many workers, if they time what they do."""
        return {sharing.SETTING: str(self.folder / SCRATCH)} if count > 1 and self.device.kind != "emulated" else {}


class QualifyStep:
    first_turn = math.inf  # seconds, after which a step that can resume lets the later ones go first
    needs: tuple[StageName, ...] = ()
    uses_tables = True

    def __init__(self, name: str, stage: StageName, setting: Setting) -> None:
        self.name, self.stage, self.setting = name, stage, setting
        self.log = setting.folder / "logs" / f"{name}.log"

    def obstacle(self) -> str:
        """Why it cannot run here, if it cannot."""
        return ""

    def workers(self) -> Workers | None:
        return self._workers(1)

    def run(self, record: StepRecord, runner: Runner) -> bool:
        """Does the rest of the work, or what the runner's limit allows. Returns whether it is finished."""
        raise NotImplementedError

    def progress(self, record: StepRecord) -> int:
        """A count that changes as the step gets further."""
        return len(record.outcomes)

    def forget(self) -> None:
        """Makes the next run try again what failed."""
        for log in self.logs():
            log.unlink()

    def logs(self) -> list[Path]:
        return sorted([*self.log.parent.glob(self.log.name), *self.log.parent.glob(f"{self.name}.*.log")])

    def _workers(self, count: int, **environment: str) -> Workers:
        hidden = {} if self.setting.device.kind == "cuda" else {"CUDA_VISIBLE_DEVICES": ""}
        return Workers(count, _FOR_LOGS | {"HF_HUB_OFFLINE": "1"} | hidden | environment, self.log)


def is_finding(result: object) -> bool:
    """Whether a step lists a bad result among its failures. Crashes and hangs are listed for it, as incidents."""
    return not isinstance(result, Incident) or result.kind == "lost"


def text_of(log: Path) -> str:
    return read_log(log).decode(errors="replace") if log.exists() else ""
