"""Checks and times one workload, on a GPU or on the CPU.

On the emulated card it takes the same way, for one round, and keeps no time.
"""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ...base import card
from ...base.caches import cached
from ...bench import sharing
from ...bench.idioms import Function, NoEquivalent
from ...bench.timing import Call, Lap, Rotation, Timer, race, timer_for
from ...checking import Reference, compare
from ...codegen import Config
from ...engine import plans
from ...engine.tasks import Task
from ...runtime.faults import DeviceLost, context_error
from ...workloads import Input, Workload, leaves
from ...workloads.tensors import Output, duplicate, for_each, randomize
from ..records import COPY, CaseRecord, Direction, RunRecord
from . import cases, floors, kernels, probes
from .contenders import Contender, contenders

_ROUNDS, _FEWEST_ROUNDS = 15, 5
_RACE_SECONDS = 1.0  # rivals slower than this allows get fewer rounds
_TOO_SLOW_SECONDS = 5.0  # on the CPU, a peer's call this long is not repeated


def measure(
    workload: Workload, device: torch.device, absent: Callable[[Contender], RunRecord | None], model: bool = False
) -> list[CaseRecord]:
    """The forward case, and the backward one where there is one. `absent` says why a contender sits out, if it does.

    With `model`, our kernels are modelled too, once all timing is over.
    """
    with timer_for(device) as timer:
        bench = _Bench(workload, device, timer, absent)
        found = {direction: bench.case(direction) for direction in cases.directions(workload)}
    calls = {key: (each, bench.floors[key[0]].total) for key, each in bench.launched.items() if each}
    if model and calls:
        from .modelling import beside_a_gpu  # needs Triton

        for (direction, name), speed in beside_a_gpu(calls).items():
            if (runs := found[direction].runs)[name].status == "ok":
                runs[name] = replace(runs[name], modelled=speed)
    return list(found.values())


