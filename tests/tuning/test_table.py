"""The table format, and the commands that list, export, import and clear entries."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from lucid_triton.codegen import Config
from lucid_triton.configs import entries, store

from .samples import CARD, EMULATOR, entry, padding

VERSION_1 = Path(__file__).with_name("table_v1.json")


def test_version_1_reads_and_is_written_the_same():
    measured, estimated = store.read_table(VERSION_1)
    assert (measured.gpu, measured.triton, measured.estimated) == ("Example GPU", "3.6.0", False)
    assert measured.best.config == Config("rows", unroll=4, cache="stream", exact=True)
    assert measured.costs == (1.02e-05, 8.1e-06) and measured.torch_seconds == 2e-05
    assert [trial.outcome for trial in measured.trials] == ["ok", "ok", "ok", "wrong", "failed", "spills", "pruned"]
    assert estimated.estimated and estimated.costs == (1.4, 1.2)
    assert entries.dumps([measured, estimated]) == VERSION_1.read_text()


def test_shipped_tables_are_valid_and_measured():
    for path in Path(store.__file__).with_name("tables").glob("*.json"):
        assert not any(shipped.estimated for shipped in store.read_table(path))
    assert Path(store.__file__).with_name("tables").is_dir()


def test_export_and_import_carry_every_entry_to_another_cache(command, tmp_path, monkeypatch):
    store.merge([entry(), entry(padding(rows=5000), name="head forward"), entry(target=EMULATOR)])
    before = store.everything()
    assert "3 entries (1 estimated" in command("table", "export", tmp_path / "all.json")
    assert "2 entries to" in command("table", "export", tmp_path / "h100.json", "--gpu", "h100")
    monkeypatch.setenv("LUCID_TRITON_CACHE", str(tmp_path / "deployed"))
    assert "0 entries" in command("table", "list")
    assert "has no entries" in command("table", "export", tmp_path / "all.json", status=2)
    command("table", "import", tmp_path / "all.json")
    assert store.everything() == before

    listed = command("table", "list", "--only", "stem").splitlines()
    assert len(listed) == 4 and "10.0 µs" in listed[1] and "1.25x" in listed[1]
    assert "estimated" in listed[2] and "µs" not in listed[2]
    assert "Deleted 1 " in command("table", "clear", "--gpu", "emulated")
    assert "Deleted 1 " in command("table", "clear", "--only", "he*")
    assert store.everything() == [entry()]
    assert "Deleted 1 " in command("table", "clear") and store.everything() == []


@pytest.mark.parametrize(
    ("effort", "year", "stays"), [("full", 2025, True), ("full", 2027, False), ("first use", 2027, True)]
)
def test_an_import_replaces_only_what_it_outranks(command, tmp_path, effort, year, stays):
    store.save(entry())
    store.write_table(tmp_path / "new.json", [entry(cache="evict", effort=effort, date=f"{year}-01-01T00:00:00+00:00")])
    assert ("which stays" in command("table", "import", tmp_path / "new.json")) == stays
    assert (store.everything() == [entry()]) == stays


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_table_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "table.json").write_text(VERSION_1.read_text(), encoding=encoding, newline="\r\n")
    assert store.read_table(tmp_path / "table.json") == store.read_table(VERSION_1)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("version", 2, "format version 2, but this release reads version 1"),
        ("format", "results", "not a tuning table"),
        ("entries.1.basis", "measured", "entries[1]: an entry for 'emulated sm_90' cannot be measured"),
        ("entries.0.gpu", CARD.gpu, "an entry for 'Emulated H100 card' cannot be measured"),
        ("entries.1.gpu", "NVIDIA H100", "cannot be estimated"),
        ("entries.1.trials.0.samples", [1e-6], "an estimated entry cannot have times"),
        ("entries.1.best.config.warps", 3, "entries[1].best.config: warps must be a power of two"),
        ("entries.1.best.config.strategy", "__import__('os')", "no trial shows that"),
        ("entries.0.general.config.cache", "evict", "no trial shows that"),
        ("entries.0.trials.3.samples", [1e-9], "entries[0].trials[3]: a trial that is 'wrong' cannot have times"),
        ("entries.0.trials.0.samples", [float("nan")], "entries[0].trials[0].samples[0] is nan"),
        ("entries.1.sizes", "4096", "entries[1].sizes is '4096', not a list"),
        ("entries.1.date", "yesterday", "entries[1]: date 'yesterday' is not written like"),
        ("entries.0.trials.0.samples", [1e308, 1e308], "entries[0].trials[0]: samples must be positive, from"),
        ("entries.1.trials.0.estimate", 5e-324, "entries[1].trials[0]: estimate must be positive, from"),
        ("entries.0.torch_seconds", 1e308, "entries[0]: torch_seconds must be positive, from"),
        ("entries.0.sizes", [10**300], "entries[0]: sizes must be positive and below"),
        ("entries.1.transfer", None, "entries[1].transfer is None, not text"),
    ],
)
def test_an_import_is_validated_in_full_before_anything_is_stored(command, tmp_path, place, value, message):
    holder = document = json.loads(VERSION_1.read_text())
    *path, last = (int(step) if step.isdigit() else step for step in place.split("."))
    for step in path:
        holder = holder[step]
    holder[last] = value
    (bad := tmp_path / "bad.json").write_text(json.dumps(document))
    output = command("table", "import", VERSION_1, bad, status=2)
    assert str(bad) in output and message in output
    assert store.everything() == []


def test_a_missing_file_is_named(command, tmp_path):
    assert "none.json: No such file" in command("table", "import", tmp_path / "none.json", status=2)


def test_a_config_that_a_table_lists_twice_has_its_first_cost(command):
    once = entry()
    store.save(replace(once, trials=(*once.trials, entries.Trial(str(once.best.config), "pruned"))))
    assert "1.25x" in command("table", "list")


def test_a_place_that_cannot_be_written_is_named(command, tmp_path, monkeypatch):
    store.save(entry())
    (file := tmp_path / "file").touch()
    assert "a.json cannot be written" in command("table", "export", file / "a.json", status=2)
    monkeypatch.setenv("LUCID_TRITON_CACHE", str(file))
    assert "set LUCID_TRITON_CACHE" in command("table", "import", VERSION_1, status=2)
