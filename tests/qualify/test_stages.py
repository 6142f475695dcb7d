"""Each kind of step notes rightly what its jobs give, also when that goes wrong."""

import os
import textwrap

import pytest

from lucid_triton import workloads
from lucid_triton.checking.jobs import CheckJob
from lucid_triton.qualify import stages, summary, training
from lucid_triton.qualify.journal import Journal, StepRecord
from lucid_triton.qualify.stages import Setting, check, models, report, selection, sweep, tests
from lucid_triton.report import storage
from lucid_triton.report.records import ModelledSpeed
from lucid_triton.runner import Device, Runner
from lucid_triton.torch import running

from ..checking.test_command import plant, spoil_long_reflections
from ..report.samples import timed_case, timed_report, timed_run
from ..tuning.samples import rows

CPU = Device("cpu")


def run_here(step, record=None, **limits):
    """Runs a step's jobs in this process. Gives whether it is finished, and its record."""
    record = record or StepRecord()
    return step.run(record, Runner(step.setting.device, **limits)), record


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path):
    monkeypatch.setattr(Setting, "room_for", lambda self, card_bytes_each: 1)
    monkeypatch.setenv("LUCID_TRITON_BACKEND", "auto")
    monkeypatch.setenv("LUCID_TRITON_CACHE", str(tmp_path / "cache"))


def test_the_check_names_what_is_wrong(tmp_path, monkeypatch):
    plant(monkeypatch, spoil_long_reflections)
    finished, record = run_here(stages.plan(Setting(CPU, True, tmp_path), ["whisper_stft", "bool_mask"])[0])
    assert finished and record.note == "1 of 2 workloads match the oracle"
    assert [failure[:25] for failure in record.failures] == ["whisper_stft: WRONG: 1 of"]


@pytest.mark.gpu
def test_the_sweep_gives_each_case_one_turn_over_several_runs(tmp_path):
    step = sweep.Tune("sweep", Setting(Device("cuda"), True, tmp_path), selection.Selection(rows(tmp_path, 3)), 1.0)
    finished, record = run_here(step, StepRecord(outcomes={"rows-4 forward": "failed"}), deadline=0)
    assert not finished and len(sweep.entries(tmp_path)) == 1
    assert run_here(step, record)[0] and record.note == "2 cases tuned"
    assert {entry.name for entry in sweep.entries(tmp_path)} == {"rows-3 forward", "rows-5 forward"}


def test_a_report_that_was_cut_off_goes_on_with_the_rest(tmp_path):
    chosen = workloads.builtin("launch")[::2]
    step = report.Measure("untuned", "untuned", Setting(CPU, False, tmp_path), selection.Selection(chosen))
    finished, record = run_here(step, deadline=0)
    (first,) = (before := report.results(tmp_path, "untuned")).cases
    assert not finished and not before.complete and record.note == "1 of 2 workloads"
    assert run_here(step, record)[0] and (after := report.results(tmp_path, "untuned")).complete
    assert after.cases[0] == first and [case.workload for case in after.cases] == [each.name for each in chosen]


def test_the_sanitizer_waits_for_the_first_cuda_call_and_its_own_verdict_counts(tmp_path, monkeypatch):
    verdict = "RACECHECK SUMMARY: 2 hazards displayed (2 errors, 0 warnings)"
    tool = tmp_path / "compute-sanitizer"
    tool.write_text(f'#!/bin/sh\nwhile [ "${{1#--}}" != "$1" ]; do shift 2; done\n"$@"\necho "========= {verdict}"\n')
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    step, record = check.Sanitizer(Setting(CPU, False, tmp_path)), StepRecord()
    workers, jobs = step.tool_workers("racecheck"), [CheckJob(workloads.builtin("launch")[-1])]
    assert "--launch-timeout 0" in " ".join(workers.tool)
    assert not step.under("racecheck", jobs, record, Runner(CPU, workers=workers, limit=0)) and not record.outcomes
    assert step.under("racecheck", jobs, record, Runner(CPU, workers=workers))
    assert record.failures == [f"racecheck: {verdict}"]


def test_tests_go_on_after_a_lost_context_and_skips_are_told(tmp_path, pytestconfig, monkeypatch):
    """The tests here stand in for torch, so that their processes start quickly."""
    source = """
        import os, sys, types, pytest
        pytestmark = pytest.mark.smoke
        def synchronize(): raise RuntimeError("CUDA error")
        lost = types.SimpleNamespace(cuda=types.SimpleNamespace(is_initialized=lambda: True, synchronize=synchronize))
        def test_passes(monkeypatch): monkeypatch.setitem(sys.modules, "torch", lost)
        def test_poisons(): sys.modules["torch"] = lost
        def test_crashes(): os._exit(3)
        @pytest.mark.parametrize("n", range(3))
        def test_skips(n): pytest.importorskip("no_such_package")
        def test_last(): assert "torch" not in sys.modules
    """
    (tmp_path / "test_sample.py").write_text(textwrap.dedent(source))
    step = tests.Tests(Setting(Device("emulated"), True, tmp_path, checkout=tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_ADDOPTS", "-W ignore")
    finished, record = run_here(step)
    assert finished and record.note == "2 passed, 1 failed, 3 skipped"
    assert "test_poisons" in record.failures[0] and [each.split(": ")[0] for each in record.incidents] == [
        "test_sample.py::test_crashes"
    ]
    assert [entry.get("started") for entry in tests.entries(tmp_path)].count("test_sample.py::test_passes") == 1
    assert "| 3 | could not import 'no_such_package'" in summary.render(Journal("cuda", "a card"), tmp_path, tmp_path)


def test_the_summary_holds_the_model_against_the_card(tmp_path):
    case = timed_case("kind", timed_run(1.5e-4, modelled=ModelledSpeed(0.9, "l1")))
    storage.save(timed_report(case), tmp_path / "reports" / "untuned" / "results.partial.json")
    printed = summary.render(Journal("cuda", "a card"), tmp_path, tmp_path).partition(summary.FIGURES)[0]
    assert "| 60% | 90% | **+30 points** |" in printed


def test_a_model_is_compared_timed_and_recorded(tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    monkeypatch.setattr(training, "_ROUNDS", 2)
    monkeypatch.setattr(training, "_STEPS_PER_LAP", 1)
    steps = {step.name: step for step in stages.plan(Setting(CPU, True, tmp_path))}
    assert steps["check-models"].obstacle()
    finished, record = run_here(models.Models(Setting(CPU, True, tmp_path), ["encodec"]))
    (result,) = training.results(tmp_path / training.FOLDER)
    assert finished and not record.failures and result.moves and len(result.accelerated_seconds) == 2
    assert run_here(steps["check-models"])[1].note == f"{result.kept} of {result.kept} workloads match the oracle"
    assert "| torch | accelerated | gain |" in summary.render(Journal("cpu", "a host"), tmp_path, tmp_path)


def test_a_model_that_accelerate_gives_up_on_has_failed(tmp_path, monkeypatch):
    def broken(*_):
        raise OSError("no compiler")

    pytest.importorskip("transformers")
    monkeypatch.setattr(running, "plan_of", broken)
    with pytest.warns(UserWarning, match="no compiler"):
        result = training.TrainingJob("llama", True, tmp_path).run(CPU)
    assert "left the step to torch" in result.failure and not result.accelerated_seconds
