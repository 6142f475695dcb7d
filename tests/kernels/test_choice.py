"""The heuristic, at sizes too large to run. Nothing here compiles."""

import pytest
import torch

from lucid_triton import ops
from lucid_triton.base.gpus import B200, GPUS, H100
from lucid_triton.codegen import block_shapes, generate, heuristic
from lucid_triton.codegen.choice import estimate
from lucid_triton.codegen.occupancy import Forecast
from lucid_triton.maps import IndexMap, Layout, lower
from lucid_triton.maps.layouts import dense_strides


def padded(shape, widths, mode="constant", gradient=False, dtype=torch.float16):
    index_map = ops.padding.pad(IndexMap.identity(shape), widths, mode, axes=tuple(range(-len(widths), 0)))
    layouts = [Layout(each, dense_strides(each)) for each in (shape, index_map.shape)]
    return lower(index_map.transpose, *layouts[::-1], dtype) if gradient else lower(index_map, *layouts, dtype)


ONE = (1, 1), (1, 1)
KINDS = {
    "aligned rows": (padded((900, 70, 256), ((1, 1), (8, 8))), "words"),
    "long rows": (padded((90, 300, 700), ONE), "rows"),
    "the gradient of long rows": (padded((90, 300, 700), ONE, "reflect", gradient=True), "rows"),
    "small planes": (padded((90000, 12, 12), ONE, "wrap"), "staged"),
    "the gradient of small planes": (padded((90000, 12, 12), ONE, "reflect", gradient=True), "staged"),
    "the gradient of a wide pad": (padded((9000, 40, 40), ((4, 4), (4, 4)), "edge", gradient=True), "borders"),
    "the gradient of small volumes": (padded((900, 24, 24, 24), (*ONE, (1, 1)), "wrap", gradient=True), "borders"),
    "one long sum among many results": (padded((2**20,), ((0, 2**25),), "edge", gradient=True), "reduce"),
    "a few long sums": (padded((3,), ((2**24, 2**24),), "reflect", gradient=True), "reduce"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_pad_goes_to_its_strategy(kind):
    transfer, strategy = KINDS[kind]
    assert heuristic(transfer).strategy == strategy


@pytest.mark.parametrize("kind", KINDS)
def test_every_config_on_offer_has_an_estimate_and_a_kernel(kind):
    transfer, _ = KINDS[kind]
    for config in block_shapes(transfer):
        assert all(0 < estimate(transfer, config, gpu) <= 1 for gpu in GPUS.values())
        assert generate(transfer, config).kernels


def test_a_faster_gpu_gets_another_config_where_that_is_clearly_better():
    index_map = ops.OPS["tile"].positional(IndexMap.identity((1023, 1021)), (2, 3), False)
    layouts = [Layout(each, dense_strides(each)) for each in (index_map.shape, (1023, 1021))]
    transfer = lower(index_map.transpose, *layouts, torch.float16)
    assert estimate(transfer, heuristic(transfer, B200), B200) > 1.1 * estimate(transfer, heuristic(transfer), B200)


@pytest.mark.parametrize(
    "worse",
    [
        {"trips": 16},
        {"registers": 255, "trips": 3},
        {"passes": 900},
        {"instructions": 4000},
        {"most_trips": 1e6},
        {"l2_traffic": 2.5},
        {"later_bytes": 1e8},
    ],
)
def test_a_forecast_feels_each_limit(worse):
    copy = Forecast(blocks=13200, warps=4, registers=32, trips=1, instructions=80, passes=32)
    moved = 2 * 64 * 128 * copy.blocks
    assert copy.share(moved, H100) > 0.99
    assert copy._replace(**worse).share(moved, H100) < 0.85
