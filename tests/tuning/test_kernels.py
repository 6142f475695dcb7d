"""Screening, the check and compiling side by side, with real kernels."""

import os
import re
import signal
from dataclasses import replace

import pytest
import torch

import lucid_triton as lucid
from lucid_triton import workloads
from lucid_triton.base import card
from lucid_triton.bench.timing import rotation_for
from lucid_triton.codegen import Config, heuristic
from lucid_triton.configs import store
from lucid_triton.report.measure import floors
from lucid_triton.runtime.targets import target_named
from lucid_triton.tuning import compilers
from lucid_triton.tuning.cases import cases_of
from lucid_triton.workloads import Workload

from .samples import WIDTHS, padding, padding_task, sweep_file

screening = pytest.importorskip("lucid_triton.tuning.screening", exc_type=ImportError)
emulator = pytest.importorskip("lucid_triton.emulator")
bench = pytest.importorskip("lucid_triton.tuning.trials")


@pytest.mark.smoke
def test_a_sweep_stores_an_entry_that_the_call_then_runs(kernel_device, command, tmp_path):
    output = command("tune", "--quick", "--workloads", sweep_file(tmp_path, 1))
    (entry,) = store.everything()
    assert entry.estimated == (kernel_device == "cpu" or card.is_emulated(torch.device(kernel_device)))
    assert entry.estimated == ("nothing was timed" in output) == ("µs" not in output)
    assert all(trial.estimate and trial.outcome in ("ok", "pruned") for trial in entry.trials)
    x = torch.arange(30, dtype=torch.int32, device=kernel_device).view(3, 10)
    assert lucid.explain("pad", x, WIDTHS).forward[0].origin == "tuned"
    assert torch.equal(lucid.pad(x, WIDTHS), torch.nn.functional.pad(x, (1, 1)))


KINDS = """
version = 1
workload = [
    { op = "repeat", shape = [5, 64], dtype = "float16", args = { repeats = [1, 0, 3], axis = 0 } },
    { op = "pad_stack", shape = [3, 9, 8], dtype = "int32" },
    { op = "tril", shape = [32, 32], dtype = "int32", out = "input" },
    { op = "concatenate", shape = [8, 8], dtype = "int32", others = [{ shape = [4, 8] }] },
]
"""


@pytest.mark.gpu
def test_ragged_joined_and_in_place_calls_are_tuned_on_cuda_tensors(command, tmp_path, short_searches):
    (tmp_path / "kinds.toml").write_text(KINDS)
    assert "5 tuned" in command("tune", "--quick", "--device", "cuda", "--workloads", tmp_path / "kinds.toml")


FAULT_WHILE_TIMING = """
    import sys
    from lucid_triton.cli import app
    from lucid_triton.tuning.trials import KernelBench
    from tests.runner.jobs import fault

    def lap(bench, config, real=KernelBench.lap):
        return fault if bench.task.sources[0].shape[0] == 4 else real(bench, config)

    KernelBench.lap = lap
    print("status", app(["tune", "--quick", "--workloads", {file!r}], standalone_mode=False))
"""


@pytest.mark.gpu
def test_a_fault_while_timing_fails_one_case_and_the_rest_go_on(python, tmp_path):
    output = python(FAULT_WHILE_TIMING.format(file=str(sweep_file(tmp_path, 3))))
    assert re.search("rows-4 forward +failed: it brought down the CUDA context: .*illegal memory access", output)
    assert "2 tuned" in output and "1 failed" in output and "status 1" in output
    assert [entry.name for entry in store.everything()] == ["rows-3 forward", "rows-5 forward"]


@pytest.mark.parametrize("name", ["swin_merge", "upsample_2x", "causal_mask", "swin_patch_merging"])
def test_each_side_of_a_timed_call_exceeds_the_cache_by_the_bytes_that_it_touches(name):
    (workload,), cache = workloads.select(workloads.builtin(), [name]), 50 << 20
    for case, floor in zip(cases_of(workload), floors.scaled(workload).values(), strict=True):
        rotation = rotation_for(cache, *bench.bytes_touched(case.task))
        assert rotation.results * floor.written >= 3.5 * cache
        assert rotation.sources * floor.read >= 3.5 * cache


