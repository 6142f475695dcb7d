"""Finds the best config in a fraction of the trials that the whole space would take.

It tries the block shapes, then climbs from the best few by changing one choice at a time, and ends with a long
interleaved race between the finalists and the default.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, replace
from typing import NamedTuple, Protocol

from ..codegen import Config
from .entries import Outcome, Trial
from .timing import Timing, race

Lap = Callable[[], float]

_ROUNDS, _FINAL_ROUNDS = 7, 41
_FINALISTS = 4
_BATCH = 8  # configs that compile side by side while climbing
_LEAST_GAIN = 0.01  # even with no noise in sight, less is not worth a kernel
_TIMED_SLACK = 2.5  # a config whose estimate is this many times the best's is not worth timing
_COUNTED_SLACK = 1.05  # with no clock, one is worth checking only if it could win, or lead to a winner


class Screening(NamedTuple):
    """What is known of a config before it runs on data."""

    estimate: float | None = None
    spills: int = 0
    error: str = ""  # why it did not compile
    uncounted: str = ""  # why it has no estimate


class Bench(Protocol):
    """Runs configs of one transfer."""

    timed: bool  # else estimates decide

    def screen(self, configs: Sequence[Config]) -> list[Screening]:
        """Compile and count them all."""

    def check(self, config: Config) -> str:
        """What is wrong with its output, if anything."""

    def lap(self, config: Config) -> Lap:
        """What takes one sample of its time."""

    def rival(self) -> Lap | None:
        """The same for torch's own op."""


class Result(NamedTuple):
    best: Config
    general: Config  # the best that is not `exact`
    trials: tuple[Trial, ...]
    rival_seconds: float | None


class SearchError(RuntimeError):
    """The default config does not work, so nothing can be held against it."""


def trials_for(space: Sequence[Config]) -> int:
    """A quarter of what an exhaustive search takes."""
    return max(_BATCH, len(space) // 4)


def search(bench: Bench, space: Sequence[Config], seeds: Sequence[Config], most_trials: int) -> Result:
    """`seeds` are tried first, and `seeds[0]` is the default."""
    state = _Search(bench, default := seeds[0])
    state.attempt([default, *_in_turn(seeds[1:])][: max(2, most_trials // 2)])
    while batch := list(itertools.islice(state.moves(space), max(0, min(_BATCH, most_trials - len(state.trials))))):
        state.attempt(batch)
    return state.decide()


def _in_turn(configs: Sequence[Config]) -> list[Config]:
    """One of each strategy, then a second of each, so that a short search still meets them all."""
    groups: dict[str, list[Config]] = {}
    for config in configs:
        groups.setdefault(config.strategy, []).append(config)
    return [config for row in itertools.zip_longest(*groups.values()) for config in row if config]


class _Search:
    def __init__(self, bench: Bench, default: Config) -> None:
        self.bench, self.default = bench, default
        self.trials: dict[Config, Trial] = {}

    def ranked(self) -> list[Config]:
        """The configs that were right, best first."""
        costs = {config: trial.cost for config, trial in self.trials.items() if trial.outcome == "ok" and trial.cost}
        return sorted(costs, key=costs.__getitem__)

    def moves(self, space: Sequence[Config]) -> Iterator[Config]:
        """Untried configs one choice away from a good one, the best's first. Each kind of choice gets its turn."""
        seen = set(self.trials)
        fields = {config: astuple(config) for config in space}
        for leader in self.ranked():
            own = astuple(leader)
            by_field: dict[int, list[Config]] = {}
            for config, other in fields.items():
                changed = [i for i, value in enumerate(other) if value != own[i]]
                if len(changed) == 1 and config not in seen:
                    by_field.setdefault(changed[0], []).append(config)
            rows = itertools.zip_longest(*(by_field[field] for field in sorted(by_field, reverse=True)))
            found = [config for row in rows for config in row if config]
            seen.update(found)
            yield from found

    def attempt(self, configs: Sequence[Config]) -> None:
        screened = dict(zip(configs, self.bench.screen(configs), strict=True))
        for config in sorted(screened, key=lambda c: (c != self.default, screened[c].estimate or 0)):
            outcome, note = self._verdict(config, screened[config])
            if config == self.default and outcome != "ok":
                raise SearchError(f"the default, {config}, is {'wrong' if outcome == 'wrong' else 'broken'}: {note}")
            self.trials[config] = Trial(str(config), outcome, screened[config].estimate, note=note)
        if self.bench.timed:
            laps = {config: self.bench.lap(config) for config in screened if self.trials[config].outcome == "ok"}
            for config, timing in race(laps, _ROUNDS).items():
                self.trials[config] = replace(self.trials[config], samples=_rounded(timing))

    def _verdict(self, config: Config, screening: Screening) -> tuple[Outcome, str]:
        if error := screening.error or ("" if self.bench.timed else screening.uncounted):
            return "failed", error
        if config != self.default:
            if screening.spills:
                return "spills", f"{screening.spills} instructions use local memory"
            # An exact config must not shut out the best general one, which other shapes borrow.
            rivals = [t for c, t in self.trials.items() if t.outcome == "ok" and (config.exact or not c.exact)]
            least = min((trial.estimate for trial in rivals if trial.estimate), default=math.inf)
            if (screening.estimate or 0) > least * (_TIMED_SLACK if self.bench.timed else _COUNTED_SLACK):
                return "pruned", ""
        mismatch = self.bench.check(config)
        return ("wrong" if mismatch else "ok"), mismatch

    def decide(self) -> Result:
        ranked = self.ranked()
        finalists = dict.fromkeys([self.default, *ranked[:_FINALISTS], next(c for c in ranked if not c.exact)])
        timings: dict[Config | None, Timing]
        if self.bench.timed:
            laps: dict[Config | None, Lap] = {config: self.bench.lap(config) for config in finalists}
            if rival := self.bench.rival():
                laps[None] = rival
            timings = race(laps, _FINAL_ROUNDS)
            for config in finalists:
                self.trials[config] = replace(self.trials[config], finals=_rounded(timings[config]))
        else:
            timings = {config: Timing((self.trials[config].estimate or 0,)) for config in finalists}

        def challenged(holder: Config, challengers: list[Config]) -> Config:
            fastest = min(challengers, key=lambda config: timings[config].median, default=holder)
            return fastest if _beats(timings[fastest], timings[holder]) else holder

        general = challenged(self.default, [config for config in finalists if not config.exact])
        best = challenged(general, [config for config in finalists if config.exact])
        rival_seconds = _rounded(Timing((timings[None].median,)))[0] if None in timings else None
        return Result(best, general, tuple(self.trials.values()), rival_seconds)


def _beats(challenger: Timing, holder: Timing) -> bool:
    """By more than three standard errors. That of a median is 0.93 interquartile ranges over the root of the count."""
    error = math.hypot(*(0.93 * timing.spread / math.sqrt(len(timing.samples)) for timing in (challenger, holder)))
    return holder.median - challenger.median > max(3 * error, _LEAST_GAIN * holder.median)


def _rounded(timing: Timing) -> tuple[float, ...]:
    return tuple(float(f"{sample:.4g}") for sample in timing.samples)
