"""The timed report: on the CPU, on a fake CUDA device, and on a real one."""

import contextlib
import functools
import importlib.machinery
import itertools
import json
import os
import sys
import types
from dataclasses import replace

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from lucid_triton.bench import timing
from lucid_triton.cli import app
from lucid_triton.report import render, storage
from lucid_triton.report.measure import cases, contenders, environment, session, timed
from lucid_triton.report.measure.contenders import Contender
from lucid_triton.report.records import COMPILE, COPY, EAGER, OURS, OURS_DEFAULT, RunRecord
from lucid_triton.workloads import Workload
from lucid_triton.workloads import write as write_workloads

from .fake_cuda import FakeCuda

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


def test_the_compiled_peer_traces_whole_and_repeats_its_backward_pass(monkeypatch):
    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, **options: compile(function, backend="aot_eager", **options))
    steps = [{"op": "pad", "pad_width": 1, "mode": "reflect", "axes": [2]}, {"op": "tile", "reps": 2}, {"op": "tril"}]
    chain = Workload("chain", "fuse", (2, 3, 4), "float32", {"steps": steps})
    (peer,) = (c for c in contenders.contenders(chain, torch.device("cuda")) if c.name == COMPILE)
    monkeypatch.setattr(timed, "contenders", lambda *args: [Contender(OURS, chain.call), peer])
    assert [case.runs[COMPILE].status for case in measured(chain)] == ["ok", "ok"]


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
    ((case,),) = session.Session("cpu", [Workload("odd", "triu", shape, "int8")], tmp_path, quick=False).run()
    assert case.ours.status == "skipped"
    assert reason in case.ours.note


def install_module(monkeypatch, name, **contents):
    module = types.ModuleType(name)
    vars(module).update(contents, __spec__=importlib.machinery.ModuleSpec(name, None))
    monkeypatch.setitem(sys.modules, name, module)


@pytest.fixture
def cuda(monkeypatch):
    """A CUDA device whose tensors are the CPU's."""
    importlib.import_module("torch._dynamo")  # or it would take the fakes for torch's own functions
    fake, to = FakeCuda(monkeypatch, l2_bytes=1024), torch.Tensor.to
    vars(fake.properties).update(uuid="1f", major=9, minor=0, multi_processor_count=132, total_memory=80e9)
    monkeypatch.setattr(torch.Tensor, "to", lambda x, where: x if str(where) == "cuda" else to(x, where))
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    monkeypatch.setattr(torch.compiler, "reset", lambda: None)
    answers = {"get_device_name": "Fake H100", "current_device": 0, "mem_get_info": (1, 80e9), "memory_allocated": 100}
    answers |= {"max_memory_allocated": 612, "reset_peak_memory_stats": None}
    for name, answer in (answers | {"current_stream": types.SimpleNamespace(cuda_stream=7)}).items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    smi = {"--query-gpu=driver_version": "580.1"}
    monkeypatch.setattr(
        environment, "_output", lambda *words: smi.get(words[2], "1980 MHz, 1980 MHz, 2619 MHz, 41, 700 W")
    )
    return fake


@pytest.mark.emulated
def test_the_cuda_path_from_end_to_end(tmp_path, monkeypatch, gpu, cuda):
    monkeypatch.setenv("LUCID_TRITON_BACKEND", "triton")
    streams = []
    cupy_cuda = types.SimpleNamespace(
        Stream=object,
        ExternalStream=lambda handle: contextlib.nullcontext(streams.append(handle)),
        memory=types.SimpleNamespace(PythonFunctionAllocator=lambda malloc, free: types.SimpleNamespace(malloc=malloc)),
        using_allocator=contextlib.nullcontext,
    )
    install_module(monkeypatch, "cupy", cuda=cupy_cuda, from_dlpack=np.from_dlpack, pad=np.pad)
    install_module(monkeypatch, "flag_gems", use_gems=contextlib.nullcontext, pad=None)
    monkeypatch.setattr(timed.probes, "_WALL_SECONDS", 0)
    run = session.Session("cuda", [replace(PAD, group="core"), MASK], tmp_path, quick=False)
    (forward, backward), (mask,) = run.run()
    assert list(forward.runs) == [OURS, OURS_DEFAULT, EAGER, COMPILE, "CuPy", "FlagGems", COPY]
    assert {(r.status, r.method, len(r.samples)) for r in forward.runs.values()} == {("ok", "graph", 15)}
    assert [name for name, r in backward.runs.items() if r.status != "ok"] == ["CuPy"]
    assert (mask.runs["CuPy"].status, mask.runs["FlagGems"].status) == ("failed", "unsupported")
    assert (forward.ours.peak_bytes, set(streams)) == (512, {7})
    assert 0 < backward.ours.modelled.share == backward.runs[OURS_DEFAULT].modelled.share < 0.1
    assert mask.ours.modelled is None  # its launch is its cost
    assert forward.ours.wall.median > 0
    assert "@triton.jit" in backward.ours.kernels[0].source
    assert {"commit", "triton", "CUDA", "flag_gems"} <= run.report.environment.keys()
    assert (run.report.environment["driver"], run.report.conditions["memory clock at the end"]) == ("580.1", "2619 MHz")