def test_the_model_prefers_wide_accesses_and_needs_no_driver():
    task = padding_task(rows=1 << 16)
    configs = [heuristic(task.transfer), Config("gather", unroll=1), Config("no such")]
    wide, narrow, broken = screening.screen(task, configs, target_named("90"))
    assert 1 < wide.estimate < narrow.estimate and wide.spills == 0 and "no strategy" in broken.error


@pytest.mark.parametrize(("gpu", "reason"), [("gfx942", "only NVIDIA"), ("120", "instructions of sm_120")])
def test_configs_for_a_gpu_that_the_model_lacks_compile_and_get_no_estimate(gpu, reason):
    task = padding_task(3, 10)
    (found,) = screening.screen(task, [heuristic(task.transfer)], target_named(gpu))
    assert not found.error and found.estimate is None and reason in found.uncounted


def test_an_opcode_that_the_model_lacks_only_costs_the_estimate(monkeypatch):
    task = padding_task(3, 10)
    monkeypatch.delitem(screening.sass.arithmetic._OPCODES, "ISETP")
    (found,) = screening.screen(task, [heuristic(task.transfer)], target_named("90"))
    assert not found.error and found.estimate is None and "not modelled: ISETP" in found.uncounted


def test_a_kernel_that_writes_out_of_bounds_never_reaches_the_gpu(monkeypatch):
    task, generate = padding_task(3, 10), screening.generate
    monkeypatch.setattr(screening, "generate", lambda _, config: generate(padding(7, 10), config))
    (found,) = screening.screen(task, [heuristic(task.transfer)], target_named("90"))
    assert "KernelFault" in found.error


def test_a_dead_worker_fails_its_batch_and_is_replaced():
    with compilers.processes():
        with compilers.started(signal.raise_signal, [signal.SIGKILL]) as (future,):
            assert screening._awaited(future).error == "a compiler process died"
        with compilers.started(os.readlink, ["/proc/self"]) as (future,):
            assert int(future.result()) != os.getpid()


CHAIN = [{"op": "pad", "pad_width": 1, "mode": "edge"}, {"op": "repeat", "repeats": 2}, {"op": "roll", "shift": 5}]
CHECKED = [
    Workload("", "pad", (2, 3, 5, 7), "bfloat16", {"pad_width": [4, -1], "mode": "symmetric"}, order=(0, 2, 3, 1)),
    Workload("", "pad", (3, 7), "float16", {"pad_width": 2, "value": float("nan")}),
    Workload("", "tile", (3, 7), "complex64", {"reps": [2, 2, 3], "interleave": False}),
    Workload("", "triu", (2, 6, 7), "bool", {"diagonal": 1}),
    Workload("", "repeat", (5, 4), "float8_e4m3fn", {"repeats": 3, "axis": 0}),
    Workload("", "slice", (9, 4), "float64", {"start": [-3], "stride": [2], "axes": [0], "mode": "reflect"}),
    Workload("", "fuse", (4, 6), "float32", {"steps": CHAIN}),
    Workload("", "pad", (0, 3), "uint16", {"pad_width": 1}),
    Workload("", "tile", (), "float32", {"reps": [4], "interleave": False}),
]


@pytest.mark.parametrize("workload", CHECKED, ids=lambda workload: f"{workload.op}-{workload.dtype}")
def test_the_check_passes_a_right_result_and_finds_every_cell_of_an_unwritten_one(scripted, workload):
    for case in cases_of(workload):
        checker = scripted.bench(case.task, case.task, torch.device("cpu"), None)
        right = heuristic(case.task.transfer)
        idle = replace(right, exact=True)
        scripted.sabotage = lambda transfer, config: config.exact and (lambda source, result: None)
        cells = torch.Size(case.task.results[0].shape).numel()
        assert checker.check(right) == ("ok", "")
        assert checker.check(idle)[1].startswith(f"{cells:,} of {cells:,} values differ")
