"""Compiles configs side by side, and estimates each one's cost from what a few of its blocks do on the emulator.

The emulator is called directly, not as Triton's driver, so this also works in a process that uses a real GPU.
"""

import ctypes
import math
import struct
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Future
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..codegen import Config, Kernel, generate
from ..codegen.occupancy import FULL_CARD, MULTIPROCESSORS
from ..emulator import KernelFault, launch, sass
from ..maps import Transfer
from ..runtime.compiler import compile_kernel
from ..runtime.launch import ALIGNMENT
from . import workers
from .search import Screening

_SAMPLE = 64  # blocks

# A rough model of an H100, in bytes of a plain copy that take as long. It only has to put configs in order.
_LAUNCH = 6e6
_PER_CACHE_BYTE = 0.15
_PER_REQUEST = 32
_PER_INSTRUCTION = 16 / 158

_emulating = threading.Lock()  # threads would only fight over the GIL, which the compiler releases


def screen(
    transfer: Transfer, configs: Sequence[Config], target: Any, meanwhile: Callable[[], object] = tuple
) -> list[Screening]:
    """Also leaves each kernel in Triton's disk cache, where loading it will look."""
    with workers.started(partial(_screen, transfer, target), configs) as futures:
        meanwhile()
        return [_awaited(future) for future in futures]


def _awaited(future: Future[Screening]) -> Screening:
    try:
        return future.result()
    except BrokenExecutor:
        return Screening(error="a compiler process died")


def _screen(transfer: Transfer, target: Any, config: Config) -> Screening:
    try:
        program = generate(transfer, config)
        compiled = [compile_kernel(kernel, target) for kernel in program.kernels]
    except Exception as error:
        return Screening(error=brief(error))
    if target.backend != "cuda":
        return Screening(uncounted="the emulator runs only NVIDIA's code")
    spills = 0
    try:
        files = [{Path(name).suffix: path for name, path in each.metadata_group.items()} for each in compiled]
        spills = sum(sass.resources(each[".cubin"])[1] for each in files)
        read, written = transfer.src_span[1] * transfer.itemsize, transfer.dst_end * transfer.itemsize
        sizes = [read, *([program.scratch_bytes] if program.scratch_bytes else []), written]
        buffers = [torch.empty(size + ALIGNMENT, dtype=torch.uint8, device="cpu") for size in sizes]  # mostly untouched
        launches = [_count(k, compiled[i], files[i], buffers[i : i + 2]) for i, k in enumerate(program.kernels)]
        return Screening(_estimate(transfer, launches), spills)
    except KernelFault as error:  # on a GPU it would bring down the context
        return Screening(error=brief(error))
    except Exception as error:  # the emulator may not know a newer GPU's instructions, but that GPU can still time it
        return Screening(spills=spills, uncounted=brief(error))


def _count(kernel: Kernel, compiled: Any, files: dict[str, str], buffers: list[torch.Tensor]) -> launch.Launch:
    numbers = [p.value for p in kernel.parameters[len(kernel.pointers) :] if p.name not in kernel.constants]
    values = [*(buffer.data_ptr() for buffer in buffers), *numbers]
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
            + _PER_INSTRUCTION * _instructions(each)
        )
        total += _LAUNCH + work / min(1, blocks / MULTIPROCESSORS, blocks * each.threads / FULL_CARD)
    return float(f"{total / (_LAUNCH + ideal * (1 + _PER_CACHE_BYTE + _PER_REQUEST / 512)):.4g}")


def _instructions(counted: launch.Launch) -> float:
    """About `Launch.instructions`, which needs the disassembler, and that takes longer to start than most compiles.

    Here every PTX instruction becomes an equal share of the binary's code, which overstates loops by up to a half.
    """
    elf = Path(counted.files[".cubin"]).read_bytes()
    (table,), (step, sections) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<HH", elf, 0x3A)
    headers = (struct.unpack_from("<8xQ8xQQ", elf, table + i * step) for i in range(sections))
    code = b"".join(elf[start : start + size] for flags, start, size in headers if flags & 4)  # executable
    padding = code[-16:]
    while code.endswith(padding):
        code = code[:-16]
    return 32 * float(counted.issued.mean()) * len(code) / 16


def brief(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {' '.join(lines[:2])}"[:300]
