"""The emulated GPU: takes Triton's loads and launches, and hands the records to whoever asked."""

import contextlib
import threading
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import triton

from ..base.locks import Lock
from . import driver, sass
from .launch import Launch, LoadedKernel, run

_DISASSEMBLED_TOGETHER = 24  # of the kernels loaded last: each adds a twentieth to the cost of the first


class _Recording(NamedTuple):
    launches: list[Launch]
    sample: int | None
    profile: bool
    whole: Collection[str]
    replay: bool


class Device:
    """An emulated GPU whose memory is the host's: kernels take CPU tensors. Get it from `install`."""

    def __init__(self, capability: int) -> None:
        self.capability = capability
        self._kernels: dict[int, LoadedKernel] = {}  # by function handle
        self._recordings: dict[int | None, list[_Recording]] = {}  # by thread, outermost first
        self._loading = threading.local()
        self._running = Lock()  # threads would only fight over the GIL
        if active := driver.created():
            self._take_over(active.device)
        else:
            self._state = driver.State(launch=self._launch, capability=capability)
            active = driver.create(self._state)
            self._real_load_binary: Any = active.utils.load_binary
        active.device, active.utils.load_binary = self, self._load_binary
        triton.knobs.runtime.kernel_load_start_hook.add(self._before_load)
        triton.runtime.driver.set_active(active)

    def _take_over(self, earlier: "Device") -> None:
        """Triton keeps its driver and its loaded kernels when this package is dropped and imported again."""
        self.capability, self._kernels = earlier.capability, earlier._kernels
        self._state, self._real_load_binary = earlier._state, earlier._real_load_binary
        self._state.launch = self._launch
        triton.knobs.runtime.kernel_load_start_hook.remove(earlier._before_load)

    @contextlib.contextmanager
    def record(
        self, sample: int | None = None, profile: bool = False, whole: Collection[str] = (), replay: bool = False
    ) -> Iterator[list[Launch]]:
        """Collect the launches inside. With `sample`, only that many blocks of each run, first and last included.

        Kernels named in `whole` are not sampled, which suits those that build a table for later ones. With `profile`,
        each launch also gets what `latency.model` takes. With `replay`, its SASS must store what its PTX did.

        Recordings nest, and belong to their thread; the main thread's also cover threads that have none.
        """
        if sample is not None and sample < 1:
            raise ValueError(f"sample must be a positive number of blocks or None, got {sample}")
        thread, recording = threading.get_ident(), _Recording([], sample, profile, whole, replay)
        stack = self._recordings.setdefault(thread, [])
        stack.append(recording)
        try:
            yield recording.launches
        finally:
            stack.pop()
            if not stack:
                del self._recordings[thread]

    @contextlib.contextmanager
    def idle(self) -> Iterator[None]:
        """Every thread's launches return at once, so a timer sees only the host's share of a call."""
        with self._running:
            self._state.idle += 1
        try:
            yield
        finally:
            with self._running:
                self._state.idle -= 1

    def _before_load(self, module: None, function: None, name: str, files: dict[str, str], digest: str) -> None:
        self._loading.kernel = LoadedKernel(name, {Path(file).suffix: path for file, path in files.items()})

    def _load_binary(self, *arguments: Any) -> tuple[int, ...]:
        kernel = self._loading.kernel
        module, function, _, _, max_threads = self._real_load_binary(*arguments)
        self._kernels[function] = kernel
        registers, stack_bytes = sass.resources(kernel.files[".cubin"])
        return module, function, registers, stack_bytes // 4, max_threads

    def _launch(self, function: int, grid: tuple[int, ...], threads: int, shared_bytes: int, parameters: int) -> None:
        own = self._recordings.get(threading.get_ident())
        recordings = list(own or self._recordings.get(threading.main_thread().ident, []))
        kernel, profiling = self._kernels[function], any(each.profile for each in recordings)
        sample = recordings[-1].sample if recordings and kernel.name not in recordings[-1].whole else None
        replaying = any(each.replay for each in recordings)
        with self._running:
            if profiling or replaying:
                sass.disassemble([kernel.files], (k.files for k in [*self._kernels.values()][-_DISASSEMBLED_TOGETHER:]))
            launch = run(
                kernel, grid, threads, shared_bytes, parameters, sample, bool(recordings), profiling, replaying
            )
        if launch is not None:
            for recording in recordings:
                recording.launches.append(launch)


_device: Device | None = None
_installing = Lock()


def install(capability: int | None = None) -> Device:
    """Make the emulated GPU (an H100 by default) Triton's active driver, for the rest of this process."""
    global _device
    with _installing:
        _device = _device or Device(capability or 90)
    if capability not in (None, _device.capability):
        raise RuntimeError(f"this process already emulates sm_{_device.capability}, so it cannot be sm_{capability}")
    return _device


def installed() -> Device | None:
    """The emulated GPU, if this process has installed it."""
    return install() if driver.created() else None
