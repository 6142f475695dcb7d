"""Each kind of step reads rightly what its command leaves, also when that goes wrong."""

import os
import subprocess
import textwrap
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

from lucid_triton import workloads
from lucid_triton.cli import app
from lucid_triton.qualify import stages, summary, training
from lucid_triton.qualify.journal import Journal
from lucid_triton.qualify.stages import Setting, check, models, report, selection, sweep, tests
from lucid_triton.report import storage
from lucid_triton.report.records import ModelledSpeed
from lucid_triton.torch import running
from lucid_triton.tuning.cases import cases_of

from ..checking.test_command import plant, spoil_long_reflections
from ..report.samples import timed_case, timed_report, timed_run
from ..tuning.fake_gpu import FakeGpu
from ..tuning.samples import sweep_file


def run_here(step, set_aside=()):
    """Runs a step's commands in this process."""
    step.log.parent.mkdir(exist_ok=True)
    for command in step.commands(set_aside, 100):
        with command.log.open("a") as log:
            log.write("\n$ command\n" + CliRunner().invoke(app, command.arguments[3:]).output)
    return step.inspect(set_aside)


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path):
    monkeypatch.setattr(Setting, "room_for", lambda self, card_bytes_each: 1)
    monkeypatch.setenv("LUCID_TRITON_BACKEND", "auto")
    monkeypatch.setenv("LUCID_TRITON_CACHE", str(tmp_path / "cache"))


def test_the_check_names_what_is_wrong(tmp_path, monkeypatch):
    plant(monkeypatch, spoil_long_reflections)
    step = stages.plan(Setting("cpu", True, tmp_path), ["whisper_stft", "bool_mask"])[0]
    found = run_here(step)
    assert found.finished and found.note == "1 of 2 workloads match the oracle"
    assert [failure[:25] for failure in found.failures] == ["whisper_stft: WRONG: 1 of"]


def test_the_sweep_goes_round_a_case_that_brings_down_the_context(tmp_path, monkeypatch):
    def fault(*buffers):
        def lost(*_):
            monkeypatch.setattr(torch.cuda, "synchronize", healthy)
            raise RuntimeError("CUDA error")

        monkeypatch.setattr(torch.cuda, "synchronize", lost)
        raise RuntimeError("an illegal memory access")

    pytest.importorskip("triton")
    fake, file = FakeGpu(monkeypatch), sweep_file(tmp_path, 3)
    healthy, fake.sabotage = torch.cuda.synchronize, lambda transfer, config: transfer.size == 48 and fault
    chosen = selection.Selection(workloads.read(file))
    chosen.options = lambda: ["--workloads", str(file)]
    step = sweep.Tune("sweep", Setting("cuda", True, tmp_path), chosen, 1.0)
    assert step.inspect(()).next_item == "rows-3"
    found = run_here(step)
    assert not found.finished and found.next_item == "rows-5"
    found = run_here(step)
    (failure,) = found.failures
    assert found.finished and failure.startswith("rows-4 forward") and "illegal memory access" in failure
    assert {entry.name for entry in sweep.entries(tmp_path)} == {"rows-3 forward", "rows-5 forward"}


def test_the_sweep_is_finished_once_each_case_has_had_a_turn(tmp_path, monkeypatch):
    """Or the reports would wait until every search that a budget cut short had been run in full."""
    pytest.importorskip("triton")
    fake, file = FakeGpu(monkeypatch), sweep_file(tmp_path, 3)
    fake.compile_seconds = 60
    chosen = selection.Selection(workloads.read(file))
    chosen.options = lambda: ["--workloads", str(file)]
    step = sweep.Tune("sweep", Setting("cuda", False, tmp_path), chosen, 1.0)
    assert not run_here(step).finished and len(sweep.entries(tmp_path)) == 2
    assert run_here(step).finished
    assert [entry.effort for entry in sweep.entries(tmp_path)] == ["partial"] * 3


def test_the_shares_of_a_report_are_gathered_and_only_the_rest_is_measured_later(tmp_path, monkeypatch):
    monkeypatch.setattr(Setting, "room_for", lambda self, card_bytes_each: 2)
    chosen = workloads.builtin("launch")
    names = [workload.name for workload in chosen]
    step = report.Measure("untuned", "untuned", Setting("cuda", False, tmp_path), selection.Selection(chosen))

    def measure_the_first_of_each_share():
        for command in reversed(step.commands((), 100)):
            name = next(each for each in command.arguments if each.startswith("--only=")).removeprefix("--only=")
            out = command.arguments[command.arguments.index("--out") + 1]
            storage.save(timed_report(timed_case(name, timed_run(1e-4))), Path(out, "results.partial.json"))
        return step.inspect(()), report.results(tmp_path, "untuned")

    found, whole = measure_the_first_of_each_share()
    assert not found.finished and not whole.complete and found.next_item == names[2]
    found, whole = measure_the_first_of_each_share()
    assert found.finished and whole.complete and [case.workload for case in whole.cases] == names


