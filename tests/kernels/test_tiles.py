"""Permuting copies and shared sums: the kinds that each strategy is for, against torch, and how tiles are shaped."""

import math
import random

import pytest
import torch
import torch.nn.functional as F

import lucid_triton as lucid
from lucid_triton.checking.races import written_once
from lucid_triton.codegen import Config, block_shapes, generate, heuristic, tile_order
from lucid_triton.codegen.tiling import Tiler, source_chain
from lucid_triton.engine import plans
from lucid_triton.maps import Axis, Transfer
from lucid_triton.maps.simplify import simplify

HALF, BYTE, SINGLE = torch.bfloat16, torch.int8, torch.float32


def patches(x):
    return x.view(2, 3, 2, 7, 9, 7).permute(0, 2, 4, 1, 3, 5).contiguous()


def shifted_windows(x):
    return x.roll((-3, -2), (2, 3)).view(2, 24, 2, 7, 4, 3).permute(0, 2, 4, 3, 5, 1).contiguous()


# The strategy, the input's shape and dtype, and the call. Floats are checked in both directions.
CALLS = {
    "pixel shuffle by 3": ("interleave", (2, 9, 5, 16), HALF, lambda x: F.pixel_shuffle(x, 3)),
    "bytes to channels first, as floats": ("interleave", (2, 48, 3), torch.uint8, lambda x: x.mT.float().contiguous()),
    "a fourth channel": ("interleave", (5, 16, 3), BYTE, lambda x: F.pad(x.flip(1), (0, 1), value=-7)),
    "a turned and narrowed matrix": ("transpose", (40, 72), SINGLE, lambda x: x.t().flip(0).contiguous().bfloat16()),
    "a turned triangle": ("transpose", (48, 80), BYTE, lambda x: x.t().tril(3).contiguous()),
    "shifted windows": ("transpose", (2, 24, 14, 12), HALF, shifted_windows),
    "shifted windows, flipped and widened": (
        "transpose",
        (2, 24, 14, 12),
        torch.int16,
        lambda x: shifted_windows(x.flip(0, 2)).flip(1, 3).float(),
    ),
    "tiles that overlap": ("permute", (1001, 47), torch.int16, lambda x: x.t().contiguous()),
    "three odd planes": ("permute", (2, 3, 5003), BYTE, lambda x: x.mT.contiguous()),
    "patches of 7": ("permute", (2, 3, 14, 63), torch.int16, patches),
    "heads of 30, in words": ("permute", (3, 6, 70, 30), torch.int16, lambda x: x.transpose(1, 2).contiguous()),
    "an odd triangle, widened": ("permute", (75, 131), torch.int16, lambda x: x.t().triu(-2).float().contiguous()),
    "two sums as one": ("reduce", (3, 8), SINGLE, lambda x: x.repeat(13, 11)),
    "neighbours that do not line up": ("reduce", (24, 1), HALF, lambda x: x.expand(24, 49).contiguous()),
}


def ran_with(choose, call):
    """The result of `call`, and the configs of its kernels."""
    ran = []

    def noting(transfer):
        ran.append(choose(transfer))
        return ran[-1]

    with plans.forcing(noting):
        assert written_once(call) is None
    return ran


@pytest.mark.parametrize("name", CALLS)
def test_against_torch(kernel_device, name):
    strategy, shape, dtype, function = CALLS[name]
    numbers = torch.Generator().manual_seed(0)
    x = torch.randint(0, 120, shape, generator=numbers).to(kernel_device, dtype).requires_grad_(dtype.is_floating_point)

    def both_ways():
        got, want = lucid.fuse(function)(x), function(x)
        assert got.dtype == want.dtype
        assert torch.equal(got, want)
        if x.requires_grad:
            upstream = torch.randint(-2, 3, want.shape, generator=numbers).to(want)
            assert torch.equal(*(torch.autograd.grad(y, x, upstream)[0] for y in (got, want)))

    ran = ran_with(lambda t: next((c for c in block_shapes(t) if c.strategy == strategy), heuristic(t)), both_ways)
    assert strategy in {config.strategy for config in ran}


@pytest.mark.parametrize("config", [Config("transpose", 1, 8, tile=16), Config("permute", 1, 4, tile=4)], ids=str)
def test_tiles_in_groups_along_the_source_cover_the_result_once(kernel_device, monkeypatch, config):
    """The last group is short, and there is an outer axis."""
    monkeypatch.setattr(tile_order, "_WAVE", 0)
    monkeypatch.setattr(tile_order, "_PAGE", 512)
    x = torch.arange(2 * 44 * 180, dtype=torch.int32, device=kernel_device).view(2, 44, 180)

    def call():
        with plans.capture() as used:
            assert torch.equal(lucid.copy(x.mT), x.mT)
        assert "grouped_tiles" in used[0].program.kernels[0].source

    ran_with(lambda transfer: config, call)


