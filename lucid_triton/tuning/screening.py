"""Compiles configs side by side, and estimates each one's cost from what a few of its blocks do on the emulator.

The emulator is called directly, not as Triton's driver, so this also works in a process that uses a real GPU.
"""

import ctypes
import math
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..codegen import Config, Kernel, generate
from ..codegen.occupancy import FULL_CARD
from ..emulator import launch
from ..maps import Transfer
from ..runtime.compiler import compile_kernel
from ..runtime.launch import ALIGNMENT
from .search import Screening

_SAMPLE = 64  # blocks

# A rough model of an H100, in bytes of a plain copy that take as long. It only has to put configs in order.
_LAUNCH = 6e6
_PER_CACHE_BYTE = 0.15
_PER_REQUEST = 32
_PER_INSTRUCTION = 16 / 158
_SMS = 132

_emulating = threading.Lock()  # threads would only fight over the GIL, which the compiler releases


def screen(transfer: Transfer, configs: Sequence[Config], capability: int) -> list[Screening]:
    """Also leaves each kernel in Triton's disk cache, where loading it will look."""
    cores = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    pool = ThreadPoolExecutor(max(1, cores))
    try:
        return list(pool.map(partial(_screen, transfer, capability), configs))
    finally:
        pool.shutdown(cancel_futures=True)


def _screen(transfer: Transfer, capability: int, config: Config) -> Screening:
    try:
        program = generate(transfer, config)
        compiled = [compile_kernel(kernel, capability) for kernel in program.kernels]
    except Exception as error:
        return Screening(error=brief(error))
    try:
        read, written = transfer.src_span[1] * transfer.itemsize, transfer.dst_end * transfer.itemsize
        sizes = [read, *([program.scratch_bytes] if program.scratch_bytes else []), written]
        buffers = [torch.empty(size + ALIGNMENT, dtype=torch.uint8, device="cpu") for size in sizes]  # mostly untouched
        launches = [
            _count(*pair, buffers[i : i + 2]) for i, pair in enumerate(zip(program.kernels, compiled, strict=True))
        ]
        return Screening(_estimate(transfer, launches), sum(each.spills for each in launches))
    except Exception as error:  # the emulator may not know a newer GPU's instructions, but that GPU can still time it
        return Screening(uncounted=brief(error))


def _count(kernel: Kernel, compiled: Any, buffers: list[torch.Tensor]) -> launch.Launch:
    files = {Path(name).suffix: path for name, path in compiled.metadata_group.items()}
    values = [*(buffer.data_ptr() for buffer in buffers), *(() if kernel.exact else kernel.numbers)]
    slots = (ctypes.c_uint64 * (len(values) + 2))(*values)  # Triton adds two scratch pointers, which stay null
    pointers = (ctypes.c_void_p * len(slots))(*(ctypes.addressof(slots) + 8 * i for i in range(len(slots))))
    shape = kernel.grid, 32 * kernel.warps, compiled.metadata.shared
    with _emulating:
        counted = launch.run(launch.Kernel(kernel.name, files), *shape, ctypes.addressof(pointers), _SAMPLE, True)
    assert counted
    return counted


def _estimate(transfer: Transfer, launches: Sequence[launch.Launch]) -> float:
    """The cost over that of one launch which copies as many bytes. Too few threads leave the card partly idle."""
    read = min(transfer.src_span[1] - transfer.src_span[0], transfer.size * transfer.most_terms)
    ideal = (read + transfer.size) * transfer.itemsize
    total = 0.0
    for each in launches:
        blocks = math.prod(each.grid)
        work = (
            (ideal if each is launches[0] else each.dram_bytes)
            + _PER_CACHE_BYTE * each.cache_bytes
            + _PER_REQUEST * (each.loads + each.stores)
            + _PER_INSTRUCTION * each.instructions
        )
        total += _LAUNCH + work / min(1, blocks / _SMS, blocks * each.threads / FULL_CARD)
    return float(f"{total / (_LAUNCH + ideal * (1 + _PER_CACHE_BYTE + _PER_REQUEST / 512)):.4g}")


def brief(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {' '.join(lines[:2])}"[:300]
