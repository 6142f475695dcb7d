"""Lets a thread load a kernel while a CUDA graph is being captured. Checked on torch 2.11 and 2.16.

torch's allocator uses the same call of the CUDA runtime to get memory during a capture, but Python has no name for it.
"""

import contextlib
import ctypes
from collections.abc import Iterator

import torch

_RELAXED = 2  # cudaStreamCaptureModeRelaxed


@contextlib.contextmanager
def relaxed_capture() -> Iterator[None]:
    """Inside, this thread may make calls that a capture would otherwise refuse, and that are no part of the graph."""
    linked = ctypes.CDLL(None)  # torch loads the runtime with its names in view of the whole process
    exchange = linked[f"{'hip' if torch.version.hip else 'cuda'}ThreadExchangeStreamCaptureMode"]
    mode = ctypes.c_int(_RELAXED)
    exchange(ctypes.byref(mode))
    try:
        yield
    finally:
        exchange(ctypes.byref(mode))
