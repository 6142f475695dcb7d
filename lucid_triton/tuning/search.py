"""Finds the best config in a fraction of the trials that the whole space would take.

It opens with the block shapes, goes on in batches with the configs that a forecast favours, and ends with a long
interleaved race between the finalists and the default.
"""

import functools
import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ..bench import sharing
from ..bench.timing import Timing, race
from ..codegen import Config
from ..configs.entries import Outcome, Trial
from ..runner import report_progress
from .forecast import CostForecast

if TYPE_CHECKING:
    from ..emulator.latency import BlockProfile

Lap = Callable[[], float]

_ROUNDS, _FINAL_ROUNDS = 7, 41
_MOST_FINALS = 3  # races, of which more than one are run only while the times are unsure
_FINALISTS = 5
_DARING = 1.5  # standard deviations by which an untried config gets the benefit of the doubt
_LEADERS = 3  # race again with each batch, which shows drift, and whether a lead was luck
BATCH = 8  # configs that compile side by side, at the least
LEAST_GAIN = 0.01  # even with no noise in sight, less is not worth a kernel
_TIMED_SLACK = 2.5  # a config whose estimate is this many times the best's is not worth timing


class Screening(NamedTuple):
    """What is known of a config before it runs on data."""

    estimate: float | None = None  # the modelled time over a plain copy's, so at least 1
    spills: int = 0  # bytes of local memory for each thread
    error: str = ""  # why it did not compile
    uncounted: str = ""  # why it has no estimate
    profiles: "tuple[BlockProfile, ...]" = ()  # of its launches, which the estimate comes from


class Bench(Protocol):
    """Runs configs of one transfer."""

    timed: bool  # else estimates decide

    def screen(self, configs: Sequence[Config]) -> list[Screening]:
        """Compile and model them all."""

    def check(self, config: Config) -> tuple[Outcome, str]:
        """Whether its output is `ok` or `wrong`, or it `failed` to run, and the details."""

    def lap(self, config: Config) -> Lap:
        """What takes one sample of its time."""

    def rival(self) -> Lap | None:
        """The same for torch's own op."""


class Result(NamedTuple):
    best: Config
    general: Config  # the best that is not `exact`
    trials: tuple[Trial, ...]
    rival_seconds: float | None
    finished: bool  # else the deadline cut it short


class SearchError(RuntimeError):
    """The default config does not work, so nothing can be held against it."""


