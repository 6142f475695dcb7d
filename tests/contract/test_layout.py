"""`copy`, `rearrange` and `pad`'s other spellings, held against torch, einops and NumPy."""

import einops
import numpy as np
import pytest
import torch

import lucid_triton as lucid
from lucid_triton.checking import compare
from lucid_triton.engine import plans


def numbered(*shape, device="cpu"):
    return torch.arange(1.0, 1 + np.prod(shape, dtype=int), device=device).view(shape)


# Each is the library's call and torch's, for an input of shape (2, 4, 3, 6).
CALLS = {
    "copy": (lambda x: lucid.copy(x.mT[:, 1:]), lambda x: x.mT[:, 1:].contiguous()),
    "cast": (lambda x: lucid.copy(x.mT, dtype=torch.float16), lambda x: x.mT.contiguous().half()),
    "channels last": (
        lambda x: lucid.copy(x, dtype="float64", memory_format=torch.channels_last),
        lambda x: x.to(torch.float64, memory_format=torch.channels_last),
    ),
    "preserved": (
        lambda x: lucid.copy(x.movedim(0, 2)[..., ::2], memory_format=torch.preserve_format),
        lambda x: x.movedim(0, 2)[..., ::2].clone(),
    ),
    "rearrange": (
        lambda x: lucid.rearrange(x, "b (c i j) h w -> b c (h i) (w j)", i=2, j=2),
        lambda x: torch.pixel_shuffle(x, 2),
    ),
    "repeat": (
        lambda x: lucid.rearrange(x, "b h ... -> b (h g) ...", g=3),
        lambda x: x.repeat_interleave(3, 1),
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_values_strides_and_two_derivatives_are_torchs(device, name):
    found = []
    for call in CALLS[name]:
        x = numbered(2, 4, 3, 6, device=device).requires_grad_()
        y = call(x)
        upstream = (numbered(*y.shape, device=device) % 7).to(y.dtype).requires_grad_()
        (gradient,) = torch.autograd.grad(y, x, upstream, create_graph=True)
        found.append([y, gradient, *torch.autograd.grad(gradient, upstream, x.detach() % 5)])
    assert found[0][0].stride() == found[1][0].stride()
    assert not any(map(compare, *found))


@pytest.mark.parametrize("name", CALLS)
def test_vmap_and_forward_mode(name):
    ours, theirs = CALLS[name]
    x = numbered(2, 4, 5, 3, 6)
    assert not compare(torch.vmap(ours, 2)(x), torch.stack([theirs(each) for each in x.unbind(2)]))
    point, direction = x[:, :, 0].contiguous(), x[:, :, 1].contiguous()
    assert not compare(torch.func.jvp(ours, (point,), (direction,))[1], theirs(direction))


def test_the_strides_and_dtype_of_out_decide(device):
    x, buffer = numbered(3, 5, device=device), torch.zeros(6, 7, dtype=torch.float16, device=device)
    expected = buffer.clone()
    expected[1:, 1::2] = x.T
    out = buffer[1:, 1::2].T
    with plans.capture() as ran:
        assert lucid.copy(x, out=out) is out
    assert len(ran) == 1 and torch.equal(buffer, expected)
    assert lucid.copy(x, out=lucid.Tensor(torch.empty_like(x).double())).dtype == torch.float64
    with pytest.raises(TypeError, match=r"out has dtype torch\.float16"):
        lucid.copy(x, dtype=torch.float64, out=out)
    with pytest.raises(ValueError, match="overlaps"):
        lucid.copy(x[:, 1:], out=x[:, :-1])


@pytest.mark.parametrize("dtype", [torch.int16, torch.bool, torch.float8_e5m2, torch.complex64, np.int8, "uint8", int])
def test_any_other_cast_is_torchs(device, dtype):
    x = numbered(3, 5, device=device).T / 2
    with plans.capture() as ran:
        y = lucid.copy(x.requires_grad_(), dtype=dtype)
    assert len(ran) == 1
    assert y.dtype == lucid.Tensor([], dtype=dtype).dtype and y.is_contiguous()
    assert not compare(y, x.to(y.dtype)) and y.requires_grad == x.to(y.dtype).requires_grad


def test_a_copy_of_a_dense_tensor_is_new_and_a_format_needs_its_rank():
    x = numbered(2, 3, 4)
    for y in lucid.copy(x), lucid.rearrange(x, "a b c -> a b c"), lucid.rearrange(x, "... -> (...)"):
        assert y.data_ptr() != x.data_ptr() and y.flatten().tolist() == x.flatten().tolist()
    with pytest.raises(ValueError, match="channels_last needs 4 axes, not 3"):
        lucid.copy(x, memory_format=torch.channels_last)


def test_methods():
    a = lucid.Tensor([[1, 2], [3, 4]], requires_grad=True, device="cpu")
    y = a.rearrange("a b -> b (a a2)", a2=2).copy(dtype="float16")
    y.backward()
    assert (y.dtype, y.tolist(), a.grad.tolist()) == (torch.float16, [[1, 1, 3, 3], [2, 2, 4, 4]], [[2, 2], [2, 2]])


@pytest.mark.parametrize(
    ("shape", "pattern", "sizes"),
    [
        ((2, 3, 4), "a b c -> c (b a)", {}),
        ((2, 12, 4), "a (b c d) e -> (d a) c (e b)", {"b": 2, "d": 3}),
        ((2, 1, 4), "a 1 b -> () b 1 a", {}),
        ((2, 3, 4, 5), "a ... b -> b (...) a", {}),
        ((2, 3), "a ... b -> ... b a", {"a": 2}),
        ((2, 3), "h w -> (2 h) (w r) c", {"r": 3, "c": np.int64(2)}),
        ((), " -> 3 n", {"n": 2}),
        ((1, 1), "1 1 -> ", {}),
        ((0, 6), "(a b) (c d) -> d a c b", {"b": 5, "c": 2}),
        ((2, 3), "h w -> h n w", {"n": 0}),
    ],
)
def test_patterns_mean_what_they_do_in_einops(shape, pattern, sizes):
    x = numbered(*shape)
    y = lucid.rearrange(x, pattern, **sizes)
    assert y.is_contiguous() and not compare(y, einops.repeat(x, pattern, **sizes))


@pytest.mark.parametrize("value", [7, (7, 8), ((7, 8),), ((1,), (2,), (3,)), ((1, 2), (3, 3), (0.0, -0.0))], ids=str)
@pytest.mark.parametrize("width", [((1,), (2,), (1,)), ((2,),), ((0, 1), (2, 0), (1, 3))], ids=str)
def test_numpys_widths_and_fills(width, value):
    x = numbered(2, 3, 4)
    expected = np.pad(x.numpy(), width, constant_values=value)
    assert not compare(lucid.pad(x, width, value=value), torch.from_numpy(expected))


def test_the_last_axis_wins_a_corner_in_any_order_of_axes(device):
    x = numbered(1, 1, device=device)
    assert lucid.pad(x, 1, value=((4, 5), (2, 3)), axes=(1, 0)).tolist() == [[4, 2, 5], [4, 1, 5], [4, 3, 5]]


def test_each_side_keeps_its_fill_when_the_other_is_trimmed():
    assert lucid.pad([1, 2, 3], (2, -1), value=(8, 9)).tolist() == [8, 8, 1, 2]
    assert lucid.pad([1, 2, 3], (-4, 2), value=(8, 9)).tolist() == [9]


def test_widths_by_axis_are_cached_and_read_again():
    x, widths = numbered(2, 3, 4), {-1: (1, 2), 0: 1}
    with plans.capture() as ran:
        assert torch.equal(lucid.pad(x, widths, "edge"), lucid.pad(x, (1, 0, (1, 2)), "edge"))
        lucid.pad(x, widths, "edge")
    assert ran[0] is ran[2]
    widths[0] = np.int64(2)
    assert lucid.pad(x, widths).shape == (6, 3, 7) and torch.equal(lucid.pad(x, {}), x)
    for bad, words in ({3: 1}, "out of range"), ({0: 1, -3: 2}, "twice"):
        with pytest.raises(ValueError, match=words):
            lucid.pad(x, bad)


@pytest.mark.parametrize("mode", ["mean", "median", "maximum", "minimum", "linear_ramp", lambda *_: None])
def test_numpys_computing_modes_are_refused_as_such(mode):
    with pytest.raises(ValueError, match="computes new values"):
        lucid.pad([1, 2], 1, mode)
