"""Builds and loads `gate.cpp`, which uses the C++ side of torch's dispatcher. Checked on torch 2.11 and 2.14."""

import atexit
import contextlib
import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

# No tensor carries these keys, so a kernel registered under one runs only when the gate adds it to a call.
_BEHIND = {True: "TESTING_ONLY_GenericWrapper", False: "TESTING_ONLY_GenericMode"}
_INTERPRETER = (
    "PyGILState_Ensure",
    "PyGILState_Release",
    "PyObject_CallNoArgs",
    "Py_DecRef",
    "PyErr_Fetch",
    "PyErr_Restore",
)
_SOURCE = Path(__file__).with_suffix(".cpp")


class Gate:
    """Raises `OSError` if it cannot be built. A build takes seconds, and is kept with torch's other extensions."""

    def __init__(self) -> None:
        self._code = _load()
        self._code.guard.restype = ctypes.c_bool
        self._code.configure.argtypes = ctypes.c_bool, *[ctypes.c_double] * 4
        functions = [ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p) for name in _INTERPRETER]
        self._code.use_interpreter((ctypes.c_void_p * len(functions))(*functions))
        self._counters: list[Callable[[], None]] = []
        self._kernels = torch.library.Library("aten", "IMPL")
        self._own = torch.library.Library("lucid_triton_gate", "DEF")
        self._own.define("raise_pending() -> ()")
        self._own.impl("raise_pending", ctypes.PYFUNCTYPE(None)(("raise_pending", self._code)), "CPU")
        atexit.register(self._code.configure, False, 0, 0, 0, 0)  # before torch removes the Python kernels

    def guard(
        self, name: str, keys: Sequence[str], kernel: Callable[..., Any], size: int, count: Callable[[], None] | None
    ) -> None:
        """Until the process ends, stands in for `kernel` under these keys, which are all autograd's or none.

        `count` is called after each of a counted operator's calls that the gate has kept from `kernel`.
        """
        behind = _BEHIND[keys[0].startswith("Autograd")]
        self._kernels.impl(name, kernel, behind, with_keyset=True)
        self._counters += [count] if count else []
        for key in keys:
            counter = ctypes.py_object(count) if count else None
            if not self._code.guard(name.encode(), key.encode(), behind.encode(), size, counter):
                warnings.warn(f"lucid_triton.torch.accelerate leaves {name} to this version of torch", stacklevel=2)

    def configure(self, is_open: bool, others: Mapping[str, float], counted: Mapping[str, float]) -> None:
        """Takes the least bytes to send to Python, by device type."""
        self._code.configure(is_open, others["cpu"], others["cuda"], counted["cpu"], counted["cuda"])


def folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return Path(os.environ.get("TORCH_EXTENSIONS_DIR") or cache / "torch_extensions", "lucid_triton")


def _load() -> ctypes.CDLL:
    build = f"{torch.__version__} {torch.version.git_version} {platform.machine()} {platform.libc_ver()}"
    digest = hashlib.sha256(_SOURCE.read_bytes() + build.encode()).hexdigest()[:16]
    kept = folder() / f"gate_{digest}.so"
    with contextlib.suppress(OSError):  # missing or damaged
        return ctypes.CDLL(str(kept))
    with contextlib.suppress(OSError):
        kept.parent.mkdir(parents=True, exist_ok=True)
    keeps = os.access(kept.parent, os.W_OK | os.X_OK)
    with tempfile.TemporaryDirectory(dir=kept.parent if keeps else None) as scratch:
        draft = Path(scratch, kept.name)
        _compile(draft)
        return ctypes.CDLL(str(draft.replace(kept) if keeps else draft))


def _compile(target: Path) -> None:
    root, abi = Path(torch.__file__).parent, int(torch.compiled_with_cxx11_abi())
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    flags = ["-std=c++2a", "-O1", "-shared", "-fPIC", "-DNDEBUG", f"-D_GLIBCXX_USE_CXX11_ABI={abi}"]
    paths = [f"-I{root / 'include'}", str(_SOURCE), f"-L{root / 'lib'}", "-ltorch_cpu", "-lc10", "-o", str(target)]
    done = subprocess.run([*compiler, *flags, *paths], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise OSError(f"{compiler[0]} exited with status {done.returncode}. {done.stderr[-500:]}".strip())
