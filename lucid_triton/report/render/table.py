"""A table that Markdown, HTML and the terminal each draw in their own way."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from ...base.units import printable
from ..records import CaseRecord

Tone = Literal["", "good", "bad", "muted"]


@dataclass(frozen=True)
class Cell:
    raw: str
    value: float | None = None  # what to sort by, in a column of figures
    tone: Tone = ""
    code: bool = False  # a name or an expression

    @property
    def text(self) -> str:
        return printable(self.raw)


@dataclass(frozen=True)
class TableRow:
    cells: list[Cell]
    case: CaseRecord | None = None


@dataclass(frozen=True)
class ReportTable:
    columns: list[str]
    rows: list[TableRow] = field(default_factory=list)

    @property
    def numeric(self) -> list[bool]:
        return [any(row.cells[i].value is not None for row in self.rows) for i in range(len(self.columns))]

    def without_blank_columns(self) -> "ReportTable":
        kept = [
            i for i in range(len(self.columns)) if any(row.cells[i].raw not in ("", BLANK.raw) for row in self.rows)
        ]
        return ReportTable(
            [self.columns[i] for i in kept], [TableRow([row.cells[i] for i in kept], row.case) for row in self.rows]
        )


NAME_COLUMNS = ["workload", "op", "direction"]
BLANK = Cell("\N{EN DASH}", tone="muted")


def figure(value: float | None, show: Callable[[float], str], tone: Tone = "") -> Cell:
    return BLANK if value is None else Cell(show(value), value, tone)


def name_cells(case: CaseRecord) -> list[Cell]:
    return [Cell(case.workload, code=True), Cell(case.op, tone="muted"), Cell(case.direction)]
