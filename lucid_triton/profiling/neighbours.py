"""Finds the moves of one function that only feed one another, which `fuse` would make one launch."""

import weakref
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from ..base.source_lines import Caller


class Mention(NamedTuple):
    """A move as one function has it: on a line of its own, or in a helper that the line calls."""

    caller: Caller
    kind: str


class Neighbours(NamedTuple):
    moves: list[Mention]  # all of one function, in its order
    between: int  # results that nothing else reads, each of which is a launch that `fuse` saves
    nbytes: int  # of those results, which are each written once and read once


class Origin(NamedTuple):
    """Where one move came from."""

    callers: Sequence[Caller]  # the innermost first
    kind: str


@dataclass
class _Result:
    writer: Origin
    nbytes: int
    readers: list[Origin | None] = field(default_factory=list)  # the first two


_Link = tuple[Mention, Mention]


class Readers:
    """Follows each move's result until its memory is freed."""

    def __init__(self) -> None:
        self._live: dict[int, _Result] = {}  # by the identity of its storage
        self._links: Counter[_Link] = Counter()
        self._linked_bytes: Counter[_Link] = Counter()

    def wrote(self, writer: Origin, result: torch.Tensor, nbytes: int) -> None:
        storage = result.untyped_storage()
        self._live[id(storage)] = _Result(writer, nbytes)
        weakref.finalize(storage, self._settle, id(storage)).atexit = False

    def read(self, reader: Origin | None, inputs: Sequence[torch.Tensor]) -> None:
        """The reader is None if `fuse` could not hold it."""
        for key in {id(tensor.untyped_storage()) for tensor in inputs if tensor.layout == torch.strided}:
            if (result := self._live.get(key)) and len(result.readers) < 2:
                result.readers.append(reader)

    def _settle(self, key: int) -> None:
        result = self._live.pop(key, None)
        if result is None or len(result.readers) != 1 or result.readers[0] is None:
            return
        if link := _link(result.writer, result.readers[0]):
            self._links[link] += 1
            self._linked_bytes[link] += result.nbytes

    def neighbours(self) -> list[Neighbours]:
        """The largest saving first. Call it once the run is over."""
        for key in list(self._live):
            self._settle(key)
        groups: list[list[_Link]] = []
        for link in self._links:
            touched = [group for group in groups if any(set(link) & set(other) for other in group)]
            groups = [group for group in groups if group not in touched]
            groups.append([*(other for group in touched for other in group), link])
        found = [
            Neighbours(
                sorted(dict.fromkeys(move for link in group for move in link), key=lambda move: move.caller.offset),
                sum(self._links[link] for link in group),
                sum(self._linked_bytes[link] for link in group),
            )
            for group in groups
        ]
        return sorted(found, key=lambda each: -each.nbytes)


def _link(writer: Origin, reader: Origin) -> _Link | None:
    """The two moves in the innermost function that made first one and then the other, if there is one."""
    for first, second in zip(reversed(writer.callers), reversed(reader.callers), strict=False):
        if first.code is not second.code or first.offset > second.offset:
            return None
        if first.offset < second.offset or (first is writer.callers[0] and writer.kind != reader.kind):
            return Mention(first, writer.kind), Mention(second, reader.kind)
    return None
