"""The timed report: on the CPU, and on CUDA tensors."""

import contextlib
import functools
import importlib.machinery
import itertools
import json
import math
import sys
import time
import types
from dataclasses import replace

import pytest
import torch
from typer.testing import CliRunner

from lucid_triton.base import card
from lucid_triton.bench import timing
from lucid_triton.cli import app
from lucid_triton.report import render, storage
from lucid_triton.report.measure import cases, contenders, environment, session, timed
from lucid_triton.report.measure.contenders import Contender
from lucid_triton.report.records import COMPILE, COPY, EAGER, OURS, OURS_DEFAULT, RunRecord
from lucid_triton.runner import Device, Runner
from lucid_triton.workloads import Workload
from lucid_triton.workloads import write as write_workloads

PAD = Workload("border", "pad", (4, 16, 16), "bfloat16", {"pad_width": [[0, 0], [1, 1], [8, 8]]})
MASK = Workload("mask", "tril", (32, 32), "bool")
CPU = torch.device("cpu")


@functools.cache
def described(environment, device):
    """Listing the installed packages takes longer than the runs here."""
    return environment(device)


@pytest.fixture(autouse=True)
def _brief(monkeypatch):
    monkeypatch.setattr(timing, "_MOST_CALLS", 2)
    monkeypatch.setattr(timing, "_CPU_LAP_SECONDS", 1e-4)
    monkeypatch.setattr(environment, "environment", functools.partial(described, environment.environment))
    monkeypatch.setenv("LUCID_TRITON_BACKEND", "auto")  # so that what a command sets is undone


def with_rival(monkeypatch, function, name="rival"):
    real = contenders.contenders
    rival = Contender(name, lambda: function)
    monkeypatch.setattr(timed, "contenders", lambda *args: [rival, *(c for c in real(*args) if c.name != name)])


def measured(workload=PAD):
    return timed.measure(workload, CPU, lambda contender: None)


def test_a_cpu_case_has_every_contender_and_figure():
    forward, backward = measured()
    assert list(forward.runs) == [OURS, EAGER, "NumPy", COPY]
    assert (forward.floor_bytes, backward.floor_bytes) == (2048 + 4608, 4096 + 2048)  # the rows straddle sectors
    assert all(run.status == "ok" and len(run.samples) >= 5 for run in forward.runs.values())
    assert forward.ours.peak_bytes == 4608
    assert forward.runs["NumPy"].peak_bytes >= 4608
    assert forward.ours.first_call_seconds > 0
    assert [run.status for run in backward.runs.values()] == ["ok", "ok", "unsupported", "ok"]


@pytest.mark.parametrize(
    ("function", "statuses"),
    [
        (lambda x: PAD.call()(x) + 1, ["wrong", "ok"]),
        (lambda x: PAD.call()(2 * x - x.detach()), ["ok", "wrong"]),
        (lambda x: 1 / 0, ["failed", "failed"]),
    ],
)
def test_a_bad_peer_gets_no_figure_and_the_run_goes_on(monkeypatch, function, statuses):
    with_rival(monkeypatch, function)
    found = measured()
    assert [case.runs["rival"].status for case in found] == statuses
    assert [case.seconds("rival") is None for case in found] == [status != "ok" for status in statuses]
    assert all(case.seconds(OURS) for case in found)


def test_a_peer_that_fails_in_the_race_loses_its_samples(monkeypatch):
    def race(laps, rounds):
        failing.append(True)
        return timing.race(laps, rounds)

    failing = []
    with_rival(monkeypatch, lambda x: 1 / 0 if failing else torch.tril(x))
    monkeypatch.setattr(timed, "race", race)
    (case,) = measured(MASK)
    assert (case.runs["rival"].status, case.runs["rival"].samples, case.ours.status) == ("failed", (), "ok")


def command(folder, *options):
    folder.mkdir(exist_ok=True)
    write_workloads(folder / "mine.toml", [PAD, MASK])
    arguments = ["report", "--device", "cpu", "--out", str(folder / "out"), "--workloads", str(folder / "mine.toml")]
    return CliRunner().invoke(app, [*arguments, *options])


@pytest.fixture
def measurements(monkeypatch):
    """The names of the workloads measured. Charts are left out, to save time."""

    def measure(workload, *rest):
        names.append(workload.name)
        return real(workload, *rest)

    names, real = [], timed.measure
    monkeypatch.setattr(timed, "measure", measure)
    monkeypatch.setattr(render.charts, "draw", lambda report: {})
    return names


