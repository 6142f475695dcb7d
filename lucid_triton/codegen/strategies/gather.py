"""One element at a time: right for every transfer."""

from ...maps import Transfer
from ..config import Config
from ..fetch import Unit
from ..indexing import branches
from ..occupancy import FULL_CARD, unroll_for
from ..program import Program
from ..walk import walk, walk_estimate


def configs(transfer: Transfer) -> list[Config]:
    best = max(2, unroll_for(transfer.size, 8))
    warps = 1 if transfer.size >= FULL_CARD and branches(transfer, range(len(transfer.axes))) else 4
    return [Config("gather", warps, unroll) for unroll in dict.fromkeys((best, 16, 8, 4, 2, 32))]


def estimate(transfer: Transfer, config: Config) -> float:
    return walk_estimate(transfer, transfer, Unit(), config)


def generate(transfer: Transfer, config: Config) -> Program:
    return walk(transfer, transfer, Unit(), config, "Moves one element at a time.")
