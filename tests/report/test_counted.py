from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from typer.testing import CliRunner

from lucid_triton import workloads
from lucid_triton.base import settings
from lucid_triton.base.gpus import B200, H100
from lucid_triton.checking import poisoned
from lucid_triton.cli import app
from lucid_triton.codegen import heuristic
from lucid_triton.configs.lookup import Choice
from lucid_triton.engine import plans
from lucid_triton.report import storage
from lucid_triton.report.measure import budgets
from lucid_triton.report.records import COMPILE, EAGER, OURS_TUNED, LaunchCounts, ModelledSpeed, RunRecord
from lucid_triton.report.render import sections
from lucid_triton.workloads import Workload

from ..conftest import CAN_EMULATE_CARD
from .samples import counted_case, counted_report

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
    forward = report.cases[0].runs[EAGER]
    if CAN_EMULATE_CARD:
        assert "the speed of torch eager, modelled" in result.stdout.splitlines()[1]
        assert forward.note.startswith("2 launches") and 0.1 < forward.modelled.share < 0.7  # a fill, then a copy
    else:
        assert forward.note.startswith("not modelled: the emulated card cannot run")


def test_another_gpu_has_its_own_kernels_shares_and_budget(count):
    (on_h100,), (on_b200,) = (count(BUILT_IN["int8_pad_and_trim"], gpu) for gpu in (H100, B200))
    assert on_b200.ours.modelled.share < on_h100.ours.modelled.share
    assert (on_h100.budget["share"], on_b200.budget["share"]) == (0.9, 0.85)
    assert on_h100.runs[COMPILE].modelled and not on_b200.runs[COMPILE].modelled  # that share is an H100's
    with plans.forcing(lambda transfer: heuristic(transfer, B200)):
        (forced,) = count(BUILT_IN["int8_pad_and_trim"])
    assert forced.ours.kernels[0].config == on_b200.ours.kernels[0].config


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--gpu", "V100"], "must be one of A100, H100, H200, B200"),
        (["--gpu", "b200", "--device", "cpu"], "needs --device emulated"),
        (["--gpu", "b200", "--from", "results.json"], "no option but --out"),
    ],
)
def test_the_gpu_to_model_is_checked_first(options, words):
    result = CliRunner().invoke(app, ["report", *options])
    assert result.exit_code == 2 and words in result.output


def test_without_the_card_torch_eager_is_listed_as_not_modelled(gpu, monkeypatch):
    from lucid_triton.report.measure import eager

    def environment(dry):
        raise OSError("it needs CUDA 13")

    monkeypatch.setattr(eager.card, "environment", environment)
    with eager.beside(H100) as add:
        runs = [add(COPY, [counted_case("copy", share=1.0)])[0].runs[EAGER] for _ in range(2)]
    assert runs == [RunRecord("skipped", "not modelled: the emulated card cannot run: it needs CUDA 13")] * 2


@pytest.mark.gpu
@pytest.mark.card
def test_torch_eager_is_modelled_or_says_why_not():
    from lucid_triton.report.measure.eager import EagerJob
    from lucid_triton.runner import Device

    def runs(op, args):
        workload = Workload("case", op, (4, 16, 64, 64), "bfloat16", args)
        return EagerJob(workload, {"forward": 1 << 20, "backward": 1 << 20}, H100).run(Device("cuda"))

    widths = [[0, 0], [0, 0], [1, 1], [1, 1]]
    forward, backward = runs("pad", {"pad_width": widths, "mode": "reflect"}).values()
    assert forward.modelled.share < 0.5 and forward.note == "1 launch: reflection_pad2d_out_kernel"
    assert backward.status == "skipped" and backward.note.startswith("not modelled: reflection_pad2d_backward")
    assert runs("pad", {"pad_width": widths, "mode": "symmetric"})["forward"].status == "unsupported"
    assert "only views" in runs("transpose", {"axes": [0, 1, 3, 2]})["backward"].note


def test_the_page_leads_with_torch_eager_and_counts_what_is_not_modelled():
    cases = [counted_case(name, share=0.8) for name in ("wins", "loses", "unknown")]
    for case, share in zip(cases, (0.1, 1.0), strict=False):
        case.runs[EAGER] = RunRecord("ok", modelled=ModelledSpeed(share, "l2"))
    cases[2].runs[EAGER] = RunRecord("skipped", "not modelled: it multiplies matrices")
    report = replace(counted_report(*cases), gpu="B200")
    view = sections.view(report)
    assert view.headlines[0].value.startswith("2.53") and EAGER in view.headlines[0].label
    assert "slower in 1" in view.headlines[0].detail and "1 more are not modelled" in view.headlines[0].detail
    assert [(row.case.workload, row.cells[3].raw) for row in view.losses.rows] == [("loses", EAGER)]
    assert [row.cells[5].raw for row in view.cases.rows] == ["10%", "100%", "not modelled"]
    assert sections.title(report).endswith("emulated B200") and "on the B200" in view.method[0]


@pytest.mark.parametrize(
    ("name", "architecture", "rated_as"),
    [("NVIDIA B200", 100, B200), ("NVIDIA H100", 90, H100), ("NVIDIA L40S", 89, None)],
)
def test_a_timed_report_models_the_gpu_that_it_runs_on(gpu, monkeypatch, name, architecture, rated_as):
    from lucid_triton.report.measure import kernels, modelling

    with gpu.record(8, profile=True) as launches, plans.capture() as passes:
        COPY.call()(COPY.empty())
    driver = SimpleNamespace(get_current_target=lambda: modelling.target_named(str(architecture)))
    monkeypatch.setattr(modelling, "active_driver", lambda: driver)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: name)
    found = modelling.beside_a_gpu({"forward": (kernels.launched(passes), 32 << 20)})
    assert found == ({"forward": modelling.speed([launches[0].profile], 32 << 20, rated_as)} if rated_as else {})