def test_the_sanitizer_is_finished_only_with_its_own_verdict(tmp_path):
    step = check.Sanitizer(Setting("cuda", False, tmp_path))
    checked = "rows:stem  2x3  float16  values and gradients match\ncuda: 1 right, 0 wrong, 0 skipped\n"
    (logs := tmp_path / "logs").mkdir()
    (logs / "sanitizer.memcheck.log").write_text(checked + "========= ERROR SUMMARY: 0 errors\n")
    (logs / "sanitizer.racecheck.log").write_text(checked)
    (command,) = step.commands((), 100)
    assert not step.inspect(()).finished and "racecheck" in command.arguments
    verdict = "RACECHECK SUMMARY: 2 hazards displayed (2 errors, 0 warnings)"
    command.log.write_text(f"{checked}========= {verdict}\n")
    assert step.inspect(()).finished and step.inspect(()).failures == [f"racecheck: {verdict}"]


def test_tests_go_on_after_a_lost_context_and_skips_are_told(tmp_path, pytestconfig):
    """The tests here stand in for torch, so that their processes start quickly."""
    pytest.importorskip("xdist")
    source = """
        import sys, types, pytest
        def synchronize(): raise RuntimeError("CUDA error")
        lost = types.SimpleNamespace(cuda=types.SimpleNamespace(is_initialized=lambda: True, synchronize=synchronize))
        def test_passes(monkeypatch): monkeypatch.setitem(sys.modules, "torch", lost)
        def test_poisons(): sys.modules["torch"] = lost
        @pytest.mark.parametrize("n", range(3))
        def test_skips(n): pytest.importorskip("no_such_package")
        def test_last(): assert "torch" not in sys.modules
    """
    (tmp_path / "test_sample.py").write_text(textwrap.dedent(source))
    step = tests.Tests(Setting("emulated", True, tmp_path))
    (command,) = step.commands((), 100)
    environment = os.environ | {"PYTHONPATH": str(pytestconfig.rootpath), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    def run(*options):
        arguments = [*command.arguments, "-m", "", "-p", "xdist.plugin", *options]
        subprocess.run(arguments, cwd=tmp_path, env=environment, capture_output=True)
        return step.inspect(())

    found = run("-n0")
    assert not found.finished and found.note == "1 passed, 1 failed, 0 skipped"
    step.forget()
    found = run("-n1")
    assert found.finished and found.note == "2 passed, 1 failed, 3 skipped" and "test_poisons" in found.failures[0]
    assert [entry.get("started") for entry in tests.entries(tmp_path)].count("test_sample.py::test_passes") == 0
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
    steps = {step.name: step for step in stages.plan(Setting("cpu", True, tmp_path))}
    assert steps["check-models"].obstacle()
    found = run_here(models.Models(Setting("cpu", True, tmp_path), ["encodec"]))
    (result,) = training.results(tmp_path / training.FOLDER)
    assert found.finished and not found.failures and result.moves and len(result.accelerated_seconds) == 2
    assert run_here(steps["check-models"]).note == f"{result.kept} of {result.kept} workloads match the oracle"
    assert "| torch | accelerated | gain |" in summary.render(Journal("cpu", "a host"), tmp_path, tmp_path)


def test_a_model_that_accelerate_gives_up_on_has_failed(tmp_path, monkeypatch):
    def broken(*_):
        raise OSError("no compiler")

    pytest.importorskip("transformers")
    monkeypatch.setattr(running, "plan_of", broken)
    with pytest.warns(UserWarning, match="no compiler"):
        result = training.measure("llama", "cpu", True, tmp_path, print)
    assert "left the step to torch" in result.failure and not result.accelerated_seconds


def test_a_crash_in_the_sweep_is_not_blamed_on_a_workload_whose_gradient_is_done(tmp_path):
    first, second = [workload for workload in workloads.builtin("core") if workload.differentiable][:2]
    step = sweep.Tune("sweep", Setting("cuda", True, tmp_path), selection.Selection([first, second]), 1.0)
    step.log.parent.mkdir(parents=True)
    lines = [f"[{number}/4] {case.name}: tuned\n" for number, case in enumerate(cases_of(first), 1)]
    for done, blamed in (1, first), (2, second):
        step.log.write_text("".join(lines[:done]))
        assert step.inspect(()).next_item == blamed.name
