"""The tables and words of a report from the emulator, where kernels are counted and modelled, and never timed."""

from functools import partial

from ...base import units
from ..compare import TOLERANCE, higher
from ..records import COMPILE, EAGER, NOT_MODELLED, OURS, OURS_TUNED, PLAIN_ROUTE, CaseRecord, Report, RunRecord, breaks
from .table import BLANK, NAME_COLUMNS, Cell, ReportTable, TableRow, Tone, figure, name_cells
from .view import (
    GROUP_NAMES,
    Headline,
    ReportView,
    by_group,
    correctness,
    failure,
    geometric_mean,
    leading_group,
    limit_cell,
    our_failure,
    verdict,
)

_MODELLED = {"trips": "trips", "waves": "waves", "passes": "passes"}
_COUNTED = {"launches": "launches", "dram": "DRAM", "cache": "cache", "requests": "requests"}
_COUNTED["instructions"] = "instr. per 16 B"
_LABELS = {"share": "of copy, modelled"} | _MODELLED | _COUNTED
_FIGURES = [_LABELS["share"], "limited by", *_MODELLED.values(), *_COUNTED.values(), "registers"]
_MEANS = ("share", *units.COUNT_LABELS)
_VERSUS = f"vs {EAGER}"
_MODEL = (
    "Triton's real compiler and launcher produce sm_90 code, and an emulator runs it on the CPU. The counts are of "
    "what it does. The share of a copy comes from a model of how that machine code would wait for memory on the {gpu}. "
    "The model is within 25% of published timings of large calls on Hopper, so only a GPU can decide a close case."
)
_EAGER = (
    f"{EAGER} runs the ops one by one on the emulated card, and the same model rates the sm_90 code of each kernel "
    "that it launches. Its results are not checked there. A kernel that the model cannot follow is listed as not "
    "modelled, and left out of the means. The ratios leave out the host's time, which decides launch-bound cases."
)
_METHOD = [
    "The floor is the fewest bytes an op must move: its output, plus the 32-byte sectors of its input that it needs. "
    "A chain's floor is taken over the whole chain. For the built-in single-op and hard cases, the input's part is "
    "scaled up from the cut-down size, so a ratio can fall just under 1.",
    "Trips are the waits for DRAM that a block takes in series, and waves the times that the grid fills the card. "
    "Passes are cycles of L1 and shared memory, bank conflicts included, per 512 bytes of the floor; a copy takes 4. "
    "These three belong to the model, and describe a call's largest launch.",
    "DRAM is the distinct sectors read and written, over the floor. Cache is the sectors summed over requests, so "
    "uncoalesced access shows. Requests are warp-wide loads and stores, over those of a copy with 16 bytes per "
    "thread. Instructions are thread-level SASS instructions per 16 bytes of the floor; at full bandwidth an H100 "
    "can issue about 158. Load and store bytes are the access widths per thread.",
    "Each workload runs whole at a cut-down size, from poisoned outputs, where it is held against the NumPy oracle and "
    "DRAM is counted. The other figures come from a sample of blocks at the real size. The kernels are untuned, "
    "except in rows and columns that say otherwise.",
    "A case within budget also has no spills, does not take over 4 trips in under 2 waves, and leaves no pass over "
    "the data to torch. Launch-bound cases are too small for budgets to apply.",
]


def view(report: Report) -> ReportView:
    notes = dict.fromkeys(case.runs[COMPILE].note for case in report.cases if COMPILE in case.runs)
    return ReportView(
        basis=f"Counted and modelled on an {report.hardware}. No kernel was timed.",
        headlines=_headlines(report),
        means=_means(report),
        losses_rule=(
            f"Cases that are wrong or over budget, more than {TOLERANCE:.0%} behind {EAGER} on the modelled share, or "
            f"as far behind {COMPILE}'s reference on that or any count."
        ),
        losses=_losses(report),
        cases_note=f"The ratio is {EAGER}'s modelled time over ours, so above 1 we are faster. DRAM, cache and "
        "requests are multiples of their floors. A high share and low counts are better.",
        cases=_cases(report),
        contenders=_contenders,
        method=[
            _MODEL.format(gpu=report.modelled_gpu),
            *[_EAGER] * (EAGER in report.contenders),
            *_METHOD,
            *(f"The figures of {COMPILE} are {note}." for note in notes),
        ],
    )


def _value(case: CaseRecord, name: str, key: str) -> float | None:
    """A case that tuning left as it was counts as tuned."""
    run = case.in_use if name == OURS_TUNED else case.runs.get(name)
    return run.figure(key) if run else None


def _known(cases: list[CaseRecord], name: str, key: str) -> list[float]:
    return [value for case in cases if (value := _value(case, name, key))]


def _cell(key: str, value: float | None, limit: float | None = None) -> Cell:
    return figure(value, partial(units.count, key), "bad" if breaks(key, value, limit) else "")


