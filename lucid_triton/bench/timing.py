"""Timing rival calls fairly, on a GPU or on the CPU.

    with timer_for(device) as timer:
        rotation = timer.rotation(read, written)
        inputs = [make_input() for _ in range(rotation.sources)]
        laps = {name: timer.prepare([partial(op, x) for x in inputs], rotation) for name, op in rivals.items()}
        timings = race(laps)

On a GPU a lap is one replay of a CUDA graph, so the host's share of a call is left out. The graph rotates through
inputs that exceed the cache, and outputs that do too, so the data comes from DRAM and goes there.
"""

import contextlib
import gc
import itertools
import math
import random
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

import torch

from ..base import host
from ..compat.timing import release_capture_pool
from . import sharing

Call = Callable[[], object]
Method = Literal["graph", "events", "clock"]
_Key = TypeVar("_Key")

_MOST_CALLS = 128  # in one lap
_CACHES_PER_SIDE, _CACHES_PER_LAP = 4, 40  # bytes, in sizes of the cache
_AMD_CACHE_BYTES = 256 << 20  # an MI300's last level, which lies behind the L2 that torch reports
_MOST_HEAD_START = 64  # flushes
_CPU_CACHE_BYTES = 32 << 20
_CPU_LAP_SECONDS = 2e-3


@dataclass(frozen=True)
class Timing:
    """Seconds per call: one sample from each lap."""

    samples: tuple[float, ...]

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def quartiles(self) -> tuple[float, float]:
        if len(self.samples) == 1:
            return self.median, self.median
        low, _, high = statistics.quantiles(self.samples, method="inclusive")
        return low, high

    @property
    def spread(self) -> float:
        """The interquartile range, in seconds."""
        low, high = self.quartiles
        return high - low


@dataclass(frozen=True)
class Lap:
    """Calling it takes one sample, in seconds per call. It keeps the timed calls and their buffers alive."""

    run: Callable[[], float]
    method: Method  # "events" is a GPU call outside a graph: its time includes any wait for the host

    def __call__(self) -> float:
        return self.run()


class Rotation(NamedTuple):
    """How many sets of sources and of results a lap goes through, and how many calls it has."""

    sources: int
    results: int
    calls: int


def rotation_for(cache_bytes: int, read: float, written: float) -> Rotation:
    """Each side exceeds the cache by itself, since a cache hint can keep the other side from pushing it out.

    A side that is too small for that gets a new buffer for every call of a lap.
    """
    calls = _calls_to_move(_CACHES_PER_LAP * cache_bytes, read + written)
    sources, results = (min(_calls_to_move(_CACHES_PER_SIDE * cache_bytes, side), calls) for side in (read, written))
    return Rotation(sources, results, calls)


def cache_bytes(l2_bytes: int, amd: bool) -> int:
    """The last level of a GPU's cache."""
    return max(l2_bytes, _AMD_CACHE_BYTES) if amd else l2_bytes


def race(laps: Mapping[_Key, Callable[[], float]], rounds: int = 15) -> dict[_Key, Timing]:
    """Sample each rival once a round, in an order that rotates, so that drift falls on all of them alike.

    It is shuffled after each full turn, since a rival's time also depends on which one ran before it.
    """
    names, shuffler = list(laps), random.Random(0)
    samples: dict[_Key, list[float]] = {name: [] for name in names}
    with sharing.alone():
        for turn in range(rounds if names else 0):
            if turn and turn % len(names) == 0:
                shuffler.shuffle(names)
            first = turn % len(names)
            for name in names[first:] + names[:first]:
                samples[name].append(laps[name]())
    return {name: Timing(tuple(taken)) for name, taken in samples.items()}


class CpuTimer:
    """Times calls by the wall clock. A lap takes as many calls as fill a few milliseconds, or one."""

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self._clock = clock
        self._turns = itertools.count()  # shared, so that no rival reads what the one before it left in the cache

    def rotation(self, read: float, written: float, allocated: float = 0) -> Rotation:
        """For a call that touches this many bytes on each side, in sources that take up `allocated` bytes."""
        count = min(_calls_to_move(2 * _CPU_CACHE_BYTES, read + written), _room(host.memory_bytes(), allocated))
        return Rotation(count, count, count)

    def synchronize(self) -> None:
        """Wait for the work in flight, of which a CPU has none."""

    def prepare(self, calls: Sequence[Call], rotation: Rotation) -> Lap:
        """Warm up one rival, given as one call per set of buffers. Whatever a call raises is passed on."""

        def run(count: int) -> float:
            batch = [calls[next(self._turns) % len(calls)] for _ in range(count)]
            start = self._clock()
            for call in batch:
                call()
            return (self._clock() - start) / count

        def settled() -> float:
            """After a pause, new pages can cost several times the call, above all in a virtual machine."""
            times = [run(1), run(1)]
            while len(times) < 4 and max(times[-2:]) > 1.2 * min(times[-2:]):
                times.append(run(1))
            return min(times)

        warm_up = run(1)
        if warm_up < 10 * _CPU_LAP_SECONDS:  # the first call pays for planning, which is no guide to a short lap
            warm_up = min(run(1), run(1))
        count = math.ceil(_CPU_LAP_SECONDS / max(warm_up, 1e-7))
        return Lap(settled if count == 1 and rotation.calls <= 2 else lambda: run(count), "clock")


