"""Small Triton kernels with known answers, for testing the emulator itself."""

import pytest
import torch

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")


def sample(shape, dtype):
    return torch.randint(-9, 10, shape, generator=torch.Generator().manual_seed(0)).to(dtype)


@triton.jit
def copy(src, dst, n, shift, BLOCK: tl.constexpr, LIE: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    j = i + shift
    if LIE:
        j = tl.multiple_of(j, 16)
    tl.store(dst + i, tl.load(src + j, i < n), i < n)


@triton.jit
def transpose(src, dst, N: tl.constexpr):
    r, c = tl.arange(0, N)[:, None], tl.arange(0, N)[None, :]
    tl.store(dst + c * N + r, tl.load(src + r * N + c))


@triton.jit
def sums(src, dst, rows, C: tl.constexpr, AXIS: tl.constexpr):
    total = tl.zeros((C, C), tl.float32)
    for start in range(0, rows + tl.program_id(0) * C, C):
        r = start + tl.arange(0, C)[:, None]
        total += tl.load(src + r * C + tl.arange(0, C)[None, :], r < rows, 0).to(tl.float32)
    tl.store(dst + tl.program_id(0) * C + tl.arange(0, C), tl.sum(total, AXIS))


@triton.jit
def integers(src, dst, d):
    i = tl.arange(0, 256)
    x = tl.load(src + i)
    tl.store(dst + i, x // d + x % d * 3 + x // 7 + (x >> 3) + tl.abs(x) - tl.maximum(x, 5) + tl.sum(x % 100))


@triton.jit
def loop(src, dst, steps, STAGES: tl.constexpr):
    i = tl.arange(0, 512)
    for step in tl.range(steps, num_stages=STAGES):
        tl.store(dst + step * 512 + i, tl.load(src + step * 512 + i))


@triton.jit
def through_table(table, dst):
    src = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(dst + tl.program_id(0) * 128 + tl.arange(0, 128), tl.load(src + tl.arange(0, 128)))


@triton.jit
def convert(src, dst):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(dst + i, tl.load(src + i).to(dst.dtype.element_ty))


@triton.jit
def coordinates(dst):
    x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    tl.store(dst + (z * tl.num_programs(1) + y) * tl.num_programs(0) + x, 100 * z + 10 * y + x)


@triton.jit
def count(dst, really):
    if really:
        tl.atomic_add(dst, 1)


@triton.jit
def scattered(keys, src, dst, d):
    i = tl.program_id(0) * 128 + tl.arange(0, 128)
    key = tl.load(keys + i)
    small = key.to(tl.int32)
    mixed = small // d + small % 7 * 3 + (key >> 9) + tl.abs(key) - tl.maximum(key, 5) + (key * key >> 17 ^ key << 3)
    mixed += tl.where((key < -1000) | (small > 4000), tl.sum(small & 15), tl.minimum(small, d) * i)
    tl.store(dst + i, tl.load(src + (mixed & 1023), key % 3 != 0))


@triton.jit
def into_table(src, table):
    dst = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(dst + tl.arange(0, 128), tl.load(src + tl.arange(0, 128)))
