"""One call's time with torch's kernels and with ours: timed on a GPU, or modelled for an H100 from their code."""

import functools
import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from ..bench.timing import race, timer_for
from ..codegen import heuristic
from ..maps.traffic import held_bytes
from ..runner import Device, Incident, Runner, Workers, one_by_one
from ..runtime.faults import one_line
from ..runtime.targets import target_named
from ..torch import running
from ..torch.moves import describe
from ..torch.running import tensors_in
from ..workloads import TensorSpec
from .forms import Form
from .roofline import copying_seconds
from .tally import Tally
from .watching import SeenMove

# Of the distinct calls that are taken, and of the others. Each may cost a compile, or the reading of torch's kernel.
MOST_MODELLED, MOST_TIMED = 128, 200


@dataclass(frozen=True)
class Times:
    """Seconds for one call. `unknown` says why one of them is missing."""

    torch: float | None = None
    ours: float | None = None
    unknown: str = ""

    @property
    def saving(self) -> float | None:
        return None if self.torch is None or self.ours is None else self.torch - self.ours


def traffic(seen: SeenMove) -> float:
    """The bytes that a call must read and write."""
    if seen.plan is not None:
        return sum(seen.plan.task.traffic)
    if seen.move.kind != "copy":
        return 2 * seen.move.nbytes
    source = seen.form.args[seen.form.name.startswith("copy_")]  # it may be a number, be broadcast or be cast
    if not isinstance(source, TensorSpec):
        return seen.move.nbytes
    return seen.move.nbytes + held_bytes(source.shape, source.layout[0], source.torch_dtype.itemsize)


def modelled(tally: Tally) -> dict[SeenMove, Times]:
    """For every call on the GPU. Our side is modelled only for those that are taken."""
    taken, left = tally.weightiest(taken=True), tally.weightiest(taken=False)
    times = dict.fromkeys([*taken, *left], Times(unknown=f"it is not among the {MOST_MODELLED} weightiest calls"))
    if chosen := [*taken[:MOST_MODELLED], *left[:MOST_MODELLED]]:
        times |= _torch_times(chosen, tally.indices)
    rated = [seen for seen in taken if times[seen].torch is not None]
    for seen, ours in zip(rated, _our_times(rated), strict=True):
        times[seen] = replace(ours, torch=times[seen].torch)
    return times


@dataclass(frozen=True)
class _TorchJob:
    """Models torch's kernels for one call. It runs in a worker on the dry card."""

    form: Form
    traffic: float
    indices: Mapping[int, np.ndarray]

    @property
    def name(self) -> str:
        return self.form.name

    def run(self, device: Device) -> Times:
        from ..emulator.card.torch_kernels import NotModelled, model_call

        try:
            args, kwargs = self.form.arguments(device.torch)
            tensors = tensors_in(args, kwargs)
            values = {tensors[at]: torch.from_numpy(held).expand_as(tensors[at]) for at, held in self.indices.items()}
            call = functools.partial(self.form.operator, *args, **kwargs)
            return Times(model_call(call, self.traffic, values=values).seconds)
        except NotModelled as error:
            return Times(unknown=str(error))
        except torch.OutOfMemoryError:
            return Times(unknown="it does not fit on an H100")
        except (RuntimeError, IndexError) as error:  # it ran on another device, and CUDA may lack it
            return Times(unknown=one_line(error))


def _torch_times(
    moves: Sequence[SeenMove], indices: Mapping[SeenMove, Mapping[int, np.ndarray]]
) -> dict[SeenMove, Times]:
    if importlib.util.find_spec("triton") is None:
        return dict.fromkeys(moves, Times(unknown="the model needs Triton, which is not installed"))
    from ..emulator import card

    jobs = (_TorchJob(seen.form, traffic(seen), indices.get(seen, {})) for seen in moves)
    try:
        workers = Workers(environment=card.environment(dry=True) | {"CUDA_VISIBLE_DEVICES": "0"})
        results = [result for _, result in Runner(Device("cuda"), workers=workers).run(one_by_one(jobs))]
    except OSError as error:
        return dict.fromkeys(moves, Times(unknown=f"the emulated card cannot run: {error}"))
    return {
        seen: Times(unknown=str(result)) if isinstance(result, Incident) else result
        for seen, result in zip(moves, results, strict=True)
    }


def _our_times(moves: Sequence[SeenMove]) -> list[Times]:
    if not moves:
        return []
    from ..emulator import latency  # both need Triton
    from ..tuning.screening import screen_each

    tasks = [seen.plan.task for seen in moves if seen.plan]
    screenings = screen_each([(task, heuristic(task.transfer)) for task in tasks], target_named("90"))
    return [
        Times(ours=copying_seconds(traffic(seen) / latency.model(found.profiles, traffic(seen)).share))
        if found.profiles
        else Times(unknown=f"our kernel: {found.error or found.uncounted}")
        for seen, found in zip(moves, screenings, strict=True)
    ]


def timed(tally: Tally, device: torch.device) -> dict[SeenMove, Times]:
    """For the calls that are taken."""
    taken = tally.weightiest(taken=True)
    times = dict.fromkeys(taken, Times(unknown=f"it is not among the {MOST_TIMED} weightiest calls"))
    for seen in taken[:MOST_TIMED]:
        try:
            times[seen] = _race(seen, device)
        except torch.OutOfMemoryError:
            times[seen] = Times(unknown="it does not fit on the GPU")
    return times


def _race(seen: SeenMove, device: torch.device) -> Times:
    operator, nbytes = seen.form.operator, traffic(seen)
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
