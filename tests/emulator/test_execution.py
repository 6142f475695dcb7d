"""Compiled kernels give the answers that torch gives."""

import pytest
import torch

from . import kernels
from .kernels import sample

pytestmark = pytest.mark.usefixtures("gpu")
FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2]


@pytest.mark.smoke
@pytest.mark.parametrize(("dtype", "shift"), [(torch.int8, 0), (torch.float16, 3), (torch.float64, 0)])
def test_masked_copy(dtype, shift):
    x, y = sample((5003,), dtype), torch.zeros(5008, dtype=dtype)
    kernels.copy[(5,)](x, y, 4992, shift, 1024, False)
    assert torch.equal(y[:4992], x[shift : shift + 4992])
    assert not y[4992:].any()


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32, torch.int64])
def test_transpose_through_shared_memory(dtype):
    x, y = sample((64, 64), dtype), torch.zeros(64, 64, dtype=dtype)
    kernels.transpose[(1,)](x, y, 64)
    assert torch.equal(y, x.T)


@pytest.mark.parametrize(("dtype", "axis"), [(torch.float16, 0), (torch.bfloat16, 1), (torch.float32, 1)])
def test_blocks_that_loop_different_numbers_of_times(dtype, axis):
    x, y = sample((96, 32), dtype), torch.zeros(3, 32, dtype=dtype)
    kernels.sums[(3,)](x, y, 96, 32, axis)
    assert torch.equal(y, x.float().view(3, 32, 32).sum(0).sum(axis).to(dtype).expand(3, 32))


@pytest.mark.parametrize(("dtype", "scale"), [(torch.int32, 765_431), (torch.int64, 10**15 + 37)])
def test_integer_arithmetic(dtype, scale):
    x = torch.arange(-120, 136, dtype=dtype) * scale
    y = torch.zeros_like(x)
    kernels.integers[(1,)](x, y, 13)
    quotients = x.div(13, rounding_mode="trunc") + x.div(7, rounding_mode="trunc")
    assert torch.equal(y, quotients + x.fmod(13) * 3 + (x >> 3) + x.abs() - x.clamp(min=5) + x.fmod(100).sum())


def test_three_grid_axes():
    y = torch.zeros(4, 3, 2, dtype=torch.int32)
    kernels.coordinates[(2, 3, 4)](y)
    assert torch.equal(y, 100 * torch.arange(4).view(4, 1, 1) + 10 * torch.arange(3).view(3, 1) + torch.arange(2))


@pytest.mark.parametrize("dtype", FLOAT8)
@pytest.mark.parametrize("wide", [torch.float32, torch.float16])
def test_every_float8_widens(dtype, wide):
    x, y = torch.arange(256, dtype=torch.uint8).view(dtype), torch.zeros(256, dtype=wide)
    kernels.convert[(1,)](x, y)
    torch.testing.assert_close(y, x.to(wide), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", FLOAT8)
@pytest.mark.parametrize("wide", [torch.float32, torch.float16])
def test_narrowing_to_float8_rounds_to_even_and_saturates(dtype, wide):
    x = torch.arange(1 << 16).to(torch.int16).view(torch.float16).to(wide)
    y = torch.zeros(1 << 16, dtype=dtype)
    kernels.convert[(256,)](x, y)
    limit = torch.finfo(dtype).max
    torch.testing.assert_close(y.float(), x.clamp(-limit, limit).to(dtype).float(), rtol=0, atol=0, equal_nan=True)


def test_narrowing_to_bfloat16_rounds_to_even():
    x = (torch.arange(1 << 18) << 14).to(torch.int32).view(torch.float32)
    y = torch.zeros(1 << 18, dtype=torch.bfloat16)
    kernels.convert[(1024,)](x, y)
    torch.testing.assert_close(y, x.bfloat16(), rtol=0, atol=0, equal_nan=True)


def test_an_unknown_instruction_is_refused_only_if_it_runs():
    y = torch.zeros(1, dtype=torch.int32)
    kernels.count[(1,)](y, 0)
    with pytest.raises(NotImplementedError, match=r"not emulated: .*atom"):
        kernels.count[(1,)](y, 16)
