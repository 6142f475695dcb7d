"""What it takes to time CUDA graphs and compiled code. Checked on torch 2.11 and 2.14."""

import contextlib
import importlib

import torch


def release_capture_pool(device_index: int, pool: tuple[int, int]) -> None:
    """Takes the allocator out of capture mode after an invalid capture. Raises if torch has done that itself."""
    torch._C._cuda_endAllocateToPool(device_index, pool)
    torch._C._cuda_releasePool(device_index, pool)


def reusable_backward() -> contextlib.AbstractContextManager:
    """A compiled backward pass that takes over its saved buffers refuses to run twice."""
    return importlib.import_module("torch._functorch.config").patch(donated_buffer=False)
