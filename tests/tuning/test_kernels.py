"""Screening, the check and the workers, with real kernels."""

import os
import re
import signal
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import lucid_triton as lucid
from lucid_triton.codegen import Config, heuristic
from lucid_triton.configs import store
from lucid_triton.runtime.targets import target_named
from lucid_triton.tuning import workers
from lucid_triton.tuning.cases import cases_of
from lucid_triton.workloads import Workload

from .fake_gpu import time_as_on_an_h100
from .samples import WIDTHS, padding, padding_task, sweep_file

screening = pytest.importorskip("lucid_triton.tuning.screening", exc_type=ImportError)
emulator = pytest.importorskip("lucid_triton.emulator")
bench = pytest.importorskip("lucid_triton.tuning.trials")


@pytest.mark.smoke
def test_a_sweep_stores_an_entry_that_the_call_then_runs(kernel_device, command, tmp_path):
    output = command("tune", "--quick", "--workloads", sweep_file(tmp_path, 1))
    (entry,) = store.everything()
    assert entry.estimated == (kernel_device == "cpu") == ("nothing was timed" in output) == ("µs" not in output)
    assert all(trial.estimate and trial.outcome in ("ok", "pruned") for trial in entry.trials)
    x = torch.arange(30, dtype=torch.int32, device=kernel_device).view(3, 10)
    assert lucid.explain("pad", x, WIDTHS).forward[0].origin == "tuned"
    assert torch.equal(lucid.pad(x, WIDTHS), torch.nn.functional.pad(x, (1, 1)))


def test_a_timed_sweep_of_real_kernels_stores_the_fastest_which_the_call_then_launches(
    gpu, command, tmp_path, monkeypatch
):
    """Only the clock is fake. By it, a kernel takes half as long if its loads or stores carry a cache hint."""

    def hinted(files):
        return bool(re.search(r"(ld|st)\.global\.(c[gs]|L1::)", Path(files[".ptx"]).read_text()))

    def timed_run(kernel, *arguments, real=emulator.device.run):
        cuda.launch(1e-5 if hinted(kernel.files) else 2e-5)
        return None if cuda.capturing else real(kernel, *arguments)

    cuda = time_as_on_an_h100(monkeypatch)
    monkeypatch.setattr(emulator.device, "run", timed_run)
    monkeypatch.setattr(bench.KernelBench, "rival", lambda self: None)  # torch's CPU op takes no time on that clock
    monkeypatch.setattr("lucid_triton.tuning.tuner._SHORT_TRIALS", 16)
    monkeypatch.setattr("lucid_triton.tuning.search._Search.next_batch", lambda *_: [])
    assert re.search(r"20.0 µs +10.0 µs +2.00x", command("tune", "--quick", "--workloads", sweep_file(tmp_path, 1)))
    (entry,) = store.everything()
    assert entry.basis == "measured" and all(trial.estimate and trial.samples for trial in entry.trials)
    x = torch.arange(30, dtype=torch.int32).view(3, 10)
    with gpu.record() as launches:
        assert torch.equal(lucid.pad(x, WIDTHS), torch.nn.functional.pad(x, (1, 1)))
    assert hinted(launches[0].files)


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
    with workers.processes():
        with workers.started(signal.raise_signal, [signal.SIGKILL]) as (future,):
            assert screening._awaited(future).error == "a compiler process died"
        with workers.started(os.readlink, ["/proc/self"]) as (future,):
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
def test_the_check_passes_a_right_result_and_finds_every_cell_of_an_unwritten_one(fake, workload):
    for case in cases_of(workload):
        checker = bench.KernelBench(case.task, case.task, torch.device("cpu"), None)
        right = heuristic(case.task.transfer)
        idle = replace(right, exact=True)
        fake.sabotage = lambda transfer, config: config.exact and (lambda source, result: None)
        cells = torch.Size(case.task.results[0].shape).numel()
        assert checker.check(right) == ("ok", "")
        assert checker.check(idle)[1].startswith(f"{cells:,} of {cells:,} values differ")
