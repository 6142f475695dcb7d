"""One element at a time: right for every transfer."""

from ...maps import Transfer
from ..config import Config
from ..fetch import Unit
from ..occupancy import unroll_for
from ..program import Program
from ..walk import walk, walk_estimate


def configs(transfer: Transfer) -> list[Config]:
    best = max(2, unroll_for(transfer.size, 8))
    return [Config("gather", unroll=unroll) for unroll in (best, 2, 4, 8, 16)]


def estimate(transfer: Transfer, config: Config) -> float:
    return walk_estimate(transfer, transfer, Unit(), config)


def generate(transfer: Transfer, config: Config) -> Program:
    return walk(transfer, transfer, Unit(), config, "Moves one element at a time.")
