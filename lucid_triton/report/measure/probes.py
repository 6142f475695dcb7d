"""What one call costs besides device time."""

import itertools
import math
import os
import time
import tracemalloc
from collections.abc import Sequence
from typing import Any

import torch

from ...bench.timing import Call, Timer

_WALL_SECONDS = 5e-3  # in one batch of calls
_WALL_BATCHES = 7
_DATA_PASSES = {"aten::copy_", "aten::fill_", "aten::zero_", "aten::sum", "aten::add", "aten::add_", "aten::index"}


def wall_samples(calls: Sequence[Call], timer: Timer) -> tuple[float, ...]:
    """Seconds per call, over back-to-back calls: the host's time or the device's, whichever is longer."""

    def batch(count: int) -> float:
        timer.synchronize()
        start = time.perf_counter()
        for call in itertools.islice(itertools.cycle(calls), count):
            call()
        timer.synchronize()
        return (time.perf_counter() - start) / count

    batch(1)  # capturing a graph emptied the allocator's cache
    count = max(4, math.ceil(_WALL_SECONDS / batch(2)))
    return tuple(batch(count) for _ in range(_WALL_BATCHES))


def cuda_peak_bytes(call: Call) -> int:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - before


def cpu_peak_bytes(call: Call, in_torch: bool) -> int:
    """torch reports each allocation and release to its profiler, and NumPy to tracemalloc."""
    if in_torch:
        with _profiler(profile_memory=True) as profile:
            call()
        events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
        return max(itertools.accumulate((e.nbytes() for e in events if e.name() == "[memory]"), initial=0))
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def torch_passes(call: Call, elements: int) -> list[str]:
    """The torch ops in a call that go over a good part of this many elements. Counting kernels would miss them."""
    with _profiler(record_shapes=True) as profile:
        call()
    events = [event for event in profile.function_events if event.name in _DATA_PASSES]
    return sorted({event.name for event in events if math.prod(event.input_shapes[0]) > elements // 8})


def _profiler(**options: Any) -> torch.autograd.profiler.profile:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it logs each start and stop
    return torch.autograd.profiler.profile(use_kineto=True, **options)
