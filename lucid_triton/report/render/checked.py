"""The tables and words of a report from the emulated card, where calls are checked and nothing is timed."""

from ...base import units
from ..records import CARD_NOTE, CaseRecord, Report
from .table import BLANK, NAME_COLUMNS, Cell, ReportTable, TableRow, figure, name_cells
from .view import Headline, ReportView, correctness, our_failure, verdict

_METHOD = [
    "torch's CUDA build ran on an emulated card, and our compiled kernels on the PTX emulator. Each contender took the "
    "way that it takes on a GPU, through a CUDA graph, for one round. The card's times were thrown away.",
    "The shapes are cut down so that the emulator can run them whole. Each contender's result is held against the "
    "NumPy oracle. Peak memory is what torch's allocator handed out during one call, output included.",
    "For modelled speeds at the real shapes, run lucid-triton report --device emulated.",
]


def view(report: Report) -> ReportView:
    return ReportView(
        basis=CARD_NOTE,
        headlines=[correctness(report), _captured(report)],
        means=ReportTable([]),
        losses_rule="Cases where our result is wrong.",
        losses=_losses(report),
        cases_note="Each contender's verdict, at the cut-down shape. The floor is the fewest bytes to move.",
        cases=_cases(report),
        contenders=_contenders,
        method=_METHOD,
    )


def _captured(report: Report) -> Headline:
    methods = [case.ours.method for case in report.cases if case.ours.method]
    return Headline(f"{methods.count('graph')} of {len(methods)}", "were captured in a CUDA graph", "and replayed")


def _losses(report: Report) -> ReportTable:
    broken = (case for case in report.cases if case.broken)
    rows = [TableRow([*name_cells(case), Cell(our_failure(case), tone="bad")], case) for case in broken]
    return ReportTable([*NAME_COLUMNS, "note"], rows)


def _cases(report: Report) -> ReportTable:
    table = ReportTable([*NAME_COLUMNS, "floor", *report.contenders])
    for case in report.cases:
        verdicts = (verdict(case.runs[name]) if name in case.runs else BLANK for name in report.contenders)
        table.rows.append(TableRow([*name_cells(case), figure(case.floor_bytes or None, units.size), *verdicts], case))
    return table


def _contenders(case: CaseRecord) -> ReportTable:
    table = ReportTable(["contender", "oracle", "in a graph", "peak memory", "note"])
    for name, run in case.runs.items():
        captured = Cell("yes" if run.method == "graph" else "no") if run.method else BLANK
        cells = [Cell(name), verdict(run), captured, figure(run.peak_bytes, units.size), Cell(run.note, tone="muted")]
        table.rows.append(TableRow(cells))
    return table
