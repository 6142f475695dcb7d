"""Tunes one task, from its search space to the entry for the store."""

import contextlib
import datetime
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from ..bench.timing import race, timer_for
from ..codegen import Config, Unsupported, block_shapes, generate, search_space
from ..configs import lookup
from ..configs.entries import Effort, Entry, Winner, has_no_clock
from ..configs.keys import key_of
from ..configs.lookup import Target
from ..engine.tasks import Task
from . import compilers
from .search import BATCH, Bench, search, trials_for
from .trials import KernelBench, Rival

MakeBench = Callable[..., Bench]  # takes what `KernelBench` does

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
    rival: Callable[[bool], Rival | None] = lambda on_small: None,
    deadline: float = math.inf,
    clock: Callable[[], float] = time.monotonic,
    make_bench: MakeBench = KernelBench,
) -> Entry:
    """Raises `SearchError` or `DeviceLost`, or runs out of memory.

    The emulator checks outputs on `small`, if it can. `rival` gives torch's own op, for `small` or for the task.
    """
    transfer, estimated = task.transfer, has_no_clock(target.gpu)
    default = lookup.choose_for(transfer, target, tables=False).config
    checked = _emulable(task, small, default) if estimated else task
    space = [
        config
        for config in dict.fromkeys([default, *search_space(transfer, target.model)])
        if not (config.exact and effort == "first use")  # only a sweep may compile sizes in
        and not (config.cache != "default" and estimated)  # the model cannot see cache hints
        and (checked is task or _runs(checked, config))
    ]
    shapes = sorted(
        block_shapes(transfer, target.model), key=lambda config: config.strategy == "gather"
    )  # the last resort
    switched = replace(default, exact=True), replace(default, cache="stream")  # a budget may allow only one batch
    seeds = [config for config in dict.fromkeys([default, *hints, *switched, *shapes]) if config in space]
    short = _QUICK_EMULATED_TRIALS if effort == "quick" and estimated else _SHORT_TRIALS
    trials = trials_for(space) if effort == "full" else short
    has_timer = device.type == "cuda" or not estimated
    with timer_for(device, graphs=effort != "first use") if has_timer else contextlib.nullcontext() as timer:
        bench = make_bench(task, checked, device, timer, not estimated, rival(checked is not task))
        result = search(bench, space, seeds, trials, max(BATCH, compilers.count()), deadline, clock)
        if estimated and timer:  # the emulated card: its clock means nothing, but the way to a time is still tested
            race({"ours": bench.lap(result.best), **({"torch": lap} if (lap := bench.rival()) else {})}, rounds=1)
    return Entry(
        name=name,
        gpu=target.gpu,
        triton=target.triton,
        basis="estimated" if estimated else "measured",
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


def _emulable(task: Task, small: Task | None, default: Config) -> Task:
    chosen = small if small and not small.empty and _runs(small, default) else task
    if (elements := sum(math.prod(each.shape) for each in (*chosen.sources, *chosen.results))) > _MOST_EMULATED:
        raise MemoryError(f"the emulator would have to check {elements:,} elements; give the case a `small` shape")
    return chosen


def _runs(task: Task, config: Config) -> bool:
    try:
        generate(task.transfer, config)
    except Unsupported:
        return False
    return True
