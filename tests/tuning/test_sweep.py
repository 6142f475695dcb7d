"""Sweeps on a scripted GPU, whose times are known."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from lucid_triton import workloads
from lucid_triton.bench import idioms
from lucid_triton.cli.tune import BUILTIN_BUDGET, summarize
from lucid_triton.codegen import heuristic
from lucid_triton.configs import store
from lucid_triton.runtime import cpu
from lucid_triton.tuning.cases import cases_of

from . import samples
from .samples import H100, rows, sweep_file

EXAMPLES = Path(__file__).parents[2] / "autotune"


def efforts():
    return sorted(entry.effort for entry in store.everything())


@pytest.fixture
def tune(scripted, capsys):
    """Gives the summary that the command ends with."""

    def run(chosen, effort="full", faults=False, **options):
        outcomes = scripted.tune(chosen, effort, **options)
        assert bool(summarize(scripted.target, list(outcomes.items()))) == faults
        return capsys.readouterr().out

    return run


def test_finds_and_stores_the_best_and_a_rerun_has_nothing_to_do(scripted, tune, tmp_path):
    output = tune(chosen := rows(tmp_path, 2))
    assert "2 tuned, 0 already stored" in output
    assert re.search(r"rows-3 forward +10.0 µs +7.20 µs +1.39x +\w+\(.*cache=stream, exact=True\)", output)
    for entry in store.everything():
        assert (entry.gpu, entry.triton, entry.basis, entry.effort) == (*H100, "measured", "full")
        assert entry.general.config.cache == "stream" and not entry.general.config.exact
        assert len(entry.trials) > 16 and all(trial.samples for trial in entry.trials)
    scripted.screened.clear()
    assert "0 tuned, 2 already stored" in tune(chosen)
    assert not scripted.screened


def test_a_full_sweep_redoes_a_quick_one_and_a_new_triton_starts_from_the_old_winner(scripted, tune, tmp_path):
    chosen = rows(tmp_path, 1)
    assert "1 tuned" in tune(chosen, "quick") and efforts() == ["quick"]
    assert "1 tuned" in tune(chosen) and "0 tuned" in tune(chosen, "quick")
    (old,) = store.everything()
    scripted.target = H100._replace(triton="4.0.0")
    scripted.screened.clear()
    assert "1 tuned" in tune(chosen)
    assert scripted.screened[1] == old.best.config and efforts() == ["full", "full"]


def test_a_config_that_leaves_a_cell_unwritten_is_caught_after_right_ones(scripted, tune, tmp_path):
    def lazy(transfer):
        def run(source, result):
            corner = result[0, 0].clone()
            cpu.prepare(transfer)(source, result)
            result[0, 0] = corner

        return run

    scripted.sabotage = lambda transfer, config: config.cache == "stream" and lazy(transfer)
    output = tune(chosen := rows(tmp_path, 1), faults=True)
    assert re.search(r"WRONG with .*cache=stream.*: 1 of 36 values differ: \[0, 0\] is -1, not 0", output)
    (entry,) = store.everything()
    assert all((trial.outcome == "wrong") == ("stream" in trial.config) for trial in entry.trials)
    assert entry.best.config.cache != "stream"
    scripted.sabotage = lambda transfer, config: None
    assert "1 tuned" in tune(chosen)
    assert "1 already stored" in tune(chosen)


def test_a_quick_search_leaves_a_full_one_that_another_job_stored_meanwhile(scripted, tune, tmp_path):
    (workload,) = rows(tmp_path, 1)
    full = samples.entry(cases_of(workload)[0].task.transfer)
    scripted.sabotage = lambda transfer, config: store.save(full)
    tune([workload], "quick")
    store.keep(replace(full, effort="first use"))
    assert store.everything() == [full]


def raising(error):
    def run(source, result):
        raise error

    return run


def test_what_is_too_large_is_skipped_and_a_broken_case_stops_no_other(scripted, tune, tmp_path):
    more = (
        '[[workload]]\nname = "huge"\nop = "triu"\ndtype = "int8"\nshape = [10_000_000, 10_000_000]\n'
        '[[workload]]\nop = "pad_stack"\ndtype = "int8"\nshape = [4, 10]\n'
    )
    faults = {36: raising(torch.OutOfMemoryError("CUDA out of memory")), 48: raising(RuntimeError("no image"))}
    scripted.sabotage = lambda transfer, config: faults.get(getattr(transfer, "size", 0))
    output = tune(rows(tmp_path, 3, more), "quick", faults=True)
    assert re.search("rows-3 forward +skipped: too large: CUDA out of memory", output)
    assert re.search("rows-4 forward +failed: the default, .*no image", output)
    assert re.search("huge forward +skipped: too large", output)
    assert [entry.name for entry in store.everything()] == ["pad_stack forward", "rows-5 forward"]


def test_a_config_that_needs_too_much_shared_memory_fails_and_is_not_wrong(scripted, tune, tmp_path):
    too_much = pytest.importorskip("triton").OutOfResources(1 << 18, 1 << 16, "shared memory")
    scripted.sabotage = lambda transfer, config: config.cache == "stream" and raising(too_much)
    tune(rows(tmp_path, 1))
    (entry,) = store.everything()
    assert {trial.outcome for trial in entry.trials if "stream" in trial.config} == {"failed"}


def test_a_rerun_searches_again_where_most_trials_failed(scripted, tune, tmp_path):
    scripted.sabotage = lambda transfer, config: config != heuristic(transfer) and raising(OSError("No space left"))
    assert "1.00x" in tune(chosen := rows(tmp_path, 1))
    scripted.sabotage = lambda transfer, config: None
    assert "1.39x" in tune(chosen)


def test_a_budget_is_shared_among_the_cases_and_reruns_finish_them(scripted, tune, tmp_path):
    chosen = rows(tmp_path, 6)
    assert "4 cut short and 2 left: the same command resumes" in tune(chosen, budget=4)
    assert scripted.now == 4 and efforts() == ["partial"] * 4
    tune(chosen, budget=4)
    assert len(efforts()) == 6
    for _ in range(6):
        output = tune(chosen, budget=12)
    assert efforts() == ["full"] * 6 and "resumes" not in output


def test_the_built_in_workloads_all_get_a_turn_within_eight_minutes(scripted, tune):
    """With batches so slow that full searches would take 20 minutes. The shapes are cut down, to spare the oracle."""
    cases = {case.key for workload in workloads.builtin() for case in cases_of(workload)}
    template = workloads.Workload("", "flip", (), "int8", {"axis": 0})
    stand_ins = [replace(template, name=key, shape=(2 + i,)) for i, key in enumerate(cases)]
    scripted.compile_seconds = 330 / len(cases)
    assert " left" not in tune(stand_ins, budget=BUILTIN_BUDGET)
    assert len(store.everything()) == len(cases) and scripted.now < 450


def test_torch_races_only_where_it_gives_the_same_values(scripted, tune, tmp_path, monkeypatch):
    pad = idioms.torch_function
    monkeypatch.setattr(idioms, "torch_function", lambda w, device: pad(w, device) if w.shape[0] == 3 else torch.clone)
    tune(rows(tmp_path, 2), "quick")
    assert [entry.torch_seconds for entry in store.everything()] == [scripted.torch_seconds, None]


def test_bad_usage_is_a_message(kernel_device, command, tmp_path):
    assert "positive number of seconds" in command("tune", "--budget", 0, status=2)
    assert "no workload matches 'nope'" in command("tune", "--only", "nope", status=2)
    assert "more than the 100,000 allowed" in command("tune", "--workloads", sweep_file(tmp_path, 10**12), status=2)
    assert "Nothing to tune" in command("tune", "--device", "cpu")


@pytest.mark.parametrize("model", ["vision", "language", "audio"])
def test_the_example_files_are_tunable_and_have_the_cases_that_their_readme_says(model):
    listed = workloads.read(EXAMPLES / f"{model}.toml")
    assert all(map(cases_of, listed))
    row = next(line for line in (EXAMPLES / "README.md").read_text().splitlines() if f"| `{model}.toml`" in line)
    assert row.endswith(f"| {len(listed)} |")
