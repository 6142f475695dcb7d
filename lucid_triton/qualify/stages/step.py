"""What the steps have in common. Each runs public commands, and learns how far they got from what they leave."""

import math
import os
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import torch

from ...base import host
from ...bench import sharing
from ...report.records import Device
from ..archive import SCRATCH, read_log
from ..processes import Command

StageName = Literal["check", "untuned", "tests", "models", "sweep", "report"]

_HOST_BYTES_EACH = 4e9  # torch, Triton, a CUDA context and the oracle's arrays
_ROOT = Path(__file__).parents[3]
_USER_SETTINGS = ("LUCID_TRITON_BACKEND", "LUCID_TRITON_TUNING", "TRITON_INTERPRET", "FORCE_COLOR", "PYTEST_ADDOPTS")


@dataclass(frozen=True)
class Setting:
    device: Device
    quick: bool
    folder: Path  # everything in it goes into the archive
    checkout: Path | None = _ROOT if (_ROOT / "tests" / "ledger.py").exists() else None

    def environment(self) -> dict[str, str]:
        found = {name: value for name, value in os.environ.items() if name not in _USER_SETTINGS}
        found |= {"LUCID_TRITON_CACHE": str(self.folder / "cache"), "PYTHONUNBUFFERED": "1", "NO_COLOR": "1"}
        found |= {"PYTHONFAULTHANDLER": "1", "PYTHONUTF8": "1", "HF_HUB_OFFLINE": "1"}
        return found if self.device == "cuda" else found | {"CUDA_VISIBLE_DEVICES": ""}

    def command(self, name: str, *options: object, only: Sequence[str] = ()) -> list[str]:
        """A `lucid-triton` command on this device."""
        selection = [f"--only={each}" for each in only]
        return [sys.executable, "-m", "lucid_triton", name, "--device", self.device, *map(str, options), *selection]

    def room_for(self, card_bytes_each: float) -> int:
        """How many processes can run side by side."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        card = torch.cuda.get_device_properties(0).total_memory if self.device == "cuda" else math.inf
        return max(1, int(min(cores, host.memory_bytes() / _HOST_BYTES_EACH, card / card_bytes_each)))

    def shares(self, names: Sequence[str], card_bytes_each: float, most: int = 16) -> list[Sequence[str]]:
        """The names, dealt out to as many processes as the host and the card have room for."""
        count = min(len(names), most, self.room_for(card_bytes_each))
        return [names[i::count] for i in range(count)]

    @property
    def taking_turns(self) -> dict[str, str]:
        """The environment of commands that run side by side, and time what they do."""
        return {} if self.device == "emulated" else {sharing.SETTING: str(self.folder / SCRATCH)}

    @property
    def quick_flag(self) -> list[str]:
        return ["--quick"] * self.quick


@dataclass
class Finding:
    finished: bool
    done: int  # any count that changes as the step gets further
    note: str = ""
    failures: list[str] = field(default_factory=list)
    next_item: str = ""  # the one to blame for a crash or a hang


class QualifyStep:
    first_turn = math.inf  # seconds, after which a step that can resume lets the later ones go first
    needs: tuple[StageName, ...] = ()

    def __init__(self, name: str, stage: StageName, setting: Setting) -> None:
        self.name, self.stage, self.setting = name, stage, setting
        self.log = setting.folder / "logs" / f"{name}.log"

    def obstacle(self) -> str:
        """Why it cannot run here, if it cannot."""
        return ""

    def commands(self, set_aside: Collection[str], seconds: float) -> list[Command]:
        """What does the rest of the work, side by side. They will be stopped after `seconds`."""
        raise NotImplementedError

    def inspect(self, set_aside: Collection[str]) -> Finding:
        """Also called while the commands run."""
        raise NotImplementedError

    def forget(self) -> None:
        """Makes the next commands try again what failed."""
        for log in self.logs():
            log.unlink()

    def logs(self) -> list[Path]:
        return sorted([*self.log.parent.glob(self.log.name), *self.log.parent.glob(f"{self.name}.*.log")])

    def output(self) -> str:
        return "".join(map(text_of, self.logs()))

    def last_words(self) -> str:
        lines = self.output().rpartition("\n$ ")[2].splitlines()[1:]
        return next((line.strip()[:300] for line in reversed(lines) if line.strip()), "it printed nothing")


def text_of(log: Path) -> str:
    return read_log(log).decode(errors="replace") if log.exists() else ""
