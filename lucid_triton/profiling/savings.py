"""What the kernels save on one call: timed beside torch, or modelled for an H100."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ..base import h100
from ..bench.timing import race, timer_for
from ..codegen import heuristic
from ..engine.tasks import Task
from ..runtime.targets import target_named
from ..torch import running
from ..torch.moves import describe
from ..tuning.watching import SeenMove

COPY_SPEED = h100.COPY_SPEED * 1e9  # bytes a second
# An assumption. torch's kernels for these moves take one element at a time, so their speed is a rate of elements: half
# of copy speed on elements of this size or more, and less in proportion on smaller ones.
TORCH_SHARE, TORCH_FULL_ITEMSIZE = 0.5, 4
PLAIN_SHARE = 0.9  # of a kernel whose code the latency model has not read
MOST_MODELLED, MOST_TIMED = 32, 200  # distinct calls; modelling compiles a kernel, and timing runs one too


class Times(NamedTuple):
    """Seconds for one call."""

    torch: float
    ours: float

    @property
    def saving(self) -> float:
        return self.torch - self.ours


def modelled(moves: Sequence[SeenMove], reads_code: bool) -> dict[SeenMove, Times]:
    """For moves that are taken, the weightiest first. `reads_code` needs Triton."""
    tasks = {seen: seen.plan.task for seen in moves if seen.plan}
    first = list(tasks)[: MOST_MODELLED * reads_code]
    shares = dict(zip(first, _shares([tasks[seen] for seen in first]), strict=True))
    times = {}
    for seen, task in tasks.items():
        copy, itemsize = traffic(task) / COPY_SPEED, max(each.dtype.itemsize for each in (*task.sources, *task.results))
        torch_share = TORCH_SHARE * min(1, itemsize / TORCH_FULL_ITEMSIZE)
        times[seen] = Times(copy / torch_share, copy / shares.get(seen, PLAIN_SHARE))
    return times


def traffic(task: Task) -> int:
    """Bytes read and written. An element that several results repeat is read once."""
    written = sum(math.prod(each.shape) * each.dtype.itemsize for each in task.results)
    elements = sum(math.prod(n for n, step in zip(s.shape, s.strides, strict=True) if step) for s in task.sources)
    return written + elements * task.sources[0].dtype.itemsize


def _shares(tasks: Sequence[Task]) -> list[float]:
    if not tasks:
        return []
    from ..tuning.screening import screen_each  # needs Triton

    found = screen_each([(task, heuristic(task.transfer)) for task in tasks], target_named("90"))
    return [1 / each.estimate if each.estimate else PLAIN_SHARE for each in found]


def timed(moves: Sequence[SeenMove], device: torch.device) -> dict[SeenMove, Times]:
    """For moves that are taken, the weightiest first. One whose buffers do not fit is left out."""
    times = {}
    for seen in moves[:MOST_TIMED]:
        try:
            times[seen] = _race(seen, device)
        except torch.OutOfMemoryError:
            continue
    return times


def _race(seen: SeenMove, device: torch.device) -> Times:
    assert seen.plan
    operator, nbytes = seen.form.operator, traffic(seen.plan.task)
    theirs, ours = [], []
    with timer_for(device) as timer, torch.no_grad():
        for _ in range(timer.copies(nbytes)):
            args, kwargs = seen.form.arguments(device)
            move = describe(operator, args, kwargs, min_bytes=0)
            assert move and move.request
            plan, request = running.new_plan(move.request).plan, move.request
            theirs.append(functools.partial(operator, *args, **kwargs))
            ours.append(functools.partial(running.run, plan, request.sources, request.out))
        timings = race({"torch": timer.prepare(theirs, nbytes), "ours": timer.prepare(ours, nbytes)}, rounds=7)
    return Times(timings["torch"].median, timings["ours"].median)
