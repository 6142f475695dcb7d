"""The parts that timed and counted reports share."""

from ...tuning.timing import Timing
from .. import units
from ..records import Kernel, Report
from . import counted, timed
from .table import Cell, Row, Table, figure
from .view import View

HOST_NOTE = (
    "Timed on the CPU, with the emulator idle so that launches return at once. This is the host's share of a warm "
    "call on a small tensor, allocation included, beside torch.empty plus a stock Triton launch in the same rounds. "
    "It holds no kernel time, and a real driver adds its own cost to both."
)
_TITLES = {"cuda": "GPU", "cpu": "CPU", "emulated": "emulated H100"}


def view(report: Report) -> View:
    return timed.view(report) if report.timed else counted.view(report)


def title(report: Report) -> str:
    return f"lucid_triton performance: {_TITLES[report.device]}"


def caveats(report: Report) -> list[str]:
    found = ["This is a --quick run, over fewer or smaller cases."] if report.quick else []
    return found + ([] if report.complete else ["This run is unfinished. The same command resumes it."])


def host_time(report: Report) -> Table:
    table = Table(["op", "called", "host time", "spread", "stock launch", "ratio"])
    for entry in report.host:
        ours, stock = Timing(entry.samples), Timing(entry.stock_samples)
        cells = [
            Cell(entry.op, code=True),
            Cell(entry.route),
            figure(ours.median, units.seconds),
            figure(ours.spread / ours.median, units.percent, "muted"),
            figure(stock.median, units.seconds),
            figure(entry.ratio, units.times),
        ]
        table.rows.append(Row(cells))
    return table


def environment(report: Report) -> Table:
    facts = {"hardware": report.hardware, "started": report.started} | report.environment | report.conditions
    return Table(["what", "value"], [Row([Cell(key), Cell(value)]) for key, value in facts.items()])


def trials(kernel: Kernel) -> Table:
    timed_trials = any(trial.seconds for trial in kernel.trials)
    table = Table(["config", "time" if timed_trials else "estimated cost (not a time)", "outcome"])
    for trial in kernel.trials:
        cost = figure(trial.seconds, units.seconds) if timed_trials else figure(trial.estimate, units.number)
        table.rows.append(Row([Cell(trial.config, code=True), cost, Cell(trial.outcome)]))
    return table
