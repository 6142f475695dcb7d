"""Many calls with changing shapes from 8 threads. `-s` shows the memory after each round.

With LUCID_TRITON_TEST_FULL=1 it makes 100,000 calls, on shapes that seldom come twice.
"""

import contextlib
import gc
import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

import lucid_triton.torch as lt
from lucid_triton.engine import plans
from lucid_triton.runtime import launch
from lucid_triton.runtime.compiler import loaded_kernels

from .helpers import FULL

THREADS, ROUNDS = 8, 5
CALLS = [
    (lambda x: lt.pad(x, (3, 5), value=2), lambda x: F.pad(x, (3, 5), value=2)),
    (lambda x: lt.triu(x, 1), lambda x: x.triu(1)),
    (lambda x: lt.tile(x, (2, 1)), lambda x: x.tile(2, 1)),
    (lambda x: lt.pad(x, (2, 1), "reflect"), lambda x: F.pad(x, (2, 1), "reflect")),
]


@pytest.fixture
def pool():
    """Threads that interrupt each other often."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    gc.freeze()  # so that a collection looks only at what the test made
    with ThreadPoolExecutor(THREADS) as threads:
        yield threads
    gc.unfreeze()
    sys.setswitchinterval(interval)


def any_call(rng):
    return rng.choice(CALLS), rng.randint(2, 40), rng.randint(3, 400)


def call_of_few_kernels(rng):
    return rng.choice(CALLS[:2]), 5, 2 * rng.randint(100, 250) + 1


def test_answers_are_right_and_memory_levels_off(device, pool, monkeypatch):
    draw = call_of_few_kernels if launch.runs_kernels(torch.device(device)) and not FULL else any_call
    total = 100_000 if FULL else 1000
    if not FULL:  # so that a short run fills the caches too
        for cache in [plans.cache]:
            monkeypatch.setattr(cache, "capacity", 32)

    def work(seed):
        rng = random.Random(seed)
        for _ in range(total // (THREADS * ROUNDS)):
            (ours, theirs), rows, columns = draw(rng)
            x = torch.arange(seed, seed + rows * columns, dtype=torch.float32, device=device).view(rows, columns)
            assert ours(x).equal(theirs(x)), (rows, columns)

    blocks, megabytes = [], []
    for first in range(0, THREADS * ROUNDS, THREADS):
        list(pool.map(work, range(first, first + THREADS)))
        gc.collect()
        blocks.append(sys.getallocatedblocks())
        megabytes.append(resident_megabytes() + (torch.cuda.memory_allocated() >> 20 if device == "cuda" else 0))
        print(f"{blocks[-1]} Python blocks, {megabytes[-1]} MB, {loaded_kernels()} kernels")
    # Over the last two fifths of the calls. A plan that stayed would be some 50 blocks.
    assert blocks[-1] - blocks[-3] < 2000 + total // 10
    assert megabytes[-1] - megabytes[-3] < 32


def resident_megabytes():
    if sys.platform != "linux":
        return 0
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20


def test_gradients_and_counts_hold_while_blocks_open_and_close(pool):
    def work(seed):
        for length in range(3, 40):
            x = torch.full((2, length), float(seed), requires_grad=True)
            with lt.accelerate(min_bytes=seed % 2):
                y = F.pad(x, (2, 0), "replicate")
            y.sum().backward()
            assert (y == seed).all()
            assert x.grad.tolist() == [[3] + [1] * (length - 1)] * 2

    with lt.accelerate(min_bytes=0) as calls:
        list(pool.map(work, range(THREADS)))
    assert calls.moves == dict.fromkeys(("pad", "pad_backward"), THREADS * 37)
    list(pool.map(work, range(THREADS)))
    assert calls.moves == dict.fromkeys(("pad", "pad_backward"), THREADS * 37)


def test_copies_are_right_while_blocks_open_and_close(pool):
    x = torch.arange(24.0).view(4, 6)
    expected = [x.T.tolist(), x.flip(0).tolist(), x.tril().tolist()]

    def work(seed):
        for _ in range(300 if FULL else 20):
            with lt.accelerate(min_bytes=0) if seed == 0 else contextlib.nullcontext():
                assert [x.T.contiguous().tolist(), x.flip(0).tolist(), (x.tril() * 1).tolist()] == expected

    list(pool.map(work, range(THREADS)))
