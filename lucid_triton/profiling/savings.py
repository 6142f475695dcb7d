"""What the kernels save on one call: timed beside torch, or modelled for an H100."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils.flop_counter import flop_registry

from ..base.gpus import H100
from ..bench.timing import race, timer_for
from ..codegen import heuristic
from ..engine.tasks import Task
from ..runtime.targets import target_named
from ..torch import running
from ..torch.moves import describe
from ..torch.running import tensors_in
from ..tuning.watching import SeenMove, tensors_of

COPY_SPEED = H100.copy_speed * 1e9  # bytes a second
SHORTEST = H100.shortest_kernel * 1e-9  # seconds. A small call cannot fill the card, with torch's kernel or ours.
# An assumption. torch's kernels for these moves take one element at a time, so their speed is a rate of elements: half
# of copy speed on elements of this size or more, and less in proportion on smaller ones.
TORCH_SHARE, TORCH_FULL_ITEMSIZE = 0.5, 4
# Assumptions too: what large products reach on an H100's tensor cores, a second, in 16 bits and in TF32.
HALF_FLOPS, FULL_FLOPS = 600e12, 300e12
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
        times[seen] = Times(max(copy / torch_share, SHORTEST), max(copy / shares.get(seen, PLAIN_SHARE), SHORTEST))
    return times


def computing_time(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> float:
    """Modelled seconds of an operator that is not a move: its traffic at copy speed, or its arithmetic if longer."""
    if operator.is_view or "empty" in operator.__name__ or operator.__name__.startswith(("_unsafe_view", "detach")):
        return 0.0
    read, written = tensors_in(args, kwargs), tensors_of(result)
    sizes = [_held(t.shape, t.stride(), t.itemsize) for t in (*read, *written) if t.layout == torch.strided]
    count = flop_registry.get(operator.overloadpacket)
    flops = count(*args, **kwargs, out_val=result) if count else 0
    is_half = any(tensor.itemsize <= 2 for tensor in read)
    return max(sum(sizes) / COPY_SPEED, flops / (HALF_FLOPS if is_half else FULL_FLOPS))


def _held(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> int:
    return itemsize * math.prod(size for size, stride in zip(shape, strides, strict=True) if stride)


def traffic(task: Task) -> int:
    """Bytes read and written. An element that several results repeat is read once."""
    return sum(_held(each.shape, each.strides, each.dtype.itemsize) for each in (*task.sources, *task.results))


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
        rotation = timer.rotation(nbytes / 2, nbytes / 2)
        for _ in range(rotation.sources):
            args, kwargs = seen.form.arguments(device)
            move = describe(operator, args, kwargs, min_bytes=0)
            assert move and move.request
            plan, request = running.new_plan(move.request).plan, move.request
            theirs.append(functools.partial(operator, *args, **kwargs))
            ours.append(functools.partial(running.run, plan, request.sources, request.out))
        timings = race({"torch": timer.prepare(theirs, rotation), "ours": timer.prepare(ours, rotation)}, rounds=7)
    return Times(timings["torch"].median, timings["ours"].median)
