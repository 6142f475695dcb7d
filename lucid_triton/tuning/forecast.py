"""Forecasts the cost of untried configs from those tried: a Gaussian process over the logarithm of the cost."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ..codegen import Config

# How much each thing is expected to move the cost, as a standard deviation.
_STRATEGY, _BLOCK, _CLIFF, _SWITCH, _QUIRK = 0.2, 0.25, 0.04, 0.025, 0.012
_NOISE, _DRIFT = 0.015, 0.03  # of one result, and of all the results of one race
_REACH = 2.0  # doublings of a block's measures over which costs stay alike
_EXACT_GAIN = 0.02
_CAP = 2.0  # how much worse than the best a config may look, so that a cliff does not swamp its neighbours


class CostForecast:
    """Configs are alike by their strategy, near block shapes, their cache hint and `exact`."""

    def __init__(self, space: Sequence[Config]) -> None:
        self._index = {config: i for i, config in enumerate(space)}
        self._space = list(space)
        self._seen: list[tuple[int, float, int]] = []  # config, cost, race

        def same(field: str) -> np.ndarray:
            values = np.array([getattr(config, field) for config in space])
            return values[:, None] == values

        measures = np.log2([[c.warps, c.unroll, c.width, c.tile, c.splits] for c in space]).T
        apart = sum((measure[:, None] - measure) ** 2 for measure in measures)
        block = _BLOCK**2 * np.exp(-apart / (2 * _REACH**2)) + _CLIFF**2 * (apart == 0)
        switches = _SWITCH**2 * (1.0 * same("cache") + same("exact"))
        within = _STRATEGY**2 + block + switches
        self._prior = same("strategy") * within + switches / 2 + _QUIRK**2 * np.eye(len(space))
        self._bias = np.array([-_EXACT_GAIN * config.exact for config in space])

    def learn(self, costs: Mapping[Config, float]) -> None:
        """The results of one race. A config that was turned down costs infinity."""
        race = len(self._seen)
        self._seen += [(self._index[config], cost, race) for config, cost in costs.items()]

    def ranked(self, configs: Iterable[Config]) -> list[Config]:
        """Cheapest first, with noise and drift taken out."""
        mean = self._posterior()[0]
        return sorted(configs, key=lambda config: mean[self._index[config]])

    def promising(self, count: int, taken: Iterable[Config], daring: float) -> list[Config]:
        """The cheapest that are not `taken`, each given the benefit of `daring` standard deviations of doubt.

        Every pick is taken to settle the doubt around it, so that a batch spreads out.
        """
        mean, tried, weights = self._posterior()
        mean[[self._index[config] for config in taken]] = math.inf
        variance = self._prior.diagonal() - np.einsum("nt,tn->n", weights, self._prior[tried])
        settled: list[np.ndarray] = []  # what each pick so far takes from the covariance, as an outer product
        picks = []
        for _ in range(min(count, int(np.isfinite(mean).sum()))):
            pick = int(np.argmin(mean - daring * np.sqrt(variance)))
            column = self._prior[pick] - np.einsum("nt,t->n", weights, self._prior[tried, pick])
            column -= sum(earlier * earlier[pick] for earlier in settled)
            settled.append(column / math.sqrt(column[pick] + _NOISE**2))
            variance -= settled[-1] ** 2
            mean[pick] = math.inf
            picks.append(self._space[pick])
        return picks

    def _posterior(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The forecasts, the config of each result, and its weight in each forecast.

        Products go through `einsum`, because at these sizes BLAS's threads cost far more than they save.
        """
        tried, costs, races = map(np.array, zip(*self._seen, strict=True))
        known = np.isfinite(costs)
        logs = np.log(np.where(known, costs, 1))
        logs = np.where(known, np.minimum(logs - logs[known].min(), math.log(_CAP)), math.log(_CAP))
        level = np.median(logs)
        # That a config was turned down says little of how fast its neighbours are.
        errors = np.diag(np.where(known, _NOISE, _BLOCK) ** 2) + _DRIFT**2 * (races[:, None] == races)
        inverse = np.linalg.inv(self._prior[np.ix_(tried, tried)] + errors)
        weights = np.einsum("tn,tu->nu", self._prior[tried], inverse)
        return self._bias + np.einsum("nt,t->n", weights, logs - level - self._bias[tried]), tried, weights
