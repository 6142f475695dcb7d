from dataclasses import replace

import pytest
from typer.testing import CliRunner

from lucid_triton.cli import app
from lucid_triton.report import storage
from lucid_triton.report.compare import compare
from lucid_triton.report.records import OURS_TUNED, RunRecord

from .samples import counted_case, counted_report, timed_case, timed_report, timed_run


@pytest.fixture
def command(tmp_path):
    def run(old, new, *options):
        paths = [tmp_path / "old.json", tmp_path / "new.json"]
        for report, path in zip((old, new), paths, strict=True):
            path.write_text(report) if isinstance(report, str) else storage.save(report, path)
        return CliRunner().invoke(app, ["compare", *map(str, paths), *options])

    return run


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (timed_run(1.0), timed_run(1.2), "worse"),
        (timed_run(1.2), timed_run(1.0), "better"),
        (timed_run(1.0, spread=0), timed_run(1.04, spread=0), "same"),
        (timed_run(1.0, spread=0.15), timed_run(1.2, spread=0.15), "same"),
        (timed_run(1.0), RunRecord("wrong"), "worse"),
        (timed_run(1.0), RunRecord("failed"), "worse"),
        (RunRecord("wrong"), timed_run(9.0), "better"),
    ],
)
def test_a_change_must_beat_both_the_tolerance_and_the_spread(old, new, verdict):
    (change,) = compare(timed_report(timed_case("a", old)), timed_report(timed_case("a", new))).changes
    assert change.verdict == verdict


def test_a_case_that_was_skipped_is_not_passed_off_as_unchanged():
    ran, skipped = (
        timed_report(timed_case("a"), timed_case("b", run)) for run in (timed_run(1.0), RunRecord("skipped"))
    )
    assert [case.workload for case in compare(ran, skipped).missing] == ["b"]
    assert [case.workload for case in compare(skipped, ran).added] == ["b"]


@pytest.mark.parametrize(
    ("new", "verdict"), [((20.5, 1), "same"), ((30.0, 1), "worse"), ((10.0, 1), "better"), ((10.0, 2), "worse")]
)
def test_any_higher_count_is_a_regression(new, verdict):
    (change,) = compare(counted_report(counted_case("a")), counted_report(counted_case("a", *new))).changes
    assert change.verdict == verdict


@pytest.mark.parametrize(
    ("instructions", "share", "verdict"),
    [(40.0, 0.95, "better"), (40.0, 0.82, "same"), (40.0, 0.8, "worse"), (10.0, 0.7, "worse"), (20.0, 0.78, "same")],
)
def test_the_modelled_share_outweighs_the_counts_and_tuning_shows(instructions, share, verdict):
    old, new, tuned = (
        counted_case("a", *figures) for figures in ((20.0, 1, 0.8), (instructions, 1, share), (20.0, 1, 0.8))
    )
    tuned.runs[OURS_TUNED] = new.ours
    for case in (new, tuned):
        (change,) = compare(counted_report(old), counted_report(case)).changes
        assert change.verdict == verdict
        assert ("modelled share of a copy 80.0% to" in change.detail) == (share != 0.8)


def test_a_tuned_kernel_does_not_hide_a_wrong_default():
    case = counted_case("a")
    case.runs.update({OURS_TUNED: case.ours, "ours": RunRecord("wrong")})
    assert compare(counted_report(counted_case("a")), counted_report(case)).changes[0].verdict == "worse"


def test_the_command_sorts_cases_and_exits_1_on_a_regression(command):
    old = timed_report(*map(timed_case, ("up", "down", "level", "gone", "resized")))
    resized = replace(timed_case("resized", 9.0), input="float16[9, 9]")
    new = timed_report(timed_case("up", 2e-4), timed_case("down", 5e-5), timed_case("level"), resized)
    result = command(old, new)
    assert result.exit_code == 1
    assert "100 µs to 200 µs (+100.0%)" in result.stdout
    assert "1 slower or broken, 1 faster or mended, 1 within noise, 1 added, 2 missing" in result.stdout
    assert command(old, new, "--tolerance", "150").exit_code == 0


def test_a_new_case_that_is_wrong_fails_the_gate(command):
    result = command(timed_report(timed_case("a")), timed_report(timed_case("a"), timed_case("b", RunRecord("wrong"))))
    assert result.exit_code == 1
    assert "new, and wrong" in result.stdout


def test_other_hardware_gets_a_warning(command):
    result = command(timed_report(timed_case("a")), replace(timed_report(timed_case("a")), hardware="Other GPU"))
    assert result.exit_code == 0
    assert "hardware differs" in result.stderr


@pytest.mark.parametrize(
    ("new", "options", "cause"),
    [
        (counted_report(), [], "cannot compare times on a GPU with counts"),
        (timed_report(device="cpu"), [], "cannot compare times on a GPU with times on the CPU"),
        (timed_report(timed_case("other")), [], "no case in common"),
        ('{"format": ', [], "new.json: not valid JSON"),
        (timed_report(), ["--tolerance", "nan"], "--tolerance must be"),
    ],
)
def test_what_cannot_be_compared_exits_2(command, new, options, cause):
    result = command(timed_report(), new, *options)
    assert result.exit_code == 2
    assert cause in result.stderr
