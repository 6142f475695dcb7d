"""Counts a run's moves by source line, and adds up the least time of all that is not a move."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ..aten.refusals import BETWEEN_DEVICES
from ..base.source_lines import direct_callers
from ..compat import modes
from ..engine.operands import Tensors
from ..engine.passes import Plan
from ..maps.traffic import held_bytes
from ..torch.moves import describe
from ..torch.running import tensors_in
from . import dry_card, indexed, roofline
from .forms import tensors_of
from .neighbours import Origin, Readers
from .recorded_calls import RecordedCalls
from .values import SmallValues
from .watching import MoveWatcher, Place, SeenMove

ON_HOST = "it runs on the CPU"
_MOST_INDEX_BYTES = 256 << 20  # that are kept in all


class Site(NamedTuple):
    """The moves of one kind on one line that are all taken, or all left to torch for one reason."""

    place: Place
    kind: str
    refusal: str | None

    @property
    def is_gpu_work(self) -> bool:
        return self.refusal not in (ON_HOST, BETWEEN_DEVICES)


class Tally(MoveWatcher):
    """`min_bytes` is as in `accelerate`."""

    def __init__(self, min_bytes: int | None = None) -> None:
        super().__init__()
        self.min_bytes = min_bytes
        self.calls, self.readers = RecordedCalls(), Readers()
        self.sites: dict[Site, Counter[SeenMove]] = defaultdict(Counter)
        self.indices: dict[SeenMove, dict[int, np.ndarray]] = {}  # of an indexed move's first call, as far as known
        self.other_seconds = 0.0  # the least that an H100 needs for all that is not a move
        self.compiles = self.uses_meta = False
        self._meta_values, self.on_dry_card = SmallValues(), dry_card.is_in_use()
        self._refusals: dict[SeenMove, str | None] = {}
        self._uses_a_device = False
        self._index_bytes = 0

    def weightiest(self, taken: bool) -> list[SeenMove]:
        """The distinct calls on the GPU that are taken, or the others. Those that write most in all come first."""
        weights: Counter[SeenMove] = Counter()
        for site, calls in self.sites.items():
            if site.is_gpu_work and (site.refusal is None) == taken:
                weights.update({seen: count * seen.move.nbytes for seen, count in calls.items()})
        return [seen for seen, _ in weights.most_common()]

    def observe(self, plan: Plan, sources: Tensors) -> None:
        """Takes the script's own calls of the library. Those that its `accelerate` makes were seen as moves."""
        if not self.running_a_move:
            self.calls.observe(plan, sources)

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self.on_dry_card:
            dry_card.keep_cudnn_off()
        return super().call(function, args, kwargs)

    def run(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self.on_dry_card and dry_card.stands_in_for(operator, args):
            result = dry_card.convolved(operator, args)
        else:
            result = self._meta_values.run(operator, args, kwargs)
        self.compiles = self.compiles or modes.is_inside_compiled()
        with modes.without_modes():
            on_device = [tensor for tensor in tensors_of(result) or tensors_in(args, kwargs) if not tensor.is_cpu]
            if on_device and not self._uses_a_device:
                self._leave_the_cpu_out()
            if not self.running_a_move and (on_device or not self._uses_a_device):
                with contextlib.suppress(RuntimeError, AssertionError, TypeError):  # a nested tensor has no shape
                    self.other_seconds += roofline.least_seconds(operator, args, kwargs, result)
        return result

    def _leave_the_cpu_out(self) -> None:
        """A script that uses a device does not run its model on the CPU, so what ran there so far was preparation."""
        self._uses_a_device, self.other_seconds = True, 0.0
        before, self.sites = self.sites, defaultdict(Counter)
        for site, calls in before.items():
            self.sites[site._replace(refusal=ON_HOST)].update(calls)

    def moved(self, seen: SeenMove, place: Place, with_gradient: bool, inputs: Sequence[Any], result: Any) -> None:
        move = seen.move
        if not move.nbytes:
            return
        self.uses_meta |= inputs[0].is_meta
        on_host = self._uses_a_device and all(tensor.is_cpu for tensor in (*inputs, *tensors_of(result)))
        site = Site(place, move.kind, ON_HOST if on_host else self._refusal(seen))
        self.sites[site][seen] += 1
        if seen.plan and not on_host and (self.min_bytes is None or site.refusal is None):
            self.calls.add(seen.plan, place.line, with_gradient)
        is_indexed = indexed.is_listed(seen.form.operator)
        if is_indexed and not on_host and seen not in self.indices:
            self.indices[seen] = self._values_of(indexed.indices_among(inputs))
        if place.backward:
            return
        is_new = result is not None and not any(result is tensor for tensor in inputs)
        origin = Origin(direct_callers(), move.kind) if is_new and site.is_gpu_work and not is_indexed else None
        self.readers.read(origin, inputs)
        if origin:
            self.readers.wrote(origin, result, move.nbytes)

    def computed(self, inputs: Sequence[torch.Tensor]) -> None:
        self.readers.read(None, inputs)

    def _refusal(self, seen: SeenMove) -> str | None:
        if seen.plan is None:
            return seen.move.refusal
        if seen not in self._refusals:
            move = describe(seen.form.operator, *seen.form.arguments("meta"), min_bytes=self.min_bytes)
            self._refusals[seen] = move.refusal if move else None
        return self._refusals[seen]

    def _values_of(self, indices: Mapping[int, torch.Tensor]) -> dict[int, np.ndarray]:
        """An axis that only repeats its elements is kept at length 1."""
        values = {}
        for place, index in indices.items():
            nbytes = held_bytes(index.shape, index.stride(), index.itemsize)
            is_captured = index.is_cuda and torch.cuda.is_current_stream_capturing()
            known = self._meta_values.of(index) if index.is_meta else index
            if known is None or is_captured or self._index_bytes + nbytes > _MOST_INDEX_BYTES:
                continue
            self._index_bytes += nbytes
            distinct = known[tuple(slice(None if stride else 1) for stride in known.stride())]
            values[place] = distinct.to("cpu", copy=True).numpy()
        return values
