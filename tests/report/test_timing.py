import gc
import time
import weakref
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from lucid_triton.bench.timing import CpuTimer, Timing, race, timer_for

from .fake_cuda import FakeCuda


@pytest.fixture
def cuda(monkeypatch):
    return FakeCuda(monkeypatch)


def test_a_timing_ignores_an_outlier():
    timing = Timing((1.0, 2.0, 3.0, 4.0, 1000.0))
    assert (timing.median, timing.quartiles, timing.spread) == (3.0, (2.0, 4.0), 2.0)
    assert Timing((5.0,)).spread == 0


def test_rivals_take_turns_so_drift_favours_none():
    ticks = iter(range(1000))
    timings = race({name: lambda: next(ticks) for name in "abc"}, rounds=9)
    assert len({sum(timing.samples) for timing in timings.values()}) == 1
    assert race({}) == {}


def test_the_cpu_timer_gives_seconds_per_call():
    with timer_for("cpu") as timer:
        lap = timer.prepare([lambda: time.sleep(0.002)] * 3, 1 << 20)
    assert lap.method == "clock"
    assert lap() >= 0.002


def test_cpu_rivals_share_one_walk_through_the_buffers_and_a_slow_call_is_a_lap_by_itself():
    def read(index):
        order.append(index)
        time.sleep(0.003)

    order = []
    with timer_for("cpu") as timer:
        laps = {name: timer.prepare([partial(read, index) for index in range(100)], 1 << 20) for name in "ab"}
        order.clear()
        race(laps, rounds=3)
    assert order == list(range(order[0], order[0] + 6))


def test_no_garbage_is_collected_during_a_capture(cuda):
    states = set()
    with timer_for("cuda") as timer:
        timer.prepare([lambda: states.add((bool(cuda.capturing), gc.isenabled()))], 1 << 20)
    assert (states, gc.isenabled()) == ({(False, True), (True, False)}, True)


def test_a_graph_leaves_out_the_host(cuda):
    with timer_for("cuda") as timer:
        lap = timer.prepare([lambda: cuda.launch(3e-6, host_seconds=1e-5)] * timer.copies(50_000), 50_000)
        assert (lap.method, lap()) == ("graph", pytest.approx(3e-6))
    assert cuda.current == "default"


@pytest.mark.parametrize("nbytes", [4096, 50_000, 1 << 30])
def test_inputs_and_outputs_rotate_through_more_than_l2(cuda, nbytes):
    class Output:
        pass

    alive, most = weakref.WeakSet(), []

    def call():
        alive.add(output := Output())
        most.append(len(alive))
        return output

    with timer_for("cuda") as timer:
        copies = timer.copies(nbytes)
        timer.prepare([call] * copies, nbytes)
    assert copies * nbytes >= 4 * cuda.properties.L2_cache_size
    assert max(most) == copies
    assert not alive


@pytest.mark.parametrize("wait", ["synchronize", "foreign_synchronize"])
def test_a_call_that_cannot_be_captured_is_timed_by_events_and_harms_no_other(cuda, wait):
    def waits():
        cuda.launch(3e-6, host_seconds=1e-5)
        getattr(cuda, wait)()

    with timer_for("cuda") as timer:
        lap = timer.prepare([waits], 1 << 20)
        assert (lap.method, lap()) == ("events", pytest.approx(1.3e-5))
        assert (cuda.open_pools, cuda.generator_capturing, cuda.sync_mode) == (set(), False, 0)
        assert timer.prepare([lambda: cuda.launch(1e-6)], 1 << 20).method == "graph"


def test_a_failing_call_raises_its_own_error(cuda):
    with timer_for("cuda") as timer, pytest.raises(ZeroDivisionError):
        timer.prepare([lambda: 1 / 0], 1)


@pytest.mark.gpu
def test_forward_backward_and_a_bad_capture_on_a_real_gpu():
    with timer_for("cuda") as timer:
        x = torch.randn(1 << 24, device="cuda", requires_grad=True)
        y, nbytes = x * 2, 2 * x.nbytes
        calls = {
            "waits": lambda: x.sum().item(),
            "invalidates": lambda: torch.cuda.current_stream().query(),
            "forward": lambda: x.detach() * 2,
            "backward": lambda: torch.autograd.grad(y, x, y, retain_graph=True),
        }
        laps = {name: timer.prepare([call], nbytes) for name, call in calls.items()}
        timings = race(laps)
        torch.randn(4, device="cuda")
    assert [lap.method for lap in laps.values()] == ["events", "events", "graph", "graph"]
    assert 0.5 < timings["forward"].median / timings["backward"].median < 2


@pytest.mark.parametrize(("seconds", "sample"), [([5, 5.5, 1], 5), ([9, 4, 4.2, 1], 4), ([27, 9, 3, 2, 1], 2)])
def test_a_large_cpu_call_is_repeated_until_it_settles(monkeypatch, seconds, sample):
    clock, script = [0.0], iter([30, *seconds])
    monkeypatch.setattr("lucid_triton.bench.timing.time", SimpleNamespace(perf_counter=lambda: clock[0]))
    lap = CpuTimer().prepare([lambda: clock.__setitem__(0, clock[0] + next(script))], 1 << 30)
    assert lap() == pytest.approx(sample)
    assert list(script) == [1]
