"""Jobs that go well, or badly in each way that there is."""

import os
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import torch

import lucid_triton as lucid
from lucid_triton.codegen import generate, heuristic
from lucid_triton.engine import plans
from lucid_triton.runtime import launch
from lucid_triton.runtime.faults import DeviceLost


@dataclass(frozen=True)
class Shell:
    """Runs a script, and gives the number of its process. In the script, that is `$PPID`."""

    name: str
    script: str = "true"

    def run(self, device):
        subprocess.run(["sh", "-c", self.script], check=True)
        return os.getpid()


@dataclass(frozen=True)
class Lingering:
    """Locks a file, and leaves a thread that keeps its process from ending."""

    lock: Path
    name: str = "lingering"

    def run(self, device):
        import fcntl

        fcntl.flock(os.open(self.lock, os.O_CREAT), fcntl.LOCK_EX)
        threading.Thread(target=time.sleep, args=(600,)).start()
        raise DeviceLost("a config", "a fault")


def fault(*_):
    """Launches a kernel that reads far outside its tensor. As on any GPU, only a later call finds out."""
    x = torch.ones(2, 8, device="cuda")
    plan = plans.planned(lambda: lucid.flip(torch.empty_strided((2, 8), (1 << 40, 1), device="meta"), 1))
    program = generate(plan.task.transfer, heuristic(plan.task.transfer))
    launch.launcher(program, x.device)(program.sizes, x, torch.empty_like(x))
    return 1.0
