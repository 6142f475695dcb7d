"""Runs Triton's kernels on the PTX emulator, in the card's memory. The card calls `load` and `run`."""

import contextlib
import ctypes
import functools
import gc
import itertools
import math
import traceback
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...base.locks import Lock
from ...compat.frames import never_compiled
from ..machine import Machine
from ..memory import GlobalMemory
from ..parse import PtxProgram, parse
from .library import HOST_OFFSET, Load, Run, allocation

_programs: dict[int, PtxProgram] = {}
_one_kernel_at_a_time = Lock()
_numbers = itertools.count()
_faults: list[ctypes.Array[ctypes.c_char]] = []  # the card reads their text after `run` has returned


class Allocations:
    """As on a GPU, an access faults unless it lies in an allocation of the kernel's device.

    Under PYTORCH_NO_CUDA_MEMORY_CACHING=1 each tensor is an allocation of its own, so the bounds are exact.
    """

    host_offset = HOST_OFFSET

    def __init__(self, device: int) -> None:
        self._device, self.description = device, f"the memory of cuda:{device}"
        self._found: list[range] = []

    @property
    def starts(self) -> list[int]:
        return sorted(found.start for found in self._found)

    def holds(self, start: int, end: int) -> bool:
        return any(found.start <= start and end <= found.stop for found in self._found)

    def hold_each(self, addresses: np.ndarray, size: int) -> bool:
        while len(addresses):
            lowest = int(addresses.min())
            found = allocation(self._device, lowest)
            if lowest + size - 1 not in found:
                return False
            self._found = [found, *self._found[:7]]
            addresses = addresses[addresses + size > found.stop]
        return True


def _load(ptx: bytes, sizes: Any, count: Any) -> int:
    """Gives the program's number, and writes the sizes of its parameters."""
    try:
        program = parse(ptx.decode())
    except ValueError:
        return -1
    count[0] = len(program.parameters)
    for place, size in enumerate(program.parameters.values()):
        sizes[place] = size
    number = next(_numbers)
    _programs[number] = program
    return number


def _run(number: int, device: int, grid: Any, threads: int, shared_bytes: int, parameters: int) -> int | None:
    """Gives the address of a message if the kernel faulted. No exception can pass through the card."""
    try:
        with _no_collection():
            machine, sizes = _machine(number), tuple(grid.contents)
            arguments = np.frombuffer(ctypes.string_at(parameters, 8 * len(machine.program.parameters)), np.uint64)
            memory = GlobalMemory(Allocations(device), counting=False)
            machine.run(arguments, memory, range(math.prod(sizes)), sizes, threads, shared_bytes)
    except BaseException as error:
        _faults.append(ctypes.create_string_buffer("".join(traceback.format_exception_only(error)).strip().encode()))
        return ctypes.addressof(_faults[-1])
    return None


@functools.lru_cache(maxsize=256)
def _machine(number: int) -> Machine:
    return Machine(_programs[number])


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """A kernel may be running inside torch's allocator, which a freed tensor would enter again."""
    with _one_kernel_at_a_time:  # or the first to end would turn the collector on under another
        collects = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if collects:
                gc.enable()


load = Load(never_compiled(_load))  # it may be called under a frame that `torch.compile` is running
run = Run(_run)  # the card calls it in a thread of its own
