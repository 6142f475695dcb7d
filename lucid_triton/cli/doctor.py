"""`lucid-triton doctor`"""

import importlib.metadata
import importlib.util
import os
import platform
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import typer

from .. import __version__
from ..base import settings
from ..configs import store
from ..runtime.toolchain import c_compiler
from .options import activate

_PREFIXES = ("LUCID_TRITON_", "TRITON_", "CUDA_VISIBLE_DEVICES")


def doctor() -> None:
    """Print versions, devices and cache state for a bug report. Exits 1 if something needs mending."""
    facts: dict[str, Callable[[], str]] = {
        "lucid_triton": lambda: f"{__version__} in {Path(__file__).parents[1]}",
        "Python": lambda: f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "torch": lambda: f"{torch.__version__}, CUDA {torch.version.cuda or 'not built in'}",
        "Triton": _triton,
        "NumPy": lambda: importlib.metadata.version("numpy"),
        "C compiler": c_compiler if sys.platform == "linux" else lambda: "not needed without Triton",
        "devices": lambda: "; ".join(_devices()) or "no CUDA device",
        "environment": lambda: " ".join(f"{k}={v}" for k, v in os.environ.items() if k.startswith(_PREFIXES)) or "-",
        "settings": lambda: f"backend {settings.backend()}, tuning {'on' if settings.tuning_enabled() else 'off'}",
        "cache": _cache,
        "tuned entries": _entries,
        "shipped tables": lambda: ", ".join(sorted(path.name for path in store.SHIPPED.glob("*.json"))) or "none",
        "test call": _test_call,
    }
    healthy = True
    for label, find in facts.items():
        try:
            text = find()
        except Exception as error:  # a report on a broken machine must reach its last line
            healthy, text = False, typer.style(f"PROBLEM: {error}", fg="red")
        typer.echo(f"{label:15}{text}")
    raise typer.Exit(0 if healthy else 1)


def _triton() -> str:
    try:
        import triton
    except ImportError:
        return "not installed, so only the CPU path runs"
    return str(triton.__version__)


def _devices() -> Iterator[str]:
    for index in range(torch.cuda.device_count()):
        gpu = torch.cuda.get_device_properties(index)
        memory = f"{gpu.total_memory / 2**30:.0f} GiB"
        yield f"cuda:{index} {gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.multi_processor_count} SMs, {memory}"


def _cache() -> str:
    folder = settings.cache_folder()
    try:
        store.require_writable(folder)
    except OSError as error:
        return f"{folder}, which cannot be written ({error.strerror}); ops still run"
    return f"{folder}, writable, {len(list(folder.glob('source/*.py')))} generated kernels"


def _entries() -> str:
    counts = Counter(f"{entry.basis} on {entry.gpu}" for entry in store.everything())
    return "; ".join(f"{count} {kind}" for kind, count in counts.items()) or "none"


def _test_call() -> str:
    from ..api.functions import pad

    try:
        device = activate("auto" if importlib.util.find_spec("triton") else "cpu")
    except typer.Exit:
        raise RuntimeError("the kernels cannot run here") from None
    result = pad(torch.tensor([1, 2, 3], device=device.torch), (1, 2), "reflect").tolist()
    if result != [2, 1, 2, 3, 2, 1]:
        raise RuntimeError(f"a reflect pad of [1, 2, 3] by (1, 2) gave {result}")
    return f"right, on device {device.kind}"
