"""The host's time for a shape that was never seen, over that of `torch.empty` plus a stock Triton launch.

    CUDA_VISIBLE_DEVICES= python benchmarks/new_shapes.py [COUNT]

It runs on the idle emulator, by the thread's clock, and leaves out compiles. It exits 1 if a goal is missed.
"""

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

MEDIAN_GOAL, MEAN_GOAL, FIRST = 2, 5, 300
draw = random.Random(0).randint
pad_and_roll = lucid.fuse(lambda x: x.pad(((0, 0), (1, 2), (2, 1))).roll((3, 3), (1, 2)))
CALLS = {  # each gives a shape, a function and its other arguments
    "pad on rows": lambda: ((draw(4, 8), 64, draw(1000, 5000)), lucid.pad, ((0, 0), (0, 0), (3, 3))),
    "pad, new widths": lambda: ((8, 64, draw(1000, 5000)), lucid.pad, ((0, 0), (0, 0), (draw(1, 9), draw(1, 9)))),
    "pad on small planes": lambda: ((draw(1024, 4096), draw(7, 28), draw(7, 28)), lucid.pad, ((0, 0), (1, 1), (1, 1))),
    "reflect on rows": lambda: ((draw(4, 8), 64, draw(1000, 5000)), lucid.pad, ((0, 0), (0, 0), (3, 3)), "reflect"),
    "repeat": lambda: ((draw(2, 4), 8, draw(100, 3000), 128), lucid.repeat, 4, 1),
    "repeat, new counts": lambda: ((2, 8, draw(100, 4000), 64), lucid.repeat, draw(2, 8), 1),
    "triu": lambda: ((draw(4, 12), side := draw(200, 1200), side), lucid.triu, 1),
    "fused pad and roll": lambda: ((8, draw(50, 200), draw(200, 900)), pad_and_roll),
    "roll, new shifts": lambda: ((8, draw(50, 200), draw(200, 900)), lucid.roll, (draw(1, 40), draw(1, 40)), (1, 2)),
}


class Clock:
    """It stands still while a kernel compiles."""

    def __init__(self):
        self.paused, load = 0, launch.load_kernel

        def load_unseen(*arguments):
            start = time.thread_time()
            loaded = load(*arguments)
            self.paused += time.thread_time() - start
            return loaded

        launch.load_kernel = load_unseen

    def seconds(self, function, *arguments):
        start = time.thread_time() - self.paused
        function(*arguments)
        return time.thread_time() - self.paused - start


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
    return [seconds / usual[number // FIRST] for number, seconds in enumerate(ours)]


def main(count=3000):
    os.environ.update(LUCID_TRITON_BACKEND="triton", LUCID_TRITON_TUNING="off")
    missed = False
    print(f"{'timed on the CPU':36}median    mean   mean of the first {FIRST}")
    with emulator.install().idle():
        clock = Clock()
        for name, make in CALLS.items():
            for backward in False, True:
                plans.cache.clear()
                found = ratios(make, backward, count, clock)
                median, mean = statistics.median(found), statistics.mean(found)
                missed |= median > MEDIAN_GOAL or mean > MEAN_GOAL
                print(
                    f"{name + ', gradient' * backward:36}{median:6.1f}{mean:8.1f}{statistics.mean(found[:FIRST]):8.1f}"
                )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
