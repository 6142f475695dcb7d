import gc
import time
import weakref
from functools import partial

import pytest
import torch

from lucid_triton.bench.timing import CpuTimer, Rotation, Timing, cache_bytes, race, rotation_for, timer_for

SMALL, LARGE = Rotation(64, 64, 64), Rotation(1, 1, 1)
MIB = 1 << 20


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
        lap = timer.prepare([lambda: time.sleep(0.002)] * 3, SMALL)
    assert lap.method == "clock"
    assert lap() >= 0.002


def test_cpu_rivals_share_one_walk_through_the_buffers_and_a_slow_call_is_a_lap_by_itself():
    def read(index):
        order.append(index)
        time.sleep(0.003)

    order = []
    with timer_for("cpu") as timer:
        laps = {name: timer.prepare([partial(read, index) for index in range(100)], SMALL) for name in "ab"}
        order.clear()
        race(laps, rounds=3)
    assert order == list(range(order[0], order[0] + 6))


@pytest.mark.parametrize(("read", "written"), [(25, 25), (100, 25), (8, 64), (2, 2), (1000, 300)])
def test_sources_and_results_each_exceed_the_cache_by_themselves(read, written):
    rotation = rotation_for(50 * MIB, read * MIB, written * MIB)
    assert 200 <= rotation.sources * read < 200 + read and 200 <= rotation.results * written < 200 + written
    assert rotation.calls >= max(rotation.sources, rotation.results)


def test_a_side_too_small_to_exceed_the_cache_is_never_used_twice_in_a_lap():
    assert rotation_for(50 * MIB, 100 * MIB, 1024) == Rotation(sources=2, results=20, calls=20)
    assert rotation_for(50 * MIB, 0, 1024) == Rotation(128, 128, 128)


def test_the_cache_behind_an_amd_gpus_l2_counts():
    assert (cache_bytes(4 * MIB, amd=True), cache_bytes(50 * MIB, amd=False)) == (256 * MIB, 50 * MIB)


@pytest.mark.gpu
def test_a_capture_holds_its_outputs_and_collects_no_garbage():
    def call():
        alive.add(output := torch.ones(4, device="cuda"))
        seen.append((torch.cuda.is_current_stream_capturing(), gc.isenabled(), len(alive)))
        return output

    alive, seen, before = weakref.WeakSet(), [], torch.cuda.current_stream()
    with timer_for("cuda") as timer:
        lap = timer.prepare([call], Rotation(sources=1, results=3, calls=5))
        assert lap.method == "graph" and lap() > 0
    assert [each[1:] for each in seen if each[0]] == [(False, count) for count in (1, 2, 3, 3, 3)]
    assert gc.isenabled() and not alive and torch.cuda.current_stream() == before


@pytest.mark.gpu
def test_a_call_that_cannot_be_captured_is_timed_by_events_and_harms_no_other():
    with timer_for("cuda") as timer:
        x = torch.randn(1 << 10, device="cuda", requires_grad=True)
        y = x * 2
        calls = {
            "waits": lambda: x.sum().item(),
            "invalidates": lambda: torch.cuda.current_stream().query(),
            "forward": lambda: x.detach() * 2,
            "backward": lambda: torch.autograd.grad(y, x, y, retain_graph=True),
        }
        laps = {name: timer.prepare([call], SMALL) for name, call in calls.items()}
        timings = race(laps, rounds=5)
        torch.randn(4, device="cuda")
        with pytest.raises(ZeroDivisionError):
            timer.prepare([lambda: 1 / 0], SMALL)
    assert [lap.method for lap in laps.values()] == ["events", "events", "graph", "graph"]
    assert 0.5 < timings["forward"].median / timings["backward"].median < 2
    assert torch.cuda.get_sync_debug_mode() == 0


@pytest.mark.parametrize(("seconds", "sample"), [([5, 5.5, 1], 5), ([9, 4, 4.2, 1], 4), ([27, 9, 3, 2, 1], 2)])
def test_a_large_cpu_call_is_repeated_until_it_settles(seconds, sample):
    clock, script = [0.0], iter([30, *seconds])
    lap = CpuTimer(lambda: clock[0]).prepare([lambda: clock.__setitem__(0, clock[0] + next(script))], LARGE)
    assert lap() == pytest.approx(sample)
    assert list(script) == [1]
