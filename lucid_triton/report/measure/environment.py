"""What a run was made on and with."""

import contextlib
import functools
import importlib.metadata
import os
import platform
import re
import subprocess
from pathlib import Path

import torch

from ...base import card, settings, sources, units
from ...base.gpus import H100, Gpu
from ...runner import DeviceName

_PEERS = ("cupy", "flag_gems")
_CLOCKS = {
    "clocks.sm": "SM clock",
    "clocks.max.sm": "highest SM clock",
    "clocks.mem": "memory clock",
    "temperature.gpu": "temperature",
    "power.limit": "power limit",
}


def hardware(device: DeviceName, emulated: Gpu = H100) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    if device == "emulated":
        return f"emulated {emulated.name} (sm_90)"
    return f"{_processor()}, {torch.get_num_threads()} threads"


def environment(device: DeviceName) -> dict[str, str]:
    found = {"commit": _commit(), "source digest": sources.digest(), "Python": platform.python_version()}
    found["torch"] = str(torch.__version__)
    for distribution in importlib.metadata.distributions():
        name = (distribution.metadata["Name"] or "").lower().replace("-", "_")
        if name in ("triton", "numpy") or name.startswith(_PEERS):
            found.setdefault(name, distribution.version)
    found["host"] = f"{_processor()}, {os.cpu_count()} cores, {platform.system()} {platform.machine()}"
    if device == "cuda":
        gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
        memory = f"{units.size(gpu.total_memory)} of memory, {units.size(gpu.L2_cache_size)} of L2"
        found["GPU"] = f"sm_{gpu.major}{gpu.minor}, {gpu.multi_processor_count} SMs, {memory}"
        found |= {name: "not installed" for name in _PEERS if not any(key.startswith(name) for key in found)}
        found |= {"CUDA": str(torch.version.cuda)} | _ask_gpu({"driver_version": "driver"})
    if device != "cpu":
        found["tuning tables"] = "on" if settings.tuning_enabled() else "off"
        found |= {"TRITON_INTERPRET": value} if (value := os.environ.get("TRITON_INTERPRET")) else {}
    return found


def conditions(device: DeviceName) -> dict[str, str]:
    """What drifts during a run, and shows a throttled GPU or a busy machine."""
    found = _ask_gpu(_CLOCKS) if device == "cuda" else {}
    return found | ({"load average": f"{os.getloadavg()[0]:.1f}"} if hasattr(os, "getloadavg") else {})


def _ask_gpu(labels: dict[str, str]) -> dict[str, str]:
    if not (uuid := _gpu_uuid()):
        return {}
    answer = _output("nvidia-smi", f"--id=GPU-{uuid}", f"--query-gpu={','.join(labels)}", "--format=csv,noheader")
    values = answer.split(", ") if answer else []
    return dict(zip(labels.values(), values if len(values) == len(labels) else ["unknown"] * len(labels), strict=True))


@functools.cache  # CUDA may answer nothing after a fault
def _gpu_uuid() -> str:
    """CUDA_VISIBLE_DEVICES renumbers devices for torch and not for nvidia-smi, which knows no emulated card."""
    return "" if card.is_emulated(torch.device("cuda")) else str(torch.cuda.get_device_properties().uuid)


def _output(*command: str) -> str:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=20).stdout.strip()
    return ""


def _processor() -> str:
    with contextlib.suppress(OSError):
        if name := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return name[1]
    return platform.processor() or platform.machine()


def _commit() -> str:
    git = ("git", "--no-optional-locks", "-C", str(sources.PACKAGE))
    if not (sources.PACKAGE.parent / ".git").exists() or not (commit := _output(*git, "rev-parse", "--short", "HEAD")):
        return "unknown: not run from a git checkout"
    return commit + (", with changes" if _output(*git, "status", "--porcelain", ".") else "")
