"""The distinct calls of a run, each with how often it was made and from which lines."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..base.caches import Cache
from ..base.locks import Lock
from ..base.source_lines import UNKNOWN, source_line
from ..compat import modes
from ..engine.operands import Tensors
from ..engine.passes import Plan
from ..torch.blocks import blocks
from ..torch.running import tensors_in
from ..workloads import Workload
from ..workloads.reader import MOST_CASES
from ..workloads.recorded import without_covered, workloads_of
from .watching import MoveWatcher, Place, SeenMove, needs_gradient


@dataclass
class _Uses:
    lines: Counter[str] = field(default_factory=Counter)
    gradient: bool = False


class RecordedCalls:
    def __init__(self) -> None:
        self.overflowed = False
        self._uses: dict[Workload, _Uses] = {}
        self._spelled: Cache[list[Workload]] = Cache(4096)
        self._lock = Lock()

    def observe(self, plan: Plan, sources: Tensors) -> None:
        """For `context.observing`."""
        self.add(plan, source_line(), needs_gradient(sources))

    def add(self, plan: Plan, line: str, with_gradient: bool) -> None:
        with self._lock, modes.without_modes():
            for workload in self._spelled.get(plan) or self._spelled.keep(plan, workloads_of(plan)):
                if workload not in self._uses and len(self._uses) == MOST_CASES:
                    self.overflowed = True
                    continue
                uses = self._uses.setdefault(workload, _Uses())
                uses.lines[line] += 1
                uses.gradient |= with_gradient

    def workloads(self) -> list[Workload]:
        """In the order of their first calls, and numbered within each op."""
        with self._lock, modes.without_modes():
            kept = without_covered([_with_uses(workload, uses) for workload, uses in self._uses.items()])
        numbers: Counter[str] = Counter()
        named = []
        for workload in kept:
            numbers[workload.op] += 1
            named.append(replace(workload, name=f"{workload.op}_{numbers[workload.op]}"))
        return named


def _with_uses(workload: Workload, uses: _Uses) -> Workload:
    lines = tuple(line for line, _ in uses.lines.most_common() if line != UNKNOWN)
    gradient = uses.gradient or workload.upstream is not None or workload.out is not None
    return replace(workload, count=uses.lines.total(), source=lines, gradient=gradient)


class WithoutData(torch.overrides.TorchFunctionMode):
    """Records the moves of meta and fake tensors, which `accelerate` never meets. Other calls run untouched."""

    def __init__(self, calls: RecordedCalls) -> None:
        super().__init__()
        self._watcher = _Recorder(calls)

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        given: Mapping[str, Any] = kwargs or {}
        if func.__name__ == "__get__" or not any(map(modes.has_no_data, tensors_in(args, given))):
            return func(*args, **given)
        with self._watcher:
            return self._watcher.call(func, args, given)


class _Recorder(MoveWatcher):
    def __init__(self, calls: RecordedCalls) -> None:
        super().__init__()
        self._calls = calls

    def moved(self, seen: SeenMove, place: Place, with_gradient: bool, inputs: Sequence[Any], result: Any) -> None:
        least = 0 if blocks.limits.are_default else blocks.limits.min_bytes["cuda"]
        if seen.plan and seen.move.nbytes >= least:
            self._calls.add(seen.plan, place.line, with_gradient)
