"""Holding a call of ours against torch's."""

import os

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from lucid_triton.torch.moves import describe

FULL = bool(os.environ.get("LUCID_TRITON_TEST_FULL"))  # the long runs, which take minutes on the emulator


def numbered(shape, device="cpu", dtype=torch.float32):
    """Distinct small integers, so that sums are exact in any order."""
    return torch.arange(1, 1 + torch.Size(shape).numel(), device=device).reshape(shape).to(dtype)


def laid_out(tensor, rng):
    """The same values with the axes in a random order in memory, sometimes with gaps."""
    order = rng.sample(range(tensor.dim()), tensor.dim())
    if tensor.dim() >= 4 and rng.random() < 0.5:
        order = [0, *range(2, tensor.dim()), 1]
    gaps = [rng.choice((0, 0, 0, 1)) for _ in order]
    memory = tensor.new_zeros([tensor.shape[axis] + gap for axis, gap in zip(order, gaps, strict=True)])
    view = memory.permute([order.index(axis) for axis in range(tensor.dim())])
    return view[tuple(slice(size) for size in tensor.shape)].copy_(tensor)


def assert_same(result, expected):
    """Type, values, dtype, device and the strides that matter: those of a dimension with several elements."""
    assert type(result) is type(expected)
    torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)
    if expected.numel():
        moving = [axis for axis, size in enumerate(expected.shape) if size > 1]
        assert [result.stride(axis) for axis in moving] == [expected.stride(axis) for axis in moving]


def assert_matches(ours, theirs, x):
    """Both take `x`, and give the same result and the same gradient."""
    x = x.detach().requires_grad_(x.is_floating_point() or x.is_complex())
    result, expected = ours(x), theirs(x)
    assert_same(result, expected)
    assert result.requires_grad == expected.requires_grad
    if expected.requires_grad:
        upstream = (numbered(expected.shape, x.device, torch.int64) % 7).to(expected.dtype)
        gradients = [torch.autograd.grad(y, x, upstream)[0] for y in (result, expected)]
        torch.testing.assert_close(*gradients, rtol=0, atol=0)


def outcome(function):
    """Its result, or the type and text of its error."""
    try:
        return function()
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        return type(error), str(error).partition("\n")[0][:200]  # some go on to list every kernel of the operator


class Described(TorchDispatchMode):
    """Collects what `describe` says of each move."""

    def __init__(self, **options):
        super().__init__()
        self.moves, self.written, self.options = [], [], options

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        move, result = describe(operator, args, kwargs, **self.options), operator(*args, **(kwargs or {}))
        self.moves += [move] if move else []
        self.written += [result.nbytes] if move and move.request else []
        return result
