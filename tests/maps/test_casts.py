"""Casts round as torch's do, in kernels and without."""

import math

import pytest
import torch

from lucid_triton.codegen import Config, Unsupported, generate
from lucid_triton.maps import IndexMap, Map, Repeat, lower

from .chains import FLOATS, by_torch, first_of, layout, run

WHOLE = ("bool", "uint8", "int8", "int16", "uint16", "int32", "uint32", "int64", "uint64")


def through(shape, *dtypes):
    index_map = IndexMap.identity(shape, dtypes[0])
    for dtype in dtypes[1:]:
        index_map = index_map.cast(index_map.dtype, dtype)
    return index_map


def awkward(dtype):
    """Random bits, and values on which rounding once and rounding twice differ."""
    bits = torch.randint(256, (2048,), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    if dtype == torch.bool:
        return bits > 127
    if dtype.is_floating_point:
        ties = [1 + odd * 2**-place + nudge for odd in (1, 3) for place in (8, 11) for nudge in (-(2**-30), 0, 2**-30)]
        ties += [65519.999, 65520, 2**-25, 2**-25 + 2**-60, 2**-134 + 2**-170, 1e-40, 1e-60, 1e60, 0.0, math.inf]
        ties += [-tie for tie in ties]
        return torch.cat([bits.view(dtype), torch.tensor(ties, dtype=torch.float64).to(dtype)])
    ties = [2**30 + 2**22 + 1, 2**24 + 1, 2**53 + 1, 2**62 + 2**38 + 1, 2049, 65520, 257, -1]
    return torch.cat([bits.view(dtype), torch.tensor(ties).to(dtype)])


def same(a, b):
    """To the bit, but for which NaN."""
    return a.dtype == b.dtype and bool((((a == b) & (a.signbit() == b.signbit())) | (a.isnan() & b.isnan())).all())


PAIRS = [(source, target) for source in (*FLOATS, *WHOLE) for target in FLOATS if source != target]
# Each source once and each target several times; all that may round twice; and a narrowing that is widened again.
IN_KERNELS = [
    *zip(WHOLE, FLOATS * 3, strict=False),
    *(("float64", "float16"), ("float64", "bfloat16"), ("float64", "float32", "float16")),
    *(("float16", "bfloat16"), ("bfloat16", "float64"), ("float32", "float16", "float32")),
]


@pytest.mark.parametrize("path", IN_KERNELS, ids="-".join)
def test_kernels_round_as_torch(kernel_device, path):
    x = awkward(getattr(torch, path[0]))
    index_map = through(tuple(x.shape), *path)
    assert same(run(index_map, x.to(kernel_device)).cpu(), by_torch(index_map, x))


@pytest.mark.parametrize(
    ("source", "target", "rule"),
    [("bfloat16", "float32", "fill"), ("float32", "float16", "reflect"), ("uint8", "float32", "fill")],
)
def test_rows_that_do_not_line_up(kernel_device, source, target, rule):
    m = IndexMap.identity((5, 67), source).resample(0, 7, -1, 1, rule, 3).cast(source, target)
    m = m.resample(1, 70, -1, 1, rule, 0.1)
    x = (100 * torch.rand(5, 67, generator=torch.Generator().manual_seed(0))).to(getattr(torch, source))
    y = by_torch(m, x.requires_grad_(rule == "reflect"))
    assert same(run(m, x.detach().to(kernel_device), pick=first_of("rows")).cpu(), y)
    if y.requires_grad:
        upstream = y.detach().round()
        result = run(m.transpose, upstream.to(kernel_device), pick=first_of("rows"))
        assert same(result.cpu(), torch.autograd.grad(y, x, upstream)[0])


def test_the_cpu_path_rounds_as_torch():
    for path in PAIRS:
        x = awkward(getattr(torch, path[0]))
        index_map = through(tuple(x.shape), *path).resample(0, len(x) + 1, len(x), -1, fill=2)
        assert same(run(index_map, x), by_torch(index_map, x)), path


@pytest.mark.parametrize(
    ("path", "kept"),
    [
        (("bfloat16", "float32", "bfloat16"), ()),
        (("float16", "float32", "float64", "float32"), ("float16", "float32")),
        (("float32", "float16", "float32"), ("float32", "float16", "float32")),
        (("float16", "bfloat16", "float16"), ("float16", "bfloat16", "float16")),
    ],
)
def test_only_a_widening_cancels(path, kept):
    vector = layout(torch.empty(8))
    assert lower(through((8,), *path), vector, vector, getattr(torch, path[0])).casts == kept


def test_a_sum_in_float32_between_casts_that_cancel_is_a_plain_sum():
    m = through((8,), "bfloat16", "float32").then(Repeat(0, 2)).cast("float32", "bfloat16")
    gradient = lower(m.transpose, layout(torch.empty(16)), layout(torch.empty(8)), torch.bfloat16)
    assert (gradient.dtype, gradient.casts) == ("bfloat16", ())


def test_each_fill_is_rounded_where_it_enters(device):
    m = through((2,), "bfloat16").resample(0, 3, fill=0.1).cast("bfloat16", "float64").resample(0, 4, fill=0.1)
    result = run(m, torch.ones(2, dtype=torch.bfloat16, device=device))
    assert result.tolist() == [1, 1, 0.10009765625, 0.1]


@pytest.mark.parametrize("target", ["float16", "bfloat16"])
def test_a_fill_and_a_sum_in_float64_narrow_as_in_torch(device, target):
    beside_a_tie = 1 + torch.finfo(getattr(torch, target)).eps / 2 + 2**-30
    doubles = torch.tensor([beside_a_tie, 0], dtype=torch.float64, device=device)
    expected = doubles.to(getattr(torch, target)).tolist()
    filled = through((1,), "float64").resample(0, 2, -1, fill=beside_a_tie).cast("float64", target)
    assert run(filled, doubles.new_zeros(1)).tolist() == expected
    assert run(through((1,), target, "float64").then(Repeat(0, 2)).transpose, doubles).tolist() == expected[:1]


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"])
def test_a_sum_that_overflows_float8_becomes_what_torchs_cast_gives(device, name):
    dtype = getattr(torch, name)
    most = torch.finfo(dtype).max
    terms = torch.tensor([[most, most], [-most, -most], [most, math.nan], [1, 2]])
    result = run(through((4,), name).then(Repeat(0, 2)).transpose, terms.flatten().to(dtype).to(device))
    assert same(result.cpu().float(), terms.sum(1).to(dtype).float())


@pytest.mark.parametrize("cast_first", [True, False])
def test_a_gradient_rounds_on_the_same_side_of_its_sum_as_torch(device, cast_first):
    m = IndexMap.identity((1,), "float16")
    m = (
        m.cast("float16", "float32").then(Repeat(0, 2))
        if cast_first
        else m.then(Repeat(0, 2)).cast("float16", "float32")
    )
    result = run(m.transpose, torch.tensor([2049.0, -2048], device=device))
    assert (result.dtype, result.item()) == (torch.float16, 1 if cast_first else 0)


def test_a_strategy_that_cannot_convert_says_so():
    matrices = layout(torch.empty(99, 7, 7))
    with pytest.raises(Unsupported, match="cannot convert"):
        generate(
            lower(through((99, 7, 7), "float32", "float16"), matrices, matrices, torch.float32), Config("triangle")
        )


@pytest.mark.parametrize("other", ["int32", "bool", "float8_e5m2", "complex64"])
def test_any_other_cast_is_a_pass_of_its_own(other):
    m = IndexMap.identity((2, 3), "float32").resample(1, 4, fill=2.5).reshape((8,)).cast("float32", other)
    assert [part.left_to_torch for part, _ in m.reshape((4, 2)).sections] == [False, True]
    (split,) = Map.along(m).splits
    assert split.startswith(f"after pass 1, whose result is [8]: the cast from float32 to {other} is torch's own")
    x = torch.tensor([[0, -1.5, 3], [7.9, 1e3, -0.2]])
    result, expected = run(m, x), by_torch(m, x)
    assert result.dtype == expected.dtype
    assert result.tolist() == expected.tolist()


def test_no_gradient_passes_through_integers():
    m = through((2, 3), "float32", "int32", "float16").then(Repeat(0, 2))
    result = run(m.transpose, torch.full((4, 3), 5.0, dtype=torch.float16))
    assert torch.equal(result, torch.zeros(2, 3))
