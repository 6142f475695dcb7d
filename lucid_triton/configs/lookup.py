"""Which config a call uses. This runs for each new plan, so it never compiles or times anything."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from ..base import settings
from ..base.caches import cached
from ..codegen import Config, heuristic
from ..runtime import launch
from ..runtime.compiler import import_triton
from . import store
from .entries import EMULATED, Entry, Winner
from .keys import Work, key_of, numbers_in, version_1_key

REACH = 8  # an entry's config also serves calls with up to this many times more, or less, work
_MOST_SHARED = 4  # kernels that one structure's entries give to other shapes, so that those compile few

Stored = dict[tuple[int, ...], set[tuple[int, ...] | None]]  # for some entries' sizes, the `numbers_in` their keys


class Target(NamedTuple):
    """What a result holds for."""

    gpu: str
    triton: str

    @property
    def emulated(self) -> bool:
        return self.gpu.startswith(EMULATED)


@dataclass(frozen=True)
class Choice:
    config: Config
    origin: str  # `tuned`, `shipped`, `nearest` or `heuristic`
    entry: Entry | None = None
    hint: str = ""  # why the entry's measurement may no longer hold, if it may not
    outdated: bool = False  # the config now generates other code than was measured

    @cached
    def torch_is_faster(self) -> bool:
        """Whether a sweep timed torch eager ahead of the best config, on this very call."""
        entry = self.entry
        return bool(entry and self.origin != "nearest" and entry.torch_seconds and entry.torch_seconds < entry.costs[1])


def target_of(device: torch.device) -> Target | None:
    """None where neither a GPU nor the emulator runs this device's kernels."""
    if launch.interpreting():
        return None
    if device.type == "cuda":
        return Target(torch.cuda.get_device_name(device), import_triton().__version__)
    driver = launch.active_driver()
    if getattr(driver, "emulated", False):
        return Target(f"{EMULATED}sm_{driver.get_current_target().arch}", import_triton().__version__)
    return None


def choose(work: Work, device: torch.device) -> Choice:
    """The user's entry, a shipped one, the nearest bucket's, or the heuristic."""
    return stored_choice(work, device) or Choice(heuristic(work), "heuristic")


def stored_choice(work: Work, device: torch.device) -> Choice | None:
    """`choose` without its last resort. Where nothing is stored it takes a microsecond or two."""
    index = _index(work, device)
    return index.best(work) if index else None


def stored_for(work: Work, target: Target) -> Choice | None:
    """`stored_choice` on a GPU that need not be here."""
    return _index_for(work.describe(), target).best(work) if settings.tuning_enabled() else None


def stored_keys(work: Work, device: torch.device) -> Stored:
    """Of the entries that this device has for work of this structure."""
    index = _index(work, device)
    return index.stored if index else {}


def bucket_of(work: Work) -> Hashable:
    """Equal for work of one structure and about one size."""
    return work.describe(), _bucket(work.sizes, heuristic(work))


def bucket_is_tuned(work: Work, device: torch.device) -> bool:
    """Whether a search has covered work of about these sizes, whether or not its winner serves this one."""
    index = _index(work, device)
    return index is not None and _bucket(work.sizes, heuristic(work)) in index.buckets


def own_choices(work: Work, target: Target) -> list[Choice]:
    """From the user's entries for this very work on this GPU, those that can run; hints come last."""
    return _index_for(work.describe(), target).matches(work, "tuned")


class _Bucket(NamedTuple):
    """Sizes to a power of two. The heuristic's strategy stands for what sizes do not show, such as alignment."""

    family: tuple[str, int]
    bits: tuple[int, ...]


def _bucket(sizes: Sequence[int], default: Config) -> _Bucket:
    return _Bucket((default.strategy, default.width), tuple(size.bit_length() for size in sizes))


def _shared(entry: Entry) -> Winner | None:
    """What other shapes get from an entry. None if it found nothing better than the heuristic."""
    return None if entry.general.config == entry.default else entry.general


