"""The host's time for a shape that was never seen, over that of `torch.empty` plus a stock Triton launch.

    CUDA_VISIBLE_DEVICES= python benchmarks/new_shapes.py [--hard] [COUNT]

It runs on the idle emulator, by the thread's clock, and leaves out compiles. A full garbage collection is brought on by
all the calls before it, so the rows share its time, each by the smaller collections that it caused. It exits 1 if a
goal is missed.
"""

import argparse
import ctypes
import gc
import math
import os
import random
import statistics
import sys
import time

import torch

import lucid_triton as lucid
from lucid_triton import emulator
from lucid_triton.engine import autograd, plans
from lucid_triton.report.measure.host import stock_launch
from lucid_triton.runtime import launch

MEDIAN_GOAL, MEAN_GOAL, FIRST, MOST_SHAPES = 2, 5, 300, 3900
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
draw = random.Random(0).randint
pad_and_roll = lucid.fuse(lambda x: x.pad(((0, 0), (1, 2), (2, 1))).roll((3, 3), (1, 2)))
CALLS = {  # each gives a shape, a function and its other arguments
    "pad on rows": lambda: ((draw(4, 8), 64, draw(1000, 5000)), lucid.pad, ((0, 0), (0, 0), (3, 3))),
    "pad, new widths": lambda: ((8, 64, draw(1000, 5000)), lucid.pad, ((0, 0), (0, 0), (draw(1, 9), draw(1, 9)))),
    "pad on small planes": lambda: ((draw(1024, 4096), draw(7, 28), draw(7, 28)), lucid.pad, ((0, 0), (1, 1), (1, 1))),
    "reflect on rows": lambda: ((draw(4, 8), 64, draw(1000, 5000)), lucid.pad, ((0, 0), (0, 0), (3, 3)), "reflect"),
    "repeat": lambda: ((draw(2, 4), 8, draw(100, 3000), 128), lucid.repeat, 4, 1),
    "repeat, new counts": lambda: ((2, 8, draw(100, 4000), 64), lucid.repeat, draw(2, 8), 1),
    "repeat along rows, new counts": lambda: ((64, draw(1000, 9000)), lucid.repeat, draw(2, 8), 1),
    "triu": lambda: ((draw(4, 12), side := draw(200, 1200), side), lucid.triu, 1),
    "fused pad and roll": lambda: ((8, draw(50, 200), draw(200, 900)), pad_and_roll),
    "roll, new shifts": lambda: ((8, draw(50, 200), draw(200, 900)), lucid.roll, (draw(1, 40), draw(1, 40)), (1, 2)),
}


@lucid.fuse
def repeated_heads(x, count):
    batch, heads, length, width = x.shape
    return x[:, :, None].expand(batch, heads, count, length, width).reshape(batch, heads * count, length, width)


def joined(axis, second):
    return lambda x: lucid.concatenate([x, second(x)], axis)


def taken_by_accelerate():
    return (draw(4, 8), 64, draw(1000, 5000)), torch.nn.functional.pad, (3, 3), "reflect"


HARD_CALLS = {  # each misses a goal, forward or backward
    "reflect on small planes": lambda: (*CALLS["pad on small planes"](), "reflect"),
    "fused, reading its shape": lambda: ((draw(2, 4), 8, draw(100, 3000), 64), repeated_heads, 4),
    "concatenate, outer axis": lambda: ((draw(100, 9000), 512), joined(0, lambda x: x)),
    "concatenate, odd rows": lambda: ((draw(100, 900), draw(100, 900)), joined(1, lambda x: x)),
    "concatenate, a transposed piece": lambda: ((draw(2, 9), side := draw(100, 900), side), joined(0, lambda x: x.mT)),
    "pad_stack of 8": lambda: ((draw(100, 9000), 256), lambda x: lucid.pad_stack(8 * [x])),
}


class Clock:
    """It stands still while a kernel compiles, and during a full garbage collection."""

    def __init__(self):
        self.paused = self.collecting = self.young_collections = 0
        self.is_timing, load = False, launch.load_kernel

        def load_unseen(*arguments):
            start, self.is_timing = time.thread_time(), False
            loaded, self.is_timing = load(*arguments), True
            self.paused += time.thread_time() - start
            return loaded

        launch.load_kernel = load_unseen
        gc.callbacks.append(self.on_collection)

    def on_collection(self, phase, facts):
        self.young_collections += self.is_timing and phase == "start"
        if facts["generation"] == 2 and self.is_timing:
            change = time.thread_time() * (-1 if phase == "start" else 1)
            self.paused, self.collecting = self.paused + change, self.collecting + change

    def seconds(self, function, *arguments):
        self.is_timing, start = True, time.thread_time() - self.paused
        function(*arguments)
        seconds, self.is_timing = time.thread_time() - self.paused - start, False
        return seconds


def ratios(make, backward, count, clock):
    memory, ours, stock, seen = torch.empty(1 << 26, dtype=torch.float16), [], [], set()
    while len(ours) < count:
        shape, function, *arguments = make()
        if shape in seen:
            continue
        seen.add(shape)
        x = memory[: math.prod(shape)].view(shape)
        plan = plans.planned(lambda: function(x, *arguments)) if backward else None  # noqa: B023
        if plan:
            upstream = memory[: math.prod(plan.results[0].shape)].view(plan.results[0].shape)
            call = autograd.apply, plan.call.transpose, [upstream]
        else:
            call = function, x, *arguments
        stock_launch(x)
        stock.append(clock.seconds(stock_launch, x))
        ours.append(clock.seconds(*call))
    # The machine's speed drifts, so each stretch of calls is held against its own stock launches.
    usual = [statistics.median(stock[start : start + FIRST]) for start in range(0, count, FIRST)]
    return [seconds / usual[number // FIRST] for number, seconds in enumerate(ours)], statistics.median(stock)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("count", type=int, nargs="?", default=3000, help="shapes of each call")
    parser.add_argument(
        "--hard", action="store_true", help="time the calls that miss the goals, in place of the others"
    )
    count, hard = (options := parser.parse_args()).count, options.hard
    if not 0 < count <= MOST_SHAPES:
        parser.error(f"count must be from 1 to {MOST_SHAPES}, as one call has no more shapes")
    os.environ.update(LUCID_TRITON_BACKEND="triton", LUCID_TRITON_TUNING="off")
    # As on a GPU, allocating is then a search of freed memory, and not a call to the system for large results alone.
    ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
    ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, -1)
    rows = {}
    with emulator.install().idle():
        clock = Clock()

        def add_row(name, make, backward=False):
            plans.cache.clear()
            before, found = clock.young_collections, ratios(make, backward, count, clock)
            rows[name] = *found, clock.young_collections - before

        for name, make in (HARD_CALLS if hard else CALLS).items():
            add_row(name, make)
            add_row(f"{name}, gradient", make, backward=True)
        if hard:
            with lucid.torch.accelerate(min_bytes=0):
                add_row("a call that accelerate() takes", taken_by_accelerate)
    missed = False
    print(f"{'timed on the CPU':42}median    mean   mean of the first {FIRST}")
    for name, (found, stock, collections) in rows.items():
        collecting = clock.collecting * collections / clock.young_collections / count / stock
        median, mean = statistics.median(found), statistics.mean(found) + collecting
        missed |= median > MEDIAN_GOAL or mean > MEAN_GOAL
        print(f"{name:42}{median:6.2f}{mean:8.1f}{statistics.mean(found[:FIRST]) + collecting:8.1f}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
