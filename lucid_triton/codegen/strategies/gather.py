"""One element at a time: right for every transfer."""

from ...maps import Transfer
from ..config import Config
from ..fetch import Unit
from ..indexing import branches
from ..occupancy import FULL_CARD, Forecast
from ..program import Program
from ..walk import walk, walk_forecast


def configs(transfer: Transfer) -> list[Config]:
    if transfer.size < 4 * FULL_CARD:
        return [Config("gather", unroll=unroll) for unroll in (2, 8, 4, 16)]
    warps = 1 if branches(transfer, range(len(transfer.axes))) else 4
    return [Config("gather", warps, unroll) for unroll in (8, 16, 32, 4, 2)]


def forecast(transfer: Transfer, config: Config) -> Forecast:
    return walk_forecast(transfer, Unit(), config)


def generate(transfer: Transfer, config: Config) -> Program:
    return walk(transfer, transfer, Unit(), config, "Moves one element at a time.")
