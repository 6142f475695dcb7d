"""Checks and times one workload, on a GPU or on the CPU."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ...bench import sharing
from ...bench.idioms import Function, NoEquivalent
from ...bench.timing import Call, Lap, Timer, race, timer_for
from ...checking import Reference, compare
from ...codegen import Config
from ...engine.tasks import Task
from ...runtime.faults import DeviceLost, is_lost
from ...workloads import Workload, leaves
from ...workloads.tensors import randomize
from ..records import COPY, CaseRecord, Direction, RunRecord
from . import cases, floors, kernels, probes
from .contenders import Contender, contenders

_ROUNDS, _FEWEST_ROUNDS = 15, 5
_RACE_SECONDS = 1.0  # rivals slower than this allows get fewer rounds
_HOPELESS_SECONDS = 5.0  # on the CPU, a peer's call this long is not repeated


def measure(
    workload: Workload, device: torch.device, absent: Callable[[Contender], RunRecord | None], model: bool = False
) -> list[CaseRecord]:
    """The forward case, and the backward one where there is one. `absent` says why a contender sits out, if it does.

    With `model`, our kernels are modelled too, once all timing is over.
    """
    with timer_for(device) as timer:
        bench = _Bench(workload, device, timer, absent)
        found = {direction: bench.case(direction) for direction in cases.directions(workload)}
    calls = {key: (each, bench.floors[key[0]]) for key, each in bench.launched.items() if each}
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
        self.on_gpu = device.type == "cuda"
        self.reference = Reference(workload, device)
        self.contenders = contenders(workload, device)
        self.absent = {contender.name: run for contender in self.contenders if (run := absent(contender))}
        self.floors = {direction: round(floor.total) for direction, floor in floors.exact(workload).items()}
        self.launched: dict[tuple[Direction, str], list[tuple[Task, Config]]] = {}  # by our runs
        self.upstreams: dict[tuple, torch.Tensor] = {}  # by input and layout: contenders share them
        self.inputs = [self.reference.input]
        self.inputs += [workload.random(device, seed) for seed in range(1, timer.copies(min(self.floors.values())))]

    def case(self, direction: Direction) -> CaseRecord:
        # Worked out first, so that neither the oracle's time nor its errors fall on a contender.
        expected = [self.reference.output] if direction == "forward" else self.reference.gradients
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
                        eager_calls |= {name: (contender, calls)} if self.on_gpu else {}
        copies = self._copies(self.floors[direction])
        rounds = _ROUNDS if self.on_gpu else _affordable_rounds([runs[name] for name in laps])
        with sharing.alone():
            timings = race(laps | copies, rounds)
            for name, (contender, calls) in eager_calls.items():
                with self._guard(name, runs), contender.context():
                    if runs[name].status == "ok":
                        runs[name] = replace(runs[name], wall_samples=_rounded(probes.wall_samples(calls, self.timer)))
        for name in laps:
            if runs[name].status == "ok":
                runs[name] = replace(runs[name], samples=_rounded(timings[name].samples))
        best = min(copies, key=lambda name: timings[name].median)
        runs[COPY] = RunRecord("ok", best, _rounded(timings[best].samples), copies[best].method)
        return cases.make_case(self.workload, direction, self.floors[direction], runs)

    @contextlib.contextmanager
    def _guard(self, name: str, runs: dict[str, RunRecord]) -> Iterator[None]:
        """A contender's error becomes its result."""
        try:
            yield
        except NoEquivalent as error:
            runs[name] = RunRecord("unsupported", str(error))
        except Exception as error:
            runs[name] = cases.failed(error)
            if is_lost(self.device):
                raise DeviceLost(name, runs[name].note) from error

    def _enter(
        self, contender: Contender, direction: Direction, expected: list[torch.Tensor]
    ) -> tuple[RunRecord, Lap | None, list[Call]]:
        """Check the contender and ready its lap and calls. The run has every figure but the samples."""
        function = contender.build()
        bind = (
            partial(self._forward, contender, function) if direction == "forward" else partial(self._backward, function)
        )
        with contender.context():
            self.timer.synchronize()
            start = time.perf_counter()
            result = (first := bind(0))()
            self.timer.synchronize()
            seconds = time.perf_counter() - start
            results = result if isinstance(result, tuple) else (contender.release(result, self.workload.result_dtype),)
        run = self._checked(contender, function, direction, zip(results, expected, strict=True))
        del result, results
        with contender.context():
            if contender.ours and self.on_gpu:
                run = replace(run, kernels=kernels.behind(first))
                self.launched[direction, contender.name] = kernels.launched(first)
            if run.status != "ok":
                return run, None, []
            run = replace(run, first_call_seconds=seconds)
            if not self.on_gpu and not contender.ours and seconds > _HOPELESS_SECONDS:
                note = "too slow to repeat: one cold call"
                return replace(run, samples=(seconds,), method="clock", note=note), None, []
            calls = [first, *map(bind, range(1, len(self.inputs)))]
            lap = self.timer.prepare(calls, self.floors[direction])
            in_torch = contender.has_gradient
            peak = probes.cuda_peak_bytes(first) if self.on_gpu else probes.cpu_peak_bytes(first, in_torch)
        return replace(run, method=lap.method, peak_bytes=peak), lap, calls

    def _forward(self, contender: Contender, function: Function, index: int) -> Call:
        return partial(function, _each(contender.adopt, self.inputs[index]))

    def _backward(self, function: Function, index: int) -> Call:
        """Runs the forward pass now. The upstream gradient is laid out like its result, as in a model."""
        x = _each(lambda tensor: tensor.detach().requires_grad_(), self.inputs[index])
        y = function(x)
        if (key := (index, y.stride())) not in self.upstreams:
            self.upstreams[key] = self.reference.upstream_for(y)
        return partial(torch.autograd.grad, y, leaves(x), self.upstreams[key], retain_graph=True)

    def _checked(self, contender: Contender, function: Function, direction: Direction, pairs: Iterator) -> RunRecord:
        """Runs outside the contender's context, which may replace the torch ops that do the checking."""
        forward, note = direction == "forward", contender.note
        for result, right in pairs:
            if mismatch := compare(result, right, "values" if forward else "gradients"):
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
        pairs = [(first.clone(), first.clone()) for _ in self.inputs]
        kinds = {"memcpy": [partial(result.copy_, source) for source, result in pairs]}
        if self.on_gpu:
            kinds["elementwise kernel"] = [partial(torch.bitwise_not, source, out=result) for source, result in pairs]
        return {name: self.timer.prepare(calls, floor) for name, calls in kinds.items()}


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
