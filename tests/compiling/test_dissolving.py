"""Maps in torch's own ops, run eagerly against plain torch."""

import itertools
from random import Random

import pytest
import torch
import torch.nn.functional as F

import lucid_triton as lucid
from lucid_triton.engine.compiling import runs
from lucid_triton.engine.compiling.dissolving import dissolved
from lucid_triton.maps import IndexMap, Map, Unfold
from lucid_triton.maps.ragged import PerElement, RepeatEach

from ..contract.test_negation import SIGNS
from ..joins import programs
from ..maps.chains import by_torch, draw
from ..torch.helpers import FULL, assert_matches, numbered
from .helpers import Dissolving


def check(index_map, reference=by_torch):
    """The gradient's terms are -1, 0 or 1, so no order of sums changes it."""
    generator = torch.Generator().manual_seed(0)
    x = 100 * torch.randn(index_map.input_shape, generator=generator, dtype=torch.float64)
    x = x.to(getattr(torch, index_map.input_dtype)).requires_grad_()
    expected = reference(index_map, x)
    upstream = torch.randint(-1, 2, expected.shape, generator=generator).to(expected.dtype)
    (gradient,) = torch.autograd.grad(expected, x, upstream)
    whole = Map.along(index_map)
    for linear_map, source, wanted in ((whole, x, expected), (whole.transpose, upstream, gradient)):
        (got,) = dissolved(linear_map, [source.detach()])
        assert got.dtype == wanted.dtype and torch.equal(got, wanted), linear_map


@pytest.mark.parametrize("casts", [False, True])
def test_random_chains(casts):
    random = Random(casts)
    for _ in range(3000 if FULL else 150):
        check(draw(random, "float32", casts))


@pytest.mark.parametrize("rule", ["fill", "edge", "wrap", "reflect", "symmetric"])
def test_small_resamplings(rule):
    every = list(itertools.product((1, 2, 3), (1, 2, 3, 6, 9), range(-5, 6), (-2, -1, 0, 1, 1, 3)))
    for length, size, start, stride in every if FULL else Random(0).sample(every, 150):
        check(IndexMap.identity((length,), "float32").resample(0, size, start, stride, rule, 0.1))


def test_small_windows():
    for size, step in itertools.product(range(10), (1, 2, 3, 10)):
        windows = IndexMap.identity((9, 5), "float32").then(Unfold(0, size, step)).then(Unfold(1, 3, 2))
        check(windows.negate(), lambda _, x, size=size, step=step: -x.unfold(0, size, step).unfold(1, 3, 2))


@pytest.mark.filterwarnings("ignore:Casting complex", "ignore:ComplexHalf")
def test_random_functions_with_joins():
    seeds = range(2000 if FULL else 60)
    with Dissolving() as mode:
        for seed in seeds:
            programs.check(*programs.draw(seed))
    assert mode.count > len(seeds)


@pytest.mark.parametrize(
    "move",
    [
        lambda x: lucid.tile(x, 257),
        lambda x: lucid.pad(x, (0, 256), "edge"),
        lambda x: lucid.pad(x, (0, 256), "symmetric"),
        lambda x: torch.cat([x.repeat(128), x.repeat(128), x]),
    ],
)
def test_a_gradient_is_summed_in_float32_and_rounded_once(move):
    """In bfloat16, 256 + 1 is 256."""
    x = torch.ones(1, dtype=torch.bfloat16, requires_grad=True)
    with Dissolving():
        y = lucid.fuse(lambda x: move(x.repeat(3)[:1]).reshape(-1, 1).repeat(1, 3))(x)
        (gradient,) = torch.autograd.grad(y, x, torch.ones_like(y))
    assert gradient.dtype == torch.bfloat16 and gradient.item() == 772  # the nearest to 771; rounding first gives 768


