"""Nothing that the emulated card gives reads as a time on a GPU."""

import re
from dataclasses import replace

import pytest
import torch
from typer.testing import CliRunner

from lucid_triton.base import card
from lucid_triton.cli import app
from lucid_triton.report import storage

from .samples import timed_report


@pytest.mark.gpu
def test_every_output_of_a_report_says_where_it_ran_and_holds_no_time(tmp_path, monkeypatch):
    if not card.is_emulated(torch.device("cuda")):
        pytest.skip("needs the emulated card")
    monkeypatch.setenv("LUCID_TRITON_BACKEND", "auto")
    result = CliRunner().invoke(app, ["report", "--only=rope_table", "--quick", "--eager-only", "--out", str(tmp_path)])
    assert result.exit_code == 0 and "2 of 2 match" in result.output
    for text in [result.stdout, *(path.read_text() for path in tmp_path.rglob("*.*"))]:
        assert "emulated card" in text and not re.search(r"µs|GB/s|[Tt]imed on|samples|first_call_seconds\"", text)

    results = str(tmp_path / "results.json")
    same = CliRunner().invoke(app, ["compare", results, results])
    assert same.exit_code == 0 and "nothing is timed" in same.output
    storage.save(replace(timed_report(), cases=storage.load(tmp_path / "results.json").cases), tmp_path / "gpu.json")
    mixed = CliRunner().invoke(app, ["compare", str(tmp_path / "gpu.json"), results])
    assert mixed.exit_code == 2 and "cannot compare times on a GPU with verdicts from the emulated card" in mixed.output


@pytest.mark.gpu
@pytest.mark.parametrize("command", ["check", "tune", "report", "qualify"])
def test_a_dry_card_is_refused_and_not_called_wrong(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.cuda.init()  # the card reads its setting once, here
    monkeypatch.setenv("LUCID_TRITON_CARD_DRY", "1")
    result = CliRunner().invoke(app, [command, "--quick"])
    assert result.exit_code == 2 and "without --dry" in result.output
