"""Many calls with changing shapes from 8 threads. LUCID_TRITON_TEST_FULL=1 makes it 100,000; `-s` shows the memory."""

import gc
import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn.functional as F

import lucid_triton.torch as lt
from lucid_triton.api import dispatch, plans
from lucid_triton.runtime.compiler import loaded_kernels

FULL = bool(os.environ.get("LUCID_TRITON_TEST_FULL"))
THREADS, ROUNDS = 8, 5
CALLS = [
    (lambda x: lt.pad(x, (3, 5), value=2), lambda x: F.pad(x, (3, 5), value=2)),
    (lambda x: lt.triu(x, 1), lambda x: x.triu(1)),
    (lambda x: lt.tile(x, (2, 1)), lambda x: x.tile(2, 1)),
    (lambda x: lt.pad(x, (2, 1), "reflect"), lambda x: F.pad(x, (2, 1), "reflect")),
]


def work(seed, count, device):
    rng = random.Random(seed)
    for _ in range(count):
        ours, theirs = rng.choice(CALLS if FULL else CALLS[:2])
        rows, columns = (rng.randint(2, 40), rng.randint(3, 400)) if FULL else (5, 2 * rng.randint(100, 250) + 1)
        x = torch.arange(seed, seed + rows * columns, dtype=torch.float32, device=device).view(rows, columns)
        assert ours(x).equal(theirs(x)), (rows, columns)


def test_answers_are_right_and_memory_levels_off(device, monkeypatch):
    if not FULL:  # so that a short run fills the caches too
        for cache in (plans.cache, dispatch._maps):
            monkeypatch.setattr(cache, "capacity", 32)
    count = (100_000 if FULL else 1000) // (THREADS * ROUNDS)
    blocks, interval = [], sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            for seeds in torch.arange(THREADS * ROUNDS).view(ROUNDS, THREADS).tolist():
                list(pool.map(lambda seed: work(seed, count, device), seeds))
                gc.collect()
                blocks.append(sys.getallocatedblocks())
                print(f"{blocks[-1]} Python blocks, {resident_megabytes()} MB resident, {loaded_kernels()} kernels")
    finally:
        sys.setswitchinterval(interval)
    assert blocks[-1] - blocks[-3] < 2 * THREADS * count * 5  # one plan that stayed would be some 50 blocks


def resident_megabytes():
    if sys.platform != "linux":
        return None
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20