class _Bench:
    def __init__(
        self, workload: Workload, device: torch.device, timer: Timer, absent: Callable[[Contender], RunRecord | None]
    ) -> None:
        self.workload, self.device, self.timer = workload, device, timer
        self.on_gpu, self.has_clock = device.type == "cuda", not card.is_emulated(device)
        self.reference = Reference(workload, device)
        self.contenders = contenders(workload, device)
        self.absent = {contender.name: run for contender in self.contenders if (run := absent(contender))}
        self.floors = floors.exact(workload)
        self.launched: dict[tuple[Direction, str], list[tuple[Task, Config]]] = {}  # by our runs
        self.upstreams: dict[tuple, Output] = {}  # by input and layout: contenders share them

    def _rotation(self, direction: Direction) -> Rotation:
        floor = self.floors[direction]
        if direction == "backward":
            return self.timer.rotation(*floor, sum(spec.nbytes for spec in self.workload.outputs))
        allocated = sum(tensor.untyped_storage().nbytes() for tensor in leaves(self.reference.input))
        read = floor.written if self.workload.out == "input" else floor.read  # in place, the sources are the results
        return self.timer.rotation(read, floor.written, allocated)

    @cached
    def inputs(self) -> list[Input]:
        """For the forward pass."""
        seeds = range(1, self._rotation("forward").sources)
        return [self.reference.input, *(self.workload.random(self.device, seed) for seed in seeds)]

    def case(self, direction: Direction) -> CaseRecord:
        # Worked out first, so that neither the oracle's time nor its errors fall on a contender.
        expected = leaves(self.reference.output) if direction == "forward" else self.reference.gradients
        if direction == "forward":
            self.inputs  # noqa: B018  (made now, and not within a contender's first call)
        runs: dict[str, RunRecord] = {}
        laps: dict[str, Callable[[], float]] = {}
        eager_calls: dict[str, tuple[Contender, list[Call]]] = {}
        for contender in self.contenders:
            name = contender.name
            if name in self.absent:
                runs[name] = self.absent[name]
            elif direction == "backward" and not contender.has_gradient:
                runs[name] = RunRecord("unsupported", "it has no gradients")
            else:
                with self._guard(name, runs):
                    runs[name], lap, calls = self._enter(contender, direction, expected)
                    if lap:
                        laps[name] = partial(self._sample, contender, lap, runs)
                        eager_calls |= {name: (contender, calls)} if self.on_gpu and self.has_clock else {}
        copies = self._copies(floor := round(self.floors[direction].total))
        rounds = _ROUNDS if self.on_gpu else _affordable_rounds([runs[name] for name in laps])
        with sharing.alone():
            timings = race(laps | copies, rounds if self.has_clock else 1)
            for name, (contender, calls) in eager_calls.items():
                with self._guard(name, runs), contender.context():
                    if runs[name].status == "ok":
                        runs[name] = replace(runs[name], wall_samples=_rounded(probes.wall_samples(calls, self.timer)))
        for name in laps:
            if runs[name].status == "ok":
                runs[name] = replace(runs[name], samples=_rounded(timings[name].samples))
        best = min(copies, key=lambda name: timings[name].median)
        runs[COPY] = RunRecord("ok", best, _rounded(timings[best].samples), copies[best].method)
        if sharing.join():  # a first call is made beside the other processes' work, so its time would read high
            runs = {name: replace(run, first_call_seconds=None) for name, run in runs.items()}
        if not self.has_clock:
            runs = {
                name: replace(run, samples=(), first_call_seconds=None) for name, run in runs.items() if name != COPY
            }
        return cases.make_case(self.workload, direction, floor, runs)

    @contextlib.contextmanager
    def _guard(self, name: str, runs: dict[str, RunRecord]) -> Iterator[None]:
        """A contender's error becomes its result."""
        try:
            yield
        except NoEquivalent as error:
            runs[name] = RunRecord("unsupported", str(error))
        except Exception as error:
            runs[name] = cases.failed(error)
            if context_error(self.device):
                raise DeviceLost(name, runs[name].note) from error

    def _enter(
        self, contender: Contender, direction: Direction, expected: list[torch.Tensor]
    ) -> tuple[RunRecord, Lap | None, list[Call]]:
        """Check the contender and ready its lap and calls. The run has every figure but the samples."""
        function = contender.build()
        bind = partial(self._forward, contender) if direction == "forward" else self._backward
        with contender.context():
            self.timer.synchronize()
            start = time.perf_counter()
            calls = bind(function)
            first = next(calls)
            with plans.capture() as passes:
                result = first()
            self.timer.synchronize()
            seconds = time.perf_counter() - start
            results = list(map(contender.release, leaves(result), [each.dtype for each in expected]))
        run = self._checked(contender, function, direction, zip(results, expected, strict=True))
        only_views = direction == "backward" and all(map(self._is_view_of_upstream, results))
        del result, results
        run = replace(run, kernels=kernels.records(passes))
        self.launched[direction, contender.name] = kernels.launched(passes)
        if run.status != "ok":
            return run, None, []
        if only_views:
            return replace(run, note="its gradient is only views of the upstream one, so there is no time"), None, []
        run = replace(run, first_call_seconds=seconds)
        if not self.on_gpu and not contender.ours and seconds > _TOO_SLOW_SECONDS:
            return replace(run, samples=(seconds,), method="clock", note="too slow to repeat: one cold call"), None, []
        with contender.context():
            every = [first, *calls]
            lap = self.timer.prepare(every, self._rotation(direction))
            in_torch = contender.has_gradient
            peak = probes.cuda_peak_bytes(first) if self.on_gpu else probes.cpu_peak_bytes(first, in_torch)
        return replace(run, method=lap.method, peak_bytes=peak), lap, every

    def _forward(self, contender: Contender, function: Function) -> Iterator[Call]:
        """A call for each set of inputs. In place, each contender has its own, so that none finds the work done."""
        for x in self.inputs:
            yield partial(function, _each(contender.adopt, _each(duplicate, x) if self.workload.out == "input" else x))

    def _backward(self, function: Function) -> Iterator[Call]:
        """Runs the forward pass once. Each call has an upstream gradient of its own, laid out as in a model."""
        x = _each(lambda tensor: tensor.detach().requires_grad_(), self.reference.input)
        y = function(x)
        for index in range(self._rotation("backward").sources):
            if (key := (index, *[each.stride() for each in leaves(y)])) not in self.upstreams:
                self.upstreams[key] = for_each(duplicate, self.reference.upstream_for(y))
            yield partial(torch.autograd.grad, y, leaves(x), self.upstreams[key], retain_graph=True)

    def _is_view_of_upstream(self, gradient: torch.Tensor) -> bool:
        address = gradient.untyped_storage().data_ptr()
        given = [each for upstream in self.upstreams.values() for each in leaves(upstream)]
        return any(each.untyped_storage().data_ptr() == address for each in given)

    def _checked(self, contender: Contender, function: Function, direction: Direction, pairs: Iterator) -> RunRecord:
        """Runs outside the contender's context, which may replace the torch ops that do the checking."""
        forward, note = direction == "forward", contender.note
        for result, right in pairs:
            if mismatch := compare(result, right, "values" if forward else "gradients", self.workload.converts):
                if contender.ours or forward or not _rounding_apart(result, right):
                    return RunRecord("wrong", str(mismatch))
                note = "its sums round differently from the oracle's"
        if contender.ours:  # poisoning takes torch's deterministic mode, in which peers run other code
            with contender.context():
                mismatch = (self.reference.check_values if forward else self.reference.check_gradients)(function)
            if mismatch:
                return RunRecord("wrong", str(mismatch))
        return RunRecord("ok", note)

    def _sample(self, contender: Contender, lap: Lap, runs: dict[str, RunRecord]) -> float:
        if runs[contender.name].status == "ok":
            context = contextlib.nullcontext if lap.method == "graph" else contender.context
            with self._guard(contender.name, runs), context():
                return lap()
        return math.nan

    def _copies(self, floor: int) -> dict[str, Lap]:
        """Copies that read half the floor and write the other half. On a GPU, the faster kind depends on the size."""
        first = randomize(torch.empty(max(floor // 8, 1), dtype=torch.int32, device=self.device), seed=0)
        rotation = self.timer.rotation(floor / 2, floor / 2)
        pairs = [(first.clone(), first.clone()) for _ in range(rotation.sources)]
        kinds = {"memcpy": [partial(result.copy_, source) for source, result in pairs]}
        if self.on_gpu:
            kinds["elementwise kernel"] = [partial(torch.bitwise_not, source, out=result) for source, result in pairs]
        return {name: self.timer.prepare(calls, rotation) for name, calls in kinds.items()}


def _each(function: Callable[[torch.Tensor], Any], x: Any) -> Any:
    return [function(tensor) for tensor in x] if isinstance(x, list) else function(x)


def _rounding_apart(result: torch.Tensor, right: torch.Tensor) -> bool:
    """Within two units in the last place of the largest gradient, as when partial sums are rounded."""
    if (result.shape, result.dtype) != (right.shape, right.dtype) or right.element_size() == 1:
        return False
    return bool((result - right).abs().max() <= 2 * torch.finfo(right.dtype).eps * right.abs().max())


def _affordable_rounds(runs: list[RunRecord]) -> int:
    seconds = sum(run.first_call_seconds or 0 for run in runs)
    return max(_FEWEST_ROUNDS, min(_ROUNDS, int(_RACE_SECONDS / max(seconds, 1e-6))))


def _rounded(samples: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(float(f"{max(sample, 1e-9):.4g}") for sample in samples)
