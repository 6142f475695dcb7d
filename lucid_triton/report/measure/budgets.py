"""What the counts and the modelled speed of an untuned kernel may be, and torch.compile's for comparison."""

import functools
import json
from pathlib import Path
from typing import Any

from ...base.gpus import H100, Gpu
from ...workloads import Workload, builtin
from ..records import Direction, LaunchCounts, ModelledSpeed, RunRecord, breaks

# The share is a least value, and the others are greatest ones.
EACH = {"share": 0.90, "dram": 1.10, "cache": 3.5, "instructions": 64.0, "passes": 20.0}
MEAN = {"share": 0.98, "dram": 1.03, "cache": 1.5, "requests": 2.0, "instructions": 24.0}  # geometric, over `core`
_HARD = {"share": 0.85, "dram": 1.10}
# A GPU whose copy is faster than an H100's leaves a kernel fewer instructions and less waiting for each byte.
_SHARE_IF_FASTER = {"each": 0.85, "mean": 0.97, "hard": 0.80}
_MOST_TRIPS, _FEWEST_WAVES = 4, 2  # with more trips and fewer waves, no other block hides the waiting
_LEAST_DRAM = 0.95


def budget(workload: Workload, direction: Direction, gpu: Gpu = H100) -> dict[str, float]:
    """The limit of each figure. A gradient that reduces may take a second launch."""
    links = workload.chain.links if direction == "backward" else ()
    limits: dict[str, float] = {"launches": 1 + any(link.op in ("tile", "repeat") for link in links)}
    return limits | (_on(gpu, _HARD, "hard") if workload.group == "hard" else _on(gpu, EACH, "each"))


def for_the_mean(gpu: Gpu) -> dict[str, float]:
    return _on(gpu, MEAN, "mean")


def _on(gpu: Gpu, limits: dict[str, float], kind: str) -> dict[str, float]:
    return limits | {"share": _SHARE_IF_FASTER[kind]} if gpu.copy_speed > H100.copy_speed else limits


def faults(workload: Workload, direction: Direction, run: RunRecord, gpu: Gpu = H100) -> list[str]:
    """The figures that break the budget by name, then whatever else a real GPU would punish."""
    assert run.counts
    trips, waves = run.figure("trips") or 0, run.figure("waves") or 0
    limits = budget(workload, direction, gpu)
    checks = {key: breaks(key, run.figure(key), limit) for key, limit in limits.items()} | {
        "not modelled": run.modelled is None,
        "many trips in few waves": trips > _MOST_TRIPS and waves < _FEWEST_WAVES,
        "less traffic than the floor": run.counts.dram < _LEAST_DRAM,
        "spills": bool(run.counts.spills),
    }
    return [name for name, failed in checks.items() if failed]


@functools.cache
def compile_reference() -> dict[Workload, dict[str, RunRecord]]:
    """torch.compile's figures by direction, for the workloads that have them. Their shares are an H100's."""
    data = json.loads(Path(__file__).with_name("compile_counts.json").read_text())

    def run(share: float | None = None, **counts: Any) -> RunRecord:
        return RunRecord(
            "ok", data["source"], counts=LaunchCounts(**counts), modelled=ModelledSpeed(share) if share else None
        )

    return {
        workload: {direction: run(**figures) for direction, figures in data["counts"][workload.name].items()}
        for workload in builtin("core")
        if workload.name in data["counts"]
    }
