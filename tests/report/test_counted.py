from dataclasses import replace

import pytest
import torch
from typer.testing import CliRunner

from lucid_triton import workloads
from lucid_triton.base import settings
from lucid_triton.checking import poisoned
from lucid_triton.cli import app
from lucid_triton.codegen import heuristic
from lucid_triton.configs.lookup import Choice
from lucid_triton.engine import plans
from lucid_triton.report import storage
from lucid_triton.report.measure import budgets
from lucid_triton.report.records import COMPILE, OURS_TUNED, LaunchCounts, ModelledSpeed, RunRecord
from lucid_triton.workloads import Workload

BUILT_IN = {workload.name: workload for workload in workloads.builtin()}
COPY = Workload("copy", "pad", (4096, 1024), "int32", {"pad_width": [[0, 1], [0, 0]]}, small=(16, 1024))
LEAN = LaunchCounts(1, 1.0, 1.0, 1.0, 20.0, blocks=900, warps=3600, spills=0)
FAST = ModelledSpeed(1.0, "dram", 1.0, 1.5, 4.0)


@pytest.fixture
def count(gpu):
    from lucid_triton.report.measure.counted import count

    return count


def test_an_aligned_copy_sits_on_its_floors(count):
    (case,) = count(COPY)
    counts = case.ours.counts
    assert case.floor_bytes == (2 * 4096 + 1) * 4096
    assert (counts.launches, counts.dram, counts.cache, counts.requests) == pytest.approx((1, 1, 1, 1), abs=0.02)
    assert (counts.load_widths, counts.store_widths, case.ours.faults) == ((16,), (16,), ())
    assert 0 < counts.registers < 256
    assert case.ours.modelled.share > 0.95 and case.ours.modelled.passes == pytest.approx(4, rel=0.05)


def test_a_table_that_a_kernel_builds_is_whole_when_the_next_one_is_sampled(count):
    workload = Workload("many", "repeat", (450_000,), "int32", {"repeats": [1, 2, 0, 3]}, small=(1000,))
    with poisoned():
        (case,) = count(workload)
    assert case.ours.status == "ok" and case.ours.modelled


@pytest.mark.parametrize(
    ("spoil", "status", "words"),
    [
        (lambda y: y.add_(1), "wrong", "values differ"),
        (lambda y: torch.empty_like(y).copy_(y), "ok", "aten::copy_"),
    ],
)
def test_wrong_values_and_work_left_to_torch_are_caught(count, monkeypatch, spoil, status, words):
    call = COPY.call()
    monkeypatch.setattr(Workload, "call", lambda self: lambda x: spoil(call(x)))
    (case,) = count(COPY)
    assert case.ours.status == status
    assert words in case.ours.note + "".join(case.ours.faults)


@pytest.mark.parametrize(
    ("name", "direction", "change", "faults"),
    [
        ("resnet_stem", "backward", {"instructions": 65.0, "launches": 2}, ["launches", "instructions"]),
        ("gqa_padded_heads", "backward", {"launches": 2, "share": 0.896}, []),
        ("style_reflect", "forward", {"share": 0.85, "passes": 21.0}, ["share", "passes"]),
        ("style_reflect", "backward", {"share": 0.85}, ["share"]),
        ("upsample_3x", "forward", {"share": 0.85, "passes": 21.0, "instructions": 99.0}, []),
        ("upsample_3x", "forward", {"share": 0.84, "trips": 5.0}, ["share", "many trips in few waves"]),
        ("vocabulary", "forward", {"dram": 0.5, "spills": 2}, ["less traffic than the floor", "spills"]),
    ],
)
def test_budgets_depend_on_the_group_and_on_what_a_gradient_must_do(name, direction, change, faults):
    counts, modelled = (replace(x, **{k: v for k, v in change.items() if hasattr(x, k)}) for x in (LEAN, FAST))
    assert budgets.faults(BUILT_IN[name], direction, RunRecord("ok", counts=counts, modelled=modelled)) == faults


def test_a_stored_config_is_shown_beside_the_untuned_counts(count):
    def choose(plan):
        config = heuristic(plan.transfer)
        return Choice(replace(config, warps=1), "tuned") if settings.tuning_enabled() else Choice(config, "heuristic")

    with plans.choosing(choose):
        (case,) = count(COPY)
    default, tuned = case.ours, case.runs[OURS_TUNED]
    assert (default.kernels[0].origin, tuned.kernels[0].origin) == ("heuristic", "tuned")
    assert tuned.counts.warps == tuned.counts.blocks
    assert default.counts.warps > default.counts.blocks


def test_reference_counts_follow_the_call_and_not_its_name():
    assert len(budgets.compile_reference()) == 24
    assert replace(COPY, name="resnet_stem") not in budgets.compile_reference()


def test_the_command_on_the_emulator(gpu, tmp_path, monkeypatch):
    monkeypatch.setattr("lucid_triton.report.measure.host._ROUNDS", 3)
    monkeypatch.setattr("lucid_triton.report.render.charts.draw", lambda report: {})
    result = CliRunner().invoke(app, ["report", "--only", "swin_window", "--out", str(tmp_path)])
    assert result.exit_code == 0
    assert "No kernel was timed" in result.stdout
    report = storage.load(tmp_path / "results.json")
    assert [case.direction for case in report.cases] == ["forward", "backward"]
    assert all(case.ours.counts and case.runs[COMPILE].counts and not case.ours.samples for case in report.cases)
    routes = ("on a torch tensor", "with autograd", "through Tensor", "on a new shape each time")
    wanted = {(op, route) for op in ("pad", "tile", "triu", "fused pad + roll") for route in routes}
    assert {(entry.op, entry.route) for entry in report.host} == wanted | {
        ("stock launch", "with autograd"),
        ("pad_stack of 8", "on a list"),
    }
    assert "[1/1] swin_window: ok" in result.stderr
    assert "@triton.jit" in (tmp_path / "report.html").read_text()
