"""Long chains take more passes, and cost in proportion to their work."""

import pytest
import torch

import lucid_triton as lucid
from lucid_triton.checking import Reference
from lucid_triton.engine import plans
from lucid_triton.maps import IndexMap
from lucid_triton.maps.index_map import MOST_STAGES
from lucid_triton.tensorrt import slice as slice_layer
from lucid_triton.workloads import Workload
from lucid_triton.workloads.planning import planned


def pads(count, mode="constant"):
    def chain(x):
        for i in range(count):
            x = lucid.pad(x, 1, mode, value=i % 3 if mode == "constant" else 0)
        return x

    return chain


def test_more_steps_on_one_axis_than_there_are_letters(device):
    x = torch.arange(5.0)
    with plans.capture() as used:
        result = lucid.fuse(pads(30))(x.to(device))
    assert len(used) == 1
    assert result.tolist() == [i % 3 for i in reversed(range(30))] + x.tolist() + [i % 3 for i in range(30)]


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_hundreds_of_steps(mode):
    x = torch.arange(5.0, dtype=torch.float64, requires_grad=True)
    with plans.capture() as used:
        fused = lucid.fuse(pads(200, mode))(x)
    unfused = pads(200, mode)(x)
    assert len(used) == 4
    assert torch.equal(fused, unfused)
    assert torch.equal(*(torch.autograd.grad(y, x, unfused)[0] for y in (fused, unfused)))


def test_a_gradient_of_several_passes_rounds_once():
    """These whole numbers sum exactly in float32, and not in 16 bits."""
    fused, x = lucid.fuse(pads(8, "edge")), torch.zeros(64, dtype=torch.bfloat16, requires_grad=True)
    upstream = torch.randint(100, 256, (80,), generator=torch.Generator().manual_seed(3)).to(x)
    y = fused(x)
    with plans.capture() as used:
        (gradient,) = torch.autograd.grad(y, x, upstream)
    assert [each.results[0].dtype for each in used] == [torch.float32, torch.bfloat16]
    exact = upstream.double()
    assert torch.equal(gradient, torch.cat([exact[:9].sum(0, True), exact[9:-9], exact[-9:].sum(0, True)]).to(x))


def test_a_pad_of_every_axis_is_one_pass_up_to_rank_8():
    def gradient_passes(rank):
        return len(lucid.explain(lucid.pad, torch.empty((2,) * rank, device="meta"), 1, "reflect").gradient)

    assert [gradient_passes(rank) for rank in (8, 9, 24)] == [1, 2, 3]


def test_steps_that_do_nothing_cost_no_pass():
    m = IndexMap.identity((4, 4))
    for i in range(300):
        m = m.resample(i % 2, 4, rule="reflect")
    assert len(m.sections) == len(m.transpose.sections) == 1


def test_too_long_a_chain_is_refused_while_it_is_traced():
    with pytest.raises(ValueError, match=f"too long: the limit is {MOST_STAGES} stages"):
        lucid.fuse(pads(10**9))(torch.ones(3))


def test_a_tensor_along_the_way_that_no_index_can_count():
    fused = lucid.fuse(lambda x: slice_layer(x.repeat(2**40).pad(1).repeat(2**40), (5,), (3,), (2**70,)))
    with pytest.raises(ValueError, match="too large"):
        fused(lucid.Tensor([1.0, 2.0]))


@pytest.mark.parametrize("mode", ["wrap", "reflect"])
def test_the_gradient_of_a_long_stride(device, mode):
    n, size, start, stride = 1000, 1300, 7, 996
    x = torch.zeros(n, device=device, requires_grad=True)
    upstream = torch.arange(size, dtype=torch.float32)
    y = slice_layer(x, (start,), (size,), (stride,), mode=mode)
    with plans.capture() as used:
        (gradient,) = torch.autograd.grad(y, x, upstream.to(device))
    places = (start + stride * torch.arange(size)) % (n if mode == "wrap" else 2 * n - 2)
    expected = torch.zeros(n).index_add(0, torch.where(places < n, places, 2 * n - 2 - places), upstream)
    assert torch.equal(gradient.cpu(), expected)
    assert used[0].transfer.most_terms <= 8


def test_a_float8_gradient_of_several_passes_rounds_once():
    steps = [{"op": "pad", "pad_width": 1, "mode": "edge"}] * 9
    workload = Workload("", "fuse", (2, 3), "float8_e5m2", {"steps": steps})
    assert len(planned(workload).gradient.passes) > 1 and Reference(workload).check() is None
