import json
import random
from pathlib import Path

import pytest

from lucid_triton.report import storage
from lucid_triton.report.compare import compare
from lucid_triton.report.render import charts, markdown, spreadsheet

from .samples import HOSTILE, counted_report, timed_case, timed_report


@pytest.mark.parametrize("report", [timed_report(), counted_report(), timed_report(*map(timed_case, HOSTILE))])
def test_a_report_survives_saving(report, tmp_path):
    storage.save(report, tmp_path / "results.json")
    assert storage.load(tmp_path / "results.json") == report
    assert [path.name for path in tmp_path.iterdir()] == ["results.json"]


def test_version_1_is_still_read_and_written_as_it_was(tmp_path):
    fixture = Path(__file__).with_name("results-v1.json")
    report = storage.load(fixture)
    timed, counted = report.cases
    assert (timed.seconds("ours"), timed.ours.wall.median, timed.ours.kernels[0].trials[0].seconds) == (
        1e-4,
        1e-4,
        1.2e-4,
    )
    assert (counted.ours.counts.load_widths, counted.ours.faults) == ((2, 16), ("instructions",))
    assert report.host[0].ratio == pytest.approx(0.7)
    storage.save(report, tmp_path / "results.json")
    assert (tmp_path / "results.json").read_text() == fixture.read_text()


def test_a_file_saved_by_a_windows_editor_reads_the_same(tmp_path):
    storage.save(timed_report(), path := tmp_path / "results.json")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert storage.load(path) == timed_report()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not valid JSON"),
        (b'{"format": "lucid_triton report", "vers', "not valid JSON"),
        (b'{"a": "\xff"}', "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b"[1]", "not a results.json"),
        (b'{"format": "lucid_triton report", "version": 2}', "version 2, but this release reads version 1"),
        (b'{"format": "lucid_triton report", "version": 1}', "device is missing"),
    ],
    ids=range(7),
)
def test_an_unreadable_file_names_the_cause(content, cause, tmp_path):
    (path := tmp_path / "results.json").write_bytes(content)
    with pytest.raises(storage.ReportError, match=f"results.json: .*{cause}"):
        storage.load(path)


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("samples", "fast", r"cases\[1\].runs\['ours'\].samples is 'fast', not a list"),
        ("samples", [1.0, None], r"samples\[1\] is None, not a number"),
        ("samples", [float("nan")], "negative or not finite"),
        ("samples", [10**400], "negative or not finite"),
        ("samples", [1e308], r"json: cases\[1\].runs\['ours'\].samples\[0\] is 1e\+308, .* outside 1e-15 to 1e\+19"),
        ("wall_samples", [5e-324], "outside 1e-15"),
        ("peak_bytes", 10**300, "outside 1e-15"),
        ("modelled", {"share": 7}, "at most 1, not 7"),
        ("samples", [0], "must be positive"),
        ("peak_bytes", True, "not an integer"),
        ("status", "fine", "not one of ok, wrong"),
        ("status", "wrong", "cannot have figures"),
    ],
)
def test_a_damaged_record_names_its_field(field, value, cause, tmp_path):
    storage.save(timed_report(), path := tmp_path / "results.json")
    data = json.loads(path.read_text())
    data["cases"][1]["runs"]["ours"][field] = value
    path.write_text(json.dumps(data))
    with pytest.raises(storage.ReportError, match=cause):
        storage.load(path)


def numbers(data):
    """Each list or object that holds a number, with its place there."""
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        if isinstance(value, dict | list):
            yield from numbers(value)
        elif type(value) in (int, float) and key != "version":
            yield data, key


@pytest.mark.parametrize("report", [timed_report(), counted_report()], ids=["timed", "counted"])
def test_whatever_numbers_are_read_can_be_drawn_and_compared(report, tmp_path):
    storage.save(report, path := tmp_path / "results.json")
    data, rng = json.loads(path.read_text()), random.Random(0)
    for attempt in range(12):
        for holder, key in numbers(data):
            if key == "share":
                holder[key] = rng.choice([1e-15, 1.0])
            else:
                holder[key] = rng.choice([1, 10**19] if type(holder[key]) is int else [1e-15, 1.0, 1e19])
        path.write_text(json.dumps(data))
        wild = storage.load(path)
        assert "inf" not in spreadsheet.render(wild) + markdown.render(wild, {} if attempt else charts.draw(wild))
        assert compare(report, wild).changes and compare(wild, report).changes
