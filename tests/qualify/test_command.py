"""`qualify` and `adopt`, as a user runs them."""

import io
import os
import subprocess
import sys
import tarfile

import pytest
from typer.testing import CliRunner

from lucid_triton.cli import app
from lucid_triton.configs import store
from lucid_triton.qualify import archive
from lucid_triton.qualify.journal import Journal, StepRecord
from lucid_triton.report import render, storage

from ..report.samples import timed_report
from ..tuning.samples import CARD, H100, entry, padding


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_a_killed_run_resumes_in_an_empty_home(tmp_path, pytestconfig, monkeypatch):
    pytest.importorskip("triton")
    first, second, home = tmp_path / "first", tmp_path / "second", tmp_path / "home"
    stages = "--stage", "check", "--stage", "sweep"
    start = [sys.executable, "-m", "lucid_triton", "qualify", "--device=emulated", "--quick", "--only=bool_mask"]
    options = {"cwd": pytestconfig.rootpath, "env": os.environ | {"TMPDIR": str(tmp_path)}}
    with subprocess.Popen([*start, *stages, "--out", first], stderr=subprocess.PIPE, text=True, **options) as process:
        assert any(line.startswith("sweep: started") for line in process.stderr)
        process.kill()
    assert {path.name for path in first.iterdir()} == {"summary.md", archive.NAME}
    assert "| check | passed |" in (first / "summary.md").read_text()

    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    for name in ("LUCID_TRITON_CACHE", "XDG_CACHE_HOME", "TRITON_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    result = command("qualify", *stages, "--out", second, "--resume", first / archive.NAME)
    assert result.exit_code == 0, result.output
    assert "check: started" not in result.output and "| sweep | passed |" in result.output
    journal = archive.unpack(second / archive.NAME, tmp_path / "unpacked")
    assert len(journal.runs) == 2 and "report" in journal.left
    (kept,) = (tmp_path / "unpacked").glob("cache/tuning/*/*.json")
    assert list(store.read_table(kept)) == store.everything() and store.root().is_relative_to(home)


@pytest.fixture
def packed(tmp_path):
    def pack(device="cuda", gpu=H100.gpu, entries=(), reports=(), **more):
        folder = tmp_path / "work"
        Journal(device, gpu, steps={"tests": StepRecord("failed", failures=["test_x: no"])}, **more).save(folder)
        for number, each in enumerate(entries):
            store.write_table(folder / "cache" / "tuning" / "a" / f"{number}.json", [each])
        for name in reports:
            storage.save(timed_report(), folder / "reports" / name / "results.json")
        archive.pack(folder, tmp_path / archive.NAME)
        return tmp_path / archive.NAME

    return pack


def test_adopt_writes_a_table_and_reports_and_keeps_what_was_shipped(packed, tmp_path, monkeypatch):
    monkeypatch.setattr(render.charts, "draw", lambda report: {})
    old, new, out = entry(padding(64)), entry(), tmp_path / "cuda"
    for each in (old, new):
        path = packed(entries=[each], reports=["report", "untuned"])
        result = command("adopt", path, "--tables", tmp_path / "tables", "--out", out)
        assert result.exit_code == 0 and "Failed in this archive: tests" in result.output
    (table,) = (tmp_path / "tables").iterdir()
    shipped = {(each.key, each.best, each.general, each.costs) for each in store.read_table(table)}
    assert shipped == {(each.key, each.best, each.general, each.costs) for each in (old, new)} and "h100" in table.name
    assert storage.load(out / "results.json") == timed_report() and (out / "untuned" / "report.html").exists()
    summary = (out / "summary.md").read_text()
    assert "test_x: no" in summary and "| `wins` |" in summary and "could not be written" not in summary


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"device": "emulated"}, "--device emulated"),
        ({"quick": True}, "--quick"),
        ({"gpu": CARD.gpu, "entries": [entry(target=CARD)]}, "on the emulated card"),
        ({}, "resume it first"),
    ],
)
def test_adopt_refuses_what_is_not_a_measurement(packed, tmp_path, how, message):
    result = command("adopt", packed(**how), "--tables", tmp_path / "tables", "--out", tmp_path / "cuda")
    assert result.exit_code == 2 and message in result.output and not (tmp_path / "cuda").exists()


def tar_of(name, data):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        member = tarfile.TarInfo(name)
        member.size = len(data)
        tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


BAD_ARCHIVES = {
    "No such file": None,
    "not an archive,": b"text",
    "cut short": tar_of("journal.json", bytes(range(256)) * 9)[:200],
    "not a plain file inside it": tar_of("../outside", b""),
    "not an archive written by": tar_of("other", b""),
    "format version 99": tar_of("journal.json", b'{"format": "lucid_triton qualify", "version": 99}'),
    "device is missing": tar_of("journal.json", b'{"format": "lucid_triton qualify", "version": 1}'),
}


@pytest.mark.parametrize("message", BAD_ARCHIVES)
def test_a_bad_archive_exits_2_and_writes_nothing(tmp_path, message):
    if BAD_ARCHIVES[message]:
        (tmp_path / "bad").write_bytes(BAD_ARCHIVES[message])
    result = command("qualify", "--out", tmp_path / "out", "--resume", tmp_path / "bad")
    assert result.exit_code == 2 and message in result.output and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--budget", "0"], "--budget must"), (["--quick"], "was made with"), (["--device", "emulated"], "--device cpu")],
)
def test_bad_usage_leaves_the_archive_in_the_folder_alone(packed, tmp_path, options, message):
    before = packed("cpu").read_bytes()
    result = command("qualify", "--out", tmp_path, *options)
    assert result.exit_code == 2 and message in result.output and (tmp_path / archive.NAME).read_bytes() == before
