"""Builds and loads `gate.cpp`, which uses the C++ side of torch's dispatcher. Checked on torch 2.11 and 2.16."""

import atexit
import ctypes
import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from ctypes import c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint, c_void_p, py_object
from pathlib import Path
from typing import Any

import torch

from ...base.libraries import built_library
from .. import dispatcher
from ..launcher import BareLaunch, driver_launch

_SOURCES = [Path(__file__).with_name(name) for name in ("gate.cpp", "calls.h", "python.h", "records.h", "sizes.h")]
_FUNCTIONS: dict[str, tuple[Any, ...]] = {  # the result's type, then those of the arguments
    "guards": (c_bool, c_char_p, c_char_p),
    "guard": (None, c_char_p, c_char_p, c_char_p, c_int, py_object),
    "set_limits": (None, c_double, c_double, py_object),
    "set_waits": (None, c_double, c_int64),
    "set_skipped": (None, c_char_p, c_bool),
    "forget": (None,),
    "calls_kept": (c_size_t,),
    "epoch_of": (c_int64, py_object),
    "is_asking": (c_bool,),
    "add_launch": (None, c_void_p, c_void_p, *[c_uint] * 5, ctypes.POINTER(c_int64), c_size_t, c_size_t),
    "set_verdict": (None, c_int, c_int64, c_int64),
}
_LEAVE, _LEAVE_WHOLE, _LAUNCH = 1, 2, 3  # as in records.h


class Gate:
    """It starts closed. Raises `OSError` if it cannot be built, which takes seconds, once for each version of torch.

    What it guards stays guarded until the process ends, so a new `Gate` takes over from any earlier one. That may be
    one whose set-up was interrupted, or one from before the package was imported afresh.
    """

    def __init__(self) -> None:
        self._code = ctypes.PyDLL(str(_built()))
        for name, (result, *arguments) in _FUNCTIONS.items():
            function = getattr(self._code, name)
            function.restype, function.argtypes = result, arguments
        self._kernels = torch.library.Library("aten", "IMPL")
        self._is_retired = False
        atexit.register(self._close_for_good)  # before torch removes the Python kernels; it also keeps `self` alive
        owner: Any = py_object.in_dll(self._code, "owner")
        if owner:
            owner.value.retire()
        owner.value = self

    def may_guard(self, name: str, key: str) -> bool:
        """Whether that would displace no other library's kernel."""
        return dispatcher.is_free(name, key) or bool(self._code.guards(name.encode(), key.encode()))

    def guard(self, name: str, keys: list[str], kernel: dispatcher.Kernel, size: int, counted_as: str) -> None:
        """Stands in for `kernel` under these keys, which are all autograd's or none."""
        # No tensor carries these two keys, so a kernel under one runs only when the gate adds the key to a call.
        behind = "TESTING_ONLY_GenericWrapper" if keys[0] in dispatcher.AUTOGRAD_KEYS else "TESTING_ONLY_GenericMode"
        self._kernels.impl(name, kernel, behind, with_keyset=True, allow_override=True)
        for key in keys:
            self._code.guard(name.encode(), key.encode(), behind.encode(), size, counted_as)

    def set_limits(self, min_bytes: Mapping[str, float], counters: Sequence[Counter[str]]) -> None:
        """Takes the least bytes of a call that may be taken, by device type, and where to count the gate's launches."""
        if not self._is_retired:
            self._code.set_limits(min_bytes["cpu"], min_bytes["cuda"], tuple(counters))

    def close(self) -> None:
        self.set_limits({"cpu": math.inf, "cuda": math.inf}, ())

    def set_rules(self, at_once_bytes: int, waits: int, skipped: Mapping[str, bool]) -> None:
        """A call under `at_once_bytes` goes to torch `waits` times before it is sent. Every record is dropped."""
        if self._is_retired:
            return
        self._code.set_waits(at_once_bytes, waits)
        for name, is_skipped in skipped.items():
            self._code.set_skipped(name.encode(), is_skipped)
        self._code.forget()

    def calls_kept(self) -> int:
        return self._code.calls_kept()

    def epoch_of(self, watched: Sequence[tuple[object, str | bytes, object]]) -> int:
        """Its records are used only while each holder has that value under that name. Other watches end it.

        A dictionary is asked for an item, which is None if it is missing, and any other holder for an attribute.
        """
        return self._code.epoch_of(tuple((*each, isinstance(each[0], dict)) for each in watched))

    def is_asking(self) -> bool:
        """Whether the call that this thread's kernel has in hand can get a record, from `leave` or `launch`."""
        return self._code.is_asking()

    def leave(self, whole: bool, epoch: int = 0) -> None:
        """Without an epoch the record always holds. `whole` also leaves the moves that torch makes inside the call."""
        self._code.set_verdict(_LEAVE_WHOLE if whole else _LEAVE, epoch, 0)

    def launch(self, launches: Sequence[BareLaunch], scratch_bytes: int, epoch: int) -> None:
        """A launch's buffers are numbered as the call's tensors, then its new result, then the scratch."""
        for (function, threads, shared_bytes), grid, buffers, numbers in launches:
            count = len(buffers) + len(numbers)
            values = (c_int64 * count)(*buffers, *numbers)
            self._code.add_launch(driver_launch(), function, *grid, threads, shared_bytes, values, len(buffers), count)
        self._code.set_verdict(_LAUNCH, epoch, scratch_bytes)

    def retire(self) -> None:
        """Makes room for another's kernels."""
        self._close_for_good()
        self._kernels._destroy()

    def _close_for_good(self) -> None:
        self.close()
        self._is_retired = True


def folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return Path(os.environ.get("TORCH_EXTENSIONS_DIR") or cache / "torch_extensions", "lucid_triton")


def _built() -> Path:
    root, abi = Path(torch.__file__).parent, int(torch.compiled_with_cxx11_abi())
    flags = ["-O2", "-DNDEBUG", f"-D_GLIBCXX_USE_CXX11_ABI={abi}"]
    flags += [f"-I{root / 'include'}", f"-L{root / 'lib'}", "-ltorch_cpu", "-lc10"]
    return built_library("gate", _SOURCES, flags, folder(), f"{torch.__version__} {torch.version.git_version}")
