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


def pad(rows):
    x = torch.arange(rows * 10, dtype=torch.int32).view(rows, 10)
    assert torch.equal(lucid.pad(x, WIDTHS), torch.nn.functional.pad(x, (1, 1)))


def test_tunes_a_call_and_its_gradient_once_and_leaves_torchs_state_alone(fake):
    x = torch.randn(6, 10, requires_grad=True)
    random_state = torch.get_rng_state()
    with lucid.autotune():
        lucid.tile(x, (2, 3)).backward(torch.ones(12, 30))
    assert torch.equal(x.grad, torch.full_like(x, 6)) and torch.equal(torch.get_rng_state(), random_state)
    said = lucid.explain("tile", x, (2, 3))
    assert [each.origin for each in said.forward + said.gradient] == ["tuned", "tuned"]
    assert fake.ran[-1] == said.gradient[0].config
    assert not any(config.exact for config in fake.screened)
    fake.screened.clear()
    with lucid.autotune():
        lucid.tile(x, (2, 3))
    pad(5)
    assert not fake.screened


def test_new_shapes_stall_once_for_each_power_of_two(fake):
    with lucid.autotune():
        for rows in range(16, 64):
            pad(rows)
    assert sorted(entry.sizes[0] for entry in store.everything()) == [16, 32]


def test_tuning_in_place_does_not_touch_the_callers_tensor_twice(fake):
    x = torch.randn(40, 40)
    expected = x.triu(1)
    with lucid.autotune():
        lucid.triu(x, 1, out=x)
    assert torch.equal(x, expected) and "in place" in store.everything()[0].structure


def test_nothing_is_timed_during_graph_capture(fake, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: fake.cuda.capturing is not None)
    monkeypatch.setattr(first_use, "_capturing", lambda _, real=first_use._capturing: real(torch.device("cuda", 0)))
    x, graph = torch.ones(5, 10, dtype=torch.int32), torch.cuda.CUDAGraph()
    with lucid.autotune():
        with torch.cuda.graph(graph, stream=fake.cuda.current):
            lucid.pad(x, WIDTHS)
        assert graph.valid and len(graph.kernels) == 1 and not fake.screened
        pad(6)
    assert len(store.everything()) == 1


@pytest.mark.gpu
def test_a_real_capture_survives_and_what_comes_after_is_measured():
    x, graph = torch.randn(512, 300, device="cuda"), torch.cuda.CUDAGraph()
    lucid.pad(x, 1)
    with lucid.autotune():
        with torch.cuda.graph(graph):
            y = lucid.pad(x, 1)
        assert store.everything() == []
        lucid.triu(x)
    graph.replay()
    assert torch.equal(y, torch.nn.functional.pad(x, (1, 1, 1, 1)))
    assert [entry.basis for entry in store.everything()] == ["measured"]


def test_a_search_that_fails_warns_once_and_the_calls_still_run(fake, monkeypatch):
    def full(device):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr("lucid_triton.tuning.tuner.timer_for", full)
    with pytest.warns(store.TuningWarning, match="could not tune .*out of memory") as caught, lucid.autotune():
        for rows in (16, 17, 18):
            pad(rows)
    assert len(caught) == 1


def test_an_entry_from_a_release_with_other_kernels_is_tuned_again(fake, monkeypatch):
    with lucid.autotune():
        pad(16)
    (entry,) = store.everything()
    stale = Winner(entry.best.config, "0" * 16)
    store.save(replace(entry, best=stale, general=stale))
    monkeypatch.setattr(first_use, "_tried", set())  # as in a new process
    with lucid.autotune():
        pad(16)
    assert store.everything()[0].best == entry.best


def test_threads_that_meet_one_new_call_tune_it_once(fake):
    threads = [threading.Thread(target=pad, args=(16,)) for _ in range(3)]
    with lucid.autotune():
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert len(fake.screened) == len(store.everything()[0].trials)


@pytest.mark.parametrize("setting", [{"LUCID_TRITON_TUNING": "off"}, {"LUCID_TRITON_BACKEND": "auto"}])
def test_does_nothing_with_tuning_off_or_on_the_cpu(fake, monkeypatch, setting):
    monkeypatch.setenv(*next(iter(setting.items())))
    with lucid.autotune():
        pad(16)
    assert not fake.screened
