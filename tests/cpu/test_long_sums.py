"""A float32 total that takes its terms one at a time stops growing at 2**24, and drifts long before."""

import math

import pytest
import torch

import lucid_triton as lucid
from lucid_triton.runtime.cpu.sums import indexed_sums, pairwise

N = 1 << 20
CALLS = {
    "edge": ((2,), lambda x: lucid.pad(x, (0, N), "edge")),
    "corners": ((2, 2), lambda x: lucid.pad(x, 500, "edge")),
    "many periods": ((3,), lambda x: lucid.pad(x, N, "reflect")),
    "tile": ((3,), lambda x: lucid.tile(x, N, interleave=False)),
    "many tiled axes": ((2, 2, 2), lambda x: lucid.tile(x, (64, 64, 64), interleave=False)),
    "wide tiles": ((2, 512), lambda x: lucid.tile(x, (4096, 2), interleave=False)),
    "a chain with a band": ((2, 2), lucid.fuse(lambda t: t.pad([(0, 0), (0, N)], "wrap").triu())),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_long_gradient_is_as_exact_as_a_short_one(name):
    shape, call = CALLS[name]
    x = torch.zeros(shape, dtype=torch.float64, requires_grad=True)
    y = call(x)
    (counts,) = torch.autograd.grad(y, x, torch.ones(()).double().expand(y.shape))
    assert counts.max() > 4000
    for dtype in (torch.float32, torch.float64):
        x, tenth = torch.zeros(shape, dtype=dtype, requires_grad=True), torch.tensor(0.1, dtype=dtype)
        (gradient,) = torch.autograd.grad(call(x), x, tenth.expand(y.shape))
        torch.testing.assert_close(gradient.double(), counts * tenth.item(), atol=0, rtol=16 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_long_sums_by_index_keep_what_is_not_finite(dtype):
    values = torch.ones(4, 100, dtype=dtype)
    values[0, 0], values[1, 5], values[2, :2] = math.inf, math.nan, torch.tensor([math.inf, -math.inf])
    sums = indexed_sums(values.flatten(), 0, torch.arange(400) // 100, 5, longest=100)
    assert str(sums.tolist()) == "[inf, nan, nan, 100.0, 0.0]"


def test_a_pairwise_sum_takes_every_term_once():
    assert [pairwise(map(torch.tensor, (1 << k for k in range(n)))) for n in range(1, 20)] == [
        (1 << n) - 1 for n in range(1, 20)
    ]