def _speedup(case: CaseRecord, name: str = OURS) -> float | None:
    """torch eager's modelled time over ours."""
    ours, theirs = _value(case, name, "share"), _value(case, EAGER, "share")
    return ours / theirs if ours and theirs else None


def _is_slower(ratio: float) -> bool:
    return ratio * (1 + TOLERANCE) < 1


def _speedup_cell(ratio: float | None) -> Cell:
    tone: Tone = "" if not ratio else "bad" if _is_slower(ratio) else "good" if _is_slower(1 / ratio) else ""
    return figure(ratio, units.times, tone)


def _is_not_modelled(run: RunRecord | None) -> bool:
    return run is not None and run.status == "skipped" and run.note.startswith(NOT_MODELLED)


def _eager_cell(case: CaseRecord) -> Cell:
    """torch eager's share, or why it has none."""
    run = case.runs.get(EAGER)
    if run is None or run.modelled:
        return _cell("share", _value(case, EAGER, "share"))
    if _is_not_modelled(run):
        return Cell(NOT_MODELLED, tone="muted")
    return Cell("only views", tone="muted") if run.status == "ok" else verdict(run)


def _against_eager(name: str, cases: list[CaseRecord]) -> list[Headline]:
    if not (ratios := [ratio for case in cases if (ratio := _speedup(case))]):
        return []
    detail = f"geometric mean of {len(ratios)} {name}; slower in {sum(map(_is_slower, ratios))}"
    detail += f", lowest {units.times(min(ratios))}"
    if left_out := sum(_is_not_modelled(case.runs.get(EAGER)) for case in cases):
        detail += f"; torch's kernels for {left_out} more are {NOT_MODELLED}"
    return [Headline(units.times(geometric_mean(ratios) or 0), f"the speed of {EAGER}, modelled", detail)]


def _headlines(report: Report) -> list[Headline]:
    name, cases = leading_group(report)

    def mean(key: str, label: str, of: str = OURS) -> list[Headline]:
        if not (values := _known(cases, of, key)):
            return []
        detail = f"geometric mean of {len(values)} {name}"
        detail += f"; lowest {units.percent(min(values))}" if key == "share" else ""
        if of == OURS and (theirs := _known(cases, COMPILE, key)):
            detail += f"; {COMPILE}'s reference {units.count(key, geometric_mean(theirs) or 0)}"
            detail += f" on {len(theirs)} of them" if len(theirs) < len(values) else ""
        return [Headline(units.count(key, geometric_mean(values) or 0), label, detail)]

    found = _against_eager(name, cases) + mean("share", "of a plain copy's bandwidth, modelled")
    if any(OURS_TUNED in case.runs for case in cases):
        found += mean("share", "of a plain copy's bandwidth when tuned, modelled", OURS_TUNED)
    if budgeted := [case for case in report.cases if case.budget]:
        within = sum(case.ours.status == "ok" and not case.ours.faults for case in budgeted)
        tone: Tone = "" if within == len(budgeted) else "bad"
        found.append(Headline(f"{within} of {len(budgeted)}", "cases within budget", "untuned", tone))
    for key in ("dram", "instructions"):
        found += mean(key, f"{units.COUNT_LABELS[key]}, counted")
    if ratios := [entry.ratio for entry in report.host if entry.route == PLAIN_ROUTE]:
        detail = f"timed on the CPU; the highest of {len(ratios)} warm calls"
        found.append(Headline(units.times(max(ratios)), "the host time of a stock launch", detail))
    return [*found, correctness(report)]


def _means(report: Report) -> ReportTable:
    table = ReportTable(["geometric means", "cases", _VERSUS, *(_LABELS[key] for key in _MEANS)])

    def add(label: str, cases: list[CaseRecord], name: str, limits: dict[str, float]) -> None:
        if count := len(_known(cases, name, "share" if name == EAGER else "dram")):
            ratio = geometric_mean(_speedup(case, name) for case in cases) if name in (OURS, OURS_TUNED) else None
            means = [_cell(key, geometric_mean(_known(cases, name, key)), limits.get(key)) for key in _MEANS]
            table.rows.append(TableRow([Cell(label), figure(count, str), _speedup_cell(ratio), *means]))

    for group, cases in by_group(report).items():
        add(f"{GROUP_NAMES[group]}: ours", cases, OURS, report.mean_budget if group == "ops" else {})
        if any(OURS_TUNED in case.runs for case in cases):
            add(f"{GROUP_NAMES[group]}: {OURS_TUNED}", cases, OURS_TUNED, {})
        add(f"{GROUP_NAMES[group]}: {EAGER}", cases, EAGER, {})
        add(f"{GROUP_NAMES[group]}: {COMPILE}, reference", cases, COMPILE, {})
        if group == "ops":
            limits = [_cell(key, report.mean_budget.get(key)) for key in _MEANS]
            table.rows.append(TableRow([Cell(f"{GROUP_NAMES[group]}: budget for the mean"), BLANK, BLANK, *limits]))
    return table.without_blank_columns()


