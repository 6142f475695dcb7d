import csv
import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from lucid_triton.base import units
from lucid_triton.cli import app
from lucid_triton.report import render
from lucid_triton.report.records import COMPILE, EAGER, OURS, OURS_DEFAULT, OURS_TUNED, ModelledSpeed, RunRecord
from lucid_triton.report.render import markdown, model_error, sections, spreadsheet

from .samples import HOSTILE, counted_case, counted_report, timed_case, timed_report, timed_run


def texts(table):
    return [[cell.text for cell in row.cells] for row in table.rows]


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")}


def test_the_headline_is_a_geometric_mean_without_sweeps_or_wrong_results():
    share, eager, oracle = sections.view(timed_report()).headlines
    assert share.value == f"{(0.9 * 0.225 * 0.9 / 0.95) ** (1 / 3):.0%}"
    assert eager.value == units.times((2 * 0.25 * 4) ** (1 / 3))
    assert "slower in 1" in eager.detail
    assert (oracle.value, oracle.tone) == ("5 of 6", "bad")


def test_the_headline_passes_over_a_group_that_was_skipped():
    report = timed_report(timed_case("huge", RunRecord("skipped")), replace(timed_case("tiny"), group="launch"))
    assert "1 launch-bound cases" in sections.view(report).headlines[0].detail


@pytest.mark.parametrize("status", ["skipped", "failed"])
@pytest.mark.parametrize(
    ("make", "case"), [(timed_report, timed_case("a")), (counted_report, counted_case("a", share=1.0))]
)
def test_means_count_only_the_cases_that_were_measured(make, case, status):
    absent = replace(case, workload="b", runs=case.runs | {OURS: RunRecord(status)}, budget={})
    view = sections.view(make(case, absent))
    assert {line.detail.split()[3] for line in view.headlines if "geometric mean" in line.detail} == {"1"}
    assert {row[1] for row in texts(view.means) if "budget" not in row[0]} == {"1"}


def test_the_modelled_share_is_labelled_and_tuning_shows_beside_it():
    report = counted_report()
    report.cases[1].runs[OURS_TUNED] = counted_case("heavy", share=0.81).ours
    view = sections.view(report)
    untuned, tuned, *_ = view.headlines
    assert (untuned.value, tuned.value) == ("80%", "90%") and "modelled" in untuned.label and "tuned" in tuned.label
    heavy = dict(zip(view.cases.columns, texts(view.cases)[1], strict=True))
    assert (heavy["of copy, modelled"], heavy["ours, tuned, modelled"]) == ("64%", "81%")
    assert heavy["limited by"] == "waiting for DRAM"


def test_the_model_is_held_against_the_card_where_there_are_both():
    kind, fast = timed_case("kind", timed_run(1.5e-4, modelled=ModelledSpeed(0.9, "l1"))), timed_case("fast")
    fast.runs[OURS] = fast.runs[OURS_DEFAULT] = timed_run(8e-5, modelled=ModelledSpeed(0.98, "dram"))
    report = timed_report(fast, kind, timed_case("unmodelled"))
    assert [(row[0], *row[4:7]) for row in texts(model_error.table(report))] == [
        ("kind", "60%", "90%", "+30 points"),
        ("fast", "112%", "98%", "-2 points"),
    ]
    assert "off by 16.0 points" in markdown.render(report, {})
    assert model_error.HEADING not in markdown.render(timed_report(), {})


def test_losses_come_worst_first_and_a_wrong_result_has_no_speed():
    view = sections.view(timed_report())
    assert [(row[0], row[4]) for row in texts(view.losses)] == [("broken", "the oracle"), ("loses", "torch eager")]
    (broken,) = (row for row in view.cases.rows if row.case.workload == "broken")
    assert [cell.value for cell in broken.cells[4:] if cell.value is not None] == []


def test_a_loss_names_every_faster_peer():
    case = timed_case("a", 4e-4, 2e-4)
    case.runs[COMPILE] = timed_run(1e-4)
    ((*_, speed, peer, _, _, note),) = texts(sections.view(timed_report(case)).losses)
    assert (speed, peer, note) == (units.times(0.25), COMPILE, f"{units.times(0.5)} the speed of {EAGER}")


