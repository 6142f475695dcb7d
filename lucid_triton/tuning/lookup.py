"""Which config a call uses."""

from dataclasses import dataclass

import torch

from ..codegen import Config, heuristic
from ..maps import Transfer


@dataclass(frozen=True)
class Choice:
    config: Config
    origin: str


def choose(transfer: Transfer, device: torch.device) -> Choice:
    return Choice(heuristic(transfer), "heuristic")