def test_a_roll_does_not_make_a_tile_load_by_element():
    with plans.capture() as used:
        lucid.fuse(shifted_windows)(torch.zeros(2, 24, 14, 12, dtype=HALF))
    (kernel,) = generate(used[0].transfer, Config("transpose", 4, 32, tile=64)).kernels
    assert "tl.arange(0, 8)" in next(line for line in kernel.source.splitlines() if "tl.load" in line)


@pytest.mark.parametrize(
    ("strategy", "rows", "widths", "dtype"),
    [
        ("regrouped", 304, (3, 1), torch.int16),
        ("regrouped", 160, (1, 1, 1), BYTE),
        ("regrouped", 12, (2, 3), torch.int64),
        ("columns", 301, (3, 1), torch.int16),
        ("columns", 77, (12, 2, 6), BYTE),
    ],
)
def test_narrow_pieces_are_joined_by_one_kernel(kernel_device, strategy, rows, widths, dtype):
    numbers = torch.Generator().manual_seed(0)
    pieces = [torch.randint(-120, 120, (rows, width), generator=numbers).to(kernel_device, dtype) for width in widths]

    def call():
        assert torch.equal(lucid.concatenate(pieces, 1), torch.cat(pieces, 1))

    assert [config.strategy for config in ran_with(heuristic, call)] == [strategy]


def test_a_long_sum_in_one_thread_does_not_drift(kernel_device):
    """In float32, 2**24 + 1 is 2**24."""
    x = torch.zeros(1, device=kernel_device, requires_grad=True)
    upstream = torch.ones(1101, device=kernel_device)
    upstream[0] = 2**24
    with plans.forcing(lambda _: Config("gather", 1)):
        lucid.tile(x, 1101).backward(upstream)
    assert x.grad.item() == 2**24 + 1100


def permuting(shape, order, itemsize=2):
    def strides(sizes):
        return [math.prod(sizes[i + 1 :]) for i in range(len(sizes))]

    written = strides([shape[i] for i in order])
    axes = tuple(Axis(shape[i], step, strides(shape)[i]) for i, step in zip(order, written, strict=True))
    return simplify(Transfer(axes, itemsize, src_span=(0, math.prod(shape))))


@pytest.mark.parametrize(
    ("strategy", "shape", "order"),
    [
        ("transpose", (8, 1280, 1500), (0, 2, 1)),
        ("interleave", (64, 3, 384 * 384), (0, 2, 1)),
        ("interleave", (512, 2, 2, 128, 128), (0, 3, 1, 4, 2)),
        ("permute", (64, 3, 299 * 299), (0, 2, 1)),
        ("permute", (8, 1023, 2047), (0, 2, 1)),
        ("permute", (256, 2048, 49), (0, 2, 1)),
    ],
)
def test_each_kind_and_its_inverse_go_to_the_strategy_that_is_meant_for_it(strategy, shape, order):
    inverse = permuting([shape[i] for i in order], [order.index(i) for i in range(len(order))])
    assert heuristic(permuting(shape, order)).strategy == heuristic(inverse).strategy == strategy


@pytest.mark.parametrize(("dtype", "copies"), [(HALF, (2, 3)), (BYTE, (5, 1)), (torch.float64, (1, 2))], ids=str)
def test_an_odd_row_is_loaded_once_for_several_copies(kernel_device, dtype, copies):
    """Five copies make a short last group. The roll gives a row two bodies, and the pad gives rows of fill."""
    x = torch.randint(0, 120, (3, 203), generator=torch.Generator().manual_seed(0)).to(kernel_device, dtype)

    def function(x):
        return F.pad(x.roll(70, 1), (0, 0, 1, 1), value=-3).repeat(*copies)

    def call():
        assert torch.equal(lucid.fuse(function)(x), function(x))

    assert len(ran_with(lambda _: Config("rows", unroll=2, tile=4), call)) == 1


def test_any_tile_fits_its_block_and_has_rows_of_a_cache_line():
    rng = random.Random(0)
    for _ in range(300):
        shape = [rng.choice([2, 3, 7, 14, 30, 64, 197, 1023, 4099]) for _ in range(rng.randint(2, 5))]
        transfer = permuting(shape, rng.sample(range(len(shape)), len(shape)))
        tiling = Tiler(transfer, (8, 8), 1 << 14).shaped(64, 128)
        pitches = tiling.pitches(transfer)
        last_place = 7 + sum((tiling.held(i) - 1) * pitch for i, pitch in enumerate(pitches))
        assert last_place < tiling.cells, shape
        assert tiling.row_vectors * tiling.product(tiling.dst.rows) * 8 <= tiling.cells, shape
        assert all((pitches[i] - transfer.axes[i].src_stride) % 8 == 0 for i in tiling.src.rows), shape
        assert list(tiling.src.run) == source_chain(transfer)[: len(tiling.src.run)]
        assert min(tiling.product(tiling.src.run), tiling.product(tiling.dst.run)) >= min(56, transfer.size), shape
