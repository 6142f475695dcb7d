"""summary.md: what ran, what failed and what is left, and then the figures."""

import shlex
import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from ..base import units
from ..base.files import write_atomically
from ..report.records import CARD_NOTE, COMPILE
from ..report.render import model_error, sections
from ..report.render.markdown import escaped, headlines, table_text
from ..report.render.table import Cell, ReportTable, TableRow, figure
from . import archive, training
from .journal import Journal
from .stages import report, sweep, tests

NAME = "summary.md"
FIGURES = "\n## Every case"  # what follows this is too long for a terminal

_MOST_ERRORS = 12
_MOST_PROBLEMS = 12  # listed for each step
_REPORTS = {
    "untuned": "Untuned workloads",
    "report": "Tuned workloads",
    "report-models": "The models' calls, tuned",
}
_BASIS = {
    "cuda": "Times are measured on this GPU.",
    "cpu": "Times are measured on the CPU, which runs none of the kernels.",
    "emulated": "The compiled kernels ran on the emulator. Their figures are counted or modelled, and none is a time.",
    "card": CARD_NOTE,
}
Section = Callable[[Journal, Path], Iterator[str]]


def write(journal: Journal, folder: Path, out: Path) -> None:
    write_atomically(out / NAME, render(journal, folder, out))


def render(journal: Journal, folder: Path, out: Path) -> str:
    blocks = [*_overview(journal, out), *_problems(journal)]
    parts: list[Section] = [_skipped_tests, _headlines, _models, _tuning, _model_error, _runs, _every_case]
    for part in parts:
        try:
            blocks += part(journal, folder)
        except Exception as error:  # the verdicts above matter more than any table
            blocks.append(escaped(f"A part of this summary could not be written: {type(error).__name__}: {error}"))
    return "\n\n".join(blocks) + "\n"


def _overview(journal: Journal, out: Path) -> Iterator[str]:
    yield f"# lucid_triton on {escaped(journal.hardware)}"
    failed, left = journal.failed, journal.left
    verdict = f"Failed: {', '.join(failed)}." if failed else "Nothing failed."
    yield f"**{verdict} {'Left: ' + ', '.join(left) + '.' if left else 'Nothing is left.'}**"
    yield _BASIS[journal.basis] + " This is a `--quick` run, over fewer and smaller cases." * journal.quick
    if left:
        resume = shlex.join(["lucid-triton", "qualify", "--out", str(out), "--resume", str(out / archive.NAME)])
        yield f"To carry on, here or on another machine with the same card: `{resume}`"
    table = ReportTable(["step", "status", "seconds spent", "outcome"])
    for name, step in journal.steps.items():
        status = Cell(step.status, tone="bad" if step.problems else "")
        table.rows.append(
            TableRow([Cell(name), status, figure(step.seconds or None, "{:.0f}".format), Cell(step.note)])
        )
    yield table_text(table)


def _problems(journal: Journal) -> Iterator[str]:
    if journal.failed:
        yield "## Failures"
    for name in journal.failed:
        problems = journal.steps[name].problems
        lines = [f"- {escaped(problem[:400])}" for problem in problems[:_MOST_PROBLEMS]]
        lines += [f"- and {len(problems) - _MOST_PROBLEMS} more"] * (len(problems) > _MOST_PROBLEMS)
        yield f"**{name}** (the archive has its output in `logs/`)"
        yield "\n".join(lines)


def _skipped_tests(journal: Journal, folder: Path) -> Iterator[str]:
    reasons = Counter(entry["note"] for entry in tests.outcomes(folder).values() if entry["outcome"] == "skipped")
    if reasons:
        yield "## Tests that were skipped"
        yield "A file that is skipped whole counts as one."
        rows = [TableRow([Cell(str(count), count), Cell(reason)]) for reason, count in reasons.most_common()]
        yield table_text(ReportTable(["tests", "reason"], rows))


