"""Which config a call uses. This runs for each new plan, so it never compiles or times anything."""

import functools
import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from ..base import settings
from ..codegen import Config, heuristic
from ..maps import Transfer
from ..runtime import launch
from ..runtime.compiler import import_triton
from . import store
from .entries import EMULATED, Entry, Winner, identity, sizes_of

_REACH = 8  # a bucket lends its config to calls with up to this many times more, or less, work
_MOST_LENT = 4  # kernels for one structure, so that new shapes compile few however large the table is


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

    @functools.cached_property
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


def choose(transfer: Transfer, device: torch.device) -> Choice:
    """The user's entry, a shipped one, the nearest bucket's, or the heuristic."""
    default = heuristic(transfer)
    shelf = _shelf(transfer, device)
    return (shelf and (shelf.exact(transfer) or shelf.nearest(transfer, default))) or Choice(default, "heuristic")


def bucket_of(transfer: Transfer) -> Hashable:
    """Equal for transfers of one structure and about one size."""
    return transfer.describe(), _bucket(sizes_of(transfer), heuristic(transfer))


def bucket_is_tuned(transfer: Transfer, device: torch.device) -> bool:
    """Whether a search has covered transfers of about these sizes, whether or not its winner serves this one."""
    shelf = _shelf(transfer, device)
    return shelf is not None and _bucket(sizes_of(transfer), heuristic(transfer)) in shelf.buckets


def entries_for(transfer: Transfer, target: Target) -> list[Entry]:
    """The user's entries for this very transfer on this GPU; that of this Triton first."""
    found = _shelf_for(transfer.describe(), target).by_transfer.get(identity(transfer), [])
    return [entry for origin, entry in found if origin == "tuned"]


class _Bucket(NamedTuple):
    """Sizes to a power of two. The heuristic's strategy stands for what sizes do not show, such as alignment."""

    family: tuple[str, int]
    bits: tuple[int, ...]


def _bucket(sizes: Sequence[int], default: Config) -> _Bucket:
    return _Bucket((default.strategy, default.width), tuple(size.bit_length() for size in sizes))


def _loan(entry: Entry) -> Winner | None:
    """What other shapes get from an entry. None if it found nothing better than the heuristic."""
    return None if entry.general.config == entry.default else entry.general


class _Shelf:
    """One structure's entries for one GPU, indexed. Those from another Triton are hints, and come second."""

    def __init__(self, tuned: tuple[Entry, ...], shipped: tuple[Entry, ...], target: Target) -> None:
        self.tuned, self.shipped = tuned, shipped
        ranked = [
            (origin, entry)
            for origin, entries in (("tuned", tuned), ("shipped", shipped))
            for entry in sorted(entries, key=lambda e: (e.triton == target.triton, e.time, e.key), reverse=True)
            if entry.gpu == target.gpu
        ]
        self.by_transfer: dict[str, list[tuple[str, Entry]]] = {}
        self.buckets: dict[_Bucket, dict[Winner | None, Entry]] = {}
        wins = Counter(loan for _, entry in ranked if (loan := _loan(entry)))
        lent = {None, *(winner for winner, _ in wins.most_common(_MOST_LENT))}
        for origin, entry in ranked:
            self.by_transfer.setdefault(entry.transfer, []).append((origin, entry))
            lenders = self.buckets.setdefault(_bucket(entry.sizes, entry.default), {})
            if _loan(entry) in lent:
                lenders.setdefault(_loan(entry), entry)

    def exact(self, transfer: Transfer) -> Choice | None:
        found = self.by_transfer.get(identity(transfer), [])
        return next((Choice(e.best.config, origin, e) for origin, e in found if e.best.serves(transfer)), None)

    def nearest(self, transfer: Transfer, default: Config) -> Choice | None:
        sizes = sizes_of(transfer)
        home, work = _bucket(sizes, default), math.prod(sizes)
        near = [
            entry
            for bucket, lenders in self.buckets.items()
            if bucket.family == home.family and len(bucket.bits) == len(home.bits)
            for entry in lenders.values()
            if work <= _REACH * math.prod(entry.sizes) <= _REACH**2 * work
        ]
        near.sort(key=lambda entry: sum(abs(math.log2(a / b)) for a, b in zip(entry.sizes, sizes, strict=True)))
        refused = set()
        for entry in near:
            loan = _loan(entry)
            if loan is None or (loan not in refused and loan.serves(transfer)):
                return Choice(loan.config if loan else default, "nearest", entry)
            refused.add(loan)
        return None


_shelves: dict[tuple[str, Target], _Shelf] = {}


def _shelf(transfer: Transfer, device: torch.device) -> _Shelf | None:
    structure = transfer.describe()
    if not settings.tuning_enabled() or not (store.tuned(structure) or store.shipped(structure)):
        return None
    target = target_of(device)
    return _shelf_for(structure, target) if target else None


def _shelf_for(structure: str, target: Target) -> _Shelf:
    tuned, shipped = store.tuned(structure), store.shipped(structure)
    shelf = _shelves.get((structure, target))
    if shelf is None or shelf.tuned is not tuned or shelf.shipped is not shipped:
        shelf = _shelves[structure, target] = _Shelf(tuned, shipped, target)
    return shelf
