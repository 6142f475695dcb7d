"""Inductor's own kernels, on a GPU. Each test is one compile, since that is what takes the time."""

import functools
import math
import re

import pytest
import torch
from torch._inductor.utils import run_and_get_code

import lucid_triton as lucid
import lucid_triton.torch as lt

from ..contract.test_negation import SIGNS
from ..torch.helpers import assert_same, numbered

pytestmark = pytest.mark.gpu


def dissolved_results(function, *tensors):
    results, sources = run_and_get_code(torch.compile(function, fullgraph=True), *tensors)
    unfused = re.compile(r"^[^#\n]*= torch\.ops\.(?:lucid_triton|prims)\..*", re.MULTILINE)
    assert not [line for source in sources for line in unfused.findall(source)]
    return results


def test_fills_casts_and_signs_keep_their_bits():
    def function(x, wide, small):
        x = x * 2
        return (
            lucid.pad(x, 2, value=-0.0),
            lucid.pad(x, 2, value=math.nan),
            lucid.pad(x.half(), 2, value=1 + 2**-11 + 2**-40),
            lucid.pad(wide * 2, 2, value=0.1),
            lucid.pad(small * 2, 2, value=-3),
            lucid.pad(small.long(), 2, value=-(2**63)),
            lucid.pad(x > 1, 2, value=True),
            lucid.pad(lucid.copy(x, dtype=torch.bfloat16), 2).float(),
            lucid.pad(lucid.copy(wide, dtype=torch.float32), 2).double(),
            lucid.negative(lucid.pad(x, 2)),
        )

    x = numbered((12,), "cuda") / 7
    tensors = x, x.double() / 3, numbered((12,), "cuda", torch.int8)
    for number, pair in enumerate(zip(dissolved_results(function, *tensors), function(*tensors), strict=True)):
        assert torch.equal(*[each.view(torch.uint8) for each in pair]), number


