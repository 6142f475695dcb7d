"""The tables and words of a report that was timed, on a GPU or on the CPU."""

from collections.abc import Callable
from operator import attrgetter

from ...base import units
from ...bench.timing import Timing
from ..compare import TOLERANCE, slower
from ..records import COPY, EAGER, OURS, OURS_DEFAULT, CaseRecord, Report, RunRecord
from .table import BLANK, NAME_COLUMNS, Cell, ReportTable, TableRow, Tone, figure, name_cells
from .view import (
    GROUP_NAMES,
    Headline,
    ReportView,
    by_group,
    correctness,
    geometric_mean,
    leading_group,
    our_failure,
    verdict,
)

_Clock = Callable[[RunRecord], Timing | None]
_DEVICE: _Clock = attrgetter("timing")
_WALL: _Clock = attrgetter("wall")
_WALL_COLUMN = f"wall vs {EAGER}"
_FLOOR = (
    "The floor is the fewest bytes an op must move: its output, plus the 32-byte sectors of its input that it needs. "
    "A chain's floor is taken over the whole chain, while its peers run the ops one by one. Bandwidth is the floor "
    "over the time, so extra traffic lowers it."
)
_CHECK = (
    "Each contender's result is held against the NumPy oracle at the size that is timed. A wrong result gets no figure."
)
_METHOD = {
    "cuda": [
        "Device time is taken by CUDA events around a CUDA graph of many calls, so it leaves out the host. Inputs "
        "hold random data. Inputs and outputs rotate through buffers that exceed the L2 cache, which is also flushed "
        "before each sample. A call that no graph can capture is timed by events around plain launches, and says so.",
        "The ceiling is a plain copy that moves as many bytes as the floor, timed in the same rounds: the faster of "
        "a device-to-device memcpy and an elementwise kernel. An op that mostly reads or mostly writes can pass 100%.",
        "Wall time is per call over back-to-back eager calls, host included. The first call includes compiling or "
        "loading whatever was not yet in the process. Caches on disk are left as they are, so after a tuning sweep "
        "our kernels are only loaded, while a peer may have to compile. Peak memory is what torch's allocator "
        "handed out during one call, output included.",
    ],
    "cpu": [
        "Times are by the wall clock, allocation included, over inputs that hold random data and together exceed the "
        "cache. CPU tensors run torch's strided copies: no Triton kernel ran, and nothing here predicts a GPU.",
        "The ceiling is a plain copy that moves as many bytes as the floor, timed in the same rounds. It writes to "
        "memory that is already mapped, while every contender allocates its output and pays for the page faults, "
        "which at large sizes can take most of its time.",
    ],
}
_ROUNDS = "Rivals take turns, one sample each per round. A time is the median, and its spread the interquartile range."


def view(report: Report) -> ReportView:
    where = "on a GPU" if report.device == "cuda" else "on the CPU"
    return ReportView(
        basis=f"Timed {where}: {report.hardware}.",
        headlines=_headlines(report),
        means=_means(report),
        losses_rule=f"Cases where our result is wrong, or a peer is faster by more than {TOLERANCE:.0%} and the noise."
        + " Losses on the device come first, then those by wall time per call, host included."
        * (report.device == "cuda"),
        losses=_losses(report),
        cases_note="A ratio is the peer's time over ours, so above 1 we are faster. For pad_stack, torch eager is a "
        "loop of F.pad and a stack.",
        cases=_cases(report),
        contenders=_contenders,
        method=[_FLOOR, _ROUNDS, *_METHOD[report.device], _CHECK],
    )


def _against(case: CaseRecord, peer: str, clock: _Clock = _DEVICE) -> Tone:
    ours, theirs = clock(case.ours), clock(case.runs[peer]) if peer in case.runs else None
    if not ours or not theirs:
        return ""
    return "bad" if slower(ours, theirs) else "good" if slower(theirs, ours) else ""


def _rivals(report: Report) -> list[str]:
    return [name for name in (OURS_DEFAULT, *report.peers) if name in report.contenders]


def _headlines(report: Report) -> list[Headline]:
    name, cases = leading_group(report)
    found = []
    if shares := [share for case in cases if (share := case.share(OURS))]:
        detail = f"geometric mean of {len(shares)} {name}; lowest {units.percent(min(shares))}"
        found.append(Headline(units.percent(geometric_mean(shares) or 0), "of a plain copy's bandwidth", detail))
    for peer in report.peers:
        if ratios := [ratio for case in cases if (ratio := case.speedup(OURS, peer))]:
            lost = sum(_against(case, peer) == "bad" for case in cases)
            detail = f"geometric mean of {len(ratios)} {name}; slower in {lost}, lowest {units.times(min(ratios))}"
            found.append(Headline(units.times(geometric_mean(ratios) or 0), f"the speed of {peer}", detail))
    small = by_group(report).get("launch", [])
    if walls := [ratio for case in small if (ratio := case.wall_speedup(OURS, EAGER))]:
        detail = f"geometric mean of {len(walls)} {GROUP_NAMES['launch']}; lowest {units.times(min(walls))}"
        found.append(Headline(units.times(geometric_mean(walls) or 0), f"the speed of {EAGER} by wall time", detail))
    return [*found, correctness(report)]


