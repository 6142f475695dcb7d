"""`pad_stack`: values and gradients."""

import random

import numpy as np
import pytest
import torch

import lucid_triton as lucid
from lucid_triton import Tensor
from lucid_triton.workloads.tensors import DTYPES

from .helpers import assert_same, capture, check_stack, expanded, names, noise, reversed_in_memory


def batch(shapes, dtype=torch.float32, device="cpu"):
    return [noise(shape, dtype, device, seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(device, dtype):
    value = 1 - 2j if "complex" in dtype else 1
    check_stack(batch([(3, 16), (1, 16), (5, 16)], getattr(torch, dtype), device), value=value)


def test_an_integer_fill_is_exact(device):
    assert lucid.pad_stack(batch([2, 4], torch.int64, device), value=2**53 + 1)[0, -1].item() == 2**53 + 1


@pytest.mark.smoke
@pytest.mark.parametrize("align", ["center", "end"])
@pytest.mark.parametrize("multiple", [None, 5, (1, 7)])
def test_alignment_and_multiples(device, align, multiple):
    check_stack(batch([(2, 5), (4, 1), (0, 3), (3, 4)], device=device), value=-0.0, align=align, multiple=multiple)


@pytest.mark.parametrize(
    "view",
    [lambda x: x.T, lambda x: x[1:, ::2], lambda x: x[:1].expand(3, -1), lambda x: x.T[None, :, None, None, :, None]],
)
def test_each_tensor_has_its_own_layout(device, view):
    viewed, dense = map(view, batch([(4, 5), (3, 7)], device=device))
    check_stack([viewed, dense.contiguous(), viewed], align="end")


@pytest.mark.parametrize("upstream", [expanded, reversed_in_memory])
def test_a_strided_upstream_gradient(device, upstream):
    check_stack(batch([(2, 5), (4, 1)], device=device), upstream, align="end")


@pytest.mark.parametrize("shapes", [[(), ()], [0, 0], [0, 3], [(0, 3), (2, 0)], [(1, 1)]])
def test_scalars_and_empty_axes(device, shapes):
    check_stack(batch(shapes, device=device), value=7)


@pytest.mark.smoke
@pytest.mark.parametrize(("dtype", "align"), [(torch.uint8, "center"), (torch.float32, "start")])
def test_long_rows_are_shifted_at_every_length_and_skew(kernel_device, dtype, align):
    lengths = [*range(0, 50, 3), *range(1069, 1102)]
    tensors = [noise(n + 15, dtype, kernel_device, n)[(skew := n * 7 % 16) : skew + n] for n in lengths]
    launches = check_stack(tensors, value=3, align=align)
    assert all(launch.config.width == 16 for launch in launches)


def test_long_rows_under_other_axes(kernel_device):
    tensors = batch([(2, 3, 301), (3, 2, 77), (1, 5, 6), (2, 1, 290)], torch.float16, kernel_device)
    assert check_stack([x[..., 1:] for x in tensors], value=3, align="center")[0].config.width == 16


def test_the_kernels_of_large_tensors(as_if_large):
    launches = check_stack(batch([(70, 12), (3, 8), (41, 4)], device=as_if_large))
    assert [launch.config.unroll for launch in launches] == [4, 4]


def test_thousands_of_tensors_take_one_launch_each_way(kernel_device):
    rng = random.Random(0)
    tensors = [torch.randn(rng.randint(0, 9), device=kernel_device, requires_grad=True) for _ in range(2000)]
    with capture() as launches:
        y = lucid.pad_stack(tensors)
        gradients = torch.autograd.grad(y, tensors, y)
    assert names(launches) == ["pad_stack", "unstack"]
    assert_same(y, torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True))
    assert all(map(torch.equal, gradients, tensors))


def test_conjugate_and_negative_views_give_their_values(device):
    x = torch.randn(16, dtype=torch.complex64, device=device)
    assert_same(lucid.pad_stack([x, x.conj()]), torch.stack([x, x.conj()]))
    assert_same(lucid.pad_stack([x.real.contiguous(), x.real.contiguous()._neg_view()]), torch.stack([x.real, -x.real]))


def test_gradients_of_any_order_for_the_tensors_that_want_them(device):
    a, fixed, b = (torch.randn(n, dtype=torch.float64, device=device) for n in (2, 6, 4))
    wanted = a.requires_grad_(), b.requires_grad_()

    def derivatives(*results):
        for _ in range(3):
            results = torch.autograd.grad(sum((y**3).sum() for y in results), wanted, create_graph=True)
            yield results

    theirs = derivatives(torch.nn.utils.rnn.pad_sequence([a, fixed, b, a], True, 2.0))
    torch.testing.assert_close(list(derivatives(lucid.pad_stack([a, fixed, b, a], value=2))), list(theirs))


def test_the_gradient_keeps_no_tensor():
    x, saved = torch.ones(3, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda tensor: tensor):
        assert lucid.pad_stack([x, x[1:]]).requires_grad and not saved


def test_the_result_is_of_the_first_inputs_kind():
    a = Tensor([4, 5], requires_grad=True)
    y = lucid.pad_stack((a, Tensor([6.0])), value=np.float32(1), multiple=np.int64(3))
    y.backward()
    assert type(y) is Tensor and y.tolist() == [[4, 5, 1], [6, 1, 1]] and np.asarray(a.grad).tolist() == [1, 1]
    assert type(lucid.pad_stack([[1], np.array([2, 3])])) is Tensor
    assert type(lucid.pad_stack([torch.nn.Parameter(torch.ones(2))])) is torch.Tensor


def test_out_is_written_in_place_and_nothing_beside_it(device):
    tensors, room = batch([(2, 5), (4, 1)], device=device), torch.zeros(6, 5, 2, device=device)
    out = room[1:, 1:].permute(2, 1, 0)
    assert lucid.pad_stack(tensors, value=1, align="end", out=out) is out and out._version > 0
    assert_same(out, lucid.pad_stack(tensors, value=1, align="end"))
    assert not room[0].any() and not room[:, 0].any()


def test_meta_tensors():
    tensors = [torch.empty(n, 2, device="meta", requires_grad=True) for n in (3, 5)]
    y = lucid.pad_stack(tensors, multiple=4)
    assert y.shape == (2, 8, 4) and [g.shape for g in torch.autograd.grad(y.sum(), tensors)] == [(3, 2), (5, 2)]


@pytest.mark.parametrize(
    ("other", "options", "error", "message"),
    [
        (lambda x: x.int(), {}, TypeError, r"tensors\[1\] has dtype torch.int32"),
        (lambda x: x[None], {}, ValueError, r"tensors\[1\] has shape \(1, 3\)"),
        (lambda x: x.to("meta"), {}, ValueError, r"tensors\[1\] is on device meta"),
        (lambda x: x.to_sparse(), {}, TypeError, "dense"),
        (lambda x: x, {"align": "left"}, ValueError, "align"),
        (lambda x: x, {"multiple": 0}, ValueError, "multiple"),
        (lambda x: x, {"multiple": (2, 2)}, ValueError, "multiple"),
        (lambda x: x, {"multiple": 2**62}, ValueError, "too large"),
        (lambda x: x, {"value": 256}, ValueError, "overflows uint8"),
        (lambda x: x, {"value": 1.5}, ValueError, "whole number"),
        (lambda x: x, {"value": "0"}, TypeError, "value"),
        (lambda x: x, {"out": torch.ones(3, 2)}, ValueError, "out has shape"),
    ],
)
def test_errors_come_before_any_launch(kernel_device, other, options, error, message):
    x = torch.ones(3, dtype=torch.uint8, device=kernel_device)
    with capture() as launches, pytest.raises(error, match=rf"^pad_stack: .*{message}.*input shape \(3,\)"):
        lucid.pad_stack([x, other(x)], **options)
    assert not launches


def test_what_is_not_a_batch_is_refused():
    x = torch.ones(2, 3)
    with pytest.raises(ValueError, match="empty"):
        lucid.pad_stack([])
    with pytest.raises(TypeError, match="tuple of tensors, not one Tensor"):
        lucid.pad_stack(x)
    with pytest.raises(ValueError, match="overlaps the input"):
        lucid.pad_stack([torch.ones(3), x[1]], out=x)
    with pytest.raises(TypeError, match="cannot be fused"):
        lucid.fuse(lambda a: lucid.pad_stack([a]))(x)
