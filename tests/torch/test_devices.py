"""Side streams, several GPUs, graph capture and deterministic mode."""

import contextlib

import pytest
import torch
import torch.nn.functional as F

import lucid_triton as lucid
import lucid_triton.torch as lt
from lucid_triton.base.card import is_emulated

from .helpers import assert_matches, assert_same, numbered


def reflect(x):
    return lt.pad(x, (2, 1), "reflect")


def torch_reflect(x):
    return F.pad(x, (2, 1), "reflect")


def accelerated_reflect(x):
    with lt.accelerate(min_bytes=0) as calls:
        result = torch_reflect(x)
    assert calls.moves == {"pad": 1}
    return result


def test_plans_are_kept_for_each_device():
    for device in ("cpu", "meta", "cpu"):
        assert lucid.pad(torch.empty(0, device=device), 1).device.type == device


@pytest.mark.gpu
@pytest.mark.parametrize("reflect", [reflect, accelerated_reflect])
def test_a_side_stream_orders_our_kernels_after_its_own_work(reflect):
    x, side = torch.zeros(3, 4, device="cuda", requires_grad=True), torch.cuda.Stream()
    values, upstream = numbered((3, 4), "cuda"), torch.zeros(3, 7, device="cuda")
    torch.autograd.grad(reflect(x), x, upstream)  # the plans are made on the default stream
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        if not is_emulated(x.device):  # whose streams always lag
            torch.cuda._sleep(100_000_000)
        x.detach().copy_(values)
        result = reflect(x)
        (gradient,) = torch.autograd.grad(result, x, upstream.fill_(1))
    torch.cuda.synchronize()
    assert_same(result, torch_reflect(values))
    assert gradient.tolist() == [[1, 2, 3, 1]] * 3


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("reflect", [reflect, accelerated_reflect])
def test_every_gpu_from_every_current_device(reflect):
    for current, index in (0, 1), (0, 0), (1, 0), (1, 1):
        with torch.cuda.device(current):
            assert_matches(reflect, torch_reflect, numbered((3, 4), f"cuda:{index}"))
            assert torch.cuda.current_device() == current


@pytest.mark.gpu
@pytest.mark.parametrize("tuning", [False, True])
def test_a_cuda_graph_of_first_calls_replays(tuning):
    def step(module, pad, x):
        y = module.tile(pad(module.triu(x), (3, 1), value=2.5), (64, 1))
        y = module.repeat_interleave(y, counts, 1, output_size=2 * len(counts))
        return y, torch.autograd.grad(y, x, torch.ones_like(y))[0]

    x = torch.zeros(5, 37 + tuning, device="cuda", requires_grad=True)
    counts, graph = torch.full((x.shape[1] + 4,), 2, device="cuda"), torch.cuda.CUDAGraph()
    with lucid.autotune() if tuning else contextlib.nullcontext(), torch.cuda.graph(graph):
        results = step(lt, lt.pad, x)
    for scale in (1, 2):
        values = numbered(x.shape, "cuda") * scale
        x.detach().copy_(values)
        graph.replay()
        torch.testing.assert_close(results, step(torch, F.pad, values.requires_grad_()), rtol=0, atol=0)


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_launch_that_fails_on_another_gpu_leaves_the_current_device(monkeypatch):
    def refuse(metadata):
        raise RuntimeError("the launch failed")

    x = numbered((3, 4), "cuda:1")
    reflect(x)
    monkeypatch.setattr(pytest.importorskip("triton").knobs.runtime, "launch_enter_hook", refuse)
    with torch.cuda.device(0):
        with pytest.raises(RuntimeError, match="the launch failed"):
            reflect(x)
        assert torch.cuda.current_device() == 0


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("function", "moves", "expected"),
    [
        (torch_reflect, {"pad": 1, "pad_backward": 1}, [1, 2, 3, 1]),
        (lambda x: torch.ops.aten.replication_pad1d(x, (2, 1)), {"replication_pad1d_backward": 1}, [3, 1, 1, 2]),
        (
            lambda x: F.pad(x, (2, 1), "replicate"),
            {},
            [3, 1, 1, 2],
        ),  # F.pad turns it into indexing, which is repeatable
        (lambda x: F.pad(x, (2, 1), "circular"), {}, [2, 1, 2, 2]),
    ],
)
def test_in_deterministic_mode_what_torch_would_refuse_is_taken_at_any_size(deterministic, function, moves, expected):
    x = numbered((3, 4), "cuda").requires_grad_()
    with lt.accelerate() as calls:
        function(x.detach())
        function(x).sum().backward()
    assert (calls.moves, x.grad.tolist()) == (moves, [expected] * 3)


@pytest.mark.gpu
def test_a_cuda_graph_of_taken_calls_replays():
    def step():
        return torch_reflect(x).T.contiguous().roll(1, 0)

    x, graph = torch.zeros(3, 4, device="cuda"), torch.cuda.CUDAGraph()
    with lt.accelerate(min_bytes=0) as calls:
        step()
        with torch.cuda.graph(graph):
            result = step()
    x.copy_(numbered((3, 4), "cuda"))
    graph.replay()
    assert calls.moves == {"pad": 2, "copy_": 2, "roll": 2}
    assert_same(result, step())


@pytest.mark.gpu
def test_a_warm_call_never_syncs():
    x = numbered((3, 4), "cuda").requires_grad_()
    reflect(x).sum().backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with lt.accelerate(min_bytes=0) as calls:
            torch_reflect(x).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert calls.moves["pad"] == 1