def trials_for(space: Sequence[Config]) -> int:
    """A quarter of what an exhaustive search takes, less the one that `search` may add."""
    return max(BATCH, len(space) // 4 - 1)


def search(
    bench: Bench,
    space: Sequence[Config],
    seeds: Sequence[Config],
    most_trials: int,
    batch: int = BATCH,
    deadline: float = math.inf,
    clock: Callable[[], float] = time.monotonic,
) -> Result:
    """`seeds` are tried first, and `seeds[0]` is the default.

    After the first batch, none starts that would end past `deadline`, by `clock`, if it took as long as the
    last one. If the leader has its sizes compiled in, one more trial does without them, for other shapes to borrow.
    """
    state = _Search(bench, space, seeds[0])
    configs = [seeds[0], *_in_turn(seeds[1:])][: max(2, min(batch, most_trials // 2))]
    while configs:
        start = clock()
        state.attempt(configs)
        report_progress()
        configs = state.next_batch(batch, most_trials - len(state.trials))
        if 2 * clock() - start > deadline:
            break
    general = replace(state.ranked()[0], exact=False)
    if general in space and general not in state.trials:
        state.attempt([general])
    return state.decide(finished=not configs)


def _in_turn(configs: Sequence[Config]) -> list[Config]:
    """One of each strategy, then a second of each, so that a short search still meets them all."""
    groups: dict[str, list[Config]] = {}
    for config in configs:
        groups.setdefault(config.strategy, []).append(config)
    return [config for row in itertools.zip_longest(*groups.values()) for config in row if config]


class _Search:
    def __init__(self, bench: Bench, space: Sequence[Config], default: Config) -> None:
        self.bench, self.space, self.default = bench, space, default
        self.trials: dict[Config, Trial] = {}
        self._forecast = CostForecast(space)
        self._lap = functools.cache(bench.lap)

    def ranked(self) -> list[Config]:
        """The configs that were right, best first."""
        costs = {config: trial.cost for config, trial in self.trials.items() if trial.outcome == "ok" and trial.cost}
        return self._forecast.ranked(costs) if costs and self.bench.timed else sorted(costs, key=costs.__getitem__)

    def next_batch(self, batch: int, left: int) -> list[Config]:
        """The last trials dare less, since no later ones can use what they find out."""
        if not self.bench.timed and (1 - LEAST_GAIN) * (self.trials[self.ranked()[0]].estimate or 0) <= 1:
            return []  # the model rates nothing above a copy
        return self._forecast.promising(min(batch, left), self.trials, _DARING * min(1, left / (3 * batch)))

    def attempt(self, configs: Sequence[Config]) -> None:
        leaders = self.ranked()[:_LEADERS]
        screened = dict(zip(configs, self.bench.screen(configs), strict=True))
        for config in sorted(screened, key=lambda c: (c != self.default, screened[c].estimate or 0)):
            outcome, note = self._verdict(config, screened[config])
            if config == self.default and outcome != "ok":
                raise SearchError(f"the default, {config}, is {'wrong' if outcome == 'wrong' else 'broken'}: {note}")
            self.trials[config] = Trial(str(config), outcome, screened[config].estimate, note=note)
        costs = dict.fromkeys([*leaders, *configs], math.inf)
        if self.bench.timed:
            laps = {config: self._lap(config) for config in costs if self.trials[config].outcome == "ok"}
            for config, timing in race(laps, _ROUNDS).items():
                trial, costs[config] = self.trials[config], timing.median
                self.trials[config] = replace(trial, samples=trial.samples + _rounded(timing))
        else:
            counted = (config for config in costs if self.trials[config].outcome in ("ok", "pruned"))
            costs |= {config: self.trials[config].estimate or math.inf for config in counted}
        self._forecast.learn(costs)

    def _verdict(self, config: Config, screening: Screening) -> tuple[Outcome, str]:
        if error := screening.error or ("" if self.bench.timed else screening.uncounted):
            return "failed", error
        if config != self.default:
            if screening.spills:
                return "spills", f"{screening.spills} bytes of local memory a thread"
            # An exact config must not shut out the best general one, which other shapes borrow.
            rivals = [t for c, t in self.trials.items() if t.outcome == "ok" and (config.exact or not c.exact)]
            least = min((trial.estimate for trial in rivals if trial.estimate), default=math.inf)
            if (screening.estimate or 0) >= least * (_TIMED_SLACK if self.bench.timed else 1):
                return "pruned", ""
        return self.bench.check(config)

    def decide(self, finished: bool) -> Result:
        ranked = self.ranked()
        finalists = dict.fromkeys([self.default, *ranked[:_FINALISTS], next(c for c in ranked if not c.exact)])
        timings: dict[Config | None, Timing]
        if self.bench.timed:
            laps: dict[Config | None, Lap] = {config: self._lap(config) for config in finalists}
            if rival := self.bench.rival():
                laps[None] = rival
            with sharing.alone():
                timings = _final_race(laps)
            for config in finalists:
                self.trials[config] = replace(self.trials[config], finals=_rounded(timings[config]))
        else:
            timings = {config: Timing((self.trials[config].estimate or 0,)) for config in finalists}

        def challenged(holder: Config, challengers: list[Config]) -> Config:
            fastest = min(challengers, key=lambda config: timings[config].median, default=holder)
            gains = timings[fastest].median < (1 - LEAST_GAIN) * timings[holder].median
            return fastest if gains and _beats(timings[fastest], timings[self.default]) else holder

        general = challenged(self.default, [config for config in finalists if not config.exact])
        best = challenged(general, [config for config in finalists if config.exact])
        rival_seconds = _rounded(Timing((timings[None].median,)))[0] if None in timings else None
        return Result(best, general, tuple(self.trials.values()), rival_seconds, finished)


def _final_race(laps: dict[Config | None, Lap]) -> dict[Config | None, Timing]:
    timings = dict.fromkeys(laps, Timing(()))
    for _ in range(_MOST_FINALS):
        timings = {
            name: Timing(timings[name].samples + more.samples) for name, more in race(laps, _FINAL_ROUNDS).items()
        }
        if all(4 * _error(timing) < LEAST_GAIN * timing.median for timing in timings.values()):
            break
    return timings


def _error(timing: Timing) -> float:
    """The standard error of a median is 0.93 interquartile ranges over the root of the count."""
    return 0.93 * timing.spread / math.sqrt(len(timing.samples))


def _beats(challenger: Timing, holder: Timing) -> bool:
    """By more than the noise."""
    return holder.median - challenger.median > 3 * math.hypot(_error(challenger), _error(holder))


def _rounded(timing: Timing) -> tuple[float, ...]:
    return tuple(float(f"{sample:.4g}") for sample in timing.samples)