def test_a_run_stops_at_its_budget_and_resumes(tmp_path, measurements):
    assert "unfinished" in command(tmp_path, "--budget", "1e-9").stdout
    result = command(tmp_path)
    assert (result.exit_code, measurements) == (0, ["border", "mask"])
    assert "Timed on the CPU" in result.stdout
    report = storage.load(tmp_path / "out" / "results.json")
    assert (report.complete, len(report.cases), report.environment["torch"]) == (True, 3, torch.__version__)
    assert {path.name for path in (tmp_path / "out").glob("*.*")} == {
        "results.json",
        "results.csv",
        "report.md",
        "report.html",
    }
    command(tmp_path, "--only", "mask")
    assert measurements == ["border", "mask", "mask"]


@pytest.mark.parametrize("name", [OURS, EAGER])
@pytest.mark.parametrize("spoil", [lambda x: 1 / 0, torch.zeros_like])
def test_a_rerun_measures_again_what_went_badly_after_what_had_no_turn(
    tmp_path, measurements, monkeypatch, name, spoil
):
    with monkeypatch.context() as patch:
        with_rival(patch, spoil, name)
        assert command(tmp_path, "--budget", "1e-9").exit_code == (name == OURS)
    assert (command(tmp_path).exit_code, measurements) == (0, ["border", "mask", "border"])
    report = storage.load(tmp_path / "out" / "results.json")
    assert [(case.workload, case.runs[name].status) for case in report.cases] == [("border", "ok")] * 2 + [
        ("mask", "ok")
    ]
    assert report.complete


def test_ctrl_c_keeps_the_last_report_and_the_work_done(tmp_path, measurements, monkeypatch):
    def interrupt(x):
        if x.dtype == torch.bool:
            raise KeyboardInterrupt
        return PAD.call()(x)

    (earlier := tmp_path / "out" / "results.json").parent.mkdir()
    earlier.write_text("the last report")
    with_rival(monkeypatch, interrupt)
    assert command(tmp_path).exit_code == 130
    assert earlier.read_text() == "the last report"
    assert len(storage.load(earlier.with_name(session.PARTIAL)).cases) == 2


@pytest.mark.parametrize("change", [lambda data: data["environment"].update(torch="1.0"), lambda data: data.clear()])
def test_a_stale_or_damaged_partial_run_is_not_resumed(tmp_path, measurements, change):
    command(tmp_path, "--budget", "1e-9")
    change(data := json.loads((partial := tmp_path / "out" / session.PARTIAL).read_text()))
    partial.write_text(json.dumps(data))
    command(tmp_path)
    assert measurements == ["border", "border", "mask"]


def test_our_own_wrong_result_exits_1(tmp_path, measurements, monkeypatch):
    with_rival(monkeypatch, torch.triu, OURS)
    result = command(tmp_path, "--only", "mask")
    assert result.exit_code == 1
    assert "0 of 1 match" in result.stdout


@pytest.mark.parametrize("options", [["--only", "nothing"], ["--budget", "0"], ["--from", "results.json"]])
def test_bad_usage_exits_2_and_writes_nothing(tmp_path, options):
    result = command(tmp_path, *options)
    assert (result.exit_code, result.stderr[:7], (tmp_path / "out").exists()) == (2, "error: ", False)


@pytest.mark.parametrize(("shape", "reason"), [((1 << 20, 1 << 20), "of memory"), ((0, 4), "empty")])
def test_what_cannot_be_measured_is_skipped_with_its_reason(tmp_path, shape, reason):
    ((case,),) = session.Session(
        Runner(Device("cpu")), [Workload("odd", "triu", shape, "int8")], tmp_path, quick=False
    ).run()
    assert case.ours.status == "skipped"
    assert reason in case.ours.note


def install_module(monkeypatch, name, **contents):
    module = types.ModuleType(name)
    vars(module).update(contents, __spec__=importlib.machinery.ModuleSpec(name, None))
    monkeypatch.setitem(sys.modules, name, module)


def on_cuda(workloads, folder, budget=math.inf, **options):
    run = session.Session(Runner(Device("cuda"), time.monotonic() + budget), workloads, folder, False, **options)
    return list(run.run()), run.report


