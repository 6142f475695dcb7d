"""Plugs the emulator in under Triton's real CUDA driver and launcher."""

import contextlib
import ctypes
import functools
import gc
import inspect
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
import triton
from triton.backends.nvidia import driver as nvidia

from . import sass
from .machine import Batch
from .memory import GlobalMemory
from .parse import Program, parse

_LIBC = ctypes.CDLL(None)
_THREADS_PER_BATCH = 1 << 15
_Hook = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint64, ctypes.POINTER(ctypes.c_uint), ctypes.POINTER(ctypes.c_void_p))


@dataclass(frozen=True)
class Launch:
    """What one launch did. In a sampled launch the counts are scaled up to the whole grid."""

    name: str
    grid: tuple[int, ...]
    threads: int
    dram_bytes: float  # distinct sectors read, plus distinct sectors written
    cache_bytes: float  # sectors summed over requests
    loads: float  # warp-wide requests to global memory
    stores: float
    loaded_bytes: float
    stored_bytes: float
    issued: np.ndarray = field(repr=False)  # warps that ran each PTX instruction
    files: dict[str, str] = field(repr=False)  # the compiler's outputs, by suffix

    @property
    def instructions(self) -> float:
        """Thread-level SASS instructions."""
        return 32 * float(self.issued @ sass.weights(self.files[".ptx"]))

    @property
    def registers(self) -> int:
        return sass.resources(self.files[".cubin"])[0]

    @property
    def spills(self) -> int:
        return sass.spills(self.files[".cubin"])


