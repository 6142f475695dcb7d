"""A number is rounded once, to the dtype that it ends up in, or refused."""

import itertools
import math

import pytest
import torch

import lucid_triton as lucid
from lucid_triton import Tensor
from lucid_triton.base.dtypes import fill_bits

ONE = Tensor(1.0, dtype="float64")
SMALL_FLOATS = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"]


def test_floats_among_tensors_do_not_pass_through_float32():
    assert Tensor([ONE, 0.1], dtype="float64").tolist() == Tensor([ONE, 0.1]).tolist() == [1, 0.1]
    assert Tensor([[0.1, 0.2], [Tensor(1), 0.3]], dtype="float64").tolist() == [[0.1, 0.2], [1, 0.3]]
    assert Tensor([[0.1, 0.2], [ONE, 0.3]]).tolist() == [[0.1, 0.2], [1, 0.3]]
    assert Tensor([Tensor(1j, dtype="complex128"), 0.1 + 0.2j]).tolist() == [1j, 0.1 + 0.2j]
    assert Tensor([Tensor(2**24 + 1), 0.5], dtype="float64").tolist() == [2**24 + 1, 0.5]
    assert (ONE * [Tensor(1.0), 0.1]).tolist() == [1, 0.1]
    assert Tensor([Tensor(1.0), 0.1]).dtype == torch.float32


def test_gradients_assignments_and_means_do_not_pass_through_float32():
    x = Tensor([1, 2], dtype="float64", requires_grad=True)
    Tensor([x[1], x[0], 0.1]).backward([Tensor(1.0), 0.1, 0])
    assert x.grad.tolist() == [0.1, 1]
    whole = Tensor([0, 0])
    whole[:] = [2.0**40 + 1, 1]
    assert whole.tolist() == [2**40 + 1, 1] and whole.mean(dtype="float64").item() == 2**39 + 1


@pytest.mark.parametrize("name", SMALL_FLOATS)
def test_a_fill_is_the_nearest_number_of_a_small_float(name):
    dtype = getattr(torch, name)
    numbers = torch.arange(256, dtype=torch.uint8).view(dtype).double().tolist()
    finite = sorted((number, code) for code, number in enumerate(numbers) if math.isfinite(number))
    assert all(fill_bits(number, dtype) == code for number, code in finite)
    for (low, below), (high, above) in itertools.pairwise(finite):
        if low and high:
            middle = (low + high) / 2
            assert fill_bits(math.nextafter(middle, low), dtype) == below
            assert fill_bits(math.nextafter(middle, high), dtype) == above
            assert fill_bits(middle, dtype) == torch.tensor(middle).to(dtype).view(torch.uint8)
    assert math.isnan(numbers[fill_bits(math.nan, dtype)])
    with pytest.raises(ValueError, match=f"overflows {name}, whose largest is") as refusal:
        fill_bits(2 * finite[-1][0], dtype)
    assert str(refusal.value).endswith(str(finite[-1][0]))


def test_a_fill_of_packed_float4_sets_both_halves():
    x = torch.zeros(1, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    fills = [lucid.pad(x, (0, 1), value=v).view(torch.uint8)[1].item() for v in (0.5, 1, 2.5, 6, -1.5)]
    assert fills == [0x11, 0x22, 0x44, 0x77, 0xBB]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("float8_e8m0fnu", -1, "no negative numbers"),
        ("float8_e8m0fnu", -1e-60, "no negative numbers"),
        ("float8_e8m0fnu", math.inf, "no infinity"),
        ("float8_e4m3fn", -math.inf, "no infinity"),
        ("float8_e5m2fnuz", math.inf, "no infinity"),
        ("float4_e2m1fn_x2", math.nan, "no NaN"),
        ("float4_e2m1fn_x2", 7, "largest is 6.0"),
        ("uint4", 16, "holds 0 to 15"),
        ("int8", math.nan, "not a whole number"),
        ("complex32", 1e5j, "overflows float16"),
        pytest.param("float64", 10**400, "of over 256 bits overflows", id="huge"),
    ],
)
def test_every_op_refuses_a_fill_that_the_dtype_cannot_hold(name, value, message):
    dtype = getattr(torch, name)
    x = torch.zeros(2, 2 * dtype.itemsize, dtype=torch.uint8).view(dtype)
    for call in (
        lambda: lucid.pad(x, 1, value=value),
        lambda: lucid.pad_to(x, 3, value=value),
        lambda: lucid.triu(x, value=value),
        lambda: lucid.pad_stack([x, x[:1]], value=value),
        lambda: lucid.fuse(lambda t: t.flip().tril(value=value))(x),
        lambda: lucid.tensorrt.slice(x, [0, 0], [3, 3], [1, 1], mode="fill", fill=value),
    ):
        with pytest.raises(ValueError, match=message):
            call()
