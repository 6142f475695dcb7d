"""`repeat` with a count per element: values and gradients."""

import numpy as np
import pytest
import torch

import lucid_triton as lucid
from lucid_triton import Tensor
from lucid_triton.codegen import block_shapes
from lucid_triton.engine import plans
from lucid_triton.workloads.tensors import DTYPES

from .helpers import assert_same, capture, check_repeat, expanded, names, noise, repeat_each, reversed_in_memory

COUNTS = [3, 0, 1, 0, 0, 7, 2]


def random_counts(length, most, seed=0):
    return np.random.default_rng(seed).integers(0, most + 1, length)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(device, dtype):
    dtype = getattr(torch, dtype)
    check_repeat(noise((7, 256 // dtype.itemsize), dtype, device), COUNTS, 0)


@pytest.mark.smoke
def test_uneven_counts_are_found_by_search(device):
    check_repeat(noise(300, device=device), [0] * 140 + [1, 2] * 10 + [0] * 139 + [5])


@pytest.mark.smoke
def test_long_runs_of_a_vector(kernel_device):
    counts = [1500, 0, 0, 1, 547, 1024, *[0, 1, 2] * 20, 16_000, 3, 0]
    launches = check_repeat(noise(2 * len(counts) + 1, device=kernel_device)[1::2], counts)
    assert launches[0].config.strategy == "expand_runs"


@pytest.mark.parametrize(
    ("shape", "dtype", "most"),
    [((7, 203), torch.float16, 5), ((40, 3), torch.float32, 200), ((9, 64), torch.float32, 90)],
)
def test_every_strategy_on_offer(kernel_device, pytestconfig, shape, dtype, most):
    x, counts, turn, longest = noise(shape, dtype, kernel_device), random_counts(shape[0], most), 0, 1

    def pick(transfer):
        nonlocal longest
        offered = block_shapes(transfer)
        if not pytestconfig.getoption("--all-configs"):
            offered = list({config.strategy: config for config in offered}.values())
        longest = max(longest, len(offered))
        return offered[turn % len(offered)]

    while turn < longest:
        with plans.forcing(pick):
            check_repeat(x, counts, 0)
        turn += 1


def test_only_a_large_table_of_uneven_counts_is_built_on_the_device(kernel_device):
    x, counts = noise(200_000, torch.int8, kernel_device), random_counts(200_000, 2)
    assert names(check_repeat(x, counts)) == ["spread"]
    counts[5] = 100
    assert names(check_repeat(x, counts)) == ["expand", "index_counts"]


@pytest.mark.parametrize(
    ("view", "axis"),
    [
        (lambda x: x, 1),
        (lambda x: x[:, 1:, 1:], 1),
        (lambda x: x.permute(2, 1, 0), -2),
        (lambda x: x[:, :1].expand(3, 4, 7), 1),
        (lambda x: x[:, ::2, 2], None),
        (lambda x: x[1, 1, 1], None),
        (lambda x: x[1, 1, 1], 0),
        (lambda x: x.view(3, 1, 1, 5, 1, 1, 7, 1), 3),
    ],
)
def test_any_layout_is_read_in_place(device, view, axis):
    x = view(noise((3, 5, 7), device=device))
    check_repeat(x, random_counts(x.shape[axis] if axis else x.numel(), 3, seed=2), axis)


@pytest.mark.parametrize("upstream", [expanded, reversed_in_memory])
def test_a_strided_upstream_gradient(device, upstream):
    check_repeat(noise((3, 7, 5), device=device), [1, 0, 2, 3, 0, 1, 1], 1, upstream)


def test_conjugate_and_negative_views_give_their_values(device):
    x = torch.randn(7, 64, dtype=torch.complex64, device=device).conj()
    assert_same(lucid.repeat(x, COUNTS, 0), x.repeat_interleave(torch.tensor(COUNTS, device=device), 0))
    assert_same(lucid.repeat(x[0, :7].imag, COUNTS), x[0, :7].imag.repeat_interleave(torch.tensor(COUNTS).to(device)))


@pytest.mark.parametrize(
    ("shape", "counts", "axis"), [((0,), [], 0), ((3, 0), [], 1), ((3, 0), [1, 2, 0], 0), ((3, 64), [0, 0, 0], 0)]
)
def test_empty_axes(device, shape, counts, axis):
    check_repeat(noise(shape, device=device), counts, axis)


@pytest.mark.smoke
def test_the_kernels_of_large_tensors(as_if_large):
    launches = check_repeat(noise((7, 13, 24), torch.bfloat16, as_if_large), random_counts(13, 6), 1)
    assert [launch.config.unroll for launch in launches] == [4, 4]


@pytest.mark.parametrize("shape", [(5,), (5, 64)])
def test_a_long_sum_is_split_in_two_launches(kernel_device, shape):
    counts = [3, 40_000, 0, 513, 700] if len(shape) == 1 else [3, 2000, 0, 65, 70]
    launches = check_repeat(noise(shape, device=kernel_device), counts, 0)
    assert names(launches)[1:] == ["collapse_chunks", "collapse"]


def test_the_cpu_sums_a_large_half_precision_gradient():
    check_repeat(noise((3, 7, 9000), torch.bfloat16), COUNTS, 1)


def test_sums_round_once(device):
    x = torch.ones(2, dtype=torch.bfloat16, device=device, requires_grad=True)
    lucid.repeat(x, [1, 1000]).sum().backward()
    assert x.grad.tolist() == [1, 1000]


def test_gradients_of_any_order(device):
    x = torch.randn(7, 64, dtype=torch.float64, device=device, requires_grad=True)

    def derivatives(y):
        for _ in range(3):
            (y,) = torch.autograd.grad((y**3).sum(), x, create_graph=True)
            yield y

    theirs = derivatives(x.repeat_interleave(torch.tensor(COUNTS, device=device), 0))
    torch.testing.assert_close(list(derivatives(lucid.repeat(x, COUNTS, 0))), list(theirs))


def test_the_gradient_keeps_no_tensor_and_ignores_later_changes_to_the_counts():
    x, counts, saved = torch.ones(3, requires_grad=True), np.array([2, 0, 1]), []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda tensor: tensor):
        y = lucid.repeat(x, counts)
    counts[:] = 1
    y.sum().backward()
    assert x.grad.tolist() == [2, 0, 1] and not saved


@pytest.mark.parametrize(
    "counts",
    [
        (2, 0, 1),
        np.array([2, 0, 1], np.uint8),
        torch.tensor([2, 9, 0, 9, 1]).int()[::2],
        [np.int8(2), 0, torch.tensor(1)],
    ],
)
def test_counts_of_any_kind(counts):
    assert lucid.repeat(torch.tensor([4, 5, 6]), counts).tolist() == [4, 4, 6]


def test_the_result_is_of_the_inputs_kind():
    a = Tensor([4, 5, 6], requires_grad=True)
    y = a.repeat(Tensor([2, 0, 1]))
    y.backward()
    assert type(y) is Tensor and y.tolist() == [4, 4, 6] and np.asarray(a.grad).tolist() == [2, 0, 1]
    assert type(lucid.repeat([4, 5, 6], [2, 0, 1])) is Tensor
    assert type(lucid.repeat(torch.ones(3), [2, 0, 1])) is torch.Tensor


def test_out_is_written_in_place_and_nothing_beside_it(device):
    x, room = noise((3, 7, 5), device=device), torch.zeros(5, 14, 4, device=device)
    out = room[:, 1:, 1:].permute(2, 1, 0)
    assert lucid.repeat(x, COUNTS, 1, out=out) is out and out._version > 0
    assert_same(out, x.repeat_interleave(torch.tensor(COUNTS, device=device), 1))
    assert not room[:, 0].any() and not room[:, :, 0].any()


def test_meta_tensors():
    x = torch.empty(2, 7, device="meta", requires_grad=True)
    assert lucid.repeat(x, COUNTS, 1).shape == (2, 13)
    y = repeat_each(x, torch.empty(7, dtype=torch.int64, device="meta"), 1, output_size=5)
    assert y.shape == (2, 5) and torch.autograd.grad(y.sum(), x)[0].shape == x.shape


@pytest.mark.parametrize(
    ("counts", "options", "error", "message"),
    [
        ([3, -1, 1], {}, ValueError, "count 1 is -1"),
        ([1, 2], {}, ValueError, "each of the 3 elements, not 2"),
        ([1, 2, 1], {"output_size": 5}, ValueError, "output_size is 5, and repeats add up to 4"),
        ([1, 2, 1], {"output_size": -1}, ValueError, "output_size must be at least 0"),
        ([1, 2, 1], {"axis": 1}, ValueError, "axis"),
        ([1.0, 2, 1], {}, TypeError, "sequence of integers"),
        ([True, 2, 1], {}, TypeError, "sequence of integers"),
        ([[1, 2], 1, 1], {}, TypeError, "sequence of integers"),
        (torch.ones(3), {}, TypeError, "torch.float32"),
        (torch.ones(3, 1, dtype=torch.int64), {}, TypeError, r"shape \(3, 1\)"),
        (torch.ones(3, dtype=torch.int64, device="meta"), {}, ValueError, "no values"),
        ([2**64, 1, 1], {}, ValueError, "64 bits"),
        ([2**62] * 3, {}, ValueError, "too large"),
        ([2**61, 1, 1], {}, ValueError, "too large"),
        ([1, 2, 1], {"out": torch.ones(5)}, ValueError, "out has shape"),
    ],
)
def test_errors_come_before_any_launch(kernel_device, counts, options, error, message):
    with capture() as launches, pytest.raises(error, match=rf"^repeat: .*{message}.*input shape \(3,\)"):
        repeat_each(torch.ones(3, device=kernel_device), counts, **options)
    assert not launches


def test_out_may_not_overlap_the_input():
    x = torch.arange(6.0)
    with pytest.raises(ValueError, match="overlaps the input"):
        lucid.repeat(x[:3], [1, 2, 1], out=x[2:])
    assert x.tolist() == [0, 1, 2, 3, 4, 5]