def test_a_faster_kernel_behind_a_slower_call_is_a_loss():
    case = replace(timed_case("tiny", 1e-6, 2e-6), group="launch")
    for name, wall in ((OURS, 8e-6), (EAGER, 4e-6)):
        case.runs[name] = replace(case.runs[name], wall_samples=(wall,))
    view = sections.view(timed_report(case))
    ((*_, ours, theirs, note),) = texts(view.losses)
    assert (ours, theirs, "wall time" in note) == ("8.00 µs", "4.00 µs", True)
    assert [line.value for line in view.headlines if EAGER in line.label] == [units.times(2), units.times(0.5)]


def test_noise_and_a_run_without_tuning_are_pointed_out():
    assert sections.caveats(timed_report()) == []
    (noisy,) = sections.caveats(timed_report(timed_case("a", timed_run(1.0, spread=0.2))))
    assert noisy.startswith("1 of 3 times have a spread")
    kernel = replace(timed_case("a").ours.kernels[0], origin="heuristic")
    (untuned,) = sections.caveats(timed_report(timed_case("a", timed_run(1.0, kernels=(kernel,)))))
    assert "ran untuned" in untuned


def test_markdown_gives_the_reason_that_a_peer_has_no_figure():
    lines = markdown.render(timed_report(timed_case("a")), {}).splitlines()
    assert [line for line in lines if "| CuPy | no such op |" in line and "it has no gradients" in line]


def test_a_counted_report_gives_no_kernel_a_time():
    text = markdown.render(counted_report(), {})
    counts, host = text.split("## Host time per call")
    assert "No kernel was timed" in counts
    assert not re.search(r"\d [µm]?s\b|GB/s", counts)
    assert "instr. per 16 B: 60.0 against 48.0" in counts
    assert "Timed on the CPU" in host
    assert "7.00 µs" in host
    assert f"**{units.times(0.7)}** the host time of a stock launch (timed on the CPU" in counts


def test_csv_rows_carry_their_basis_and_figures():
    ours, _, cupy, _ = csv.DictReader(spreadsheet.render(timed_report(timed_case("a"))).splitlines())
    assert (ours["basis"], ours["gb_per_second"], ours["share_of_copy"]) == ("timed on a GPU", "2700", "0.9")
    assert (cupy["status"], cupy["median_seconds"]) == ("unsupported", "")
    lean = next(csv.DictReader(spreadsheet.render(counted_report()).splitlines()))
    assert (lean["basis"], lean["instructions"], lean["load_widths"]) == ("counted on the emulator", "20", "2; 16")


@pytest.mark.parametrize("name", [*HOSTILE, "+1", "-1", "@SUM(A1)", " =1"])
def test_a_name_stays_text_in_markdown_and_csv(name):
    report = timed_report(timed_case(name, RunRecord("failed", name)))
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown.render(report, {}))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} <= {"text", "code_inline", "strong_open", "strong_close"}
    assert {units.printable(name), "failed: " + units.printable(name)} <= {child.content for child in inline}
    first = next(csv.DictReader(spreadsheet.render(report).splitlines()))["workload"]
    assert first.removeprefix("'") == units.printable(name)
    assert first.lstrip()[0] not in "=+-@"


def test_everything_is_drawn_again_from_the_json_alone(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    render.write(counted_report(), first)  # its charts must not outlive it
    render.write(timed_report(*map(timed_case, HOSTILE), timed_case("point", series="pad")), first)
    result = CliRunner().invoke(app, ["report", "--from", str(first / "results.json"), "--out", str(second)])
    assert result.exit_code == 0
    assert files(first) == files(second)
    shown = re.findall(r"!\[.*\]\((.*)\)", (first / "report.md").read_text())
    assert shown == ["charts/share-forward.svg", "charts/sweep-1-forward.svg"]
    assert HOSTILE[3] in ElementTree.parse(first / shown[0]).getroot().itertext()


def test_a_report_with_no_case_can_be_drawn(tmp_path):
    report = timed_report()
    report.cases, report.complete = [], False
    render.write(report, tmp_path)
    assert "unfinished" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("seconds", "text"), [(1.234e-6, "1.23 µs"), (9.996e-5, "100 µs"), (9.9996e-4, "1.00 ms"), (4321.0, "4321 s")]
)
def test_times_have_three_digits(seconds, text):
    assert units.seconds(seconds) == text
