"""Counts a run's moves by source line, and notes which of them only feed one another."""

import contextlib
import weakref
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from ..compat import modes
from ..engine.passes import Plan
from ..engine.tasks import Tensors
from ..tuning.recorded_calls import RecordedCalls
from ..tuning.watching import MoveWatcher, Place, SeenMove
from .savings import computing_time
from .values import SmallValues

TOO_SMALL = "it is under min_bytes"
_ON_HOST = "it runs on the CPU"


class Site(NamedTuple):
    """The moves of one kind on one line that share a fate."""

    place: Place
    kind: str
    refusal: str | None


class Neighbours(NamedTuple):
    """Moves whose results in between nothing else reads."""

    sites: list[Site]
    between: int  # such results, each of which is a launch that `fuse` saves
    nbytes: int  # of those results, which are each written once and read once


@dataclass
class _Result:
    site: Site
    nbytes: int
    readers: list[Site | None] = field(default_factory=list)  # the first two; None is an operator that computes


class Tally(MoveWatcher):
    def __init__(self, min_bytes: float, records_small_calls: bool) -> None:
        super().__init__()
        self.min_bytes, self.calls = min_bytes, RecordedCalls()
        self.sites: dict[Site, Counter[SeenMove]] = defaultdict(Counter)
        self.computing_seconds = 0.0  # modelled, of all that is not a move
        self._values = SmallValues()
        self._records_small_calls = records_small_calls
        self._uses_a_device = False  # from then on, what is on the CPU is not the model's
        self._live: dict[int, _Result] = {}  # by the identity of its storage
        self._links: Counter[tuple[Site, Site]] = Counter()
        self._linked_bytes: Counter[tuple[Site, Site]] = Counter()

    def observe(self, plan: Plan, sources: Tensors) -> None:
        """Takes the script's own calls of the library. Those that its `accelerate` makes were seen as moves."""
        if not self.running_a_move:
            self.calls.observe(plan, sources)

    def run(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        result = self._values.run(operator, args, kwargs)
        self._uses_a_device |= isinstance(result, torch.Tensor) and not result.is_cpu
        if not self.running_a_move:
            with contextlib.suppress(RuntimeError, AssertionError, TypeError), modes.without_modes():  # nested tensors
                self.computing_seconds += computing_time(operator, args, kwargs, result)
        return result

    def moved(self, seen: SeenMove, place: Place, with_gradient: bool, inputs: Sequence[Any], result: Any) -> None:
        move = seen.move
        if not move.nbytes:
            return
        is_small = move.nbytes < self.min_bytes
        on_host = self._uses_a_device and all(tensor.is_cpu for tensor in inputs)
        refusal = move.refusal or (_ON_HOST if on_host else TOO_SMALL if is_small else None)
        site = Site(place, move.kind, refusal)
        self.sites[site][seen] += 1
        if seen.plan and not on_host and (self._records_small_calls or not is_small):
            self.calls.add(seen.plan, place.line, with_gradient)
        if place.backward:
            return
        is_new = result is not None and not any(result is tensor for tensor in inputs)
        fusable = is_new and len({tensor.device for tensor in (*inputs, result)}) == 1
        self._read(inputs, site if fusable else None)
        if fusable:
            storage = result.untyped_storage()
            self._live[id(storage)] = _Result(site, move.nbytes)
            weakref.finalize(storage, self._settle, id(storage)).atexit = False

    def computed(self, inputs: Sequence[torch.Tensor]) -> None:
        self._read([tensor for tensor in inputs if tensor.layout == torch.strided], None)

    def _read(self, inputs: Sequence[torch.Tensor], reader: Site | None) -> None:
        for key in {id(tensor.untyped_storage()) for tensor in inputs}:
            if (result := self._live.get(key)) and len(result.readers) < 2:
                result.readers.append(reader)

    def _settle(self, key: int) -> None:
        result = self._live.pop(key, None)
        if result and len(result.readers) == 1 and (reader := result.readers[0]):
            self._links[result.site, reader] += 1
            self._linked_bytes[result.site, reader] += result.nbytes

    def chains(self) -> list[Neighbours]:
        """The largest saving first. Call it once the run is over."""
        for key in list(self._live):
            self._settle(key)
        groups: list[list[tuple[Site, Site]]] = []
        for link in self._links:
            touched = [group for group in groups if any(set(link) & set(other) for other in group)]
            groups = [group for group in groups if group not in touched]
            groups.append([*(other for group in touched for other in group), link])
        chains = [
            Neighbours(
                [site for site in self.sites if any(site in link for link in group)],
                sum(self._links[link] for link in group),
                sum(self._linked_bytes[link] for link in group),
            )
            for group in groups
        ]
        return sorted(chains, key=lambda chain: -chain.nbytes)
