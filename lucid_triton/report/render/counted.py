"""The tables and words of a report from the emulator, where kernels are counted and never timed."""

from functools import partial

from ...base import units
from ..compare import TOLERANCE, higher
from ..records import COMPILE, OURS, PLAIN_ROUTE, Case, Counts, Report, Run
from .table import BLANK, NAME_COLUMNS, Cell, Row, Table, Tone, figure, name_cells
from .view import GROUP_NAMES, Headline, View, by_group, correctness, failure, geometric_mean, leading_group, verdict

_COLUMNS = {"launches": "launches", "dram": "DRAM", "cache": "cache", "requests": "requests"}
_COLUMNS["instructions"] = "instr. per 16 B"
_DETAILS = ["registers", "load bytes", "store bytes"]
_METHOD = [
    "Triton's real compiler and launcher produce sm_90 code, and an emulator runs its PTX on the CPU. Counts are not "
    "times: they miss cache eviction, latency, bank conflicts and barriers. They show what holds a copy kernel back, "
    "and only a GPU can say by how much.",
    "The floor is the fewest bytes an op must move: its output, plus the 32-byte sectors of its input that it needs. "
    "A chain's floor is taken over the whole chain. Where there are reference counts, the input's part is scaled up "
    "from the cut-down size, as theirs was, so a ratio can fall just under 1.",
    "DRAM is the distinct sectors read and written, over the floor. Cache is the sectors summed over requests, so "
    "uncoalesced access shows. Requests are warp-wide loads and stores, over those of a copy with 16 bytes per "
    "thread. Instructions are thread-level SASS instructions per 16 bytes of the floor; at full bandwidth an H100 "
    "can issue about 158. Load and store bytes are the access widths per thread.",
    "Each workload runs whole at a cut-down size, from poisoned outputs, where it is held against the NumPy oracle and "
    "DRAM is counted. The other counts come from a sample of blocks at the real size. The kernels are untuned.",
    "A case within budget also has no spills, launches enough blocks and warps to fill 132 SMs, and leaves no pass "
    "over the data to torch. Launch-bound cases are too small for budgets to apply.",
]


def view(report: Report) -> View:
    notes = dict.fromkeys(case.runs[COMPILE].note for case in report.cases if _counts(case, COMPILE))
    return View(
        basis=f"Counted on an {report.hardware}. No kernel was timed: these are counts, not speeds.",
        headlines=_headlines(report),
        means=_means(report),
        losses_rule=(
            f"Cases that are wrong, over budget, or more than {TOLERANCE:.0%} above {COMPILE}'s reference on any count."
        ),
        losses=_losses(report),
        cases_note="DRAM, cache and requests are multiples of their floors. Lower is better throughout.",
        cases=_cases(report),
        contenders=_contenders,
        method=_METHOD + [f"The counts of {COMPILE} are {note}." for note in notes],
    )


def _counts(case: Case, name: str) -> Counts | None:
    return case.runs[name].counts if name in case.runs else None


def _mean(cases: list[Case], name: str, key: str) -> float | None:
    return geometric_mean(getattr(_counts(case, name), key, None) for case in cases)


def _count(key: str, value: float | None, limit: float | None = None) -> Cell:
    over = value is not None and limit is not None and round(value, 2) > limit
    return figure(value, partial(units.count, key), "bad" if over else "")


def _headlines(report: Report) -> list[Headline]:
    name, cases = leading_group(report)
    found = []
    if budgeted := [case for case in report.cases if case.budget]:
        within = sum(case.ours.status == "ok" and not case.ours.faults for case in budgeted)
        tone: Tone = "" if within == len(budgeted) else "bad"
        found.append(Headline(f"{within} of {len(budgeted)}", "cases within budget", "counted, untuned", tone))
    for key, label in units.COUNT_LABELS.items():
        ours, theirs = _mean(cases, OURS, key), _mean(cases, COMPILE, key)
        if ours:
            detail = f"geometric mean of {len(cases)} {name}"
            detail += f"; {COMPILE}'s reference {units.count(key, theirs)}" if theirs else ""
            found.append(Headline(units.count(key, ours), label, detail))
    if ratios := [entry.ratio for entry in report.host if entry.route == PLAIN_ROUTE]:
        detail = f"timed on the CPU; the highest of {len(ratios)} warm calls"
        found.append(Headline(units.times(max(ratios)), "the host time of a stock launch", detail))
    return [*found, correctness(report)]


