"""Runs calls with other configs than the heuristic's, so that checks reach all that tuning can choose."""

import contextlib
from collections.abc import Iterator
from random import Random

from ..codegen import Config, search_space
from ..engine.plans import forcing
from ..maps import Transfer


@contextlib.contextmanager
def preferring(config: Config) -> Iterator[None]:
    """Inside, each kernel whose search space has `config` runs with it, and the others with the heuristic's."""
    with forcing(lambda transfer: config if config in (space := search_space(transfer)) else space[0]):
        yield


@contextlib.contextmanager
def drawing(rng: Random) -> Iterator[list[Config]]:
    """Inside, each kernel runs with a random config from its search space. Yields those drawn."""
    drawn: list[Config] = []

    def pick(transfer: Transfer) -> Config:
        space = search_space(transfer)
        strategies = sorted({config.strategy for config in space})
        weights = [1 if name == "gather" else 3 for name in strategies]  # the gather can run everything
        (strategy,) = rng.choices(strategies, weights)
        drawn.append(rng.choice([config for config in space if config.strategy == strategy]))
        return drawn[-1]

    with forcing(pick):
        yield drawn
