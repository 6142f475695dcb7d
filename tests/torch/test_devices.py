"""Side streams, several GPUs and graph capture: against a fake driver, and for real where there are GPUs."""

import contextlib

import pytest
import torch
import torch.nn.functional as F

import lucid_triton as lucid
import lucid_triton.torch as lt
from lucid_triton.api import dispatch
from lucid_triton.engine import plans
from lucid_triton.ops import OPS
from lucid_triton.runtime import launch

from .helpers import assert_matches, assert_same, numbered


class FakeGpus:
    """Two GPUs, each with a current stream, in front of the emulator. While capturing, launches are kept, not run."""

    def __init__(self, monkeypatch):
        self.device, self.streams = 0, {0: 100, 1: 200}
        self.launches = []  # (device loaded on, current device, stream)
        self.graph, self.failure = None, None
        driver, self._load = launch.active_driver(), launch.load_kernel
        monkeypatch.setattr(driver, "get_current_device", lambda: self.device)
        monkeypatch.setattr(driver, "set_current_device", lambda index: pytest.fail("this makes a context there"))
        for name in ("_exchange_device", "_maybe_exchange_device"):  # what torch's guard calls
            monkeypatch.setattr(torch.cuda, name, self.exchange)
        monkeypatch.setattr(driver, "get_current_stream", lambda index: self.streams[index])
        monkeypatch.setattr(launch, "load_kernel", self.load)

    def load(self, kernel, driver, index):
        assert self.device == index
        loaded = self._load(kernel, driver, index)

        def start(grid, stream, arguments):
            if self.failure:
                raise self.failure
            self.launches.append((index, self.device, stream))
            if self.graph is None:
                loaded.start(grid, 0, arguments)
            else:
                self.graph.append(lambda: loaded.start(grid, 0, arguments))

        return loaded._replace(start=start)

    def exchange(self, index):
        previous, self.device = self.device, index
        return previous


@pytest.fixture
def gpus(gpu, monkeypatch):
    plans.cache.clear()
    yield FakeGpus(monkeypatch)
    plans.cache.clear()


def reflect(x):
    return lt.pad(x, (2, 1), "reflect")


def torch_reflect(x):
    return F.pad(x, (2, 1), "reflect")


def test_each_launch_goes_to_the_stream_that_is_current_then(gpus):
    for stream in (100, 101, 100):
        gpus.streams[0] = stream
        assert_matches(reflect, torch_reflect, numbered((3, 4)))
    assert [stream for _, _, stream in gpus.launches] == [100, 100, 101, 101, 100, 100]


def test_a_tensor_of_another_gpu_runs_there_and_the_current_device_stays(gpus):
    x = numbered((3, 4))
    plan = dispatch.plan_of(OPS["pad"].positional, x, ((2, 1), "reflect", 0, 1))
    runners = [launch.runner(plan.program, torch.device("cuda", index)) for index in (0, 1)]
    for current, index in (0, 1), (1, 1), (1, 0):
        gpus.device, result = current, torch.empty(3, 7)
        runners[index](x, result)
        assert (gpus.launches[-1], gpus.device) == ((index, index, gpus.streams[index]), current)
        assert_same(result, torch_reflect(x))

    gpus.failure = RuntimeError("the launch failed")
    with pytest.raises(RuntimeError, match="the launch failed"):
        runners[0](x, result)
    assert gpus.device == 1


def test_plans_are_kept_for_each_device():
    for device in ("cpu", "meta", "cpu"):
        assert lucid.pad(torch.empty(0, device=device), 1).device.type == device


def test_a_first_call_during_capture_is_one_launch_and_replays(gpus, monkeypatch):
    monkeypatch.setattr(torch.cuda, "synchronize", lambda *_: pytest.fail("a sync during capture"))
    x, gpus.graph = torch.zeros(3, 4), []
    result = reflect(x)
    (replay,) = gpus.graph
    for scale in (1, 2):
        x.copy_(numbered((3, 4)) * scale)
        replay()
        assert_same(result, torch_reflect(x))


@pytest.mark.gpu
def test_a_side_stream_orders_our_kernels_after_its_own_work():
    x, side = torch.zeros(3, 4, device="cuda", requires_grad=True), torch.cuda.Stream()
    values, upstream = numbered((3, 4), "cuda"), torch.zeros(3, 7, device="cuda")
    torch.autograd.grad(reflect(x), x, upstream)  # the plans are made on the default stream
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(100_000_000)
        x.detach().copy_(values)
        result = reflect(x)
        (gradient,) = torch.autograd.grad(result, x, upstream.fill_(1))
    torch.cuda.synchronize()
    assert_same(result, torch_reflect(values))
    assert gradient.tolist() == [[1, 2, 3, 1]] * 3


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_every_gpu_from_every_current_device():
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
def test_a_warm_call_never_syncs():
    x = numbered((3, 4), "cuda").requires_grad_()
    reflect(x).sum().backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with lt.accelerate(min_bytes=0) as calls:
            torch_reflect(x).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert calls == {"pad": 1} and calls.moves["pad"] == 1