class CudaTimer:
    """Times calls on `stream`, which `timer_for` makes current.

    Autograd runs a backward pass on the stream of its forward pass, so that too must run inside `timer_for`.
    """

    def __init__(self, device: torch.device, graphs: bool) -> None:
        properties = torch.cuda.get_device_properties(device)
        self.stream, self._graphs, self._memory_bytes = torch.cuda.Stream(device), graphs, properties.total_memory
        self._cache_bytes = cache_bytes(properties.L2_cache_size, amd=torch.version.hip is not None)
        with torch.cuda.stream(self.stream):
            self._flush = torch.empty(5 * self._cache_bytes, dtype=torch.uint8, device=device)
        self._head_start = 1 if graphs else 8  # flushes, which keep the device busy while the host queues a lap

    def rotation(self, read: float, written: float, allocated: float = 0) -> Rotation:
        """For a call that touches this many bytes on each side, in sources that take up `allocated` bytes."""
        found = rotation_for(self._cache_bytes, read, written)
        return found._replace(sources=min(found.sources, _room(self._memory_bytes, allocated)))

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def prepare(self, calls: Sequence[Call], rotation: Rotation) -> Lap:
        """Warm up and capture one rival, given as one call per set of buffers. Whatever a call raises is passed on.

        A call that allocates should return its output: holding it makes the next call write somewhere else.
        """

        def enqueue() -> None:
            outputs: list[object] = [None] * rotation.results
            for number in range(rotation.calls):
                outputs[number % len(outputs)] = None
                outputs[number % len(outputs)] = calls[number % len(calls)]()

        for call in calls:
            call()
        graph = self._capture(enqueue) if self._graphs and not _waits_for_device(calls[0]) else None

        def run() -> float:
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            for _ in range(self._head_start):
                self._flush.zero_()  # also empties the cache, for sets that are too small to do so
            start.record()
            enqueue() if graph is None else graph.replay()
            end.record()
            if not self._graphs and start.query():  # the device caught up with the host
                self._head_start = min(2 * self._head_start, _MOST_HEAD_START)
            end.synchronize()
            return start.elapsed_time(end) / 1e3 / rotation.calls

        run()  # the first replay uploads the graph
        return Lap(run, "events" if graph is None else "graph")

    def _capture(self, enqueue: Callable[[], object]) -> "torch.cuda.CUDAGraph | None":
        graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
        try:
            with _no_collection(), torch.cuda.graph(graph, pool=pool, stream=self.stream, capture_error_mode="relaxed"):
                enqueue()
        except Exception:
            self._recover(graph, pool)
            return None
        return graph

    def _recover(self, graph: "torch.cuda.CUDAGraph", pool: tuple[int, int]) -> None:
        """After an invalid capture, torch leaves its allocator and its random generator in capture mode."""
        _failed_graphs.append(graph)
        with contextlib.suppress(RuntimeError):  # raised where torch did end the capture itself
            release_capture_pool(self.stream.device_index, pool)
        with contextlib.suppress(RuntimeError):  # the next launch reports, and so clears, CUDA's last error
            self._flush[:1].zero_()
        with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=self.stream):  # a good capture resets the generator
            self._flush[:1].zero_()


Timer = CpuTimer | CudaTimer
_failed_graphs: list[object] = []  # never freed: torch's allocators may still point at them


@contextlib.contextmanager
def timer_for(device: torch.device | str, graphs: bool = True) -> Iterator[Timer]:
    """The timer of a CUDA device or the CPU. Create the buffers, and run everything to be timed, inside.

    Capturing changes the state of the whole process, and other threads' CUDA calls can then raise. Inside a user's
    program, turn `graphs` off: a lap is then queued behind other work, which hides the host as well.
    """
    device = torch.device(device)
    sharing.join()
    if device.type != "cuda":
        yield CpuTimer()
        return
    with torch.cuda.device(device):
        timer = CudaTimer(device, graphs)
        timer.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(timer.stream):
            yield timer
        timer.stream.synchronize()


def _room(memory_bytes: float, allocated: float) -> int:
    """How many sets fit in an eighth of the memory. A slice may touch little of a large source."""
    return max(1, int(min(memory_bytes / 8 / max(allocated, 1), _MOST_CALLS)))


def _calls_to_move(total: int, nbytes: float) -> int:
    return min(math.ceil(total / max(nbytes, 1)), _MOST_CALLS)


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """The garbage collector could destroy an old graph or unload a kernel, which would invalidate a capture."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _waits_for_device(call: Call) -> bool:
    """Whether a call known to work makes torch synchronise, which would invalidate a capture."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch calls the mode a prototype
        torch.cuda.set_sync_debug_mode("error")
        try:
            call()
        except RuntimeError:
            return True
        finally:
            torch.cuda.set_sync_debug_mode(before)
    return False
