"""The tables and words of a report that was timed, on a GPU or on the CPU."""

from .. import units
from ..compare import TOLERANCE, slower
from ..records import COPY, OURS, OURS_DEFAULT, Case, Report, Run
from .table import BLANK, Cell, Row, Table, Tone, figure, name_cells
from .view import GROUP_NAMES, Headline, View, by_group, correctness, failure, geometric_mean, leading_group, verdict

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
        "loading whatever was not yet in the process. Peak memory is what torch's allocator handed out during one "
        "call, output included.",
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


def view(report: Report) -> View:
    where = "on a GPU" if report.device == "cuda" else "on the CPU"
    return View(
        basis=f"Timed {where}: {report.hardware}.",
        headlines=_headlines(report),
        means=_means(report),
        losses_rule=f"Cases where our result is wrong, or a peer is faster by more than {TOLERANCE:.0%} and the noise.",
        losses=_losses(report),
        cases_note="A ratio is the peer's time over ours, so above 1 we are faster.",
        cases=_cases(report),
        contenders=_contenders,
        method=[_FLOOR, _ROUNDS, *_METHOD[report.device], _CHECK],
    )


def _against(case: Case, peer: str) -> Tone:
    ours, theirs = case.ours.timing, case.runs[peer].timing if peer in case.runs else None
    if not ours or not theirs:
        return ""
    return "bad" if slower(ours, theirs) else "good" if slower(theirs, ours) else ""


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
    return [*found, correctness(report)]


def _means(report: Report) -> Table:
    table = Table(["geometric means", "cases", "of copy", *(f"vs {peer}" for peer in report.peers)])
    for group, cases in by_group(report).items():
        cells = [Cell(GROUP_NAMES[group]), figure(len(cases), str)]
        cells.append(figure(geometric_mean(case.share(OURS) for case in cases), units.percent))
        for peer in report.peers:
            ratios = [ratio for case in cases if (ratio := case.speedup(OURS, peer))]
            cell = figure(geometric_mean(ratios), units.times)
            cells.append(Cell(f"{cell.raw} (of {len(ratios)})", cell.value) if 0 < len(ratios) < len(cases) else cell)
        table.rows.append(Row(cells))
    return table


def _losses(report: Report) -> Table:
    ranked = []
    for case in report.cases:
        winners = [peer for peer in report.peers if _against(case, peer) == "bad"]
        if case.ours.status in ("wrong", "failed"):
            cells = [BLANK, Cell("the oracle", tone="bad"), BLANK, BLANK, Cell(failure(case.ours))]
            ranked.append((0.0, Row(name_cells(case) + cells, case)))
        elif winners:
            ratio, peer = min((case.speedup(OURS, peer) or 0, peer) for peer in winners)
            cells = [Cell(peer), *(figure(case.seconds(name), units.seconds) for name in (OURS, peer))]
            ranked.append((ratio, Row([*name_cells(case), figure(ratio, units.times, "bad"), *cells, Cell("")], case)))
    rows = [row for _, row in sorted(ranked, key=lambda entry: entry[0])]
    columns = ["workload", "direction", "our speed", "lost to", "our time", "their time", "note"]
    return Table(columns, rows).without_blank_columns()


def _spread(run: Run) -> Cell:
    return figure(run.timing.spread / run.timing.median if run.timing else None, units.percent, "muted")


def _speed(case: Case, name: str) -> list[Cell]:
    return [
        figure(case.seconds(name), units.seconds),
        _spread(case.runs[name]),
        figure(case.bandwidth(name), units.gigabytes),
        figure(case.share(name), units.percent),
    ]


def _ratio(case: Case, name: str) -> Cell:
    run = case.runs.get(name)
    if run and run.status != "ok":
        return verdict(run)
    return figure(case.speedup(OURS, name), units.times, _against(case, name))


def _cases(report: Report) -> Table:
    rivals = [name for name in (OURS_DEFAULT, *report.peers) if name in report.contenders]
    columns = ["workload", "direction", "floor", "time", "spread", "GB/s", "of copy"]
    table = Table([*columns, *(f"vs {name}" for name in rivals), "oracle"])
    for case in report.cases:
        cells = [*name_cells(case), figure(case.floor_bytes, units.size), *_speed(case, OURS)]
        table.rows.append(Row([*cells, *(_ratio(case, name) for name in rivals), verdict(case.ours)], case))
    return table


def _contenders(case: Case) -> Table:
    columns = ["contender", "oracle", "time", "spread", "GB/s", "of copy", "wall per call", "first call", "peak memory"]
    table = Table([*columns, "note"])
    for name, run in case.runs.items():
        notes = [run.note, "not capturable: timed outside a graph" if run.method == "events" else ""]
        cells = [
            Cell(name),
            BLANK if name == COPY and run.status == "ok" else verdict(run),
            *_speed(case, name),
            figure(run.wall_seconds, units.seconds),
            figure(run.first_call_seconds, units.seconds),
            figure(run.peak_bytes, units.size),
            Cell("; ".join(filter(None, notes)), tone="muted"),
        ]
        table.rows.append(Row(cells))
    return table
