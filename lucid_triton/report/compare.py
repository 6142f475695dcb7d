"""What got faster or slower between two reports."""

from dataclasses import dataclass, field
from typing import Literal

from ..base import units
from ..bench.timing import Timing
from .records import OUR_RUNS, CaseRecord, LaunchCounts, Report, RunRecord
from .storage import ReportError

TOLERANCE = 0.05
_FASTER = 1.005  # a modelled share that rises this much is worth any higher count; tuning takes gains from 1%
Verdict = Literal["better", "worse", "same"]
MEASURES = {
    "cuda": "times on a GPU",
    "cpu": "times on the CPU",
    "emulated": "counts and modelled speeds from the emulator",
    "card": "verdicts from the emulated card, where nothing is timed",
}


@dataclass(frozen=True)
class Change:
    case: CaseRecord
    verdict: Verdict
    detail: str


@dataclass
class Comparison:
    changes: list[Change]
    added: list[CaseRecord]
    missing: list[CaseRecord]
    warnings: list[str] = field(default_factory=list)


def slower(this: Timing, than: Timing, tolerance: float = TOLERANCE) -> bool:
    """Slower beyond noise: the medians differ by more than `tolerance`, and the middle halves do not overlap."""
    return this.median > than.median * (1 + tolerance) and this.quartiles[0] > than.quartiles[1]


def higher(this: LaunchCounts, than: LaunchCounts, tolerance: float = TOLERANCE) -> list[str]:
    """The counts that are higher by more than `tolerance`."""
    pairs = {key: (getattr(this, key), getattr(than, key)) for key in ("launches", *units.COUNT_LABELS, "spills")}
    return [key for key, (new, old) in pairs.items() if None not in (new, old) and new > old * (1 + tolerance)]


def compare(old: Report, new: Report, tolerance: float = TOLERANCE) -> Comparison:
    """Hold our runs against each other, with any tuning that each had.

    A skipped case is left out, and one whose call changed is another case.
    """
    if old.basis != new.basis:
        raise ReportError(f"cannot compare {MEASURES[old.basis]} with {MEASURES[new.basis]}")
    before, after = ({c.key: c for c in report.cases if c.ours.status != "skipped"} for report in (old, new))
    if not before.keys() & after.keys():
        hint = "; only one of them is a --quick run" if old.quick != new.quick else ""
        raise ReportError(f"the two reports have no case in common{hint}")
    result = Comparison(
        [
            Change(case, *_judge(_judged(before[key]), _judged(case), tolerance))
            for key, case in after.items()
            if key in before
        ],
        added=[case for key, case in after.items() if key not in before],
        missing=[case for key, case in before.items() if key not in after],
    )
    broken = [case for case in result.added if case.ours.status != "ok"]
    result.changes += [Change(case, "worse", f"new, and {case.ours.status}: {case.ours.note}") for case in broken]
    if old.hardware != new.hardware:
        result.warnings.append(f"the hardware differs: {old.hardware}, then {new.hardware}")
    for name, report in (("old", old), ("new", new)):
        if not report.complete:
            result.warnings.append(f"the {name} run is unfinished")
    return result


def _judged(case: CaseRecord) -> RunRecord:
    """A broken untuned kernel counts, however well the tuned one does."""
    return next((run for name, run in case.runs.items() if name in OUR_RUNS and run.broken), case.in_use)


def _judge(old: RunRecord, new: RunRecord, tolerance: float) -> tuple[Verdict, str]:
    if old.timing and new.timing:
        ratio = new.timing.median / old.timing.median
        detail = f"{units.seconds(old.timing.median)} to {units.seconds(new.timing.median)} ({ratio - 1:+.1%})"
        if slower(new.timing, old.timing, tolerance):
            return "worse", detail
        return "better" if slower(old.timing, new.timing, tolerance) else "same", detail
    if old.counts and new.counts:
        up, down = higher(new.counts, old.counts, tolerance), higher(old.counts, new.counts, tolerance)
        moves = [f"{key} {getattr(old.counts, key)} to {getattr(new.counts, key)}" for key in up + down]
        if old.modelled and new.modelled and (gain := new.modelled.share / old.modelled.share) != 1:
            moves.insert(0, f"modelled share of a copy {old.modelled.share:.1%} to {new.modelled.share:.1%}")
            if max(gain, 1 / gain) > 1 + tolerance:
                return "better" if gain > 1 else "worse", ", ".join(moves)
            if up and gain > _FASTER:
                return "same", ", ".join(moves)
        return "worse" if up else "better" if down else "same", ", ".join(moves)
    detail = f"{old.status} to {new.status}" + (f": {new.note}" if new.note else "")
    return "worse" if new.status != "ok" else "better" if old.status != "ok" else "same", detail
