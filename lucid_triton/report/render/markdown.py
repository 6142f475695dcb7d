"""report.md, with its charts as files beside it."""

import re

from ...base.units import printable
from ..records import Report
from . import model_error, sections
from .charts import Chart
from .table import Cell, ReportTable
from .view import ReportView

CHARTS = "charts"
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=[^\s\d])|(?<=www)\.")


def render(report: Report, charts: dict[str, list[Chart]]) -> str:
    view = sections.view(report)
    blocks = [f"# {escaped(sections.title(report))}", f"**{escaped(view.basis)}**"]
    blocks += [f"> {escaped(caveat)}" for caveat in sections.caveats(report)]
    blocks.append(headlines(view))
    blocks += [table_text(view.means)] if view.means.rows else []
    blocks += ["## Where we lose", escaped(view.losses_rule), table_text(view.losses)]
    for heading, group in charts.items():
        blocks += [f"## {heading}", "\n".join(f"![{escaped(c.title)}]({CHARTS}/{c.name}.svg)" for c in group)]
    blocks += ["## Every case", escaped(view.cases_note), table_text(view.cases)]
    if report.basis != "emulated":
        details = "first-call time and peak memory" if report.timed else "peak memory"
        summary = f"<details><summary>Every contender, with {details}</summary>"
        blocks += [summary, table_text(sections.every_contender(report, view)), "</details>"]
    blocks.append("`report.html` opens each case to its contenders and kernels, and `results.csv` has every figure.")
    if summary := model_error.summary(report):
        blocks += [f"## {model_error.HEADING}", escaped(summary), table_text(model_error.table(report))]
    if report.host:
        blocks += ["## Host time per call", escaped(sections.HOST_NOTE), table_text(sections.host_time(report))]
    blocks += ["## Method", *map(escaped, view.method), "## Environment", table_text(sections.environment(report))]
    return "\n\n".join(blocks) + "\n"


def headlines(view: ReportView) -> str:
    return "\n".join(f"- **{escaped(h.value)}** {escaped(h.label)} ({escaped(h.detail)})" for h in view.headlines)


def escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def _cell(cell: Cell) -> str:
    if cell.code and cell.text.strip():
        fence = "`" * (1 + max(map(len, re.findall("`+", cell.text)), default=0))
        space = " " * (len(fence) > 1 or cell.text != cell.text.strip())
        return fence + space + cell.text.replace("|", "\\|") + space + fence
    return f"**{escaped(cell.raw)}**" if cell.tone == "bad" else escaped(cell.raw)


def table_text(table: ReportTable) -> str:
    if not table.rows:
        return "None."
    lines = [[escaped(column) for column in table.columns], ["--:" if right else "---" for right in table.numeric]]
    lines += [[_cell(cell) for cell in row.cells] for row in table.rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