@pytest.mark.parametrize("align", ["start", "center", "end"])
def test_a_padded_stack(align):
    def both_ways(*pieces):
        stack = lucid.pad_stack(pieces, value=0.1, align=align)
        return stack, *torch.autograd.grad(stack, pieces, torch.arange(float(stack.numel())).view(stack.shape))

    pieces = [torch.full(shape, 2.0, requires_grad=True) for shape in ((2, 5), (5, 1), (0, 3))]
    expected = both_ways(*pieces)
    with Dissolving() as mode:
        torch.testing.assert_close(both_ways(*pieces), expected, rtol=0, atol=0)
    assert mode.count == 2


def test_a_count_for_each_element():
    x, counts = torch.arange(8.0).view(2, 4), torch.tensor([2, 0, 3, 0])
    with Dissolving() as mode:
        assert torch.equal(lucid.torch.repeat_interleave(x, counts, 1, output_size=5), x.repeat_interleave(counts, 1))
        for bad in ([2, 0, 2, 0], [3, -1, 3, 0], [2**63 - 1, 2**63 - 1, 7, 0]):
            with pytest.raises(RuntimeError, match="repeats must be at least 0, and add up to output_size"):
                lucid.torch.repeat_interleave(x, torch.tensor(bad), 1, output_size=5)
    assert mode.count == 4


@pytest.mark.parametrize(("axis", "long_chunks"), [(0, False), (1, False), (None, False), (0, True)])
def test_the_gradient_of_a_count_for_each_element(axis, long_chunks, monkeypatch):
    """The counts have runs that hold whole chunks of each level."""
    if long_chunks:
        monkeypatch.setattr(runs, "_FILLS_A_GPU", 1)
    counts = torch.tensor([0, 3, 29, 32, 1, 0, 70, 1100, 31, 33000, 2, 0])
    x = torch.zeros({0: (12, 2), 1: (2, 12), None: (3, 4)}[axis], requires_grad=True)
    y = x.repeat_interleave(counts, axis)
    upstream = numbered(y.shape) % 7
    repeat = RepeatEach(axis, PerElement(counts, int(counts.sum())))
    (found,) = dissolved(Map.of([IndexMap.identity(tuple(x.shape), "float32")], repeat).transpose, [upstream])
    assert torch.equal(found, torch.autograd.grad(y, x, upstream)[0])


@pytest.mark.parametrize("name", [*SIGNS, "halves"])
def test_a_zero_in_the_gradient_has_the_sign_of_an_eager_call(name):
    fused = lucid.fuse(SIGNS.get(name, lambda t: torch.cat(t.chunk(2)[::-1])))
    x = torch.ones(6, 64, requires_grad=True)
    upstream = torch.tensor([0.0, -0.0, 1.0, 0.0]).repeat(fused(x).numel() // 4).view_as(fused(x))
    (expected,) = torch.autograd.grad(fused(x), x, upstream)
    with Dissolving() as mode:
        (found,) = torch.autograd.grad(fused(x), x, upstream)
    assert mode.count == 2 and torch.equal(found.view(torch.int32), expected.view(torch.int32))


def test_pads_among_windows_and_repeats():
    def moves(x):
        x = F.pad(x.unfold(0, 3, 2)[..., ::2].repeat_interleave(2, 0), (0, 0, 2, 1), value=3.0)
        return F.pad(F.pad(x.unfold(1, 4, 1), (1, 0), value=5.0), (0, 0, 0, 0, 1, 1), value=7.0)

    with Dissolving() as mode:
        assert_matches(lucid.fuse(moves), lambda x: moves(x).contiguous(), numbered((9, 5)))
    assert mode.count == 2


def test_wide_edge_pads_of_several_axes():
    pads = IndexMap.identity((3, 1, 4), "float32")
    for axis, size, start in (2, 15, -5), (0, 9, -6), (1, 7, 0), (2, 20, 2), (0, 16, -7):
        check(pads := pads.resample(axis, size, start, rule="edge"))
