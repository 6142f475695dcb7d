"""`check`, on the real library and on one with a planted bug."""

import functools
import json
import re
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest
import torch
from typer.testing import CliRunner

import lucid_triton as lucid
from lucid_triton.api.functions import FUNCTIONS
from lucid_triton.checking.case import IMPORTS
from lucid_triton.checking.configs import one_for_each_strategy
from lucid_triton.checking.fuzz import fuzz
from lucid_triton.checking.generate import draw
from lucid_triton.cli import app
from lucid_triton.codegen import heuristic
from lucid_triton.codegen.strategies import STRATEGIES
from lucid_triton.engine import passes, plans
from lucid_triton.workloads import builtin, leaves


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setenv("LUCID_TRITON_BACKEND", "auto")  # so that the command's choice is undone afterwards
    return lambda *args: CliRunner().invoke(app, ["check", *map(str, args)])


def plant(monkeypatch, bug):
    """Lets `bug(x, result, args)` see each result of `pad` on real data."""
    real = lucid.pad

    @functools.wraps(real)
    def pad(x, **args):
        result = real(x, **args)
        if isinstance(x, torch.Tensor) and not x.is_meta and result.numel():
            bug(x, result.detach(), args)
        return result

    monkeypatch.setattr(lucid, "pad", pad)
    monkeypatch.setitem(FUNCTIONS, "pad", pad)


def spoil_long_reflections(x, result, args):
    if args.get("mode") == "reflect" and x.numel() >= 5:
        result[(-1,) * result.ndim] = result[(-1,) * result.ndim].item() == 0


def test_every_built_in_workload_is_right_on_the_cpu(run):
    result = run("--device", "cpu", "--quick")
    assert result.exit_code == 0, result.output
    assert f"cpu: {len(builtin())} right, 0 wrong, 0 skipped" in result.output


@pytest.mark.emulated
def test_the_default_device_without_cuda_is_the_emulator(run, gpu):
    with gpu.record() as launches:
        result = run("--only", "rope_table")
    assert result.exit_code == 0, result.output
    assert "emulated: 1 right" in result.output
    assert len(launches) == 3


def test_the_built_in_workloads_reach_every_strategy():
    found = one_for_each_strategy(workload.reduced() for workload in builtin())
    assert {config.strategy for _, config in found} >= set(STRATEGIES)


def test_each_strategy_that_can_run_a_workload_is_checked(run, kernel_device):
    with plans.capture() as used:
        result = run("--strategies", "--only", "bool_mask")
    ran = [plan.choice.config.strategy for plan in used if plan.program]
    assert result.exit_code == 0 and len(ran) > 1
    assert ran == re.findall(r"^(\w+):bool_mask .* values match", result.output, re.MULTILINE)


def test_a_mismatch_exits_1_with_its_coordinates_and_the_rest_still_runs(run, monkeypatch):
    plant(monkeypatch, spoil_long_reflections)
    result = run("--device", "cpu", "--quick", "--only", "whisper_stft", "--only", "bool_mask")
    assert result.exit_code == 1
    assert "WRONG: 1 of 240,800 values differ: [0, 1, 120399] is 0.0" in result.output
    assert "1 right, 1 wrong" in result.output


def test_a_call_in_place_is_held_against_its_input_as_it_was(run, monkeypatch):
    monkeypatch.setitem(FUNCTIONS, "tril", lambda x, out=None: x.zero_())
    result = run("--device", "cpu", "--quick", "--only", "causal_in_place")
    assert result.exit_code == 1 and "values differ" in result.output