def _means(report: Report) -> ReportTable:
    table = ReportTable(
        ["geometric means", "cases", "of copy", *(f"vs {name}" for name in _rivals(report)), _WALL_COLUMN]
    )
    for group, cases in by_group(report).items():
        cells = [Cell(GROUP_NAMES[group]), figure(len(cases), str)]
        cells.append(figure(geometric_mean(case.share(OURS) for case in cases), units.percent))
        for peer in _rivals(report):
            ratios = [ratio for case in cases if (ratio := case.speedup(OURS, peer))]
            cell = figure(geometric_mean(ratios), units.times)
            cells.append(Cell(f"{cell.raw} (of {len(ratios)})", cell.value) if 0 < len(ratios) < len(cases) else cell)
        cells.append(figure(geometric_mean(case.wall_speedup(OURS, EAGER) for case in cases), units.times))
        table.rows.append(TableRow(cells))
    return table.without_blank_columns()


def _losses(report: Report) -> ReportTable:
    """Wrong results, then losses on device time, then those on wall time alone; in each, the worst first."""
    broken = [
        TableRow(
            [*name_cells(case), BLANK, Cell("the oracle", tone="bad"), BLANK, BLANK, Cell(our_failure(case))], case
        )
        for case in report.cases
        if case.broken
    ]
    behind = [row for case in report.cases if (row := _loss(case, report.peers, _DEVICE))]
    listed = [row.case for row in behind]
    by_wall = [row for case in report.cases if case not in listed and (row := _loss(case, report.peers, _WALL))]
    for rows in (behind, by_wall):
        rows.sort(key=lambda row: row.cells[len(NAME_COLUMNS)].value or 0)
    columns = [*NAME_COLUMNS, "our speed", "lost to", "our time", "their time", "note"]
    return ReportTable(columns, broken + behind + by_wall).without_blank_columns()


def _loss(case: CaseRecord, peers: list[str], clock: _Clock) -> TableRow | None:
    seconds = {name: timing.median for name, run in case.runs.items() if (timing := clock(run))}
    winners = sorted((peer for peer in peers if _against(case, peer, clock) == "bad"), key=seconds.__getitem__)
    if not winners:
        return None
    best, *others = winners
    notes = ["by wall time"] if clock is _WALL else []
    notes += [f"{units.times(seconds[peer] / seconds[OURS])} the speed of {peer}" for peer in others]
    cells = [figure(seconds[best] / seconds[OURS], units.times, "bad"), Cell(best)]
    cells += [figure(seconds[name], units.seconds) for name in (OURS, best)]
    return TableRow([*name_cells(case), *cells, Cell("; ".join(notes), tone="muted")], case)


def _spread(run: RunRecord) -> Cell:
    return figure(run.timing.spread / run.timing.median if run.timing else None, units.percent, "muted")


def _speed(case: CaseRecord, name: str) -> list[Cell]:
    return [
        figure(case.seconds(name), units.seconds),
        _spread(case.runs[name]),
        figure(case.bandwidth(name), units.gigabytes),
        figure(case.share(name), units.percent),
    ]


def _ratio(case: CaseRecord, name: str) -> Cell:
    run = case.runs.get(name)
    if run and run.status != "ok":
        return verdict(run)
    return figure(case.speedup(OURS, name), units.times, _against(case, name))


def _cases(report: Report) -> ReportTable:
    rivals, on_gpu = _rivals(report), report.device == "cuda"
    columns = [*NAME_COLUMNS, "floor", "time", "spread", "GB/s", "of copy", *(f"vs {name}" for name in rivals)]
    table = ReportTable([*columns, *[_WALL_COLUMN] * on_gpu, "oracle"])
    for case in report.cases:
        cells = [*name_cells(case), figure(case.floor_bytes or None, units.size), *_speed(case, OURS)]
        cells += [_ratio(case, name) for name in rivals]
        cells += [figure(case.wall_speedup(OURS, EAGER), units.times, _against(case, EAGER, _WALL))] * on_gpu
        table.rows.append(TableRow([*cells, verdict(case.ours)], case))
    return table


def _contenders(case: CaseRecord) -> ReportTable:
    columns = ["contender", "oracle", "time", "spread", "GB/s", "of copy", "wall per call", "first call", "peak memory"]
    table = ReportTable([*columns, "note"])
    for name, run in case.runs.items():
        notes = [run.note, "not capturable: timed outside a graph" if run.method == "events" else ""]
        cells = [
            Cell(name),
            BLANK if name == COPY and run.status == "ok" else verdict(run),
            *_speed(case, name),
            figure(run.wall.median if run.wall else None, units.seconds),
            figure(run.first_call_seconds, units.seconds),
            figure(run.peak_bytes, units.size),
            Cell("; ".join(filter(None, notes)), tone="muted"),
        ]
        table.rows.append(TableRow(cells))
    return table
