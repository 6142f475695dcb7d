"""Tunes one task, from its search space to the entry for the store."""

import contextlib
import datetime
import math
from collections.abc import Sequence
from dataclasses import replace

import torch

from ..bench.timing import timer_for
from ..codegen import Config, Unsupported, block_shapes, generate, heuristic, search_space
from ..configs.entries import Effort, Entry, Winner
from ..configs.keys import key_of
from ..configs.lookup import Target
from ..engine.tasks import Task
from . import workers
from .search import BATCH, search, trials_for
from .trials import KernelBench, Rival

_SHORT_TRIALS = 16  # of any search but a full one
_QUICK_EMULATED_TRIALS = 3
_MOST_EMULATED = 1 << 24  # elements in and out of a check


def tune(
    name: str,
    task: Task,
    device: torch.device,
    target: Target,
    effort: Effort,
    small: Task | None = None,
    hints: Sequence[Config] = (),
    rival: Rival | None = None,
    deadline: float = math.inf,
) -> Entry:
    """Raises `SearchError` or `DeviceLost`, or runs out of memory. The emulator checks outputs on `small`, if given."""
    transfer = task.transfer
    checked = _emulable(task, small) if target.emulated else task
    space = [
        config
        for config in search_space(transfer)
        if not (config.exact and effort == "first use")  # only a sweep may compile sizes in
        and not (config.cache != "default" and target.emulated)  # the model cannot see cache hints
        and (checked is task or _runs(checked, config))
    ]
    default, *shapes = block_shapes(transfer)
    shapes.sort(key=lambda config: config.strategy == "gather")  # the last resort
    switched = replace(default, exact=True), replace(default, cache="stream")  # a budget may allow only one batch
    seeds = [config for config in dict.fromkeys([default, *hints, *switched, *shapes]) if config in space]
    short = _QUICK_EMULATED_TRIALS if effort == "quick" and target.emulated else _SHORT_TRIALS
    trials = trials_for(space) if effort == "full" else short
    with contextlib.nullcontext() if target.emulated else timer_for(device) as timer:
        bench = KernelBench(task, checked, device, timer, rival)
        result = search(bench, space, seeds, trials, max(BATCH, workers.count()), deadline)
    return Entry(
        name=name,
        gpu=target.gpu,
        triton=target.triton,
        basis="estimated" if target.emulated else "measured",
        effort="partial" if effort == "full" and not result.finished else effort,
        date=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        structure=transfer.describe(),
        sizes=transfer.sizes,
        transfer=key_of(transfer),
        default=default,
        best=Winner.of(result.best, transfer),
        general=Winner.of(result.general, transfer),
        torch_seconds=result.rival_seconds,
        trials=result.trials,
    )


def _emulable(task: Task, small: Task | None) -> Task:
    chosen = small if small and not small.empty and _runs(small, heuristic(task.transfer)) else task
    if (elements := sum(math.prod(each.shape) for each in (*chosen.sources, *chosen.results))) > _MOST_EMULATED:
        raise MemoryError(f"the emulator would have to check {elements:,} elements; give the case a `small` shape")
    return chosen


def _runs(task: Task, config: Config) -> bool:
    try:
        generate(task.transfer, config)
    except Unsupported:
        return False
    return True
