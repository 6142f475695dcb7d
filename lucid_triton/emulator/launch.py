"""One launch: runs its grid in batches and adds up what they did."""

import ctypes
import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..base.gpus import SECTOR
from . import latency, sass
from .machine import Machine
from .memory import GlobalMemory, KernelFault
from .parse import parse
from .storages import Storages

_REPLAYED = 96  # blocks


class LoadedKernel(NamedTuple):
    name: str
    files: dict[str, str]


@dataclass(frozen=True)
class Launch:
    """What one launch did. In a sampled launch the counts are scaled up to the whole grid."""

    name: str
    grid: tuple[int, ...]
    threads: int  # per block
    dram_bytes: float  # distinct sectors read, plus distinct sectors written
    cache_bytes: float  # sectors summed over requests
    loads: float  # warp-wide requests to global memory
    stores: float
    loaded_bytes: float
    stored_bytes: float
    load_widths: tuple[int, ...]  # bytes per thread of the global loads that ran, ascending
    store_widths: tuple[int, ...]
    issued: np.ndarray = field(repr=False, compare=False)  # warps that ran each PTX instruction
    files: dict[str, str] = field(repr=False)  # the compiler's outputs, by suffix
    profile: latency.BlockProfile | None = None  # what `latency.model` takes, if it was asked for
    unprofiled: str = ""  # why there is none although it was asked for
    unreplayed: str = ""  # likewise, why its SASS could not be held against its PTX

    @property
    def instructions(self) -> float:
        """Thread-level SASS instructions."""
        return 32 * float(self.issued @ sass.weights(self.files[".ptx"]))

    @property
    def registers(self) -> int:
        """Registers per thread."""
        return sass.resources(self.files[".cubin"])[0]

    @property
    def spills(self) -> int:
        """SASS instructions that read or write local memory."""
        return sass.spills(self.files[".cubin"])


def run(
    kernel: LoadedKernel,
    grid: tuple[int, ...],
    threads: int,
    shared_bytes: int,
    parameters: int,
    sample: int | None,
    counting: bool,
    profiling: bool = False,
    replaying: bool = False,
) -> Launch | None:
    """Run `kernel` on the arguments that CUDA's array of pointers at `parameters` leads to."""
    machine, total = _machine(kernel.files[".ptx"]), math.prod(grid)
    pointers = ctypes.cast(parameters, ctypes.POINTER(ctypes.c_void_p))
    sizes = machine.program.parameters.values()
    values = [int.from_bytes(ctypes.string_at(pointers[i], size), "little") for i, size in enumerate(sizes)]
    arguments, memory = np.array(values, np.uint64), GlobalMemory(Storages(values), counting)
    blocks = _spread(total, sample) if sample and sample < total else range(total)
    issued = np.zeros(len(machine.program.instructions), np.int64) if counting else None
    machine.run(arguments, memory, blocks, grid, threads, shared_bytes, issued)
    if issued is None:
        return None
    profile, unprofiled, unreplayed = None, "", ""
    start = sass.Start(
        sass.function(kernel.files[".cubin"]), grid, (threads, 1, 1), shared_bytes, _packed(values, sizes)
    )
    if replaying:
        try:
            sass.replay(start, np.array(blocks)[_spread(len(blocks), min(len(blocks), _REPLAYED))], memory)
        except NotImplementedError as error:
            unreplayed = str(error)
    if profiling:
        try:
            profile = latency.profile(start, memory)
        except (NotImplementedError, KernelFault) as error:  # only a replay runs enough to blame the assembler
            unprofiled = str(error)
    scale, loads, stores = total / len(blocks), memory.loads, memory.stores
    return Launch(
        name=kernel.name,
        grid=grid,
        threads=threads,
        dram_bytes=scale * (loads.distinct_bytes() + stores.distinct_bytes()),
        cache_bytes=scale * (SECTOR * (loads.sector_hits + stores.sector_hits)),
        loads=scale * loads.requests,
        stores=scale * stores.requests,
        loaded_bytes=scale * loads.bytes,
        stored_bytes=scale * stores.bytes,
        load_widths=tuple(sorted(loads.widths)),
        store_widths=tuple(sorted(stores.widths)),
        issued=scale * issued,
        files=kernel.files,
        profile=profile,
        unprofiled=unprofiled,
        unreplayed=unreplayed,
    )


def _packed(values: Iterable[int], sizes: Iterable[int]) -> bytes:
    """The arguments as they lie in the constant bank, each aligned to its size."""
    packed = b""
    for value, size in zip(values, sizes, strict=True):
        packed += bytes(-len(packed) % size) + value.to_bytes(size, "little")
    return packed


@functools.lru_cache(maxsize=256)
def _machine(ptx_file: str) -> Machine:
    return Machine(parse(Path(ptx_file).read_text()))


def _spread(total: int, count: int) -> np.ndarray:
    """One block from each of `count` equal stretches of the grid."""
    edges = np.linspace(0, total, count + 1).astype(np.int64)
    return np.unique(np.r_[0, np.random.default_rng(0).integers(edges[:-1], edges[1:])[1:-1], total - 1])
