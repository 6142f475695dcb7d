"""Sliding windows, against torch."""

import itertools
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import lucid_triton as lucid
from lucid_triton.aten.windows import im2col
from lucid_triton.engine import plans
from lucid_triton.maps import IndexMap, Layout, Map, Unfold, encoding, lower
from lucid_triton.maps.layouts import dense_strides


def whole_numbers(*shape, device="cpu", dtype=torch.float32):
    return torch.randint(-7, 8, shape, generator=torch.Generator().manual_seed(0)).to(device, dtype)


def assert_like_torch(ours, theirs, x):
    """Values, gradients, and the gradients of those."""
    found = []
    for function in (ours, theirs):
        y = function(leaf := x.detach().requires_grad_())
        upstream = whole_numbers(*y.shape, device=x.device, dtype=y.dtype).requires_grad_()
        (gradient,) = torch.autograd.grad(y, leaf, upstream, create_graph=True)
        found.append((y, gradient, *torch.autograd.grad(gradient, upstream, x)))
    torch.testing.assert_close(*found, rtol=0, atol=0)


def gradient_transfer(m):
    layouts = [Layout(shape, dense_strides(shape)) for shape in (m.shape, m.input_shape)]
    return lower(m.transpose, *layouts, torch.float32)


def test_every_window_of_a_short_axis():
    x = whole_numbers(2, 7, 3)
    for size, step in itertools.product(range(8), (1, 2, 3, 7, 8, 2**40)):
        assert_like_torch(lambda t: lucid.unfold(t, 1, size, step), lambda t: t.unfold(1, size, min(step, 8)), x)  # noqa: B023


@pytest.mark.parametrize(
    ("shape", "axis", "size", "step"),
    [((3, 2000), 1, 400, 160), ((50, 8), 0, 23, 2), ((5, 99), -1, 3, 1), ((4, 41), 1, 4, 6), ((), 0, 1, 1)],
)
def test_values_and_gradients(device, shape, axis, size, step):
    x = whole_numbers(*shape, device=device)
    assert_like_torch(lambda t: lucid.unfold(t, axis, size, step), lambda t: t.unfold(axis, size, step), x)


def test_the_result_is_new_and_contiguous():
    x = whole_numbers(4, 6)
    y = lucid.unfold(x, 0, 2, 2)
    assert y.is_contiguous()
    assert y.untyped_storage().data_ptr() != x.untyped_storage().data_ptr()


@pytest.mark.parametrize(("size", "step", "terms"), [(400, 160, 3), (400, 400, 1), (400, 500, 1), (15_998, 1, 3)])
def test_the_gradient_reads_only_the_windows_that_hold_an_element(size, step, terms):
    transfer = gradient_transfer(IndexMap.identity((4, 16_000)).then(Unfold(1, size, step)))
    assert (transfer.most_terms, transfer.sums, transfer.strided) == (terms, terms > 1, True)


def test_windows_survive_encoding():
    m = IndexMap.identity((4, 50), "int8").then(Unfold(1, 7, 3))
    assert encoding.decode(*encoding.encode(Map.along(m))).path.stages == m.stages


def test_windows_under_vmap():
    x = whole_numbers(3, 4, 9)
    assert torch.equal(torch.vmap(lambda t: lucid.unfold(t, 1, 4, 2))(x), x.unfold(2, 4, 2))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((2, 1), ValueError, "axis 2 is out of range"),
        ((1, 6), ValueError, "size must be from 0 to 5, the length of axis 1, not 6"),
        ((1, -1), ValueError, "size must be from 0 to 5"),
        ((1, 2, 0), ValueError, "step must be at least 1, not 0"),
        ((1, 2.0), TypeError, "size must be an integer"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=f"unfold: {message}"):
        lucid.unfold(torch.ones(3, 5), *arguments)


FUSED = {
    "frames of a padded signal": ((2, 960), lambda x: F.pad(x, (40, 40), "reflect").unfold(-1, 80, 32)),
    "patches": ((2, 3, 8, 12), lambda x: x.unfold(2, 4, 4).unfold(dimension=3, size=4, step=4).flatten(2, 3)),
    "windows beside a join": ((3, 20), lambda x: torch.cat([x, x.flip(0)[:2]]).unfold(1, 5, 2)),
    "columns": ((2, 3, 5, 40), lambda x: F.unfold(x, 3, padding=1)),
    "dilated columns of one image": ((2, 11, 14), torch.nn.Unfold((2, 3), dilation=(5, 2), padding=2, stride=(1, 3))),
}


@pytest.mark.parametrize("name", FUSED)
def test_a_fused_function_takes_one_launch_each_way(device, name):
    shape, function = FUSED[name]
    x, fused = whole_numbers(*shape, device=device).requires_grad_(), lucid.fuse(function)
    assert_like_torch(fused, function, x)
    with plans.capture() as ran:
        torch.autograd.grad(y := fused(x), x, torch.ones_like(y))
    assert [len(plan.passes) for plan in ran] == [1, 1]


def test_windows_across_a_join():
    def function(x):
        return torch.cat([x[:, -2:].flip(0), x], 1).unfold(1, 3, 1)

    assert_like_torch(lucid.fuse(function), function, whole_numbers(3, 8))


@pytest.mark.parametrize("size", [1, 2, 3])
def test_columns_for_every_dilation_padding_and_stride(size):
    x, fused = whole_numbers(1, 2, 9, 10), lucid.fuse(F.unfold)
    for gap, width, hop in itertools.product((1, 2, 4), (0, 3), (1, 2, 3)):
        options = {"kernel_size": (size, 2), "dilation": gap, "padding": (width, 1), "stride": hop}
        assert_like_torch(partial(fused, **options), partial(F.unfold, **options), x)


def test_a_dilated_kernels_gradient_has_one_term_for_each_of_its_places():
    assert gradient_transfer(im2col(IndexMap.identity((2, 64, 64)), 3, 12, 12)).most_terms == 9


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((4, 4), {}, "must be an image or a batch"),
        ((1, 2, 4), {"dilation": 2}, "the kernel spans 3 elements of axis 1, which has 2"),
        ((1, 4, 4), {"stride": 0}, "stride must be at least 1"),
        ((1, 4, 4), {"padding": (1, 1, 1)}, "padding must be one number, or one each"),
    ],
)
def test_bad_columns(shape, options, message):
    with pytest.raises(ValueError, match=message):
        lucid.fuse(lambda x: F.unfold(x, 2, **options))(torch.ones(shape))


def test_one_compiled_graph_serves_every_length():
    fused = lucid.fuse(lambda x: F.unfold(-x, 3, padding=1).unfold(-1, 4, 2))
    compiled = torch.compile(fused, backend="aot_eager", fullgraph=True, dynamic=True)
    for number, length in enumerate((7, 10, 13)):
        x = whole_numbers(2, 3, 5, length).requires_grad_()
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            found, expected = compiled(x), F.unfold(-x, 3, padding=1).unfold(-1, 4, 2)
        torch.testing.assert_close(*[(y, torch.autograd.grad(y.sum(), x)) for y in (found, expected)], rtol=0, atol=0)
