"""Sizes past 2^31. A GPU runs each launch whole. The emulator runs a sample of its blocks, on untouched memory."""

import contextlib
import gc

import numpy as np
import pytest
import torch

import lucid_triton as lucid
from lucid_triton.workloads import Workload

from ..conftest import on_emulated_card

POISON = 127


@pytest.fixture
def whole_card(kernel_device, tmp_path_factory):
    """Parallel workers take turns on a GPU, and each gives its memory back."""
    if kernel_device != "cuda":
        yield
        return
    if on_emulated_card():
        pytest.skip("the emulated card runs every block, which takes too long at this size")
    import fcntl

    with (tmp_path_factory.getbasetemp().parent / "large-tests.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
        gc.collect()
        torch.cuda.empty_cache()


@pytest.fixture
def allocate(kernel_device, whole_card):
    def allocate(shape, dtype=torch.int8):
        try:
            return torch.empty(shape, dtype=dtype, device=kernel_device)
        except RuntimeError:
            pytest.skip(f"no room for a tensor of shape {shape}")

    return allocate


@pytest.fixture
def sampled(request, kernel_device):
    return contextlib.nullcontext if kernel_device == "cuda" else lambda: request.getfixturevalue("gpu").record(512)


def scribble(x):
    """Values that are neither the poison nor the zeros of untouched memory."""
    return x.copy_(torch.from_numpy(np.random.default_rng(0).integers(1, 100, x.shape, np.int8)))


def assert_written_cells_match(result, expected, unwritten=POISON):
    written = result.cpu() != unwritten
    assert written.all() if result.is_cuda else written.any()
    assert not (written & (result.cpu() != expected)).any()


def test_a_triangle_past_2_to_the_32(allocate, sampled):
    n, last = 66_000, 400
    x, out = allocate((n, n)), allocate((n, n))
    (x if x.is_cuda else x[-last:]).fill_(1)
    out[-last:] = POISON
    with sampled():
        lucid.tril(x, out=out)
    assert_written_cells_match(out[-last:], torch.ones(last, n, dtype=torch.int8).tril(n - last))
    if x.is_cuda:
        sums = torch.cat([rows.sum(1) for rows in out.split(1000)])
        assert torch.equal(sums.cpu(), torch.arange(1, n + 1))


def test_only_a_concatenation_is_large(allocate, sampled):
    last, tail = 2**24, allocate((2**23,), torch.uint8)
    pieces, out = [allocate((2**30,), torch.uint8) for _ in range(2)], allocate((2**31 + len(tail),), torch.uint8)
    expected = torch.cat([scribble(pieces[1][-last:]), scribble(tail)]).cpu()
    out[-len(expected) :] = POISON
    with sampled():
        lucid.concatenate([*pieces, tail], out=out)
    assert_written_cells_match(out[-len(expected) : 2**31], expected[:last])
    assert_written_cells_match(out[2**31 :], expected[last:])


@pytest.mark.parametrize("width", [16, 2**23])  # a sample of the blocks is sure to meet only the wide border
def test_only_the_output_is_large(allocate, sampled, width):
    x, out, last = allocate((2, 2**30 - 8), torch.uint8), allocate((2, 2**30 - 8 + width), torch.uint8), 2**24
    tail = scribble(x[1, -last:]).cpu()
    out[1, -last - width :] = POISON
    with sampled():
        lucid.pad(x, (0, width), "reflect", axes=[1], out=out)
    assert_written_cells_match(out[1, -last - width :], torch.cat([tail, tail[-width - 1 : -1].flip(0)]))
    assert width == 16 or (out[1, -width:] != POISON).any()


def test_only_the_span_is_large(allocate):
    x = allocate(2**31 + 3)[:: 2**30 + 1]
    x.copy_(torch.tensor([4, 5, 6]))
    assert lucid.pad(x, (1, 0)).tolist() == [0, 4, 5, 6]
    assert lucid.flip(x).tolist() == [6, 5, 4]
    assert lucid.repeat(x, 2).tolist() == [4, 4, 5, 5, 6, 6]
    lucid.pad(torch.tensor([7, 8], dtype=torch.int8, device=x.device), (0, 1), "edge", out=x)
    assert x.tolist() == [7, 8, 8]


def test_only_the_span_in_bytes_is_large(allocate):
    x = allocate((3, 2**28 + 16), torch.float32)[:, :300]
    assert torch.equal(lucid.pad(scribble(x), (1, 0), axes=[1])[:, 1:], x)


@pytest.mark.parametrize(
    ("op", "plane", "args"),
    [
        ("pad", (64, 256), {"pad_width": 16, "axes": [1, 2], "value": 101}),
        ("pad", (61, 253), {"pad_width": 1, "axes": [1, 2], "mode": "reflect"}),
        ("pad", (14, 14), {"pad_width": 1, "axes": [1, 2], "value": 101}),
        ("tile", (31, 250), {"reps": [1, 2, 3], "interleave": False}),
        ("repeat", (8, 64), {"repeats": 2, "axis": 2}),
        ("triu", (197, 197), {"value": 101}),
    ],
)
def test_a_batch_past_2_to_the_31(allocate, sampled, op, plane, args):
    batches = int(1.02 * 2**31) // int(np.prod(plane))
    whole, tail = (Workload("large", op, (count, *plane), "int8", args) for count in (batches, batches // 200))
    x, out, last = allocate(whole.shape), allocate(whole.output_shape), tail.shape[0]
    scribble(x[-last:])
    out[-last:] = POISON
    with sampled():
        whole.call()(x, out=out)
    assert_written_cells_match(out[-last:], tail.expected(x[-last:]))


@pytest.mark.parametrize(
    ("op", "args"), [("pad", {"pad_width": 1, "axes": [1], "mode": "reflect"}), ("repeat", {"repeats": 2, "axis": 1})]
)
def test_a_gradient_past_2_to_the_31(allocate, sampled, op, args):
    whole, tail = (Workload("large", op, (count, 1021), "float16", args) for count in (2_150_000, 8000))
    x, upstream = allocate(whole.shape, torch.float16).requires_grad_(), allocate(whole.output_shape, torch.float16)
    scribble(upstream[-8000:])
    with sampled():
        (gradient,) = torch.autograd.grad(whole.call()(x), x, upstream)
    assert_written_cells_match(gradient[-8000:], tail.expected_gradients(upstream[-8000:])[0], unwritten=0)