def test_zeros_in_gradients_keep_their_signs():
    moves = [lucid.fuse(SIGNS[name]) for name in ("flipped", "cropped", "read twice")]

    def gradients(run):
        tensors = [torch.ones(2, 64, device="cuda", requires_grad=True) for _ in moves]
        results, zeros = run(*tensors), torch.tensor([0.0, -0.0], device="cuda")
        return torch.autograd.grad(results, tensors, [zeros.repeat(y.numel() // 2).view_as(y) for y in results])

    def function(*tensors):
        return [move(x * 2) for move, x in zip(moves, tensors, strict=True)]

    for pair in zip(gradients(torch.compile(function, fullgraph=True)), gradients(function), strict=True):
        assert torch.equal(*[each.view(torch.int32) for each in pair])


def test_results_have_eager_strides_and_memory_of_their_own():
    @lucid.fuse
    def with_next_cache(cache, x):
        frames = torch.cat([cache, x])
        return frames[-1:], frames, frames.flatten(0, 1)

    def function(x):
        doubled = x * 2
        same = lucid.copy(x), lucid.copy(doubled), lucid.copy(doubled), lucid.roll(doubled, 0, 0)
        return (
            *same,
            lucid.unfold(doubled[1:], 3, 3, 2),
            *with_next_cache(x[0], doubled[1]),
            lt.pad(x, (1, 1)),
            lucid.copy(x.permute(0, 3, 1, 2), memory_format=torch.channels_last),
            lt.pad(x, (0, 0, 0, 0, 0, 0, 0, -1)),
        )

    x = numbered((2, 3, 4, 5), "cuda").contiguous(memory_format=torch.channels_last)
    results = dissolved_results(function, x)
    for pair in zip(results, function(x), strict=True):
        assert_same(*pair)
    assert len({each.untyped_storage().data_ptr() for each in (x, *results)}) == 1 + len(results)
    assert all(each.untyped_storage().nbytes() == each.nbytes for each in results)


def test_equal_results_have_memory_of_their_own_in_a_graph_with_gradients():
    @lucid.fuse
    def twice(x):
        padded = torch.nn.functional.pad(x, (1, 1))
        return padded, padded.clone()

    def function(x):
        doubled = x * 2
        return *twice(doubled), lt.pad(doubled, (1, 1)), lucid.copy(doubled), lucid.copy(doubled)

    x = torch.randn(4, 6, device="cuda", requires_grad=True)
    results = dissolved_results(function, x)
    for pair in zip(results, function(x), strict=True):
        assert_same(*pair)
    assert len({each.data_ptr() for each in results}) == len(results)


def test_a_step_with_a_cache_that_it_overwrites():
    def step(x, weight, cache):
        y = lt.pad(lt.cat([lt.flip(cache, [0]), x + 1]), (1, 1), "reflect") * weight
        z = lucid.copy(cache) * weight[:4]
        cache.copy_(x.detach())
        return y, z

    def both_ways(run):
        x, weight = (numbered(shape, "cuda").requires_grad_() for shape in ((2, 4), (6,)))
        cache = -numbered((2, 4), "cuda")
        results = run(x, weight, cache)
        return *results, cache, *torch.autograd.grad(results, (x, weight), [torch.ones_like(r) for r in results])

    torch.testing.assert_close(both_ways(lambda *x: dissolved_results(step, *x)), both_ways(step), rtol=0, atol=0)


@pytest.mark.parametrize(("axis", "dynamic"), [(0, False), (1, True)])
def test_the_gradient_of_a_count_for_each_element_fuses_with_its_neighbours(axis, dynamic):
    def function(repeat, x, scale, counts, total):
        return repeat(x * scale, counts, axis, output_size=total).square()

    def gradients(run, counts):
        x = (numbered((len(counts), 5), "cuda") % 3).movedim(0, axis).contiguous().requires_grad_()
        scale = torch.ones_like(x[:1], requires_grad=True)  # its gradient is a reduction
        y = run(x, scale, torch.tensor(counts, device="cuda"), sum(counts))
        return torch.autograd.grad(y, (x, scale), numbered(y.shape, "cuda") % 3)

    ours = torch.compile(functools.partial(function, lt.repeat_interleave), fullgraph=True, dynamic=dynamic)
    torchs = functools.partial(function, torch.repeat_interleave)
    counts = [0, 3, 29, 32, 1, 0, 70, 2100, 2]
    found, sources = run_and_get_code(gradients, ours, counts)
    torch.testing.assert_close(found, gradients(torchs, counts), rtol=0, atol=0)
    assert not re.search(r"^[^#\n]*(tl\.atomic_|= torch\.ops\.lucid_triton)", sources[-1], re.MULTILINE)
    assert ["tl.associative_scan" in source for source in sources] == [True, False]  # the running sums are saved
    with torch.compiler.set_stance("fail_on_recompile"):
        counts = [2, 0, 1, 4, 0, 1, 3] if dynamic else counts[::-1]
        torch.testing.assert_close(gradients(ours, counts), gradients(torchs, counts), rtol=0, atol=0)


@pytest.mark.parametrize("move", [lucid.copy, lucid.fuse(lambda x: x[:2])])
def test_a_write_to_a_result_leaves_the_input_alone(move):
    def function(x, rows):
        y = move(x)
        y[rows] = 5.0
        return y

    x, rows = torch.zeros(4, 8, device="cuda"), torch.zeros(1, dtype=torch.int64, device="cuda")
    assert torch.compile(function, fullgraph=True)(x, rows).equal(function(x, rows))
    assert not x.any()


def test_a_change_to_an_input_before_the_backward_pass_is_noticed():
    x, weight = numbered((8, 8), "cuda"), numbered((8, 8), "cuda").requires_grad_()
    y = torch.compile(lambda x, weight: lucid.copy(x[:4]) @ weight, fullgraph=True)(x, weight)
    x.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward(torch.ones_like(y))


def as_heads(x):
    return x.unflatten(-1, (-1, 8)).transpose(1, 2)


def by_products(query, key, value):
    return (query @ key.mT) @ value


SYMBOLIC_WIDTHS = {  # a move, and what reads it
    "groups and a cast": (lambda x: [x.unflatten(-1, (-1, 8)).double()], torch.square),
    "chunks": (lambda x: [as_heads(part) for part in x.chunk(3, -1)], by_products),
}


@pytest.mark.parametrize(("move", "reader"), SYMBOLIC_WIDTHS.values(), ids=SYMBOLIC_WIDTHS)
def test_sizes_that_are_equal_only_by_a_guard_cost_no_copy(move, reader):
    def both_ways(run):
        tensors = [(numbered(shape, "cuda") % 3).requires_grad_() for shape in ((3, 5, 4), (4, 48))]
        y = run(*tensors)
        return y, *torch.autograd.grad(y, tensors, torch.ones_like(y))

    fused = lucid.fuse(move)
    ours = torch.compile(lambda x, weight: reader(*fused(x @ weight)), fullgraph=True, dynamic=True)
    found, sources = run_and_get_code(both_ways, ours)
    torch.testing.assert_close(found, both_ways(lambda x, weight: reader(*move(x @ weight))), rtol=1e-4, atol=1e-4)
    stores = [source.count("tl.store(") for source in sources]
    assert stores[0] <= 3 and stores[1] == 1
