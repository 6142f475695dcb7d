"""What a report says, apart from how it is drawn."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ..records import OUR_RUNS, OURS, CaseRecord, Group, Report, RunRecord
from .table import BLANK, Cell, ReportTable, Tone

GROUP_NAMES: dict[Group, str] = {
    "ops": "single-op cases",
    "chains": "fused-chain cases",
    "extra": "cases of further ops",
    "layout": "copies and joins",
    "hard": "hard cases",
    "launch": "launch-bound cases",
    "sweep": "size sweeps",
}
_VERDICTS: dict[str, tuple[str, Tone]] = {
    "ok": ("correct", ""),
    "wrong": ("wrong result", "bad"),
    "failed": ("failed", "bad"),
    "unsupported": ("no such op", "muted"),
    "skipped": ("skipped", "muted"),
}
_LIMITS = {
    "dram": "DRAM bandwidth",
    "latency": "waiting for DRAM",
    "issue": "instruction issue",
    "alu": "integer units",
    "l1": "L1 and shared memory",
    "l2": "L2 bandwidth",
    "block starts": "starting blocks",
}


@dataclass(frozen=True)
class Headline:
    value: str
    label: str
    detail: str
    tone: Tone = ""


@dataclass(frozen=True)
class ReportView:
    basis: str  # how the figures were obtained
    headlines: list[Headline]
    means: ReportTable
    losses_rule: str
    losses: ReportTable
    cases_note: str
    cases: ReportTable
    contenders: Callable[[CaseRecord], ReportTable]
    method: list[str]


def verdict(run: RunRecord) -> Cell:
    text, tone = _VERDICTS[run.status]
    return Cell(text, tone=tone)


def failure(run: RunRecord) -> str:
    return verdict(run).raw + (f": {run.note}" if run.note else "")


def our_failure(case: CaseRecord) -> str:
    name = next(name for name, run in case.runs.items() if name in OUR_RUNS and run.broken)
    return failure(case.runs[name]) + ("" if name == OURS else f" ({name})")


def limit_cell(run: RunRecord) -> Cell:
    """What holds a kernel back most, in the model."""
    limit = run.modelled.limit if run.modelled else ""
    return Cell(_LIMITS.get(limit, limit), tone="muted" if limit == "dram" else "") if limit else BLANK


def geometric_mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value]
    return statistics.geometric_mean(known) if known else None


def by_group(report: Report) -> dict[Group, list[CaseRecord]]:
    """The cases in which ours has figures. Size sweeps are left out: a mean over sizes says nothing."""
    groups = {group: [case for case in _measured(report) if case.group == group] for group in GROUP_NAMES}
    return {group: cases for group, cases in groups.items() if cases and group != "sweep"}


def _measured(report: Report) -> list[CaseRecord]:
    return [case for case in report.cases if case.ours.status == "ok"]


def leading_group(report: Report) -> tuple[str, list[CaseRecord]]:
    """The cases that the headline is about."""
    return next(
        ((GROUP_NAMES[group], cases) for group, cases in by_group(report).items()), ("cases", _measured(report))
    )


def correctness(report: Report) -> Headline:
    tried = [case for case in report.cases if case.ours.status != "skipped"]
    right, skipped = sum(case.ours.status == "ok" and not case.broken for case in tried), len(report.cases) - len(tried)
    detail = "values and gradients" + (f"; {skipped} more skipped" if skipped else "")
    return Headline(f"{right} of {len(tried)}", "match the NumPy oracle", detail, "" if right == len(tried) else "bad")
