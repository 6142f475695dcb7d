"""The search, against a noisy timer whose true times are known."""

import itertools
import math
import random
from dataclasses import replace

import pytest

from lucid_triton.codegen import Config
from lucid_triton.tuning.search import Screening, SearchError, search, trials_for

SHAPES = [Config(strategy, unroll=unroll) for strategy in ("rows", "staged", "gather") for unroll in (8, 4, 2, 1)]
SPACE = [
    replace(shape, warps=warps, cache=cache, exact=exact)
    for exact, cache, warps, shape in itertools.product(
        (False, True), ("default", "evict", "stream"), (4, 2, 8), SHAPES
    )
]
DEFAULT = SHAPES[0]


def landscape(space, seed):
    """True seconds. Each strategy has its own best block, hint and gain from exact sizes, and each config a quirk."""
    rng, times = random.Random(seed), {}
    for strategy in sorted({config.strategy for config in space}):
        own = [config for config in space if config.strategy == strategy]
        base, ideal, exact = rng.uniform(1, 1.5), rng.choice(own), rng.uniform(0.92, 1.01)
        hints = {"default": 1, "evict": rng.uniform(0.95, 1.05), "stream": rng.uniform(0.95, 1.05)}
        for config in own:
            warps, unroll = math.log2(config.warps / ideal.warps), math.log2(config.unroll / ideal.unroll)
            block = 1 + 0.03 * warps**2 + 0.03 * unroll**2 + 0.02 * (warps + unroll) ** 2
            quirk = rng.uniform(0.99, 1.01)
            times[config] = 1e-5 * base * block * hints[config.cache] * (exact if config.exact else 1) * quirk
    return times


class NoisyBench:
    """Samples scatter by 3%, one in twenty is up to three times too long, and the clock drifts by 5%."""

    timed = True

    def __init__(self, times, seed=0, screenings=None, wrong=(), rival=None):
        self.times, self.rng, self.screenings, self.wrong = times, random.Random(seed), screenings or {}, wrong
        self.rival_seconds, self.batches, self.checked, self.sampled = rival, [], [], []

    def screen(self, configs):
        self.batches.append(list(configs))
        return [self.screenings.get(config, Screening(1.0)) for config in configs]

    def check(self, config):
        self.checked.append(config)
        return ("wrong", "3 of 9 values differ") if config in self.wrong else ("ok", "")

    def lap(self, config):
        assert config in self.checked and config not in self.wrong, "timed before its output was found right"
        return lambda: self._sample(config, self.times[config])

    def rival(self):
        return self.rival_seconds and (lambda: self._sample(None, self.rival_seconds))

    def _sample(self, config, seconds):
        self.sampled.append(config)
        spike = self.rng.uniform(1, 3) if self.rng.random() < 0.05 else 1
        return seconds * self.rng.lognormvariate(0, 0.03) * spike * (1 + 0.05 * math.sin(len(self.sampled) / 100))


def run(bench, **options):
    return search(bench, SPACE, SHAPES, trials_for(SPACE), **options)


def outcomes(result):
    return {trial.config: trial.outcome for trial in result.trials}


@pytest.mark.parametrize("batch", [8, 16])
def test_lands_within_three_percent_of_the_best_on_a_quarter_of_the_trials(batch):
    for seed in range(20):
        times = landscape(SPACE, seed)
        result = run(bench := NoisyBench(times, seed), batch=batch)
        assert sum(map(len, bench.batches)) == len(result.trials) <= len(SPACE) / 4
        assert times[result.best] <= 1.03 * min(times.values()), seed
        assert not result.general.exact and result.finished


def test_noise_alone_does_not_unseat_the_default():
    level = dict.fromkeys(SPACE, 1e-5)
    assert sum(run(NoisyBench(level, seed)).best != DEFAULT for seed in range(20)) <= 1


def test_finalists_race_again_in_turns_and_every_sample_is_kept():
    result = run(bench := NoisyBench(landscape(SPACE, 1), rival=2e-5))
    finalists = [trial for trial in result.trials if trial.finals]
    assert {str(DEFAULT), str(result.best), str(result.general)} <= {trial.config for trial in finalists}
    runners, rounds = len(finalists) + 1, len(finalists[0].finals)
    last_race = bench.sampled[-runners * rounds :]
    assert all(len(set(last_race[i : i + runners])) == runners for i in range(0, len(last_race), runners))
    assert all(trial.samples for trial in result.trials)
    assert result.rival_seconds == pytest.approx(2e-5, rel=0.1)


def test_a_fast_config_that_is_wrong_or_spills_or_fails_never_wins():
    wrong, spilling, broken, hopeless = SHAPES[1], SHAPES[4], SHAPES[5], SHAPES[8]
    times = dict.fromkeys(SPACE, 1e-5) | dict.fromkeys([wrong, spilling, broken, hopeless], 1e-7)
    screenings = {
        wrong: Screening(0.01),  # skipping work makes its counts the best, which must not prune the others
        spilling: Screening(1.0, spills=24),
        broken: Screening(error="ptxas failed"),
        hopeless: Screening(9.0),
    }
    result = run(NoisyBench(times, screenings=screenings, wrong=[wrong]))
    rejected = {config: outcome for config, outcome in outcomes(result).items() if outcome != "ok"}
    assert rejected == {str(wrong): "wrong", str(spilling): "spills", str(broken): "failed", str(hopeless): "pruned"}
    assert result.best == DEFAULT


def test_a_gpu_times_what_the_emulator_cannot_count():
    times = dict.fromkeys(SPACE, 1e-5) | {SHAPES[5]: 5e-6}
    assert run(NoisyBench(times, screenings=dict.fromkeys(SPACE, Screening(uncounted="new opcode")))).best == SHAPES[5]


def test_a_wrong_default_ends_the_search():
    with pytest.raises(SearchError, match=r"the default, rows\(.*\), is wrong: 3 of 9"):
        run(NoisyBench(landscape(SPACE, 0), wrong=[DEFAULT]))


def test_without_a_clock_estimates_decide_and_nothing_is_timed():
    estimates = landscape(SPACE, 2)
    bench = NoisyBench({}, screenings={config: Screening(2e5 * cost) for config, cost in estimates.items()})
    bench.timed = False
    result = run(bench)
    assert estimates[result.best] <= 1.03 * min(estimates.values())
    assert result.best in bench.checked and not bench.sampled and not any(trial.seconds for trial in result.trials)


def test_without_a_clock_a_tie_at_copy_speed_keeps_the_default_and_ends_the_search():
    bench = NoisyBench({}, screenings={DEFAULT: Screening(1.006)})
    bench.timed = False
    result = run(bench)
    assert (result.best, result.finished, len(bench.batches), len(bench.checked)) == (DEFAULT, True, 1, 2)


@pytest.mark.parametrize(("deadline", "batches"), [(0, 1), (2.5, 2), (3.5, 3)])
def test_no_batch_starts_that_would_overrun_the_deadline(deadline, batches):
    bench = NoisyBench(landscape(SPACE, 0))
    result = run(bench, deadline=deadline, clock=lambda: len(bench.batches))
    assert sum(len(batch) > 1 for batch in bench.batches) == batches and not result.finished
    assert {config.strategy for config in bench.batches[0]} == {"rows", "staged", "gather"}