@pytest.mark.gpu
def test_the_cuda_path_from_end_to_end(tmp_path, monkeypatch):
    """torch.compile's tracing is the real one, and its kernels are torch's own, which saves compiling them."""
    monkeypatch.setattr(
        torch, "compile", lambda f, options, real=torch.compile, **more: real(f, backend="aot_eager", **more)
    )
    install_module(monkeypatch, "flag_gems", use_gems=contextlib.nullcontext, pad=None)
    ((forward, backward),), report = on_cuda([replace(PAD, group="core")], tmp_path)
    for name in (OURS, OURS_DEFAULT, EAGER, COMPILE, "FlagGems"):
        assert [(case.runs[name].status, case.runs[name].method) for case in (forward, backward)] == [
            ("ok", "graph")
        ] * 2
    assert forward.ours.peak_bytes == 4608 and "@triton.jit" in backward.ours.kernels[0].source
    assert {"commit", "triton", "CUDA", "flag_gems"} <= report.environment.keys()
    has_clock = not card.is_emulated(torch.device("cuda"))
    figures = forward.ours.samples, forward.ours.wall_samples, forward.ours.first_call_seconds, forward.share(OURS)
    assert list(map(bool, figures)) == [has_clock] * 4 and report.timed == has_clock


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{"eager_only": True}, {"budget": -1}])
def test_peers_that_compile_sit_out_if_asked_or_when_time_is_short(tmp_path, options):
    ((case,),), _ = on_cuda([MASK], tmp_path, **options)
    assert [case.runs[name].status for name in (OURS, OURS_DEFAULT, EAGER, COMPILE)] == ["ok"] * 3 + ["skipped"]


@pytest.mark.parametrize(("shape", "status"), [((32, 32), "ok"), ((1 << 16, 1 << 16), "skipped")])
def test_time_is_kept_back_for_the_large_workloads_still_to_come(tmp_path, monkeypatch, shape, status):
    def measure(workload, device, absent, model):
        done.append(workload)
        run = absent(Contender(COMPILE, None)) or RunRecord("ok")
        return [cases.make_case(workload, "forward", 1, {OURS: RunRecord("ok"), COMPILE: run})]

    done = []
    monkeypatch.setattr(timed, "measure", measure)
    queue = [replace(MASK, name=str(i)) for i in range(6)] + [replace(MASK, shape=shape)]
    run = session.Session(Runner(Device("cpu"), 30, lambda: len(done)), queue, tmp_path, quick=False).run()
    assert [case.runs[COMPILE].status for (case,) in itertools.islice(run, 6)] == ["ok"] * 5 + [status]


FAULT_IN_A_PEER = """
    from lucid_triton.bench import idioms
    from lucid_triton.cli import app
    from tests.runner.jobs import fault

    idioms.torch_function = lambda workload, device: fault
    options = ["--only=launch", "--quick", "--eager-only", "--out", {folder!r}]
    print("status", app(["report", *options], standalone_mode=False))
"""


@pytest.mark.gpu
def test_a_peer_that_brings_down_the_context_is_left_out_of_that_workload_alone(python, tmp_path):
    assert "status False" in python(
        FAULT_IN_A_PEER.format(folder=str(tmp_path)), LUCID_TRITON_SHARED_CARD=str(tmp_path)
    )
    report = storage.load(tmp_path / "results.json")
    first, *others = (case.runs[EAGER] for case in report.cases)
    assert "brought down the CUDA context" in first.note and {run.status for run in others} == {"ok"}
    assert report.complete and not any(case.broken for case in report.cases)


def test_a_gradient_that_is_only_a_view_gets_no_time_and_no_ratio(monkeypatch):
    merge = Workload("heads", "rearrange", (2, 3, 4, 5), "float32", {"pattern": "b h t d -> b t (h d)"})
    assert [case.direction for case in measured(merge)] == ["forward"]
    assert "only views" in cases.obstacle(replace(merge, upstream={}))
    unrolled = Workload("whole turn", "roll", (4, 8), "float32", {"shift": 8, "axis": 1})
    with_rival(monkeypatch, torch.clone)
    _, backward = measured(unrolled)
    assert "only views" in backward.runs["rival"].note and backward.speedup(OURS, "rival") is None


def test_no_contender_finds_a_call_in_place_done_by_another(monkeypatch):
    with_rival(monkeypatch, lambda x: x, EAGER)
    real = timed.contenders
    monkeypatch.setattr(timed, "contenders", lambda *arguments: real(*arguments)[::-1])
    (case,) = measured(replace(MASK, out="input"))
    assert (case.ours.status, case.runs[EAGER].status) == ("ok", "wrong")


def test_pad_stack_is_held_against_pad_sequence_and_a_loop():
    for case in measured(Workload("batch", "pad_stack", (3, 9, 4), "float32")):
        assert all(case.seconds(name) for name in (OURS, EAGER, "pad_sequence"))
        assert "a loop of F.pad" in case.runs[EAGER].note
