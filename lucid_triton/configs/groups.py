"""Which shapes share a config, so that a new shape need not run the heuristic.

Work that sums gets the very config that `lookup.choose` would give it, since a config decides the order of the terms.
Other work gives the same bits under every config, so it takes one that was chosen for an earlier shape of its group.
"""

import math
from collections.abc import Container, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from ..base.caches import Cache
from ..codegen import Work
from ..codegen.elements import VECTOR
from ..maps import Transfer
from . import lookup
from .keys import numbers_of
from .lookup import Choice
from .sketches import Sketch, sketch_of

_MOST_GROUPS = 4096  # of one structure
# Levels from 128 KiB to 8 MiB. Such a kernel is over in about the time of its launch, and sooner on a smaller shape.
_SHORT_LEVELS = range(18, 24)
_REACH = math.ceil(math.log2(lookup.REACH))  # of a stored entry, in levels

# The level, which is the bit length of the bytes of work; what every call depends on; and what only long ones do.
Measures = tuple[int, tuple[Hashable, ...], tuple[int, ...]]
# All that decides a shape's group: the work's sizes, the numbers of its key if any entry is stored, and its measures.
Traits = tuple[tuple[int, ...], tuple[int, ...], Measures]


class Offer(NamedTuple):
    """A config for a group's shapes, up to the level of the one that it was chosen for."""

    level: int
    choice: Choice
    kept: Any  # what its maker wants back with it


class Groups:
    """The configs on offer to work of one structure, which has these `stored` entries."""

    def __init__(self, work: Work, stored: lookup.Stored) -> None:
        self._stored, self._short_levels = stored, set(_SHORT_LEVELS)
        levels = [_level(sizes, work.itemsize) for sizes in stored] if isinstance(work, Transfer) else []
        for level in levels:  # near an entry, each level looks for its own
            self._short_levels -= {*range(level - _REACH, level + _REACH + 1)}
        self._offers: Cache[list[Offer]] = Cache(_MOST_GROUPS)

    def offers(self, traits: Traits) -> list[Offer] | None:
        """None for a group that has had no shape yet."""
        return self._offers.get(self._group(traits))

    def offer(self, traits: Traits, choice: Choice, kept: Any) -> None:
        """Shapes of a group share a config unless its strategy cannot run them."""
        (_, key, (level, _, _)), group = traits, self._group(traits)
        if choice.tried is None:
            return
        if group == (key,) and choice.origin not in ("tuned", "shipped"):  # the winner may suit the next one
            return
        known, outcome = self._offers.get(group, []), outcome_of(choice)
        if all(outcome_of(other.choice) != outcome or other.level < level for other in known):
            others = [other for other in known if outcome_of(other.choice) != outcome]
            self._offers.keep(group, [*others, Offer(level, choice, kept)])

    def _group(self, traits: Traits) -> Hashable:
        """Work that may have one stored winner is a group of its own."""
        sizes, key, measures = traits
        keys = self._stored and self._stored.get(sizes)
        return (key,) if keys and (key in keys or None in keys) else _by_measures(measures, self._short_levels)


def outcome_of(choice: Choice) -> Hashable:
    """Equal for choices that give one config after turning down the same candidates."""
    return choice.tried or choice.config


def traits_of(work: Work, sketch: Sketch | None, stored: lookup.Stored) -> Traits:
    return work.sizes, numbers_of(work.key_fields()) if stored else (), _measures(work, sketch)


def group_of(work: Work) -> Hashable:
    """Equal for work of one structure that may share a config."""
    return _by_measures(_measures(work, sketch_of(work)), _SHORT_LEVELS)


def _by_measures(measures: Measures, short_levels: Container[int]) -> Hashable:
    return measures[1] if measures[0] in short_levels else measures


def _level(sizes: Sequence[int], itemsize: int) -> int:
    return (math.prod(sizes) * itemsize).bit_length()


def _measures(work: Work, sketch: Sketch | None) -> Measures:
    """What the choice of a config depends on: a sum's sketch, or else sizes to a power of two and their alignment."""
    if sketch:
        return 0, tuple(_leaves(sketch)), ()
    if not isinstance(work, Transfer):
        return 0, tuple([size.bit_length() for size in work.sizes]), ()
    *outer, inner = work.axes
    ends = inner.size | work.src_offset | work.dst_offset
    for step in inner.steps:
        ends |= step.start | step.length
    for axis in outer:
        ends |= axis.dst_stride | axis.src_stride * (inner.src_stride == 1)
    ends = ends * work.itemsize | VECTOR
    turned = [axis.size for axis in outer if axis.src_stride < inner.src_stride]
    return (
        _level(work.sizes, work.itemsize),
        (*[n.bit_length() for n in (work.most_terms, inner.size, *turned)], ends & -ends),
        tuple([axis.size.bit_length() for axis in outer if not axis.plain]),
    )


def _leaves(nested: tuple[Any, ...]) -> Iterator[Hashable]:
    for item in nested:
        yield from _leaves(item) if isinstance(item, tuple) else (item,)
