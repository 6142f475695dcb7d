"""Runs calls with other configs than the heuristic's, so that checks reach all that tuning can choose."""

import contextlib
from collections.abc import Iterable, Iterator
from random import Random

import torch

from ..codegen import Config, block_shapes, search_space
from ..engine.plans import capture, forcing
from ..maps import Transfer
from ..workloads import Workload, leaves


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


def one_for_each_strategy(workloads: Iterable[Workload]) -> list[tuple[Workload, Config]]:
    """For each strategy, the first workload that it can run in either direction. It makes the calls on CPU tensors."""
    found: dict[str, tuple[Workload, Config]] = {}
    for workload in workloads:
        x = workload.empty("cpu")
        inputs = [tensor.requires_grad_(workload.differentiable) for tensor in leaves(x)]
        with capture() as used, torch.enable_grad():
            result = workload.call()(x)
            if workload.differentiable:
                torch.autograd.grad(result, inputs, workload.empty_upstream(result))
        for config in (config for plan in used if plan.transfer for config in block_shapes(plan.transfer)):
            found.setdefault(config.strategy, (workload, config))
    return list(found.values())
