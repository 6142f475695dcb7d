"""The parts that timed and counted reports share."""

from ...base import units
from ...bench.timing import Timing
from ..records import KernelRecord, Report
from . import checked, counted, timed
from .table import NAME_COLUMNS, Cell, ReportTable, TableRow, figure, name_cells
from .view import ReportView

HOST_NOTE = (
    "Timed on the CPU, with the emulator idle so that launches return at once. This is the host's share of a "
    "call on a small tensor, allocation included, beside torch.empty plus a stock Triton launch in the same rounds. "
    "A call is warm unless its row says that the shape is new. "
    "It holds no kernel time, and a real driver adds its own cost to both. With autograd, a call also records its "
    "backward pass; the last row shows what that adds to the stock launch in a torch.autograd.Function."
)
_NOISY_SPREAD = _NOISY_SHARE = 0.2  # a run is noisy when this share of its times have this spread
_TITLES = {"cuda": "GPU", "cpu": "CPU", "card": "emulated card, not timed"}


def view(report: Report) -> ReportView:
    if report.basis == "card":
        return checked.view(report)
    return timed.view(report) if report.timed else counted.view(report)


def title(report: Report) -> str:
    where = f"emulated {report.modelled_gpu}" if report.basis == "emulated" else _TITLES[report.basis]
    return f"lucid_triton performance: {where}"


def caveats(report: Report) -> list[str]:
    found = ["This is a --quick run, over fewer or smaller cases."] if report.quick else []
    if not report.complete:
        found.append("This run is unfinished. The same command resumes it.")
    timings = [timing for case in report.cases for run in case.runs.values() if (timing := run.timing)]
    timings += [Timing(entry.samples) for entry in report.host]
    noisy = sum(timing.spread > _NOISY_SPREAD * timing.median for timing in timings)
    if noisy > _NOISY_SHARE * len(timings):
        count = f"{noisy} of {len(timings)} {'times' if report.timed else 'host times'}"
        found.append(f"{count} have a spread of over {_NOISY_SPREAD:.0%}. Other work may have disturbed this run.")
    origins = {kernel.origin for case in report.cases for kernel in case.ours.kernels}
    if report.basis == "cuda" and origins == {"heuristic"}:
        found.append("No case had a tuned entry, so ours ran untuned. Run lucid-triton tune first to see both.")
    return found


def every_contender(report: Report, view: ReportView) -> ReportTable:
    """The contenders of all the cases in one table."""
    tables = [(case, view.contenders(case)) for case in report.cases]
    rows = [TableRow([*name_cells(case), *row.cells]) for case, table in tables for row in table.rows]
    return ReportTable(NAME_COLUMNS + (tables[0][1].columns if tables else []), rows).without_blank_columns()


def host_time(report: Report) -> ReportTable:
    table = ReportTable(["op", "called", "host time", "spread", "stock launch", "ratio"])
    for entry in report.host:
        ours, stock = Timing(entry.samples), Timing(entry.stock_samples)
        cells = [
            Cell(entry.op),
            Cell(entry.route),
            figure(ours.median, units.seconds),
            figure(ours.spread / ours.median, units.percent, "muted"),
            figure(stock.median, units.seconds),
            figure(entry.ratio, units.times),
        ]
        table.rows.append(TableRow(cells))
    return table


def environment(report: Report) -> ReportTable:
    facts = {"hardware": report.hardware, "started": report.started} | report.environment | report.conditions
    return ReportTable(["what", "value"], [TableRow([Cell(key), Cell(value)]) for key, value in facts.items()])


def trials(kernel: KernelRecord) -> ReportTable:
    timed_trials = any(trial.seconds for trial in kernel.trials)
    table = ReportTable(["config", "time" if timed_trials else "modelled time over a copy's", "outcome"])
    for trial in kernel.trials:
        cost = figure(trial.seconds, units.seconds) if timed_trials else figure(trial.estimate, units.number)
        table.rows.append(TableRow([Cell(trial.config, code=True), cost, Cell(trial.outcome)]))
    return table
