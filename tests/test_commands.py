"""`show`, `doctor` and `--version`."""

import os
import re

import pytest
from typer.testing import CliRunner

from lucid_triton.cli import app

pytest.importorskip("triton")


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setenv("LUCID_TRITON_BACKEND", "auto")  # commands set it, and this puts it back
    return lambda *arguments: CliRunner().invoke(app, arguments)


@pytest.mark.parametrize(
    ("stage", "mark"),
    [("triton", "@triton.jit"), ("ttir", "tt.store"), ("TTGIR", "#ttg."), ("ptx", "st.global"), ("sass", "STG.E.128")],
)
def test_show_prints_each_stage_in_both_directions(run, stage, mark):
    result = run("show", "rope_table", "--stage", stage)
    assert result.exit_code == 0, result.output
    forward, backward = result.output.split("rope_table, backward")
    assert mark in forward
    assert mark.removesuffix(".128") in backward


def test_show_takes_a_direction_and_another_gpu(run):
    output = run("show", "rope_table", "--direction", "backward", "--stage", "ptx", "--arch", "80").output
    assert ".target sm_80" in output
    assert "rope_table, forward" not in output


def test_show_prints_ragged_kernels(run):
    assert run("show", "phoneme_durations", "--direction", "forward").output.count("tl.store") > 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nothing"], "resnet_stem"),
        (["triu"], "several workloads"),
        (["bool_mask", "--direction", "backward"], "no gradient"),
        (["bool_mask", "--arch", "9"], "--arch must be"),
        (["bool_mask", "--stage", "elf"], "elf"),
    ],
)
def test_show_explains_bad_usage(run, arguments, words):
    result = run("show", *arguments)
    assert result.exit_code == 2
    assert words in result.output


def test_the_version_is_the_changelogs_first(run, pytestconfig):
    newest = re.search(r"^## (\S+)", (pytestconfig.rootpath / "CHANGELOG.md").read_text(), re.MULTILINE)[1]
    assert run("--version").output == f"lucid-triton {newest}\n"


def test_doctor_reports_a_healthy_machine(run):
    result = run("doctor")
    assert result.exit_code == 0, result.output
    assert all(words in result.output for words in ("torch", "Triton", os.environ["LUCID_TRITON_CACHE"], "right, on"))


def test_doctor_names_each_problem_and_reaches_the_end(run, monkeypatch):
    run("doctor")
    monkeypatch.setenv("CC", "no-such-cc")
    monkeypatch.setenv("LUCID_TRITON_TUNING", "maybe")
    result = run("doctor")
    assert result.exit_code == 1
    assert all(words in result.output for words in ("needs a C compiler", "'maybe'", "test call"))


@pytest.mark.parametrize("command", [("show", "bool_mask"), ("check", "--quick"), ("report", "--quick")])
def test_a_bad_setting_is_bad_usage(run, monkeypatch, command):
    monkeypatch.setenv("LUCID_TRITON_TUNING", "0")
    result = run(*command)
    assert (result.exit_code, "LUCID_TRITON_TUNING is '0'" in result.output) == (2, True)


def test_a_partial_report_does_not_replace_the_full_one(run, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert run("report", "--device", "cpu", "--only", "bool_mask").exit_code == 0
    assert [folder.name for folder in tmp_path.glob("reports/*")] == ["cpu-partial"]
