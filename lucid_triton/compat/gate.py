"""Builds and loads `gate.cpp`, which uses the C++ side of torch's dispatcher. Checked on torch 2.11 and 2.16."""

import atexit
import ctypes
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ..base.libraries import built_library
from . import dispatcher

_SOURCE = Path(__file__).with_suffix(".cpp")


class Gate:
    """It starts closed. Raises `OSError` if it cannot be built, which takes seconds, once for each version of torch.

    What it guards stays guarded until the process ends, so a new `Gate` takes over from any earlier one. That may be
    one whose set-up was interrupted, or one from before the package was imported afresh.
    """

    def __init__(self) -> None:
        self._code = ctypes.CDLL(str(_built()))
        self._code.guards.restype = ctypes.c_bool
        self._code.configure.argtypes = ctypes.c_double, ctypes.c_double
        self._kernels = torch.library.Library("aten", "IMPL")
        self._is_retired = False
        atexit.register(self._close_for_good)  # before torch removes the Python kernels; it also keeps `self` alive
        owner: Any = ctypes.py_object.in_dll(self._code, "owner")
        if owner:
            owner.value.retire()
        owner.value = self

    def may_guard(self, name: str, key: str) -> bool:
        """Whether that would displace no other library's kernel."""
        return dispatcher.is_free(name, key) or bool(self._code.guards(name.encode(), key.encode()))

    def guard(self, name: str, keys: list[str], kernel: dispatcher.Kernel, size: int) -> None:
        """Stands in for `kernel` under these keys, which are all autograd's or none."""
        # No tensor carries these two keys, so a kernel under one runs only when the gate adds the key to a call.
        behind = "TESTING_ONLY_GenericWrapper" if keys[0] in dispatcher.AUTOGRAD_KEYS else "TESTING_ONLY_GenericMode"
        self._kernels.impl(name, kernel, behind, with_keyset=True, allow_override=True)
        for key in keys:
            self._code.guard(name.encode(), key.encode(), behind.encode(), size)

    def configure(self, min_bytes: Mapping[str, float]) -> None:
        """Takes the least bytes to send to Python, by device type."""
        if not self._is_retired:
            self._code.configure(min_bytes["cpu"], min_bytes["cuda"])

    def retire(self) -> None:
        """Makes room for another's kernels."""
        self._close_for_good()
        self._kernels._destroy()

    def _close_for_good(self) -> None:
        self.configure({"cpu": math.inf, "cuda": math.inf})
        self._is_retired = True


def folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return Path(os.environ.get("TORCH_EXTENSIONS_DIR") or cache / "torch_extensions", "lucid_triton")


def _built() -> Path:
    root, abi = Path(torch.__file__).parent, int(torch.compiled_with_cxx11_abi())
    flags = ["-O1", "-DNDEBUG", f"-D_GLIBCXX_USE_CXX11_ABI={abi}"]
    flags += [f"-I{root / 'include'}", f"-L{root / 'lib'}", "-ltorch_cpu", "-lc10"]
    return built_library("gate", [_SOURCE], flags, folder(), f"{torch.__version__} {torch.version.git_version}")
