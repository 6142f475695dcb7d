"""The CPU executor against the oracle: each kind of plan, its tiles and slabs, and how it rounds."""

from random import Random

import numpy as np
import pytest
import torch

import lucid_triton as lucid
from lucid_triton.checking import Reference
from lucid_triton.checking.generate import OPS, draw
from lucid_triton.engine import plans
from lucid_triton.runtime import cpu
from lucid_triton.runtime.cpu import boxes, host, moves, triangles
from lucid_triton.workloads import Workload, builtin

MAPPED = [op for op in OPS if op != "pad_stack"]


@pytest.fixture(autouse=True)
def _fresh_plans():
    plans.cache.clear()
    yield
    plans.cache.clear()


@pytest.fixture(params=["as planned", "in small pieces", "by gather"])
def variant(request, monkeypatch):
    if request.param == "in small pieces":  # so that small tensors take the paths of large ones
        monkeypatch.setattr(moves, "_TILE", 64)
        monkeypatch.setattr(moves, "_LEAST_OUTPUTS", 16)
        monkeypatch.setattr(moves, "_WORTH_UNROLLING", 1)
        monkeypatch.setattr(host, "_CHUNK_BYTES", 64)
        monkeypatch.setattr(host, "_FRESH_BYTES", 1 << 14)
    elif request.param == "by gather":
        for planner in (boxes, triangles):
            monkeypatch.setattr(planner, "plan", lambda transfer: None)


def ran(call):
    with plans.capture() as captured:
        call()
    return [plan.transfer for plan in captured if plan.transfer]


@pytest.mark.usefixtures("variant")
def test_random_calls():
    for seed in range(300):
        case = draw(Random(seed), MAPPED, large=False)
        if np.size(case.workload.args.get("repeats", 1)) == 1:  # a count for each element is not an index map
            assert case.check() is None, case.line()


@pytest.mark.parametrize("workload", builtin("core", "chains"), ids=lambda workload: workload.name)
def test_workloads_are_right_and_take_strided_moves(workload):
    reference = Reference(workload.reduced())
    assert reference.check() is None
    transfers = ran(reference.check)
    assert transfers
    assert not any(isinstance(move, cpu.Gather) for transfer in transfers for move in cpu.plan(transfer))


@pytest.mark.parametrize("op", ["triu", "tril"])
@pytest.mark.parametrize(("shape", "order"), [((2, 600, 530), None), ((300, 2, 700), (2, 0, 1)), ((700, 300), (1, 0))])
@pytest.mark.parametrize(("diagonal", "value"), [(0, 0), (-290, 7), (257, 0)])
def test_triangles_of_several_blocks(op, shape, order, diagonal, value):
    workload = Workload("", op, shape, "float16", {"diagonal": diagonal, "value": value}, order=order)
    reference = Reference(workload)
    assert reference.check() is None
    assert reference.check_values(lambda x: workload.call()(x, out=x)) is None


def test_one_cell_in_place():
    x = torch.ones(1, 1)
    assert lucid.tril(x, out=x).item() == 1
    assert lucid.tril(x, -1, out=x).item() == 0


@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("shape", "call"),
    [
        ((1,), lambda x: lucid.tile(x, 40_001)),
        ((2,), lambda x: lucid.tile(x, 5001)),
        ((3,), lambda x: lucid.tile(x, 5001, interleave=False)),
        ((2, 3, 2), lambda x: lucid.tile(x, (9, 5, 67))),
        ((2, 2), lambda x: lucid.pad(x, (3, 70), "edge")),
        ((3,), lambda x: lucid.pad(x, (1, 9000), "reflect")),
        ((5, 40), lambda x: lucid.pad(x, (4, 4), "reflect")),
    ],
)
def test_sums_round_once(dtype, shape, call):
    """These whole numbers sum exactly in float32, and not in 16 bits."""
    x, wide = (torch.zeros(shape, dtype=kind, requires_grad=True) for kind in (dtype, torch.float64))
    y = call(x)
    upstream = torch.randint(-200, 203, y.shape, generator=torch.Generator().manual_seed(0)).to(dtype)
    expected = torch.autograd.grad(call(wide), wide, upstream.double())[0].to(dtype)
    assert torch.equal(torch.autograd.grad(y, x, upstream)[0], expected)


def test_a_huge_stride_through_a_period_costs_only_its_output():
    n = 1_000_003
    x = torch.arange(n, dtype=torch.float32, requires_grad=True)
    y = lucid.tensorrt.slice(x, [5], [n], [n - 2], mode="wrap")
    assert torch.equal(y.detach().long(), (5 + torch.arange(n) * (n - 2)) % n)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: lucid.pad(x, (3, 2), "reflect"),
        lambda x: lucid.tile(x, (2, 2)),
        lambda x: lucid.flip(x),
        lambda x: lucid.triu(x),
    ],
)
def test_temporaries_are_small(call):
    x = torch.ones(1200, 1200, dtype=torch.float16, requires_grad=True)
    upstream = torch.ones_like(call(x))
    with torch.profiler.profile(profile_memory=True) as profile:
        torch.autograd.grad(call(x), x, upstream)
    sizes = sorted(event.self_cpu_memory_usage for event in profile.events())
    assert sizes[-2:] == [x.nbytes, upstream.nbytes]
    assert sizes[-3] <= 1 << 20


def test_other_devices_get_only_torch_calls(monkeypatch):
    """The meta device stands in: it has no memory to touch, and refuses tensors from anywhere else."""
    x, runs = torch.ones(4, 6, requires_grad=True), []
    for call in (lucid.triu, lambda x: lucid.tril(x, value=1), lambda x: lucid.pad(x, 400, "symmetric")):
        forward, backward = ran(lambda call=call: call(x).sum().backward())
        runs += [(forward, x, call(x)), (backward, torch.ones(()).expand_as(call(x)), x)]
    monkeypatch.setattr(host, "_FRESH_BYTES", 0)
    monkeypatch.setattr(host, "_use_huge_pages", lambda *_: pytest.fail("this is not the host's memory"))
    for transfer, src, dst in runs:
        out = torch.empty_like(dst, device="meta")
        cpu.prepare(transfer)(src.to("meta"), out)
        assert out._version > 0