def _versus(ours: RunRecord, key: str, other: float | None) -> str:
    if key not in _LABELS or (value := ours.figure(key)) is None or other is None:
        return key
    limit = f", limited by {limit_cell(ours).raw}" if key == "share" else ""
    return f"{_LABELS[key]}: {units.count(key, value)} against {units.count(key, other)}{limit}"


def _behind(ours: RunRecord, theirs: RunRecord) -> list[str]:
    keys = (
        [key for key in higher(ours.counts, theirs.counts) if key in _LABELS] if ours.counts and theirs.counts else []
    )
    slower = ours.modelled and theirs.modelled and ours.modelled.share * (1 + TOLERANCE) < theirs.modelled.share
    return ["share", *keys] if slower else keys


def _losses(report: Report) -> ReportTable:
    over, behind = [], []
    for case in report.cases:
        ours, theirs = case.ours, case.runs.get(COMPILE)
        if case.broken:
            over.append(TableRow([*name_cells(case), Cell("the oracle", tone="bad"), Cell(our_failure(case))], case))
        if ours.faults:
            reasons = [_versus(ours, key, case.budget.get(key)) for key in ours.faults]
            over.append(TableRow([*name_cells(case), Cell("the budget", tone="bad"), Cell("; ".join(reasons))], case))
        if (ratio := _speedup(case)) and _is_slower(ratio):
            reason = _versus(ours, "share", _value(case, EAGER, "share"))
            behind.append(TableRow([*name_cells(case), Cell(EAGER), Cell(reason)], case))
        if theirs and (keys := _behind(ours, theirs)):
            reasons = [_versus(ours, key, theirs.figure(key)) for key in keys]
            behind.append(TableRow([*name_cells(case), Cell(COMPILE), Cell("; ".join(reasons))], case))
    return ReportTable([*NAME_COLUMNS, "lost to", "on"], over + behind)


def _figures(run: RunRecord, budget: dict[str, float]) -> list[Cell]:
    share, *others = (_cell(key, run.figure(key), budget.get(key)) for key in (*_LABELS, "registers"))
    return [share, limit_cell(run), *others]


def _standing(case: CaseRecord) -> Cell:
    if case.ours.status != "ok":
        return verdict(case.ours)
    if not case.budget:
        return Cell("no budget", tone="muted")
    return Cell("over", tone="bad") if case.ours.faults else Cell("within", tone="good")


def _cases(report: Report) -> ReportTable:
    present = [name for name in (OURS_TUNED, COMPILE) if name in report.contenders]
    others = [name for name in present if _known(report.cases, name, "share")]
    has_eager = EAGER in report.contenders  # older reports have none
    eager_columns = [_VERSUS, f"{EAGER}, modelled"] * has_eager
    other_columns = [f"{name}, modelled" for name in others]
    table = ReportTable([*NAME_COLUMNS, "floor", *eager_columns, *_FIGURES, *other_columns, "budget"])
    for case in report.cases:
        floor = figure(case.floor_bytes or None, units.size)
        eager = [_speedup_cell(_speedup(case)), _eager_cell(case)] * has_eager
        shares = [_cell("share", _value(case, name, "share")) for name in others]
        cells = [*name_cells(case), floor, *eager, *_figures(case.ours, case.budget), *shares, _standing(case)]
        table.rows.append(TableRow(cells, case))
    return table


def _note(run: RunRecord) -> Cell:
    if _is_not_modelled(run):
        return Cell(run.note, tone="muted")
    if run.status != "ok":
        return Cell(failure(run), tone=verdict(run).tone)
    notes = ["over budget: " + ", ".join(run.faults)] if run.faults else []
    return Cell("; ".join(filter(None, [*notes, run.note])), tone="bad" if run.faults else "muted")


def _contenders(case: CaseRecord) -> ReportTable:
    table = ReportTable(["contender", *_FIGURES, "load bytes", "store bytes", "blocks", "warps", "spills", "note"])
    for name, run in case.runs.items():
        cells = _figures(run, {} if name in (EAGER, COMPILE) else case.budget)
        for widths in (run.counts.load_widths, run.counts.store_widths) if run.counts else ((), ()):
            cells.append(Cell(", ".join(map(str, widths)), max(widths)) if widths else BLANK)
        cells += [figure(run.figure(key), str) for key in ("blocks", "warps", "spills")]
        note = Cell("reference data", tone="muted") if name == COMPILE else _note(run)
        table.rows.append(TableRow([Cell(name), *cells, note]))
    if case.budget:
        share, *others = (_cell(key, case.budget.get(key)) for key in _LABELS)
        limits = [Cell("budget"), share, BLANK, *others]
        table.rows.append(TableRow(limits + [Cell("")] * (len(table.columns) - len(limits))))
    return table
