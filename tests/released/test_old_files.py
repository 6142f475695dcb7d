"""Files that a release wrote still open, with all that they held."""

import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import lucid_triton as lucid
from lucid_triton import workloads
from lucid_triton.cli import app
from lucid_triton.configs import lookup
from lucid_triton.workloads.planning import planned

from .conftest import FIRST, LATEST


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("LUCID_TRITON_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("LUCID_TRITON_BACKEND", "auto")  # a command sets it for the rest of the process
    return tmp_path / "cache"


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def entries(table):
    return {entry["name"]: entry for entry in json.loads(table.read_text())["entries"]}


@pytest.mark.parametrize("source", ["table", "cache"])
def test_every_tuning_entry_comes_out_as_it_went_in(release, cache, tmp_path, source):
    if source == "table":
        command("table", "import", release / "table.json")
    else:
        shutil.copytree(release / "cache", cache)
    command("table", "export", tmp_path / "again.json")
    assert entries(tmp_path / "again.json") == entries(release / "table.json")
    command("table", "clear", "--gpu", "emulated")
    assert not list(cache.glob("tuning/*/*"))


def test_every_stored_winner_is_still_found_for_its_own_call(release, cache, gpu):
    shutil.copytree(release / "cache", cache)
    tasks = [task for workload in workloads.read(release / "calls.toml") for task in planned(workload).tasks]
    choices = [lookup.choose(task.transfer, torch.device("cpu")) for task in tasks]
    found = {choice.entry.name for choice in choices if choice.origin == "tuned"}
    assert found == entries(release / "table.json").keys()


def test_a_recorded_sweep_file_is_checked(release):
    output = command("check", "--device", "cpu", "--quick", "--workloads", release / "calls.toml")
    assert f"{(release / 'calls.toml').read_text().count('[[workload]]')} right, 0 wrong, 0 skipped" in output


@pytest.mark.parametrize("device", ["cpu", "emulated"])
def test_results_can_be_compared(release, device):
    file = release / f"results-{device}.json"
    assert command("compare", file, file)


def test_a_pickled_tensor_has_its_values_and_gradient(release):
    tensor = pickle.loads((release / "tensor.pickle").read_bytes())
    assert isinstance(tensor, lucid.Tensor) and tensor.tolist() == [1, 2, 3] and tensor.grad.tolist() == [2, 2, 2]


def test_a_saved_export_runs(release):
    x, counts = np.arange(12, dtype=np.float32).reshape(3, 4), [1, 0, 3]
    results = torch.export.load(release / "exported.pt2").module()(torch.from_numpy(x), torch.tensor(counts))
    stacked = np.stack([x, np.pad(x[:1], ((0, 2), (0, 0)))])
    expected = np.triu(np.pad(x, 1, "reflect"), 1), x.repeat(2, 1), x.repeat(counts, 0), stacked
    if release != FIRST:
        expected += np.pad(np.concatenate([x[:, ::2], x[:, :3].T], 1), ((0, 0), (1, 0))), x.reshape(6, 2).T, x.T
    assert [result.tolist() for result in results] == [array.tolist() for array in expected]


def test_qualify_carries_on_from_an_archive(tmp_path):
    command("qualify", "--resume", LATEST / "qualify.tar.gz", "--stage", "check", "--out", tmp_path / "out")
    assert "check" in (tmp_path / "out/summary.md").read_text().lower()
