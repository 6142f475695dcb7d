"""Follows each warp's scoreboards through a run of the SASS, to find how long a block waits and what it uses."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...base.gpus import H100, LINE, SECTOR, Gpu
from ..sass.execution import Access, Memory, SassBlocks, SassStretch, Start
from ..sass.instructions import GLOBAL, NO_SCOREBOARD, THROUGH_L1, SassInstruction

_SAMPLED_WARPS, _FEWEST_BLOCKS = 768, 48
_BLOCK_BITS, _BANKS = 12, 32
_TRIP, _L1_HIT, _CONSTANT_HIT = np.array([[[1], [H100.trip]], [[0], [H100.l1_hit]], [[0], [H100.constant_hit]]])


@dataclass(frozen=True)
class BlockProfile:
    """What a block of one launch does, as the mean over a sample. It serves for every GPU."""

    blocks: int  # in the grid
    warps: int
    registers: int  # of a thread
    shared_bytes: int
    trips: float  # waits in series for sectors that the block has not asked for before
    own_cycles: float  # that it runs besides those trips, if it has the multiprocessor to itself
    issued: float  # warp-wide instructions
    alu_issued: float
    passes: float  # of L1 and shared memory, bank conflicts included
    sectors: float  # summed over requests to global memory
    moved_bytes: float  # that its threads load and store there
    l2_bytes: float  # the distinct sectors that it loads, since L1 keeps them, and those of each request to store

    def resident(self, gpu: Gpu) -> int:
        """Blocks on one multiprocessor."""
        return gpu.resident_blocks(self.warps, self.registers, self.shared_bytes)

    def cycles(self, gpu: Gpu) -> float:
        """From its start to the next block's."""
        return self.own_cycles + self.trips * gpu.trip + gpu.turnaround


class _Load(NamedTuple):
    """The distinct sectors that each warp asks for in one instruction, by ascending warp."""

    warps: np.ndarray
    sectors: np.ndarray


class _Visited(NamedTuple):
    stretch: SassStretch
    warps: np.ndarray | None
    loads: dict[int, _Load]


