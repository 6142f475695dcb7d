"""A model's step with and without `accelerate()`: compared, timed or counted, and its calls recorded."""

import contextlib
import functools
import gc
import importlib.util
import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from .. import workloads
from ..base import schema
from ..base.files import write_atomically
from ..bench.timing import race
from ..profiling.recording import record
from ..report.measure.cases import dense_bytes, one_per_op
from ..runner import Device, report_progress
from ..torch import accelerate
from ..torch.blocks import blocks
from ..torch.defaults import WAITS
from .architectures import MODELS
from .model_step import ModelStep

FOLDER = "models"

_ROUNDS, _STEPS_PER_LAP = 9, 3
_KEPT_CALLS = 3  # of each model: a call costs the sweep and the report about 20 s
_MOST_CALL_BYTES = 512 << 20  # the oracle takes some seconds for each gigabyte
# Of the relative error. Our gradients round once where torch's may round each term, and later layers pass that on.
_TOLERANCE, _GPU_TOLERANCE = 1e-3, 3e-2


@dataclass(frozen=True)
class ModelResult:
    model: str
    description: str = ""
    skipped: str = ""  # why
    failure: str = ""
    error: float = 0.0  # of the output or the gradients against torch's, relative, in the 2-norm
    moves: int = 0  # that ran our kernels, in one step
    calls: int = 0  # distinct ones
    kept: int = 0
    torch_seconds: tuple[float, ...] = ()  # by the wall clock, for each step
    accelerated_seconds: tuple[float, ...] = ()
    launches: int = 0  # counted on the emulator, in one step
    stored_bytes: int = 0


def calls_file(folder: Path, model: str) -> Path:
    return folder / f"{model}.toml"


def results(folder: Path) -> list[ModelResult]:
    files = (folder / f"{model}.json" for model in MODELS)
    return [schema.decode(json.loads(file.read_bytes()), ModelResult) for file in files if file.exists()]


@dataclass(frozen=True)
class TrainingJob:
    """Leaves its result in `folder` too, beside the calls that are worth tuning."""

    name: str  # of the model
    quick: bool
    folder: Path

    def run(self, device: Device) -> ModelResult:
        try:
            full = device.kind == "cuda" and not (self.quick or device.is_emulated_card)
            result = _measure(self.name, device, full, self.folder)
        except torch.OutOfMemoryError:
            result = ModelResult(self.name, skipped="the card has too little memory for it")
        finally:
            gc.collect()
            torch.cuda.empty_cache()  # for the other workers
        write_atomically(self.folder / f"{self.name}.json", json.dumps(schema.encode(result)))
        return result


def _lap(step: ModelStep, context: Callable[[], contextlib.AbstractContextManager[object]]) -> float:
    synchronize = torch.cuda.synchronize if step.on_gpu else int
    with context():
        synchronize()
        start = time.perf_counter()
        for _ in range(_STEPS_PER_LAP):
            step()
        synchronize()
        return (time.perf_counter() - start) / _STEPS_PER_LAP


def _measure(model: str, device: Device, full: bool, folder: Path) -> ModelResult:
    library = MODELS[model].library
    if importlib.util.find_spec(library) is None:
        return ModelResult(model, skipped=f"{library} is not installed")
    step = ModelStep(model, device.torch, full)
    report_progress()
    output, gradients = step.results()
    report_progress()

    accelerated = functools.partial(accelerate, min_bytes=None if full else 0)  # or a tiny model keeps all its moves
    with tempfile.TemporaryDirectory() as scratch:
        with record(file := Path(scratch, "calls.toml")), _counting(device.kind) as launches, accelerated() as taken:
            our_output, our_gradients = step.results()
            gave_up = blocks.failed  # then torch did the work, and would be timed against itself
        calls = workloads.read(file) if file.exists() else []
    report_progress()
    if kept := _worth_tuning(calls):
        workloads.write(calls_file(folder, model), [replace(call, name=f"{model}_{call.name}") for call in kept])

    error = max(_distance([our_output], [output]), _distance(our_gradients, gradients) if gradients else 0.0)
    failure = "a kernel failed, so accelerate() left the step to torch; the log has its warning" * gave_up
    if error > (_GPU_TOLERANCE if step.on_gpu else _TOLERANCE):
        failure = f"the output or the gradients differ from torch's by {error:.2g} of their size"
    result = ModelResult(
        model,
        step.description,
        failure=failure,
        error=error,
        moves=taken.moves.total(),
        calls=len(calls),
        kept=len(kept),
        launches=len(launches),
        stored_bytes=round(sum(launch.stored_bytes for launch in launches)),
    )
    if device.emulates_kernels or failure:
        return result
    laps = {context: functools.partial(_lap, step, context) for context in (contextlib.nullcontext, accelerated)}
    race(laps, 1)  # the optimizer's state, and whatever compiles on a later call
    with accelerated():
        for _ in range(WAITS if full else 0):  # a small call is taken, and compiled, only once it has come back
            step()
            report_progress()
    report_progress()
    plain, ours = race(laps, _ROUNDS).values()
    return replace(result, torch_seconds=plain.samples, accelerated_seconds=ours.samples)


def _worth_tuning(calls: list[workloads.Workload]) -> list[workloads.Workload]:
    """The largest call of each op comes before a second of any."""
    ranked = sorted((call for call in calls if dense_bytes(call) <= _MOST_CALL_BYTES), key=dense_bytes, reverse=True)
    return list(dict.fromkeys([*one_per_op(ranked), *ranked]))[:_KEPT_CALLS]


def _counting(kind: str) -> contextlib.AbstractContextManager[list]:
    if kind != "emulated":
        return contextlib.nullcontext([])
    from .. import emulator  # needs Triton

    return emulator.install().record()


def _distance(found: list[torch.Tensor], expected: list[torch.Tensor]) -> float:
    """Relative, over all the tensors together. Whatever cannot be compared is 1 or more."""
    if [tensor.shape for tensor in found] != [tensor.shape for tensor in expected]:
        return 1.0
    gaps = torch.stack([torch.dist(a.float(), b.float()) for a, b in zip(found, expected, strict=True)])
    sizes = torch.stack([tensor.float().norm() for tensor in expected])
    return float((gaps.norm() / sizes.norm()).nan_to_num(1.0))
