"""Triton's real CUDA driver and launcher, built against `driver.c` in place of NVIDIA's library."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from triton.backends.nvidia import driver as nvidia
from triton.runtime.build import compile_module_from_src

from ..runtime.toolchain import c_compiler


class State(ctypes.Structure):
    """What every C module shares with Python."""

    _fields_ = (
        ("launch", ctypes.py_object),
        ("idle", ctypes.c_int),
        ("capability", ctypes.c_int),
        ("handles", ctypes.c_uint64),
    )


def create(state: State) -> Any:
    """A Triton driver whose launches call `state.launch`.

    torch may load the real libcuda.so.1 at any moment, even with every GPU hidden, and a stand-in of the same
    name would either lose to it or be handed to torch. So the stand-in is compiled into Triton's modules, which
    Triton caches under their changed source. No library, folder or environment variable is left behind.
    """
    _require_unused_gpu()
    c_compiler()
    build = _builder(state)
    nvidia.library_dirs = list
    nvidia.compile_module_from_src = lambda src, name, **_: build(src, name)
    nvidia.compile_module_from_file = lambda src_path, name, **_: build(Path(src_path).read_text(), name)
    driver = nvidia.CudaDriver()
    driver.emulated = True
    driver.get_current_device = lambda: 0
    driver.set_current_device = lambda index: None
    driver.get_current_stream = lambda index=0: 0
    driver.get_device_capability = lambda index=0: divmod(state.capability, 10)
    driver.get_active_torch_device = lambda: torch.device("cpu")
    nvidia.emulated_driver = driver
    return driver


def created() -> Any:
    """The driver that `create` gave, or None. Triton's module holds it, so a later import of this one finds it too."""
    return getattr(nvidia, "emulated_driver", None)


def _builder(state: State) -> Callable[[str, str], ModuleType]:
    stand_in = Path(__file__).with_name("driver.c").read_text()

    def build(source: str, name: str) -> ModuleType:
        module = compile_module_from_src(src=stand_in + source, name=name, include_dirs=nvidia.include_dirs)
        ctypes.CDLL(module.__file__).emulator_attach(ctypes.byref(state))
        return module

    return build


def _require_unused_gpu() -> None:
    if torch.cuda.is_initialized() or hasattr(getattr(nvidia.CudaUtils, "instance", None), "load_binary"):
        raise RuntimeError(
            "this process already uses the real CUDA driver (libcuda), so the emulator cannot replace it: "
            "run it in a fresh process, with CUDA_VISIBLE_DEVICES set to an empty string"
        )
