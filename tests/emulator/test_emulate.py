"""`lucid-triton emulate`"""

import os
import subprocess
import sys

import pytest
import torch
from typer.testing import CliRunner

from lucid_triton.cli import app

from ..conftest import CAN_EMULATE_CARD

pytestmark = pytest.mark.skipif(not CAN_EMULATE_CARD, reason="needs Triton and a CUDA build of torch")


def emulate(*arguments, **variables):
    command = [sys.executable, "-m", "lucid_triton", "emulate", *arguments]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


@pytest.mark.smoke
def test_the_processes_of_a_command_find_the_cards_however_python_starts():
    script = "import torch; print(torch.arange(4, device='cuda:2').sum().item(), torch.cuda.get_device_name()); exit(7)"
    done = emulate("--gpus", "3", "--", "sh", "-c", '"$0" -E -c "$1"', sys.executable, script, CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, done.stdout) == (7, "6 Emulated H100 card\n"), done.stderr


def test_a_dry_card_fits_what_the_host_could_not():
    script = (
        "import resource, torch, lucid_triton as lucid\n"
        "y = lucid.flip(torch.ones(2**15, 2**17, device='cuda')).T + 1\n"
        "print(y.stride(), torch.cuda.memory_allocated() >> 30, resource.getrusage(0).ru_maxrss >> 20)"
    )
    done = emulate("--dry", "--", sys.executable, "-c", script)
    strides, allocated, resident = done.stdout.rsplit(maxsplit=2)
    assert (strides, allocated) == ("(1, 131072)", "16"), done.stderr
    assert int(resident) < 8


def test_a_dry_card_keeps_integer_bool_and_small_tensors_and_the_rest_are_zeros():
    script = """
import torch
ids = torch.arange(100_000).cuda() * 2
assert ids.sum() == 99_999 * 100_000 and len((ids > 10).nonzero()) == 99_994
assert torch.tensor([1.5, 2], device="cuda").square().tolist() == [2.25, 4]
del ids  # its memory now goes to a large tensor of floats
scores = torch.ones(12_500, 16, device="cuda")
assert not scores.cpu().any() and scores[3, 4] == 0 and scores.sum() == 0 and scores.isfinite().all()
assert scores.topk(2).indices.flatten().bincount().min() > 1000
"""
    done = emulate("--dry", "--", sys.executable, "-c", script)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "COMMAND"),
        (["--gpus", "0", "--", "true"], "--gpus must be from 1 to 16"),
        (["--", "no-such-program"], "no program named 'no-such-program'"),
        (["--", "true"], "no C++ compiler named 'no-such-compiler'"),
    ],
)
def test_bad_usage_and_missing_tools_are_named(arguments, words, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    monkeypatch.setenv("CXX", "no-such-compiler")
    result = CliRunner().invoke(app, ["emulate", *arguments])
    assert result.exit_code == 2
    assert words in result.output


def test_a_torch_without_cuda_is_named(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    result = CliRunner().invoke(app, ["emulate", "--", "true"])
    assert (result.exit_code, "needs a build of torch for CUDA 13" in result.output) == (2, True)
