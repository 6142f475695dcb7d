"""Jobs that go well, or badly in each way that there is."""

import os
import subprocess
from dataclasses import dataclass

import torch

import lucid_triton as lucid
from lucid_triton.codegen import generate, heuristic
from lucid_triton.engine import plans
from lucid_triton.runtime import launch


@dataclass(frozen=True)
class Shell:
    """Runs a script, and gives the number of its process. In the script, that is `$PPID`."""

    name: str
    script: str = "true"

    def run(self, device):
        subprocess.run(["sh", "-c", self.script], check=True)
        return os.getpid()


def fault(*_):
    """Launches a kernel that reads far outside its tensor. As on any GPU, only a later call finds out."""
    x = torch.ones(2, 8, device="cuda")
    plan = plans.planned(lambda: lucid.flip(torch.empty_strided((2, 8), (1 << 40, 1), device="meta"), 1))
    program = generate(plan.task.transfer, heuristic(plan.task.transfer))
    launch.launcher(program, x.device)(program.sizes, x, torch.empty_like(x))
    return 1.0