def test_eager_only_leaves_out_the_other_peers(tmp_path, cuda):
    ((case,),) = session.Session("cuda", [MASK], tmp_path, quick=False, eager_only=True).run()
    assert {name for name, run in case.runs.items() if run.samples} == {OURS, OURS_DEFAULT, EAGER, COPY}


def test_peers_that_compile_sit_out_when_time_is_short(tmp_path, cuda):
    ((case,),) = session.Session("cuda", [MASK], tmp_path, quick=False, budget=1e-9).run()
    assert (case.runs[COMPILE].status, case.runs[EAGER].status) == ("skipped", "ok")


@pytest.mark.parametrize(("shape", "status"), [((32, 32), "ok"), ((1 << 16, 1 << 16), "skipped")])
def test_time_is_kept_back_for_the_large_workloads_still_to_come(tmp_path, monkeypatch, shape, status):
    def measure(workload, device, absent, model):
        clock[0] += 1
        run = absent(Contender(COMPILE, None, compiles=True)) or RunRecord("ok")
        return [cases.make_case(workload, "forward", 1, {OURS: RunRecord("ok"), COMPILE: run})]

    clock = [0.0]
    monkeypatch.setattr(session, "time", types.SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(timed, "measure", measure)
    queue = [replace(MASK, name=str(i)) for i in range(6)] + [replace(MASK, shape=shape)]
    run = session.Session("cpu", queue, tmp_path, quick=False, budget=30).run()
    assert [case.runs[COMPILE].status for (case,) in itertools.islice(run, 6)] == ["ok"] * 5 + [status]


def test_a_peer_that_kills_the_context_is_left_out_on_resuming(tmp_path, monkeypatch, cuda):
    def illegal_access(*args):
        monkeypatch.setattr(torch.cuda, "synchronize", illegal_access)
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    with_rival(monkeypatch, illegal_access, COMPILE)
    with pytest.raises(timed.DeviceLost):
        list(session.Session("cuda", [MASK], tmp_path, quick=False).run())
    monkeypatch.setattr(torch.cuda, "synchronize", cuda.synchronize)
    ((case,),) = session.Session("cuda", [MASK], tmp_path, quick=False, restarted=True).run()
    assert "illegal memory access" in case.runs[COMPILE].note
    assert case.ours.status == "ok"
    with_rival(monkeypatch, torch.tril, COMPILE)
    ((case,),) = session.Session("cuda", [MASK], tmp_path, quick=False).run()
    assert case.runs[COMPILE].status == "ok"


def test_a_context_lost_between_contenders_fails_one_workload_and_restarts(tmp_path, monkeypatch, cuda):
    def illegal_access(*args):
        monkeypatch.setattr(torch.cuda, "synchronize", illegal_access)
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    def restart(program, arguments):
        assert "--restarted" in arguments
        raise SystemExit(arguments[-1])

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(timed, "Reference", illegal_access)
    monkeypatch.setattr(os, "execv", restart)
    result = command(tmp_path, "--device", "cuda", "--budget", "100")
    assert 50 < float(result.exception.code.removeprefix("--budget=")) <= 100
    saved = storage.load(tmp_path / "out" / session.PARTIAL)
    assert {(case.workload, case.ours.status) for case in saved.cases} == {("border", "failed")}


def test_pad_stack_is_held_against_pad_sequence_and_a_loop():
    for case in measured(Workload("batch", "pad_stack", (3, 9, 4), "float32")):
        assert all(case.seconds(name) for name in (OURS, EAGER, "pad_sequence"))
        assert "a loop of F.pad" in case.runs[EAGER].note


@pytest.mark.gpu
def test_a_report_on_a_real_gpu(tmp_path):
    assert command(tmp_path, "--device", "cuda").exit_code == 0
    for case in storage.load(tmp_path / "out" / "results.json").cases:
        assert {(case.runs[name].status, case.runs[name].method) for name in (OURS, EAGER, COMPILE)} == {
            ("ok", "graph")
        }
        assert case.ours.kernels
