"""How far the latency model is from the card, in a report that was timed on one."""

import statistics

from ...base import units
from ..records import OURS, OURS_DEFAULT, CaseRecord, Report
from .table import NAME_COLUMNS, Cell, ReportTable, TableRow, figure, name_cells
from .view import limit_cell

HEADING = "The model against the card"
_CLOSE = 0.05


def table(report: Report) -> ReportTable:
    """A row for each of our kernels that was both timed and modelled, the largest error first. It may have none."""
    rows = []
    for case, name, error in sorted(_errors(report), key=lambda found: -abs(found[2])):
        run = case.runs[name]
        cells = [
            Cell(name),
            figure(case.share(name), units.percent),
            figure(run.figure("share"), units.percent),
            figure(error, _points, "bad" if abs(error) > 2 * _CLOSE else ""),
            limit_cell(run),
        ]
        rows.append(TableRow([*name_cells(case), *cells], case))
    return ReportTable(
        [*NAME_COLUMNS, "kernel", "of copy, timed", "of copy, modelled", "error", "modelled limit"], rows
    )


def summary(report: Report) -> str:
    """A few sentences to go with `table`, or nothing if it has no rows."""
    if not (errors := [error for _, _, error in _errors(report)]):
        return ""
    close = sum(abs(error) <= _CLOSE for error in errors)
    return (
        f"The model of the {report.modelled_gpu} is off by {100 * statistics.fmean(map(abs, errors)):.1f} points of a "
        f"copy's bandwidth in the mean on the {report.hardware}, "
        f"and within {100 * _CLOSE:.0f} for {close} of {len(errors)} kernels. "
        f"Its mean error is {_points(statistics.fmean(errors))}; a positive one means that it is too kind. "
        "It rates nothing above a copy, so a timed share over 100% counts as 100%."
    )


def _errors(report: Report) -> list[tuple[CaseRecord, str, float]]:
    found = []
    for case in report.cases:
        for name in (OURS, OURS_DEFAULT):
            run, timed = case.runs.get(name), case.share(name)
            if run and run.modelled and timed and (name == OURS or _configs(case, name) != _configs(case, OURS)):
                found.append((case, name, run.modelled.share - min(1, timed)))
    return found


def _configs(case: CaseRecord, name: str) -> list[str]:
    return [kernel.config for kernel in case.runs[name].kernels]


def _points(error: float) -> str:
    return f"{100 * error:+.0f} points"
