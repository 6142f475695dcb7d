"""Which config a call uses, and what `explain` says of it."""

import types
from dataclasses import replace

import pytest
import torch

import lucid_triton as lucid
from lucid_triton.codegen import Config, heuristic
from lucid_triton.configs import lookup, store
from lucid_triton.configs.entries import Trial, Winner
from lucid_triton.engine import plans
from lucid_triton.runtime import launch

from .samples import CARD, EMULATOR, H100, WIDTHS, entry, padding


def explained(rows=4096, columns=300):
    return lucid.explain(lucid.pad, torch.empty(rows, columns, dtype=torch.int32), WIDTHS).forward[0]


def ship(*entries):
    store.write_table(store.SHIPPED / "table.json", entries)
    store._shipped_in.cache_clear()
    store._changed()  # a package's tables are read once


def test_order_is_own_entry_then_shipped_then_nearest_then_heuristic(h100):
    default = heuristic(padding())
    assert (explained().origin, explained().config) == ("heuristic", default)
    store.save(entry(padding(rows=5000)))
    assert (explained().origin, explained().config) == ("nearest", replace(default, cache="stream"))
    ship(entry(cache="evict"))
    assert (explained().origin, explained().config) == ("shipped", replace(default, cache="evict", exact=True))
    store.save(entry(cache="default"))
    assert (explained().origin, explained().config) == ("tuned", replace(default, exact=True))


def test_a_call_runs_what_explain_says(h100):
    store.save(entry())
    for rows in (4096, 4100, 64):
        x = torch.arange(rows * 300, dtype=torch.int32).view(rows, 300)
        assert torch.equal(lucid.pad(x, WIDTHS), torch.nn.functional.pad(x, (1, 1)))
    configs = [plan.choice.config for plan in h100.ran if plan.choice]
    assert configs == [explained(rows).config for rows in (4096, 4100, 64)]
    assert [config.cache for config in configs] == ["stream", "stream", "default"]


def test_the_nearest_of_two_buckets_lends_its_config(h100):
    store.save(entry(padding(rows=4096), cache="evict"))
    store.save(entry(padding(rows=32768), cache="stream"))
    assert [explained(rows).config.cache for rows in (5000, 30000, 1 << 19)] == ["evict", "stream", "default"]


def test_tuning_off_ignores_every_table(h100, monkeypatch):
    store.save(entry())
    ship(entry())
    monkeypatch.setenv("LUCID_TRITON_TUNING", "off")
    assert str(explained()) == f"{heuristic(padding())}, heuristic (LUCID_TRITON_TUNING is off)"


def test_an_entry_from_another_triton_is_a_hint_that_comes_second(h100):
    ship(entry(target=H100._replace(triton="3.5.0")))
    assert explained().origin == "shipped" and "only a hint, from Triton 3.5.0" in explained().evidence
    store.save(entry(target=H100._replace(triton="3.9.0"), cache="stream", date="2027-01-01T00:00:00+00:00"))
    store.save(entry(cache="evict"))
    assert explained().config.cache == "evict" and "hint" not in explained().evidence


def test_an_entry_for_another_gpu_is_a_miss(h100):
    store.save(entry(target=H100._replace(gpu="NVIDIA H100 PCIe")))
    assert explained().origin == "heuristic"


def with_winner(old, config):
    """As if another release had measured this config, with a kernel of its own."""
    winner = Winner(config, "0" * 16)
    trials = (*old.trials, Trial(str(config), "ok", samples=(1e-6,)))
    return replace(old, best=winner, general=winner, trials=trials)


def test_an_entry_whose_kernel_source_has_changed_is_a_hint_for_its_own_call(h100):
    old = entry()
    store.save(with_winner(old, old.general.config))
    assert (explained().origin, explained().config) == ("tuned", old.general.config)
    assert explained().evidence.endswith("only a hint, as its kernel's source has changed")
    assert explained(rows=5000).origin == "heuristic"
    store.save(entry(target=H100._replace(triton="3.5.0"), cache="evict"))
    assert explained().config.cache == "evict"


@pytest.mark.parametrize("config", [Config("retired"), Config("transpose", tile=1024, splits=1024)])
def test_an_entry_that_cannot_run_any_more_is_kept_and_listed_but_not_used(h100, command, config):
    store.save(with_winner(entry(), config))
    assert explained().origin == explained(rows=5000).origin == "heuristic"
    assert str(config) in command("table", "list")


@pytest.mark.parametrize("emulated", [EMULATOR, CARD])
def test_an_estimate_serves_no_real_gpu_and_never_displaces_a_measurement(h100, emulated):
    estimate = entry(target=emulated, cache="evict", date="2027-01-01T00:00:00+00:00")
    store.save(estimate)
    ship(estimate)
    assert explained().origin == explained(rows=5000).origin == "heuristic"
    assert not lookup.own_choices(padding(), H100), "a sweep would take it as a hint"
    store.save(entry())
    store.merge([estimate])
    assert explained().config.cache == "stream" and "measured on NVIDIA H100" in explained().evidence
    h100.target = emulated
    plans.cache.clear()
    assert explained().evidence == f"'stem forward', estimated on {emulated.gpu}"


def test_a_cuda_device_is_named_by_its_model_even_beside_the_emulator(monkeypatch):
    triton = pytest.importorskip("triton")
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: f"GPU {device.index}")
    monkeypatch.setattr(launch, "active_driver", lambda: types.SimpleNamespace(emulated=True))
    assert lookup.target_of(torch.device("cuda", 1)) == (f"GPU {1}", triton.__version__)


def test_explain_gives_the_times_and_says_when_torch_won(h100):
    store.save(entry(torch_seconds=5e-6))
    assert explained().evidence == (
        "'stem forward', measured on NVIDIA H100 80GB HBM3 at 8.00 µs against the default's 10.0 µs; "
        "torch took 5.00 µs, so accelerate() leaves this call to it"
    )
    assert "µs" not in explained(rows=5000).evidence