class _Index:
    """One structure's entries for one GPU, by key and by bucket."""

    def __init__(self, tuned: tuple[Entry, ...], shipped: tuple[Entry, ...], target: Target) -> None:
        self.tuned, self.shipped, self.target = tuned, shipped, target
        ranked = [
            (origin, entry)
            for origin, entries in (("tuned", tuned), ("shipped", shipped))
            for entry in sorted(entries, key=self._precedence, reverse=True)
            if entry.gpu == target.gpu
        ]
        self.by_key: dict[tuple[str, str | None], list[Entry]] = {}
        self.stored: Stored = {}
        self.buckets: dict[_Bucket, dict[Winner | None, Entry]] = {}
        wins = Counter(winner for _, entry in ranked if (winner := _shared(entry)))
        shared = {None, *(winner for winner, _ in wins.most_common(_MOST_SHARED))}
        for origin, entry in ranked:
            self.by_key.setdefault((origin, entry.transfer), []).append(entry)
            self.stored.setdefault(entry.sizes, set()).add(numbers_in(entry.transfer))
            bucket = self.buckets.setdefault(_bucket(entry.sizes, entry.default), {})
            if _shared(entry) in shared:
                bucket.setdefault(_shared(entry), entry)

    def _precedence(self, entry: Entry) -> tuple[object, ...]:
        return entry.triton == self.target.triton, entry.time, entry.key

    def _choice(self, config: Config, origin: str, entry: Entry, outdated: bool = False) -> Choice:
        doubts = [
            *([f"from Triton {entry.triton}"] if entry.triton != self.target.triton else []),
            *(["as its kernel's source has changed"] if outdated else []),
        ]
        return Choice(config, origin, entry, ", and ".join(doubts), outdated)

    def matches(self, work: Work, origin: str) -> list[Choice]:
        if not (self.tuned if origin == "tuned" else self.shipped):
            return []
        entries = [e for key in (key_of(work), version_1_key(work)) for e in self.by_key.get((origin, key), ())]
        choices = [
            self._choice(entry.best.config, origin, entry, outdated=now != entry.best)
            for entry in entries
            if (now := entry.best.regenerated(work))
        ]
        return sorted(choices, key=lambda choice: (choice.outdated, bool(choice.hint)))

    def best(self, work: Work) -> Choice | None:
        return self.exact(work) or self.nearest(work)

    def exact(self, work: Work) -> Choice | None:
        return next(iter(self.matches(work, "tuned") or self.matches(work, "shipped")), None)

    def nearest(self, work: Work) -> Choice | None:
        """Other shapes get only the very kernel that was measured, which bounds how many they compile."""
        sizes, amount = work.sizes, math.prod(work.sizes)
        near = [
            (bucket.family, entry)
            for bucket, entries in self.buckets.items()
            if len(bucket.bits) == len(sizes)
            for entry in entries.values()
            if amount <= REACH * math.prod(entry.sizes) <= REACH**2 * amount
        ]
        if not near:
            return None
        near.sort(key=lambda pair: sum(abs(math.log2(a / b)) for a, b in zip(pair[1].sizes, sizes, strict=True)))
        default, refused = heuristic(work), set()
        own_family = _bucket(sizes, default).family
        for entry in (entry for family, entry in near if family == own_family):
            winner = _shared(entry)
            if winner is None or (winner not in refused and winner.regenerated(work) == winner):
                return self._choice(winner.config if winner else default, "nearest", entry)
            refused.add(winner)
        return None


_indexes: dict[tuple[str, Target], _Index] = {}


def _index(work: Work, device: torch.device) -> _Index | None:
    if not (settings.tuning_enabled() and store.has_entries() and store.has_entries(structure := work.describe())):
        return None
    target = target_of(device)
    return _index_for(structure, target) if target else None


def _index_for(structure: str, target: Target) -> _Index:
    tuned, shipped = store.tuned(structure), store.shipped(structure)
    index = _indexes.get((structure, target))
    if index is None or index.tuned is not tuned or index.shipped is not shipped:
        index = _indexes[structure, target] = _Index(tuned, shipped, target)
    return index
