"""Checks one workload on the emulator, and counts what its kernels do, and models their speed."""

import contextlib
import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch

from ... import emulator
from ...base.gpus import H100, Gpu
from ...bench.timing import Call
from ...checking import Reference, compare, poisoned
from ...codegen import heuristic
from ...configs.lookup import Choice
from ...engine import plans
from ...workloads import Input, Workload, leaves
from ..records import COMPILE, OURS, OURS_TUNED, CaseRecord, Direction, LaunchCounts, RunRecord
from . import budgets, cases, floors, kernels, modelling, probes
from .contenders import untuned

_SAMPLE = 800  # blocks run at the real size
_TABLE_BUILDERS = ("index_counts",)  # later launches take addresses from what these write, so they run whole


class _Pass(NamedTuple):
    call: Call
    launches: list[emulator.Launch]
    results: list[torch.Tensor]

    @property
    def dram_bytes(self) -> float:
        return sum(launch.dram_bytes for launch in self.launches)

    @property
    def scratch_bytes(self) -> float:
        """What earlier launches write for the last one to read."""
        return 2 * sum(launch.stored_bytes for launch in self.launches[:-1])


def count(workload: Workload, gpu: Gpu = H100) -> list[CaseRecord]:
    """A case for each direction. `case.ours` has the untuned kernels' status, counts and budget faults.

    The emulator must be installed, with `LUCID_TRITON_BACKEND=triton`.
    """
    with untuned(), _choosing_for(gpu):
        default = _runs(workload, gpu)
    with emulator.install().idle(), _choosing_for(gpu):
        in_use = {d: kernels.behind(each.call) for d, each in _passes(workload, workload.empty()).items()}
    retuned = [d for d, (_, run) in default.items() if _configs(run.kernels) != _configs(in_use[d])]
    tuned = _runs(workload, gpu) if retuned else {}
    found = []
    for direction, (floor, run) in default.items():
        if direction in retuned:
            runs = {OURS: run, OURS_TUNED: tuned[direction][1]}
        else:
            runs = {OURS: replace(run, kernels=in_use[direction])}  # with the trials of a sweep that kept the default
        if reference := budgets.compile_reference().get(workload, {}).get(direction):
            runs[COMPILE] = reference if gpu == H100 else replace(reference, modelled=None)
        budget = budgets.budget(workload, direction, gpu) if _has_budget(workload) else None
        found.append(cases.make_case(workload, direction, floor, runs, budget))
    return found


def estimate(workload: Workload, blocks: int) -> dict[Direction, RunRecord]:
    """The untuned kernels' figures from this many blocks alone, with no check of the results.

    DRAM comes out too high where blocks share sectors.
    """
    with untuned():
        passes = _passes(workload, workload.empty(), sample=blocks)
    return {
        direction: _measured(passes[direction], passes[direction].dram_bytes / floor.total, floor.total, H100)
        for direction, floor in floors.scaled(workload).items()
    }


def _choosing_for(gpu: Gpu) -> contextlib.AbstractContextManager[None]:
    """Calls on the emulator choose for an H100, and its tuned entries were ranked for one."""
    if gpu == H100:
        return contextlib.nullcontext()
    return plans.choosing(lambda task: Choice(heuristic(task.transfer, gpu), "heuristic"))


def _configs(found: tuple) -> list[tuple[str, str]]:
    return [(kernel.config, kernel.source) for kernel in found]


def _has_budget(workload: Workload) -> bool:
    return cases.group(workload) != "launch"


def _passes(workload: Workload, x: Input, reference: Reference | None = None, sample: int | None = None) -> dict:
    """Runs forward and backward. Without `reference`, the upstream gradient is left uninitialised."""
    record = partial(emulator.install().record, sample, profile=sample is not None, whole=_TABLE_BUILDERS)
    inputs = [tensor.detach().requires_grad_(workload.differentiable) for tensor in leaves(x)]
    forward = partial(workload.call(), inputs if isinstance(x, list) else inputs[0])
    with record() as launches:
        y = forward()
    passes = {"forward": _Pass(forward, launches, leaves(y))}
    if workload.differentiable:
        gradient = reference.upstream_for(y) if reference else workload.empty_upstream(y)
        backward = partial(torch.autograd.grad, y, inputs, gradient, retain_graph=True)
        with record() as launches:
            passes["backward"] = _Pass(backward, launches, list(backward()))
    return passes


def _runs(workload: Workload, gpu: Gpu) -> dict[Direction, tuple[float, RunRecord]]:
    """The floor and the run of each direction: whole and checked at the small size, sampled at the real one."""
    small = workload.reduced()
    reference = Reference(small)
    with poisoned():
        whole = _passes(small, reference.input, reference)
    sampled = _passes(workload, workload.empty(), sample=_SAMPLE)
    scales = workload in budgets.compile_reference() or workload.group in ("layout", "hard")  # as the references do
    small_floors, real_floors = floors.exact(small), (floors.scaled if scales else floors.exact)(workload)
    found = {}
    for direction in cases.directions(workload):
        few, many, floor = whole[direction], sampled[direction], real_floors[direction].total
        expected = leaves(reference.output) if direction == "forward" else reference.gradients
        what = "values" if direction == "forward" else "gradients"
        mismatches = filter(
            None, (compare(*pair, what, small.converts) for pair in zip(few.results, expected, strict=True))
        )
        if mismatch := next(mismatches, None):
            run = RunRecord("wrong", str(mismatch))
        elif not few.launches or not many.launches:
            run = RunRecord("failed", "no Triton kernel was launched")
        else:
            # A sample cannot tell which sectors blocks share, so DRAM is counted at the small size.
            dram = (few.dram_bytes - few.scratch_bytes) / small_floors[direction].total + many.scratch_bytes / floor
            run = _measured(many, dram, floor, gpu)
        with emulator.install().idle():
            run = replace(run, kernels=kernels.behind(many.call))
            if run.counts and _has_budget(workload):
                outside = probes.torch_passes(few.call, math.prod(small.output_shape))
                run = replace(run, faults=(*budgets.faults(workload, direction, run, gpu), *outside))
        found[direction] = floor, run
    return found


def _measured(sampled: _Pass, dram: float, floor: float, gpu: Gpu) -> RunRecord:
    counts = _counts(sampled.launches, dram, floor)
    if reason := next((launch.unprofiled for launch in sampled.launches if launch.unprofiled), None):
        return RunRecord("ok", reason, counts=counts)
    profiles = [launch.profile for launch in sampled.launches if launch.profile]
    return RunRecord("ok", counts=counts, modelled=modelling.speed(profiles, floor, gpu))


def _counts(launches: list[emulator.Launch], dram: float, floor: float) -> LaunchCounts:
    return LaunchCounts(
        launches=len(launches),
        dram=round(dram, 2),
        cache=round(sum(launch.cache_bytes for launch in launches) / floor, 2),
        requests=round(sum(launch.loads + launch.stores for launch in launches) / (floor / 512), 2),
        instructions=round(sum(launch.instructions for launch in launches) / (floor / 16), 1),
        blocks=max(math.prod(launch.grid) for launch in launches),
        warps=max(math.prod(launch.grid) * launch.threads // 32 for launch in launches),
        spills=max(launch.spills for launch in launches),
        registers=max(launch.registers for launch in launches),
        load_widths=tuple(sorted({width for launch in launches for width in launch.load_widths})),
        store_widths=tuple(sorted({width for launch in launches for width in launch.store_widths})),
    )
