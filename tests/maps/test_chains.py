"""Reshapes, permutes, steps and casts in any order take one pass each way, and do what torch does."""

import math
from random import Random

import pytest
import torch

from lucid_triton.aten import OPERATORS
from lucid_triton.codegen import heuristic
from lucid_triton.maps import IndexMap, Layout, Map, Permute, Repeat, Reshape, as_view, encoding, lower

from . import chains
from .chains import FLOATS, by_torch, check, draw, layout, run, scattered

STAGES = {name: operator.stages for operator in OPERATORS.values() for name in operator.spellings}


def built(shape, *calls, dtype="bfloat16"):
    index_map = IndexMap.identity(shape, dtype)
    for name, *arguments in calls:
        index_map = STAGES[name](index_map, *arguments)
    return index_map


def both_ways(index_map):
    """The transfers between contiguous tensors."""
    first, last = (layout(torch.empty(shape, device="meta")) for shape in (index_map.input_shape, index_map.shape))
    dtype = getattr(torch, index_map.dtype)
    return lower(index_map, first, last, dtype), lower(index_map.transpose, last, first, dtype)


def windows(batch, side, channels, *before):
    count = side // 7
    view, merge = ("view", [batch, count, 7, count, 7, channels]), ("reshape", [-1, 49, channels])
    return *before, view, ("transpose", 2, 3), merge


ROLL, PAD = ("roll", [-3, -3], [1, 2]), ("constant_pad_nd", [0, 0, 0, 2, 0, 2], 5)


def test_random_chains_without_kernels():
    for seed in range(400):
        random = Random(seed)
        dtype = random.choice((*FLOATS, "complex64"))
        index_map = draw(random, dtype, casts=seed % 3 == 0 and dtype in FLOATS, grain=random.choice((1, 1, 4)))
        assert len(index_map.sections) == 1
        check(random, index_map, dtype)


@pytest.mark.parametrize("seed", range(6))
def test_random_chains_through_junctions(kernel_device, seed):
    random = Random(seed)
    dtype, grain = FLOATS[seed % 4], (1, 8, 4)[seed % 3]
    while True:
        index_map = draw(random, dtype, casts=seed % 2 == 1, grain=grain)
        if math.prod(index_map.shape) and index_map.dtype == dtype and both_ways(index_map)[0].junctions:
            break
    check(random, index_map, dtype, kernel_device, keep_last=grain > 1)


@pytest.mark.parametrize(
    ("strategy", "index_map"),
    [
        ("words", built((3, 14, 14, 8), *windows(3, 14, 8, ROLL))),
        ("words", built((3, 4, 16), ("tril", 5), ("view", [3, 8, 8]), ("transpose", 0, 1))),
        ("rows", built((2, 12, 12, 45), *windows(2, 14, 45, PAD))),
    ],
)
def test_wide_accesses_through_a_junction(kernel_device, strategy, index_map):
    x = torch.randn(index_map.input_shape, generator=torch.Generator().manual_seed(0)).bfloat16().requires_grad_()
    y = by_torch(index_map, x)
    assert both_ways(index_map)[0].junctions
    for m, source, wanted in ((index_map, x, y), (index_map.transpose, y, torch.autograd.grad(y, x, y)[0])):
        assert torch.equal(
            run(m, source.detach().contiguous().to(kernel_device), pick=chains.first_of(strategy)).cpu(), wanted
        )


@pytest.mark.parametrize(
    "index_map",
    [
        built((128, 56, 56, 96), *windows(128, 56, 96, ROLL)),
        built((4, 68, 68, 768), *windows(4, 70, 768, PAD)),
        built((16, 8, 2049, 128), ("unsqueeze", 2), ("expand", [16, 8, 4, 2049, 128]), ("reshape", [16, 32, -1, 128])),
    ],
)
def test_an_inner_axis_that_lines_up_moves_in_whole_vectors(index_map):
    assert [(config.strategy, config.width) for config in map(heuristic, both_ways(index_map))] == [("words", 16)] * 2


@pytest.mark.parametrize(
    ("index_map", "structure"),
    [
        (built((2, 8, 3, 5), ("pixel_shuffle", 2)), "[copy, copy, copy, copy, copy]"),
        (built((2, 12, 5), ("channel_shuffle", 3)), "[copy, copy, copy, copy]"),
        (built((4, 6), ("view", [3, 8]), ("t",), ("reshape", [2, 12])), "[copy, copy]"),
        (built((2, 8, 3, 5), ("pixel_shuffle", 2), ("pixel_unshuffle", 2)), "[copy]"),
        (
            built((5, 12), ("constant_pad_nd", [4, 0], 0), ("view", [5, 4, 4]), ("transpose", 0, 1)),
            "[fill, copy, copy]",
        ),
    ],
)
def test_what_divides_needs_no_junction(index_map, structure):
    forward, gradient = both_ways(index_map)
    assert forward.describe() == f"{structure}, 2-byte elements"
    assert gradient.strided


def test_a_reshape_across_a_fill():
    m = IndexMap.identity((2, 2)).then(Permute((1, 0))).resample(1, 3, -1, fill=9).reshape((3, 2)).then(Permute((1, 0)))
    assert run(m, torch.tensor([[1, 2], [3, 4]])).tolist() == [[9, 3, 2], [1, 9, 4]]


def test_recipes_and_batches_mean_the_same():
    for seed in range(60):
        random = Random(seed)
        index_map = draw(random, "float32", casts=True)
        x = torch.randn(3, *index_map.input_shape, generator=torch.Generator().manual_seed(seed))
        batched = encoding.decode(*encoding.encode(Map.along(index_map))).batched(3).path
        assert torch.equal(run(batched, x), torch.stack([by_torch(index_map, each) for each in x]))


def test_a_reshape_is_a_view_wherever_torch_says_so():
    refused = 0
    for seed in range(400):
        random = Random(seed)
        x = scattered(random, torch.randn([random.choice((1, 2, 3, 4, 6)) for _ in range(random.randint(1, 4))]))
        x = x[:1].expand(x.shape) if seed % 5 == 0 else x
        shape = chains.refactored(random, x.shape)
        found = as_view(IndexMap.identity(tuple(x.shape)).then(Reshape(shape)), layout(x))
        try:
            expected = x.view(shape)
        except RuntimeError:
            assert found is None
            refused += 1
        else:
            assert torch.equal(x.as_strided(found.shape, found.strides), expected)
    assert refused > 30


def test_views_of_slices_and_of_gradients():
    source, padded = Layout((4, 6), (6, 1), 2), IndexMap.identity((4, 3)).resample(1, 6, -2)
    assert as_view(IndexMap.identity((4, 6)).resample(1, 2, 1, 3), source) == Layout((4, 2), (6, 3), 3)
    assert as_view(padded.transpose, source) == Layout((4, 3), (6, 1), 4)
    assert as_view(padded, Layout((4, 3), (3, 1))) is None
    identity = IndexMap.identity((4, 6))
    for other in (identity.resample(0, 4, 3, -1), identity.then(Repeat(0, 2)), identity.cast("float32", "float16")):
        assert as_view(other, source) is None
    assert as_view(IndexMap.identity((1, 6)).then(Repeat(0, 4)).transpose, source) is None