def _means(report: Report) -> Table:
    table = Table(["geometric means", "cases", *(_COLUMNS[key] for key in units.COUNT_LABELS)])

    def add(label: str, cases: list[Case], name: str, limits: dict[str, float]) -> None:
        if counted := [case for case in cases if _counts(case, name)]:
            means = [_count(key, _mean(counted, name, key), limits.get(key)) for key in units.COUNT_LABELS]
            table.rows.append(Row([Cell(label), figure(len(counted), str), *means]))

    for group, cases in by_group(report).items():
        add(f"{GROUP_NAMES[group]}: ours", cases, OURS, report.mean_budget if group == "ops" else {})
        add(f"{GROUP_NAMES[group]}: {COMPILE}, reference", cases, COMPILE, {})
        if group == "ops":
            limits = [_count(key, report.mean_budget.get(key)) for key in units.COUNT_LABELS]
            table.rows.append(Row([Cell(f"{GROUP_NAMES[group]}: budget for the mean"), BLANK, *limits]))
    return table


def _versus(ours: Counts, key: str, other: float) -> str:
    return f"{_COLUMNS[key]}: {units.count(key, getattr(ours, key))} against {units.count(key, other)}"


def _losses(report: Report) -> Table:
    over, behind = [], []
    for case in report.cases:
        ours, theirs = case.ours.counts, _counts(case, COMPILE)
        if case.ours.status in ("wrong", "failed"):
            over.append(Row([*name_cells(case), Cell("the oracle", tone="bad"), Cell(failure(case.ours))], case))
        if ours and case.ours.faults:
            reasons = [_versus(ours, key, case.budget[key]) if key in case.budget else key for key in case.ours.faults]
            over.append(Row([*name_cells(case), Cell("the budget", tone="bad"), Cell("; ".join(reasons))], case))
        if ours and theirs and (keys := [key for key in higher(ours, theirs) if key in _COLUMNS]):
            reasons = [_versus(ours, key, getattr(theirs, key)) for key in keys]
            behind.append(Row([*name_cells(case), Cell(COMPILE), Cell("; ".join(reasons))], case))
    return Table([*NAME_COLUMNS, "lost to", "on"], over + behind)


def _figures(counts: Counts | None, budget: dict[str, float]) -> list[Cell]:
    cells = [_count(key, getattr(counts, key, None), budget.get(key)) for key in _COLUMNS]
    cells.append(figure(counts.registers if counts else None, str))
    for widths in (counts.load_widths, counts.store_widths) if counts else ((), ()):
        cells.append(Cell(", ".join(map(str, widths)), max(widths)) if widths else BLANK)
    return cells


def _standing(case: Case) -> Cell:
    if case.ours.status != "ok":
        return verdict(case.ours)
    if not case.budget:
        return Cell("no budget", tone="muted")
    return Cell("over", tone="bad") if case.ours.faults else Cell("within", tone="good")


def _cases(report: Report) -> Table:
    table = Table([*NAME_COLUMNS, "floor", *_COLUMNS.values(), f"{COMPILE} instr.", *_DETAILS, "budget"])
    for case in report.cases:
        cells = _figures(case.ours.counts, case.budget)
        cells.insert(len(_COLUMNS), _count("instructions", getattr(_counts(case, COMPILE), "instructions", None)))
        floor = figure(case.floor_bytes or None, units.size)
        table.rows.append(Row([*name_cells(case), floor, *cells, _standing(case)], case))
    return table


def _note(run: Run) -> Cell:
    if run.status != "ok":
        return Cell(failure(run), tone="bad")
    return Cell("over budget: " + ", ".join(run.faults), tone="bad") if run.faults else Cell(run.note, tone="muted")


def _contenders(case: Case) -> Table:
    table = Table(["contender", *_COLUMNS.values(), *_DETAILS, "blocks", "warps", "spills", "note"])
    for name, run in case.runs.items():
        size = [figure(getattr(run.counts, key, None), str) for key in ("blocks", "warps", "spills")]
        cells = _figures(run.counts, {} if name == COMPILE else case.budget)
        note = Cell("reference data", tone="muted") if name == COMPILE else _note(run)
        table.rows.append(Row([Cell(name), *cells, *size, note]))
    if case.budget:
        limits = [Cell("budget"), *(_count(key, case.budget.get(key)) for key in _COLUMNS)]
        table.rows.append(Row(limits + [Cell("")] * (len(table.columns) - len(limits))))
    return table
