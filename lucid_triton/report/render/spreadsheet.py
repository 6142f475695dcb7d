"""results.csv: one row for each contender in each case."""

import csv
import io

from ...base.units import printable
from ..records import EAGER, CaseRecord, Report

_BASES = {"cuda": "timed on a GPU", "cpu": "timed on the CPU", "emulated": "counted on the emulator"}
_BASES["card"] = "checked on the emulated card; not timed"
_CASE = ("workload", "direction", "group", "op", "call", "input", "floor_bytes")
_TIMES = ("median_seconds", "q1_seconds", "q3_seconds", "gb_per_second", "share_of_copy", "wall_seconds")
_CALL = ("method", "first_call_seconds", "peak_bytes")
_COUNTS = ("launches", "dram", "cache", "requests", "instructions", "blocks", "warps", "spills", "registers")
_MODELLED = ("share", "limit", "trips", "waves", "passes")
_WIDTHS = ("load_widths", "store_widths")


def render(report: Report) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    counted = report.basis == "emulated"
    figures = (*_COUNTS, *_WIDTHS, "faults") if counted else _TIMES + _CALL
    modelled = _MODELLED if report.device != "cpu" else ()
    writer.writerow(
        (*_CASE, "contender", "basis", "status", *figures, *(f"modelled_{key}" for key in modelled), "config", "note")
    )
    for case in report.cases:
        for name, run in case.runs.items():
            basis = "modelled on the emulated card" if counted and name == EAGER else _BASES[report.basis]
            row = [getattr(case, key) for key in _CASE] + [name, basis, run.status]
            if not counted:
                row += _times(case, name) + [getattr(run, key) for key in _CALL]
            else:
                row += [getattr(run.counts, key, None) for key in _COUNTS + _WIDTHS] + [run.faults]
            row += [getattr(run.modelled, key, None) for key in modelled]
            writer.writerow(map(_field, [*row, tuple(kernel.config for kernel in run.kernels), run.note]))
    return text.getvalue()


def _times(case: CaseRecord, name: str) -> list[float | None]:
    timing, wall, rate = case.runs[name].timing, case.runs[name].wall, case.bandwidth(name)
    if timing is None:
        return [None] * len(_TIMES)
    return [timing.median, *timing.quartiles, rate and rate / 1e9, case.share(name), wall.median if wall else None]


def _field(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.5g}"
    if isinstance(value, tuple):
        value = "; ".join(map(str, value))
    if not isinstance(value, str):
        return value
    text = printable(value)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text  # or a spreadsheet would run it
