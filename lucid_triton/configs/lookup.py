"""Which config a call uses, from the call and the tables alone. It never compiles or times anything."""

import functools
import math
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch

from ..base import settings
from ..base.caches import cached
from ..base.gpus import H100, Gpu, nearest
from ..codegen import Config, Unsupported, generate, heuristic
from ..runtime import launch
from ..runtime.compiler import import_triton
from . import store
from .entries import EMULATED, Entry, Winner
from .keys import Work, as_spelled_now, key_of, numbers_in, version_1_key
from .sketches import Sketch, sketch_of

REACH = 8  # an entry's config also serves calls with up to this many times more, or less, work
_MOST_SHARED = 4  # kernels that one structure's entries give to other shapes, so that those compile few

Stored = dict[tuple[int, ...], set[tuple[int, ...] | None]]  # for some entries' sizes, the `numbers_in` their keys
Candidate = Config | Winner


class Target(NamedTuple):
    """What a result holds for."""

    gpu: str
    triton: str

    @property
    def model(self) -> Gpu:
        """What the heuristic takes this GPU to be."""
        return _model_of(self.gpu)


@functools.cache
def _model_of(name: str) -> Gpu:
    architecture = re.fullmatch(rf"{EMULATED}sm_(\d+)", name)
    return nearest(name, int(architecture[1]) if architecture else None)


@dataclass(frozen=True)
class Choice:
    config: Config
    origin: str  # `tuned`, `shipped`, `nearest` or `heuristic`
    entry: Entry | None = None
    hint: str = ""  # why the entry's measurement may no longer hold, if it may not
    outdated: bool = False  # the config now generates other code than was measured
    # For a sum, the candidates of its sketch up to this one. Other work of that sketch gets this choice too, if the
    # same ones suit it. None if the choice is for this work alone.
    tried: tuple[Candidate, ...] | None = field(default=(), compare=False)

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


def model_of(device: torch.device) -> Gpu:
    """The GPU that the heuristic chooses for on this device."""
    target = target_of(device)
    return target.model if target else H100


def choose(work: Work, device: torch.device) -> Choice:
    """The user's entry, a shipped one, the nearest bucket's, or the heuristic."""
    return _choose(work, _index(work, device), model_of(device))


def choose_for(work: Work, target: Target, tables: bool = True) -> Choice:
    """`choose` on a GPU that need not be here, with or without its tables."""
    index = _index_for(work.describe(), target) if tables and settings.tuning_enabled() else None
    return _choose(work, index, target.model)


def untuned(sketch: Sketch, gpu: Gpu) -> Choice:
    """What work of this sketch gets where no entry serves it, if the config suits it."""
    _, config = _typical(sketch, gpu)
    return Choice(config, "heuristic", tried=(config,))


def suits(candidate: Candidate, work: Work) -> bool:
    """Other shapes get only the very kernel that an entry measured, which bounds how many they compile."""
    if isinstance(candidate, Winner):
        return candidate.regenerated(work) == candidate
    try:
        generate(work, candidate)
    except Unsupported:
        return False
    return True


def _choose(work: Work, index: "_Index | None", gpu: Gpu) -> Choice:
    if index and (exact := index.exact(work)):
        return exact
    sketch = sketch_of(work)
    sizes, default = _typical(sketch, gpu) if sketch else (work.sizes, heuristic(work, gpu))
    tried: list[Candidate] = []
    for entry in (*(index.nearest(sizes, default) if index else ()), None):
        winner = entry and _shared(entry)
        if (candidate := winner or default) in tried:
            continue
        tried.append(candidate)
        if not (winner or sketch) or suits(candidate, work):
            choice = Choice(default, "heuristic")
            if index and entry:
                choice = index.choice(winner.config if winner else default, "nearest", entry)
            return replace(choice, tried=tuple(tried)) if sketch else choice
    return Choice(heuristic(work, gpu), "heuristic", tried=None)


@functools.lru_cache(maxsize=4096)
def _typical(sketch: Sketch, gpu: Gpu) -> tuple[tuple[int, ...], Config]:
    """The sizes of its typical work, and the heuristic's config for that."""
    work = sketch.typical()
    return work.sizes, heuristic(work, gpu)


def stored_keys(work: Work, device: torch.device) -> Stored:
    """Of the entries that this device has for work of this structure."""
    index = _index(work, device)
    return index.stored if index else {}


def bucket_of(work: Work, gpu: Gpu) -> Hashable:
    """Equal for work of one structure and about one size."""
    return work.describe(), _bucket(work.sizes, heuristic(work, gpu))


def bucket_is_tuned(work: Work, device: torch.device) -> bool:
    """Whether a search has covered work of about these sizes, whether or not its winner serves this one."""
    index = _index(work, device)
    return index is not None and _bucket(work.sizes, heuristic(work, index.target.model)) in index.buckets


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
            key = as_spelled_now(entry.transfer)
            self.by_key.setdefault((origin, key), []).append(entry)
            self.stored.setdefault(entry.sizes, set()).add(numbers_in(key))
            bucket = self.buckets.setdefault(_bucket(entry.sizes, entry.default), {})
            if _shared(entry) in shared:
                bucket.setdefault(_shared(entry), entry)

    def _precedence(self, entry: Entry) -> tuple[object, ...]:
        return entry.triton == self.target.triton, entry.time, entry.key

    def choice(self, config: Config, origin: str, entry: Entry, outdated: bool = False) -> Choice:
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
            self.choice(entry.best.config, origin, entry, outdated=now != entry.best)
            for entry in entries
            if (now := entry.best.regenerated(work))
        ]
        return sorted(choices, key=lambda choice: (choice.outdated, bool(choice.hint)))

    def exact(self, work: Work) -> Choice | None:
        return next(iter(self.matches(work, "tuned") or self.matches(work, "shipped")), None)

    def nearest(self, sizes: Sequence[int], default: Config) -> list[Entry]:
        """Those that may serve work of these sizes, for which the heuristic gives `default`; the nearest first."""
        amount, family = math.prod(sizes), _bucket(sizes, default).family
        near = [
            entry
            for bucket, entries in self.buckets.items()
            if len(bucket.bits) == len(sizes) and bucket.family == family
            for entry in entries.values()
            if amount <= REACH * math.prod(entry.sizes) <= REACH**2 * amount
        ]
        return sorted(near, key=lambda e: sum(abs(math.log2(a / b)) for a, b in zip(e.sizes, sizes, strict=True)))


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
