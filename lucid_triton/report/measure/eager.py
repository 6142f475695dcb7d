"""torch eager beside our counted kernels: its own kernels are modelled in a worker process on the dry card."""

import contextlib
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch

from ...base.gpus import Gpu
from ...bench import idioms
from ...emulator import card
from ...emulator.card.torch_kernels import NotModelled, model_call
from ...runner import Device, Incident, Runner, Workers
from ...workloads import Workload, leaves
from ..records import EAGER, NOT_MODELLED, CaseRecord, Direction, ModelledSpeed, RunRecord
from . import cases

AddEager = Callable[[Workload, list[CaseRecord]], list[CaseRecord]]


@dataclass(frozen=True)
class EagerJob:
    """Gives torch eager's run in each direction that has a floor."""

    workload: Workload
    floors: dict[Direction, int]
    gpu: Gpu

    @property
    def name(self) -> str:
        return self.workload.name

    def run(self, device: Device) -> dict[Direction, RunRecord]:
        return {direction: self._run(direction, device.torch) for direction in self.floors}

    def _run(self, direction: Direction, device: torch.device) -> RunRecord:
        try:
            found = model_call(self._call(direction, device), self.floors[direction], self.gpu)
        except idioms.NoEquivalent as error:
            return RunRecord("unsupported", str(error))
        except NotModelled as error:
            return _not_modelled(str(error))
        except Exception as error:
            return cases.failed(error)
        if not found.kernels:
            return RunRecord("ok", "it gives only views, so there is nothing to model")
        launches = f"{len(found.kernels)} launches" if len(found.kernels) > 1 else "1 launch"
        note = f"{launches}: {', '.join(dict.fromkeys(found.kernels))}"
        return RunRecord("ok", note, modelled=ModelledSpeed(float(f"{found.share:.4g}"), found.limit))

    def _call(self, direction: Direction, device: torch.device) -> Callable[[], object]:
        function, x = idioms.torch_function(self.workload, device), self.workload.empty(device)
        if direction == "forward":
            return partial(function, x)
        inputs = [tensor.detach().requires_grad_() for tensor in leaves(x)]
        y = function(inputs if isinstance(x, list) else inputs[0])
        return partial(torch.autograd.grad, y, inputs, self.workload.empty_upstream(y))


@contextlib.contextmanager
def beside(gpu: Gpu) -> Iterator[AddEager]:
    """Gives a function that adds torch eager to a workload's cases. One worker serves all its calls."""
    waiting: list[EagerJob] = []
    with contextlib.closing(_results(waiting.pop)) as results:

        def add(workload: Workload, found: list[CaseRecord]) -> list[CaseRecord]:
            if not (floors := {case.direction: case.floor_bytes for case in found if case.floor_bytes}):
                return found
            waiting.append(EagerJob(workload, floors, gpu))
            result = next(results)
            runs = dict.fromkeys(floors, _not_modelled(result)) if isinstance(result, str) else result
            return [
                replace(case, runs=case.runs | {EAGER: runs[case.direction]}) if case.direction in runs else case
                for case in found
            ]

        yield add


def _results(next_job: Callable[[], EagerJob]) -> Generator[dict[Direction, RunRecord] | str, None, None]:
    """Each job's result, or why it has none. The runner asks for a job only when its result is asked for."""
    try:
        workers = Workers(environment=card.environment(dry=True) | {"CUDA_VISIBLE_DEVICES": "0"})
        for _, result in Runner(Device("cuda"), workers=workers).run(next_job):
            yield str(result) if isinstance(result, Incident) else result
    except OSError as error:
        while True:
            yield f"the emulated card cannot run: {error}"


def _not_modelled(reason: str) -> RunRecord:
    return RunRecord("skipped", f"{NOT_MODELLED}: {reason}")