class Device:
    """An emulated GPU whose memory is the host's: kernels take CPU tensors."""

    def __init__(self, capability: int) -> None:
        self.capability = capability
        self.launches: list[Launch] | None = None
        self.fault: BaseException | None = None
        self._sample: int | None = None
        self._files: dict[int, tuple[str, dict[str, str]]] = {}
        torch.cuda.is_available()  # let torch find no driver before the stand-in is loaded
        self._library = _load_stand_in()
        self._library.emu_set_capability(capability)
        self._hook = _Hook(self._on_launch)
        self._library.emu_set_hook(self._hook)
        driver = nvidia.CudaDriver()
        driver.get_current_device = lambda: 0
        driver.set_current_device = lambda index: None
        driver.get_current_stream = lambda index=0: 0
        driver.get_device_capability = lambda index=0: divmod(capability, 10)
        driver.get_active_torch_device = lambda: torch.device("cpu")
        driver.emulated = True
        triton.runtime.driver.set_active(driver)
        triton.knobs.runtime.kernel_load_start_hook.add(self._before_load)
        triton.knobs.runtime.kernel_load_end_hook.add(self._on_load)

    @contextlib.contextmanager
    def record(self, sample: int | None = None) -> Iterator[list[Launch]]:
        """Collect the launches inside. With `sample`, only that many blocks of each run, first and last included."""
        self.launches, self._sample, self.fault = [], sample, None
        try:
            yield self.launches
        except RuntimeError as error:
            raise self.fault or error from None
        finally:
            self.launches, self._sample = None, None

    @contextlib.contextmanager
    def idle(self) -> Iterator[None]:
        """Launches return at once, so a timer sees only the host's share of a call."""
        self._library.emu_set_hook(None)
        try:
            yield
        finally:
            self._library.emu_set_hook(self._hook)

    def _before_load(self, module: None, function: None, name: str, files: dict[str, str], digest: str) -> None:
        (cubin,) = (path for file, path in files.items() if file.endswith(".cubin"))
        self._library.emu_set_resources(*sass.resources(cubin))

    def _on_load(self, module: int, function: int, name: str, files: dict[str, str], digest: str) -> None:
        self._files[function] = name, {Path(file).suffix: path for file, path in files.items()}

    def _on_launch(
        self, function: int, dims: "ctypes._Pointer[ctypes.c_uint]", params: "ctypes._Pointer[ctypes.c_void_p]"
    ) -> int:
        try:
            name, files = self._files[function]
            program = _program(files[".ptx"])
            sizes = program.parameters.items()
            arguments = {
                key: int.from_bytes(ctypes.string_at(params[i], size), "little") for i, (key, size) in enumerate(sizes)
            }
            launch = self._run(name, files, program, arguments, dims[:7])
            if self.launches is not None:
                self.launches.append(launch)
        except BaseException as error:  # nothing may unwind through the C launcher
            self.fault = error
            print(f"emulator: {error!r}", file=sys.stderr)
            return 1
        return 0

    def _run(
        self, name: str, files: dict[str, str], program: Program, arguments: dict[str, int], dims: list[int]
    ) -> Launch:
        grid, threads, total = tuple(dims[:3]), dims[3], math.prod(dims[:3])
        blocks = _spread(total, self._sample) if self._sample and self._sample < total else np.arange(total)
        memory = GlobalMemory(_allocations([value for value in arguments.values() if value]))
        step = max(1, _THREADS_PER_BATCH // threads)
        issued = sum(
            Batch(program, arguments, memory, blocks[i : i + step], grid, threads, dims[6]).run()
            for i in range(0, len(blocks), step)
        )
        scale, loads, stores = total / len(blocks), memory.loads, memory.stores
        counts = (
            loads.distinct_bytes() + stores.distinct_bytes(), 32 * (loads.sector_hits + stores.sector_hits),
            loads.requests, stores.requests, loads.bytes, stores.bytes, issued,
        )  # fmt: skip
        return Launch(name, grid, threads, *(scale * n for n in counts), files)


_installed: list[Device] = []


def install(capability: int | None = None) -> Device:
    """Make the emulated GPU (an H100 by default) Triton's active driver, for the rest of this process."""
    if not _installed:
        _installed.append(Device(capability or 90))
    if capability not in (None, _installed[0].capability):
        raise RuntimeError(f"this process already emulates sm_{_installed[0].capability}")
    return _installed[0]


def installed() -> Device | None:
    return _installed[0] if _installed else None


@functools.cache
def _program(path: str) -> Program:
    return parse(Path(path).read_text())


def _spread(total: int, count: int) -> np.ndarray:
    """One block from each of `count` equal stretches of the grid."""
    edges = np.linspace(0, total, count + 1).astype(np.int64)
    return np.unique(np.r_[0, np.random.default_rng(0).integers(edges[:-1], edges[1:])[1:-1], total - 1])


def _load_stand_in() -> ctypes.CDLL:
    folder = Path(tempfile.mkdtemp(prefix="lucid-emulator"))
    library, source = folder / "libcuda.so.1", Path(__file__).with_name("libcuda.c")
    flags = ["-shared", "-fPIC", "-O2", "-Wl,-soname,libcuda.so.1", f"-I{nvidia.include_dirs[0]}"]
    subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", library], check=True)
    os.environ["TRITON_LIBCUDA_PATH"] = str(folder)
    return ctypes.CDLL(str(library), mode=ctypes.RTLD_GLOBAL)


def _allocations(values: list[int]) -> set[tuple[int, int]]:
    """The storages that the kernel's arguments point into, directly or through a table of pointers."""
    found = _owners(values)
    tables = [span for span, dtype in found.items() if dtype == torch.int64 and span[1] <= 1 << 18]
    entries = [
        int(v) for start, size in tables for v in np.frombuffer(ctypes.string_at(start, size // 8 * 8), np.int64)
    ]
    return {*found, *_owners(entries)}


def _owners(values: list[int]) -> dict[tuple[int, int], torch.dtype]:
    addresses = np.sort([value for value in values if 1 << 32 < value < 1 << 48 and _is_mapped(value)])
    if not len(addresses):
        return {}
    for objects in (_callers_variables, gc.get_objects):
        ranges = {
            span: (dtype, *np.searchsorted(addresses, [span[0] & ~15, sum(span)])) for span, dtype in _storages(objects())
        }
        if len({i for _, lo, hi in ranges.values() for i in range(lo, hi)}) == len(addresses):
            break
    return {span: dtype for span, (dtype, lo, hi) in ranges.items() if lo < hi}


def _callers_variables() -> list[object]:
    held: list[object] = []
    frame = sys._getframe(1)
    while frame is not None:
        variables = frame.f_locals
        held.extend(variables.values())
        if isinstance(variables, dict) and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
            variables.clear()  # before Python 3.13 this is a snapshot, which would keep tensors alive
        frame = frame.f_back
    return held + [item for group in held if type(group) in (tuple, list) for item in group[:256]]


def _is_mapped(address: int) -> bool:
    return _LIBC.msync(ctypes.c_void_p(address & ~4095), 1, 1) == 0


def _storages(objects: list[object]) -> Iterator[tuple[tuple[int, int], torch.dtype]]:
    for tensor in objects:
        if issubclass(type(tensor), torch.Tensor):
            with contextlib.suppress(RuntimeError):  # functional, fake and sparse tensors have no data
                storage = tensor.untyped_storage()
                if storage.device.type == "cpu":
                    yield (storage.data_ptr(), storage.nbytes()), tensor.dtype
