"""The environment variables that put a process, and those that it starts, on the card."""

import os
import tempfile
from pathlib import Path

from ...base.host import memory_bytes
from . import build

MOST_GPUS = 16  # as in native/card.h

_CACHE_NAME = "emulated_card"
_DRY_BYTES = 80 << 30
_STARTUP = Path(__file__).parents[2] / "compat" / "card_startup.py"


def environment(gpus: int = 1, dry: bool = False, small_values: bool = False) -> dict[str, str]:
    """This process's environment, changed so that torch finds `gpus` emulated cards. They are built on first use.

    A `dry` card computes nothing and touches no memory. With `small_values` it still computes integer, bool and small
    tensors, which makes each of torch's operators dearer for the host. An `OSError` names what the machine lacks.
    """
    runtime = build.runtime()
    if any(separator in str(runtime) for separator in ":;"):
        raise OSError(f"the loader cannot search {runtime.parent}; set TORCH_EXTENSIONS_DIR to a path without : or ;")
    has_values = small_values or not dry
    if has_values:
        build.operators()  # now, so that a failure comes before the command starts
    variables = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    others = [entry for entry in variables.get("LD_PRELOAD", "").split(":") if entry != runtime.name]
    return variables | {
        # The library goes by its bare name, as LD_PRELOAD cannot hold a path with a space.
        "LD_PRELOAD": os.pathsep.join(filter(None, [runtime.name, *others])),
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(runtime.parent), variables.get("LD_LIBRARY_PATH")])),
        "TRITON_LIBCUDA_PATH": str(runtime.parent),
        "TORCH_DISABLE_NATIVE_JIT": "1",  # torch's own Triton kernels need instructions that the emulator lacks
        "TORCHINDUCTOR_CACHE_DIR": str(_compiler_cache()),
        "LUCID_TRITON_CARD_STARTUP": str(_STARTUP),
        "LUCID_TRITON_CARD_GPUS": str(gpus),
        "LUCID_TRITON_CARD_DRY": str(int(dry)),
        "LUCID_TRITON_CARD_VALUES": str(int(has_values)),
        "LUCID_TRITON_CARD_BYTES": str(_DRY_BYTES if dry else min(_DRY_BYTES, int(memory_bytes()) // 2)),
    }


def _compiler_cache() -> Path:
    """`torch.compile` would hand the choices that it makes by the card's clock to a real H100."""
    usual = os.environ.get("TORCHINDUCTOR_CACHE_DIR") or Path(tempfile.gettempdir(), f"torchinductor_{os.getuid()}")
    return Path(usual) if Path(usual).name == _CACHE_NAME else Path(usual, _CACHE_NAME)