def test_a_case_too_large_is_skipped_and_reported(run, tmp_path):
    entries = [{"op": "flip", "shape": [size], "dtype": "int8"} for size in (10**15, 10)]
    (tmp_path / "a.json").write_text(json.dumps(entries))
    result = run("--device", "cpu", "--workloads", tmp_path / "a.json")
    assert result.exit_code == 0
    assert "1 right, 0 wrong, 1 skipped" in result.output


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--only", "nothing"], "no workload matches 'nothing'"),
        (["--workloads", "absent.toml"], "absent.toml: cannot be read"),
        (["--device", "tpu"], "tpu"),
        (["--device", "cuda"], "finds no CUDA device"),
        (["--fuzz", "-1"], "-1"),
        (["--fuzz", "nan"], "number of seconds"),
        (["--fuzz", "1", "--workloads", "a.toml"], "does not take --workloads"),
        (["--fuzz", "1", "--device", "cpu", "--only", "conv"], "takes an op, not 'conv'"),
    ],
)
def test_bad_usage_exits_2_with_a_message(run, monkeypatch, args, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    result = run(*args)
    assert result.exit_code == 2
    assert message in result.output


def test_it_runs_as_a_module():
    command = [sys.executable, "-m", "lucid_triton", "check", "--device", "cpu", "--fuzz", "0", "--seed", "5"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2], check=True)
    assert "1 random calls right, 0 wrong (seeds 5 to 5)" in result.stdout


def first_failure(device, **choices):
    return next(filter(None, (fuzz(seed, device, **choices) for seed in range(1000))))


def test_the_fuzzer_shrinks_a_failure_to_a_line_that_shows_it_again(run, monkeypatch):
    plant(monkeypatch, spoil_long_reflections)
    failure = first_failure("cpu", ops=["pad"], large=True)
    workload = failure.case.workload
    assert 5 <= workload.empty().numel() <= 8
    assert (workload.dtype, workload.offset, workload.empty().is_contiguous()) == ("float32", 0, True)
    scope = {"torch": torch, "lucid": lucid}
    exec(failure.case.line(), scope)
    assert not torch.equal(scope["y"], workload.expected(scope["x"]))


def test_a_failure_comes_with_the_command_that_repeats_it(run, monkeypatch):
    plant(monkeypatch, spoil_long_reflections)
    monkeypatch.setattr(sys.modules["lucid_triton.cli.check"], "_MOST_FAILURES", 1)
    result = run("--fuzz", 60, "--device", "cpu", "--only", "pad", "--quick")
    again = run(*re.search("again: lucid-triton check (.*)", result.output)[1].split())
    assert result.exit_code == again.exit_code == 1
    assert result.output.splitlines()[:3] == again.output.splitlines()[:3]


def test_the_fuzzer_catches_a_write_beside_out(monkeypatch):
    def write_before(x, result, args):
        if "out" in args and result.storage_offset():
            result.as_strided((1,), (1,), 0).zero_()

    plant(monkeypatch, write_before)
    failure = first_failure("cpu", ops=["pad"], large=False)
    assert "storage of `out`" in str(failure.mismatch)


def test_the_fuzzer_reports_an_exception(monkeypatch):
    plant(monkeypatch, lambda x, result, args: 1 / (x.ndim - 2))
    failure = first_failure("cpu", ops=["pad"], large=False)
    assert failure.mismatch.raised is ZeroDivisionError
    assert failure.case.workload.shape == (1, 1)


def test_every_line_runs():
    for seed in range(150):
        case, scope = draw(Random(seed), large=False), {"torch": torch, "lucid": lucid}
        exec(case.line(), scope)
        assert [y.shape for y in leaves(scope["y"])] == [spec.shape for spec in case.workload.outputs]


def test_a_failure_of_some_configs_comes_with_its_config(monkeypatch, kernel_device):
    real = passes.generate

    def generate(transfer, config):
        if config.exact:
            raise ZeroDivisionError
        return real(transfer, heuristic(transfer))

    monkeypatch.setattr(passes, "generate", generate)
    failure = first_failure(kernel_device, ops=["flip"], large=False)
    assert failure.case.config.exact
    with pytest.raises(ZeroDivisionError):
        exec(f"{IMPORTS}\n{failure.case.line(kernel_device)}", {})


FAULT_IN_A_CHECK = """
    from lucid_triton.checking import Reference
    from lucid_triton.cli import app
    from tests.runner.jobs import fault

    Reference.check = lambda self: fault() and None
    print("status", app(["check", "--quick", "--only", "label_shift", "--only", "bool_mask"], standalone_mode=False))
"""


@pytest.mark.gpu
def test_a_fault_that_shows_late_fails_its_own_workload_and_the_rest_are_checked(python):
    output = python(FAULT_IN_A_CHECK)
    assert re.search("label_shift .* WRONG: it brought down the CUDA context", output)
    assert "1 right, 1 wrong" in output and "status 1" in output
