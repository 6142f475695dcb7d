"""report.md, with its charts as files beside it."""

import re

from ...base.units import printable
from ..records import Report
from . import sections
from .charts import Chart
from .table import Cell, Table

CHARTS = "charts"
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=[^\s\d])|(?<=www)\.")


def render(report: Report, charts: dict[str, list[Chart]]) -> str:
    view = sections.view(report)
    blocks = [f"# {_text(sections.title(report))}", f"**{_text(view.basis)}**"]
    blocks += [f"> {_text(caveat)}" for caveat in sections.caveats(report)]
    blocks.append("\n".join(f"- **{_text(h.value)}** {_text(h.label)} ({_text(h.detail)})" for h in view.headlines))
    blocks += [_table(view.means)] if view.means.rows else []
    blocks += ["## Where we lose", _text(view.losses_rule), _table(view.losses)]
    for heading, group in charts.items():
        blocks += [f"## {heading}", "\n".join(f"![{_text(c.title)}]({CHARTS}/{c.name}.svg)" for c in group)]
    blocks += ["## Every case", _text(view.cases_note), _table(view.cases)]
    if report.timed:
        summary = "<details><summary>Every contender, with first-call time and peak memory</summary>"
        blocks += [summary, _table(sections.every_contender(report, view)), "</details>"]
    blocks.append("`report.html` opens each case to its contenders and kernels, and `results.csv` has every figure.")
    if report.host:
        blocks += ["## Host time per call", _text(sections.HOST_NOTE), _table(sections.host_time(report))]
    blocks += ["## Method", *map(_text, view.method), "## Environment", _table(sections.environment(report))]
    return "\n\n".join(blocks) + "\n"


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def _cell(cell: Cell) -> str:
    if cell.code and cell.text.strip():
        fence = "`" * (1 + max(map(len, re.findall("`+", cell.text)), default=0))
        space = " " * (len(fence) > 1 or cell.text != cell.text.strip())
        return fence + space + cell.text.replace("|", "\\|") + space + fence
    return f"**{_text(cell.raw)}**" if cell.tone == "bad" else _text(cell.raw)


def _table(table: Table) -> str:
    if not table.rows:
        return "None."
    lines = [[_text(column) for column in table.columns], ["--:" if right else "---" for right in table.numeric]]
    lines += [[_cell(cell) for cell in row.cells] for row in table.rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
