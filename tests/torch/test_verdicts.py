"""What `accelerate` takes and leaves, held against the latency model of the installed torch's own kernels."""

import math

import pytest
import torch

from lucid_triton.emulator import card
from lucid_triton.emulator.card.torch_kernels import model_call
from lucid_triton.torch.moves import describe
from lucid_triton.torch.running import tensors_in

aten = torch.ops.aten
SLOW, FAST = 0.8, 0.92  # of a dense copy's speed. Between them either verdict will do.


def empty(*shape, dtype=torch.bfloat16, offset=0):
    return torch.empty(math.prod(shape) + offset, dtype=dtype, device="cuda")[offset:].view(shape)


def made_dense(x):
    return aten.clone.default, (x,), {"memory_format": torch.contiguous_format}


def cast(x, dtype):
    return aten._to_copy.default, (x,), {"dtype": dtype}


def call(operator, *args):
    return operator.default, args, {}


def calls():
    """Each with the verdict that holds for every torch, or None if that depends on the version."""
    rows, images = empty(4096, 2048), empty(8, 64, 128, 128)
    single, double = torch.float32, torch.float64
    return {
        "a dense copy": (made_dense(rows), False),
        "a narrowing cast": (cast(empty(4096, 2048, dtype=single), torch.bfloat16), False),
        "a widening cast": (cast(rows, single), None),
        "a cast between halves": (cast(rows, torch.float16), True),
        "a head permute": (made_dense(empty(8, 1024, 16, 64).transpose(1, 2)), None),
        "a small head permute": (made_dense(empty(3, 512, 16, 64).transpose(1, 2)), True),
        "a misaligned head permute": (made_dense(empty(8, 1024, 16, 64, offset=4).transpose(1, 2)), True),
        "a permute of short rows": (made_dense(empty(64, 1024, 16, 12).transpose(1, 2)), True),
        "a transpose of halves": (made_dense(rows.T), True),
        "a transpose of singles": (made_dense(empty(8, 1024, 1024, dtype=single).mT), None),
        "a transpose of small matrices": (made_dense(empty(8192, 24, 24, dtype=single).mT), True),
        "a dense cat": (call(aten.cat, [rows, rows], 1), False),
        "a cat of odd rows": (call(aten.cat, [empty(4096, 1023)] * 2, 1), True),
        "a cat of odd rows of doubles": (call(aten.cat, [empty(2048, 1023, dtype=double)] * 2, 1), False),
        "a channels-last cat": (call(aten.cat, [empty(8, 56, 56, 128).permute(0, 3, 1, 2)] * 2, 1), True),
        "a cat of 5 axes and one sample": (call(aten.cat, [images[None]] * 2, 1), False),
        "a cat of frames": (call(aten.cat, [images[None]] * 2, 2), None),
        "a stack of 4 axes": (call(aten.stack, [images] * 2, 1), False),
        "a stack on the last axis": (call(aten.stack, [rows] * 2, -1), True),
        "a reflect pad by nothing": (call(aten.reflection_pad2d, images, [0, 0, 0, 0]), True),
        "a constant pad by nothing": (call(aten.constant_pad_nd, images, [0, 0]), False),
        "a pad of rows": (call(aten.constant_pad_nd, images, [0, 0, 1, 1]), True),
        "a trim of rows": (call(aten.constant_pad_nd, images, [0, 0, -1, -1]), None),
        "a repeat": (call(aten.repeat, images, [2, 1, 1, 1]), None),
        "a channel shuffle": (call(aten.channel_shuffle, images, 4), None),
        "a flip of nothing": (call(aten.flip, images[None], [0]), False),
        "a slice's gradient": (call(aten.slice_backward, rows, [4096, 4096], 1, 0, 2048, 1), True),
        "a first token's gradient": (call(aten.select_backward, empty(512, 768), [512, 197, 768], 1, 0), False),
    }


def held(tensor):
    return tensor.itemsize * math.prod(n for n, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)


def check_verdicts():
    wrong = []
    for name, ((operator, args, kwargs), expected) in calls().items():
        floor = sum(map(held, tensors_in(args, {}))) + operator(*args, **kwargs).nbytes
        share = model_call(lambda: operator(*args, **kwargs), floor).share  # noqa: B023
        taken = describe(operator, args, kwargs, min_bytes=0).request is not None
        if expected not in (None, taken) or (share >= FAST if taken else share < SLOW):
            wrong.append((name, taken, round(share, 2)))
    assert not wrong, wrong


@pytest.mark.card
def test_it_takes_what_torch_runs_slowly_and_leaves_what_torch_runs_fast(python):
    python("from tests.torch import test_verdicts; test_verdicts.check_verdicts()", **card.environment(dry=True))
