"""Sizes past 2^31. A GPU runs each launch whole, and the emulator a sample of its blocks that includes the last."""

import pytest
import torch

import lucid_triton as lucid

from ..contract.test_large import POISON, allocate, assert_written_cells_match, sampled, scribble, whole_card  # noqa: F401

# ruff: noqa: F811
TAIL = 4096


@pytest.mark.parametrize("row", [(), (201,)])
def test_a_repeat_whose_output_is_large(allocate, sampled, row):
    x = scribble(allocate((3, *row)))
    counts = [2**32 // x[0].numel(), TAIL - 5, 5]
    out = allocate((sum(counts), *row))
    out[-TAIL:] = POISON
    with sampled():
        lucid.repeat(x, counts, 0, out=out)
    assert_written_cells_match(out[-TAIL:], x[1:].cpu().repeat_interleave(torch.tensor(counts[1:]), 0))


def test_a_repeat_whose_gradient_is_large(allocate, sampled):
    x = allocate((2**22 + 8, 4, 64), torch.float16).requires_grad_()
    upstream = allocate((len(x), 8, 64), torch.float16)
    tail = scribble(upstream[-64:]).cpu().float()
    with sampled():
        (gradient,) = torch.autograd.grad(lucid.repeat(x, [2] * 4, 1), x, upstream)
    assert_written_cells_match(gradient[-64:], tail.view(64, 4, 2, 64).sum(2).half(), unwritten=0)


def test_only_the_span_is_large(allocate):
    x = allocate(2**31 + 3)[:: 2**30 + 1]
    x.copy_(torch.tensor([4, 5, 6]))
    assert lucid.repeat(x, [2, 0, 1]).tolist() == [4, 4, 6]
    assert lucid.pad_stack([x, x[1:]]).tolist() == [[4, 5, 6], [5, 6, 0]]


def test_a_stack_of_large_tensors(allocate, sampled):
    x = allocate(2**31 + 2**20 - 3, torch.float16)
    tail = scribble(x[-TAIL:]).cpu()
    with sampled():
        y = lucid.pad_stack([x[:8], x.requires_grad_()], value=3, align="end")
    assert_written_cells_match(y[1, -TAIL:], tail, unwritten=0)
    assert_written_cells_match(y[0, :TAIL], torch.full_like(tail, 3), unwritten=0)
    with sampled():
        assert_written_cells_match(torch.autograd.grad(y, x, y)[0][-64:], tail[-64:], unwritten=0)
