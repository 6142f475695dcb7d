"""What the counts of an untuned kernel may be, and torch.compile's for comparison."""

import functools
import json
from pathlib import Path

from ...workloads import Workload, builtin
from ..records import Counts, Direction, Run

EACH = {"dram": 1.10, "cache": 3.5, "requests": 4.5, "instructions": 48.0}
MEAN = {"dram": 1.03, "cache": 1.5, "requests": 2.0, "instructions": 24.0}  # geometric, over the core workloads
_SUMMING_INSTRUCTIONS = 56.0  # for a gradient that adds several terms
_LEAST_BLOCKS, _LEAST_WARPS = 132, 1000  # to fill an H100
_LEAST_DRAM = 0.95


def budget(workload: Workload, direction: Direction) -> dict[str, float]:
    """The most that each count may be. A gradient that reduces may take a second launch."""
    steps = workload.steps if direction == "backward" else ()
    reduces = any(step.op in ("tile", "repeat") for step in steps)
    folds = any(step.args.get("mode", "constant") not in ("constant", "fill", "strict_bounds") for step in steps)
    return {"launches": 1 + reduces} | EACH | ({"instructions": _SUMMING_INSTRUCTIONS} if reduces or folds else {})


def faults(workload: Workload, direction: Direction, counts: Counts) -> list[str]:
    """The counts over budget by name, then whatever else a real GPU would punish."""
    checks = {key: getattr(counts, key) > limit for key, limit in budget(workload, direction).items()} | {
        "less traffic than the floor": counts.dram < _LEAST_DRAM,
        "does not fill the card": (counts.blocks or 0) < _LEAST_BLOCKS or (counts.warps or 0) < _LEAST_WARPS,
        "spills": bool(counts.spills),
    }
    return [name for name, failed in checks.items() if failed]


@functools.cache
def compile_reference() -> dict[Workload, dict[str, Run]]:
    """torch.compile's counts by direction, for the workloads that have them."""
    data = json.loads(Path(__file__).with_name("compile_counts.json").read_text())
    return {
        workload: {
            direction: Run("ok", data["source"], counts=Counts(**counts))
            for direction, counts in data["counts"][workload.name].items()
        }
        for workload in builtin("core")
        if workload.name in data["counts"]
    }