def profile(start: Start, memory: Memory, with_floats: bool = False) -> BlockProfile:
    """Raises `NotImplementedError` for a kernel whose instructions are not all modelled."""
    total, warps = math.prod(start.grid), start.warps
    count = min(total, max(_FEWEST_BLOCKS, _SAMPLED_WARPS // warps))
    edges = np.linspace(0, total, count + 1).astype(np.int64)
    sample = np.random.default_rng(0).integers(edges[:-1], edges[1:])  # one from each of equal parts of the grid
    use = _Use(count * warps)
    with np.errstate(all="ignore"):
        visited = [use.add(*visit) for visit in SassBlocks(start, sample, memory, with_floats=with_floats).visits()]
    clocks = _Clocks(visited, count, warps)
    trips, cycles = clocks.finish()
    return BlockProfile(
        blocks=total,
        warps=warps,
        registers=start.kernel.registers,
        shared_bytes=start.shared_bytes,
        trips=trips,
        own_cycles=cycles - trips * H100.trip,
        issued=use.issued / count,
        alu_issued=use.alu_issued / count,
        passes=use.passes / count,
        sectors=use.sectors / count,
        moved_bytes=use.moved_bytes / count,
        l2_bytes=SECTOR * (clocks.fetched_sectors + use.stored_sectors) / count,
    )


class _Use:
    """What the sampled warps take of each unit, in all."""

    def __init__(self, warps: int) -> None:
        self._warps = warps
        self.issued = self.alu_issued = self.passes = self.sectors = self.stored_sectors = self.moved_bytes = 0

    def add(self, stretch: SassStretch, warps: np.ndarray | None, accesses: dict[int, Access]) -> _Visited:
        count, loads = self._warps if warps is None else int(np.count_nonzero(warps)), {}
        self.issued += count * len(stretch.instructions)
        self.alu_issued += count * stretch.alu_instructions
        self.passes += count * stretch.shuffles
        for place, access in accesses.items():
            op = stretch.instructions[place]
            if op.name not in GLOBAL:
                self.passes += _bank_passes(access) * (self._warps // len(access.lanes))
                continue
            found = _Load(*_distinct(access, SECTOR))
            lines = found.sectors // (LINE // SECTOR)
            self.passes += 1 + int(np.count_nonzero((lines[1:] != lines[:-1]) | (found.warps[1:] != found.warps[:-1])))
            self.sectors += len(lines)
            self.moved_bytes += op.size * int(np.count_nonzero(access.lanes))
            if op.name == "LDG":
                loads[place] = found
            else:
                self.stored_sectors += len(lines)
        return _Visited(stretch, warps, loads)


def _distinct(access: Access, unit: int) -> tuple[np.ndarray, np.ndarray]:
    """Each warp and each `unit`-byte cell that it addresses, once, in ascending order."""
    cells = np.where(access.lanes, access.addresses >> unit.bit_length() - 1, -1)
    cells.sort(axis=1)
    new = cells >= 0
    new[:, 1:] &= cells[:, 1:] != cells[:, :-1]
    places = np.flatnonzero(new)
    return (places >> 5).astype(np.int32), cells.take(places)


def _bank_passes(access: Access) -> int:
    """A warp takes as many passes as its busiest bank has distinct words."""
    warps, words = _distinct(access, 4)
    by_bank = np.bincount(warps * _BANKS + (words & _BANKS - 1), minlength=len(access.lanes) * _BANKS)
    return int(by_bank.reshape(-1, _BANKS).max(axis=1).sum())


class _Clocks:
    """Each warp's time so far, in trips (row 0) and in an H100's cycles (row 1).

    A sector arrives one trip after the block first asks for it, and whoever asks for it again waits for that.
    """

    def __init__(self, visited: list[_Visited], blocks: int, block_warps: int) -> None:
        self._visited, self._block_warps = visited, block_warps
        self._now = np.zeros((2, blocks * block_warps))
        self._ready = np.zeros((NO_SCOREBOARD + 1, *self._now.shape))
        loads = [each for visit in visited for each in visit.loads.values()]
        keys = [each.sectors << _BLOCK_BITS | each.warps // block_warps for each in loads]
        _, first, inverse = np.unique(np.concatenate([np.zeros(0, np.int64), *keys]), True, True)
        self._first_request, self._requests = first[inverse], 0
        self._arrivals = np.zeros((2, len(inverse)))
        self.fetched_sectors = len(first)

    def finish(self) -> tuple[float, float]:
        """The mean over blocks of the slowest warp's trips and cycles."""
        for stretch, warps, loads in self._visited:
            issuing = True if warps is None else warps
            for place, stalled in stretch.timed:
                self._now[1] += stalled * issuing
                if place < len(stretch.instructions):
                    self._issue(stretch.instructions[place], issuing, loads.get(place))
        trips, cycles = self._by_block(self._now).mean(axis=1)
        return float(trips), float(cycles)

    def _issue(self, op: SassInstruction, issuing: np.ndarray | bool, requested: _Load | None) -> None:
        now = self._now
        for scoreboard in range(op.waits_for.bit_length()):
            if op.waits_for >> scoreboard & 1:
                np.maximum(now, self._ready[scoreboard], out=now, where=issuing)
        if op.releases != NO_SCOREBOARD or requested:
            result = now + (_L1_HIT if op.name in THROUGH_L1 else _CONSTANT_HIT)
            if requested:
                self._await(requested, result)
            np.maximum(self._ready[op.releases], result, out=self._ready[op.releases], where=issuing)
        if op.name == "BAR":
            np.copyto(now, self._by_block(now * issuing).repeat(self._block_warps, axis=1), where=issuing)

    def _await(self, requested: _Load, result: np.ndarray) -> None:
        """Delays `result` until each warp's sectors have arrived."""
        own = slice(self._requests, self._requests + len(requested.warps))
        self._requests = own.stop
        self._arrivals[:, own] = (self._now + _TRIP).take(requested.warps, axis=1)
        starts = np.flatnonzero(np.diff(requested.warps, prepend=-1))
        latest = np.maximum.reduceat(self._arrivals.take(self._first_request[own], axis=1), starts, axis=1)
        warps = requested.warps[starts]
        result[:, warps] = np.maximum(result[:, warps], latest)

    def _by_block(self, times: np.ndarray) -> np.ndarray:
        return times.reshape(2, -1, self._block_warps).max(axis=2)