def _headlines(journal: Journal, folder: Path) -> Iterator[str]:
    for name, title in _REPORTS.items():
        if (results := report.results(folder, name)) and results.cases:
            yield f"## {title}" + ", so far" * (not results.complete)
            yield headlines(sections.view(results))
            runs = (case.runs.get(COMPILE) for case in results.cases)
            if (
                name != "untuned"
                and results.timed
                and (missing := sum(bool(run and run.status == "skipped") for run in runs))
            ):
                yield f"`torch.compile` had no time or no memory in {missing} of {len(results.cases)} cases."


def _models(journal: Journal, folder: Path) -> Iterator[str]:
    results = [result for result in training.results(folder / training.FOLDER) if not result.skipped]
    if not results:
        return
    yield "## A model's step with `accelerate()`"
    table = ReportTable(
        ["model", "moves taken", "error against torch", "launches", "stored", "torch", "accelerated", "gain"]
    )
    for result in results:
        plain, ours = (statistics.median(s) if s else None for s in (result.torch_seconds, result.accelerated_seconds))
        cells = [
            Cell(result.description),
            figure(result.moves, str),
            figure(result.error, "{:.1g}".format),
            figure(result.launches or None, str),
            figure(result.stored_bytes or None, units.size),
            figure(plain, units.seconds),
            figure(ours, units.seconds),
            figure(plain / ours if plain and ours else None, units.times),
        ]
        table.rows.append(TableRow(cells))
    if journal.device == "emulated":
        yield "Our launches and the bytes that they store, counted over one forward and backward pass."
    elif journal.basis == "card":
        yield "The moves that ran our kernels in one forward and backward pass. Nothing was timed."
    else:
        yield "The median wall time of a step, with AdamW if the model trains, taken in turns, before any tuning."
    yield table_text(table.without_blank_columns())


def _tuning(journal: Journal, folder: Path) -> Iterator[str]:
    if entries := sweep.entries(folder):
        gain = statistics.geometric_mean(default / best for default, best in (entry.costs for entry in entries))
        short = sum(entry.effort == "partial" for entry in entries)
        yield "## Tuning"
        yield (
            f"The store has {len(entries)} entries. Their {'estimated' if entries[0].estimated else 'timed'} gain over "
            f"the default configs is {units.times(gain)} in geometric mean."
            + f" The search of {short} was cut short by the budget; `lucid-triton tune` goes on with them."
            * bool(short)
        )


def _model_error(journal: Journal, folder: Path) -> Iterator[str]:
    """From the report that has the most kernels both timed and modelled."""
    reports = [results for name in _REPORTS if (results := report.results(folder, name))]
    best = max(reports, key=lambda results: len(model_error.table(results).rows), default=None)
    if best and (text := model_error.summary(best)):
        table = model_error.table(best)
        yield from (f"## {model_error.HEADING}", escaped(text), "The largest errors are these; the report has all.")
        yield table_text(replace(table, rows=table.rows[:_MOST_ERRORS]))


def _runs(journal: Journal, folder: Path) -> Iterator[str]:
    facts = ("commit", "source digest", "torch", "triton", "driver")
    table = ReportTable(["started", "seconds", "budget", *facts])
    for run in journal.runs:
        spans = (figure(seconds, "{:.0f}".format) for seconds in (run.seconds, run.budget))
        table.rows.append(
            TableRow([Cell(run.started), *spans, *(Cell(run.environment.get(fact, "")) for fact in facts)])
        )
    yield "## Runs"
    yield table_text(table.without_blank_columns())
    if len({step.source for step in journal.steps.values() if step.source}) > 1:
        yield "The source changed between these runs. Steps that had passed were not run again."


def _every_case(journal: Journal, folder: Path) -> Iterator[str]:
    for name, title in _REPORTS.items():
        if (results := report.results(folder, name)) and results.cases:
            view = sections.view(results)
            yield from (f"{FIGURES.strip()}: {title.lower()}", escaped(view.cases_note), table_text(view.cases))
