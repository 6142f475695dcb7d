"""Tuning on first use."""

import threading
from dataclasses import replace

import pytest
import torch

import lucid_triton as lucid
from lucid_triton.configs import store
from lucid_triton.configs.entries import Winner
from lucid_triton.tuning import first_use

from .samples import WIDTHS

pytestmark = pytest.mark.usefixtures("short_searches")


@pytest.fixture
def searches(monkeypatch):
    """The names of the calls that were tuned."""
    from lucid_triton.tuning import tuner

    names, real = [], tuner.tune
    monkeypatch.setattr(tuner, "tune", lambda name, *rest: names.append(name) or real(name, *rest))
    return names


def pad(rows, device):
    x = torch.arange(rows * 10, dtype=torch.int32, device=device).view(rows, 10)
    assert torch.equal(lucid.pad(x, WIDTHS), torch.nn.functional.pad(x, (1, 1)))


def test_tunes_a_call_and_its_gradient_once_and_leaves_torchs_state_alone(kernel_device, searches):
    x = torch.randn(6, 10, device=kernel_device, requires_grad=True)
    random_state = torch.get_rng_state()
    with lucid.autotune():
        lucid.tile(x, (2, 3)).backward(torch.ones(12, 30, device=kernel_device))
    assert torch.equal(x.grad, torch.full_like(x, 6)) and torch.equal(torch.get_rng_state(), random_state)
    said = lucid.explain("tile", x, (2, 3))
    assert [each.origin for each in said.forward + said.gradient] == ["tuned", "tuned"]
    assert not any("exact" in trial.config for entry in store.everything() for trial in entry.trials)
    with lucid.autotune():
        lucid.tile(x, (2, 3))
    pad(5, kernel_device)
    assert len(searches) == 2


def test_new_shapes_stall_once_for_each_power_of_two(kernel_device):
    with lucid.autotune():
        for rows in (16, 17, 31, 32, 63):
            pad(rows, kernel_device)
    assert sorted(entry.sizes[0] for entry in store.everything()) == [16, 32]


def test_tuning_in_place_does_not_touch_the_callers_tensor_twice(kernel_device):
    x = torch.randn(40, 40, device=kernel_device)
    expected = x.triu(1)
    with lucid.autotune():
        lucid.triu(x, 1, out=x)
    assert torch.equal(x, expected) and "in place" in store.everything()[0].structure


@pytest.mark.gpu
def test_a_capture_survives_and_what_comes_after_is_tuned():
    x, graph = torch.randn(51, 30, device="cuda"), torch.cuda.CUDAGraph()
    lucid.pad(x, 1)
    with lucid.autotune():
        with torch.cuda.graph(graph):
            y = lucid.pad(x, 1)
        assert store.everything() == []
        pad(16, "cuda")
    graph.replay()
    assert torch.equal(y, torch.nn.functional.pad(x, (1, 1, 1, 1))) and len(store.everything()) == 1


@pytest.mark.gpu
def test_a_search_leaves_another_threads_capture_whole():
    x, graph = torch.ones(16, 10, dtype=torch.int32, device="cuda"), torch.cuda.CUDAGraph()
    with lucid.autotune(), torch.cuda.graph(graph):
        y = x + 1
        thread = threading.Thread(target=lucid.pad, args=(x, WIDTHS))
        thread.start()
        thread.join()
    graph.replay()
    assert y.sum() == 320 and len(store.everything()) == 1


@pytest.mark.gpu
def test_another_thread_can_use_the_gpu_between_any_two_launches_of_a_search(monkeypatch):
    from lucid_triton.tuning.trials import KernelBench

    def other_work():
        try:
            sums.append(torch.rand(2, device="cuda").ge(0).sum().item())
            torch.cuda.synchronize()
        except RuntimeError as error:
            sums.append(error)

    def launcher(bench, task, config, real=KernelBench.launcher):
        def run(*tensors):
            thread = threading.Thread(target=other_work)
            thread.start()
            thread.join()
            launch(*tensors)

        launch = real(bench, task, config)
        return run

    sums = []
    monkeypatch.setattr(KernelBench, "launcher", launcher)
    monkeypatch.setattr("lucid_triton.bench.timing._MOST_CALLS", 2)
    with lucid.autotune():
        pad(16, "cuda")
    assert len(sums) > 4 and set(sums) == {2} and len(store.everything()) == 1


def test_a_search_that_fails_warns_once_and_the_calls_still_run(kernel_device, monkeypatch):
    def full(*arguments):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr("lucid_triton.tuning.tuner.tune", full)
    with pytest.warns(store.TuningWarning, match="could not tune .*out of memory") as caught, lucid.autotune():
        for rows in (16, 17, 18):
            pad(rows, kernel_device)
    assert len(caught) == 1


def test_an_entry_from_a_release_with_other_kernels_is_tuned_again(kernel_device, monkeypatch):
    with lucid.autotune():
        pad(16, kernel_device)
    (entry,) = store.everything()
    stale = Winner(entry.best.config, "0" * 16)
    store.save(replace(entry, best=stale, general=stale))
    monkeypatch.setattr(first_use, "_tried", set())  # as in a new process
    with lucid.autotune():
        pad(16, kernel_device)
    assert store.everything()[0].best.source != stale.source


def test_threads_that_meet_one_new_call_tune_it_once(kernel_device, searches):
    threads = [threading.Thread(target=pad, args=(16, kernel_device)) for _ in range(3)]
    with lucid.autotune():
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert len(searches) == len(store.everything()) == 1


def test_does_nothing_on_the_cpu_or_with_tuning_off(kernel_device, searches, monkeypatch):
    with lucid.autotune():
        with monkeypatch.context() as patch:
            patch.setenv("LUCID_TRITON_BACKEND", "auto")
            pad(16, "cpu")
        monkeypatch.setenv("LUCID_TRITON_TUNING", "off")
        pad(16, kernel_device)
    assert not searches
