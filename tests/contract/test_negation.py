"""Negation has torch's bits, wherever it stands in a chain."""

import importlib
import math

import pytest
import torch
import torch.nn.functional as F

import lucid_triton as lucid
from lucid_triton.checking import compare
from lucid_triton.engine import plans
from lucid_triton.maps import IndexMap, Map, Negate, encoding

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]


def extremes(dtype):
    if dtype.is_floating_point:
        values = [0.0, -0.0, math.nan, -math.nan, math.inf, torch.finfo(dtype).tiny / 4, -1.5, 3]
    else:
        values = [0, 1, 2, 100, torch.iinfo(dtype).min, torch.iinfo(dtype).max, 7, 8]
    return torch.tensor(values, dtype=dtype).repeat(4, 8)


def assert_same_bits(found, expected, **options):
    assert not (mismatch := compare(found, expected, **options)), str(mismatch)


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS], ids=str)
def test_values_and_the_fills_before_and_after(device, dtype):
    def chain(t):
        return F.pad(-F.pad(F.pad(t, (8, 0)), (0, 0, 1, 0), value=5), (0, 0, 0, 1))

    x = extremes(dtype)
    assert_same_bits(lucid.fuse(chain)(x.to(device)), chain(x), any_nan=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_only_the_sign_bit_changes_even_of_a_nan(device, dtype):
    """What torch makes of a NaN depends on its place in the tensor, in some versions."""
    bits = torch.arange(-(2**15), 2**15).to(device, torch.int16)
    assert torch.equal(lucid.negative(bits.view(dtype)).view(torch.int16), bits ^ -(2**15))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16], ids=str)
def test_integers_wrap_around_before_a_cast_and_floats_have_a_negative_zero(device, dtype):
    x = extremes(dtype)
    both = lucid.fuse(lambda t: torch.neg(t.negative().float()))
    assert_same_bits(both(x.to(device)), -(-x).float())


def test_complex_numbers_are_left_to_torch(device):
    x = torch.complex(extremes(torch.float32)[:, :2], torch.zeros(4, 2)).to(device)
    assert_same_bits(lucid.fuse(lambda t: F.pad(t, (1, 0)).neg().flip(0))(x), (-F.pad(x, (1, 0))).flip(0))


def test_a_gradient_that_sums_rounds_once(device):
    x = torch.zeros(3, 8, dtype=torch.bfloat16, device=device, requires_grad=True)
    y = lucid.fuse(lambda t: lucid.negative(t).repeat(300, 1))(x)
    assert torch.autograd.grad(y, x, torch.ones_like(y))[0].unique().tolist() == [-300]


def test_an_encoded_negation_takes_the_dtype_that_it_is_run_on():
    encoded = encoding.encode(Map.along(IndexMap.identity((4,), "float16").negate()))
    assert encoding.decode(*encoded, "int8").path.stages == (Negate("int8"),)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint16, torch.float8_e4m3fn], ids=str)
def test_dtypes_that_torch_does_not_negate(dtype):
    with pytest.raises(TypeError, match=f"dtype {str(dtype).removeprefix('torch.')} cannot be negated"):
        lucid.negative(torch.zeros(3, dtype=dtype))


@pytest.mark.parametrize(("model", "helper"), [("llama", "rotate_half"), ("gptj", "rotate_every_two")])
def test_rotary_helpers_take_one_launch_each_way(device, model, helper):
    pytest.importorskip("transformers")
    function = getattr(importlib.import_module(f"transformers.models.{model}.modeling_{model}"), helper)
    numbers = torch.arange(2 * 5 * 3 * 32) % 13 - 6
    x = numbers.to(device, torch.bfloat16).view(2, 5, 3, 32).transpose(1, 2).requires_grad_()
    upstream = x.detach().flip(0).contiguous()
    with plans.capture() as ran:
        (gradient,) = torch.autograd.grad(y := lucid.fuse(function)(x), x, upstream)
    assert [len(plan.passes) for plan in ran] == [1, 1]
    assert_same_bits(y, function(x))
    assert_same_bits(gradient, torch.autograd.grad(function(x), x, upstream)[0])


def test_a_fused_function_may_negate_the_librarys_own_tensor():
    assert lucid.fuse(lambda t: (-t).unfold(axis=0, size=2))(lucid.Tensor([1, 2, 3])).tolist() == [[-1, -2], [-2, -3]]


def rotate_half(t):
    return torch.cat((-t[..., 32:], t[..., :32]), -1)


SIGNS = {
    "alone": lambda t: -t,
    "flipped": lambda t: (-t).flip(0),
    "cropped": lambda t: -t[1:, ::2],
    "padded": lambda t: F.pad(-t, (3, 1)).T,
    "cast": lambda t: -t.double().roll(3, 1),
    "joined": lambda t: torch.cat([-t, t.new_ones(1, 64)]),
    "repeated": lambda t: -t.repeat(2, 1),
    "read twice": rotate_half,
}


def gradient_of_zeros(function, x):
    """For an upstream gradient in which every third value is 0.0."""
    y = function(x)
    return torch.autograd.grad(y, x, (torch.arange(y.numel()) % 3).view(y.shape).to(y))[0]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("name", SIGNS)
def test_a_zero_in_the_gradient_has_torchs_sign(device, name, dtype):
    function = SIGNS[name]
    x = torch.ones(6, 64, dtype=dtype, device=device, requires_grad=True)
    assert_same_bits(gradient_of_zeros(lucid.fuse(function), x), gradient_of_zeros(function, x))
