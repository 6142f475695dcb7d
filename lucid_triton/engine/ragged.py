"""What a task needs for the kernels that find their pieces, or their counts, in a table."""

from typing import Any

import torch

from ..maps import Map
from ..runtime.launch import Runner
from .operands import Operands, Tensors

_BY_JOIN: dict[type, type["Ragged"]] = {}


class Ragged:
    """A subclass names its kind of join, as in `class Stacking(Ragged, join=PaddedStack)`."""

    tunable = True

    def __init_subclass__(cls, join: type) -> None:
        _BY_JOIN[join] = cls

    def __init__(self, linear_map: Map, sources: Operands, results: Operands) -> None:
        self.join, self.transposed = linear_map.joins[0], linear_map.transposed
        self.sources, self.results = sources, results

    @property
    def work(self) -> Any:
        """What kernels are generated and tuned for."""
        raise NotImplementedError

    @property
    def has_table(self) -> bool:
        """False if the kernels take the sources and the results as they are."""
        return True

    def buffers(self, *tensors: torch.Tensor) -> Tensors:
        """From the sources and the results: the kernels' pointers, and then any new tensors that the table names."""
        raise NotImplementedError

    def screening_buffers(self, *tensors: torch.Tensor) -> Tensors:
        """The pointers alone, for uninitialised tensors on the host, and with no launch."""
        return self.buffers(*tensors)[:2]

    def without_kernels(self) -> Runner:
        raise NotImplementedError

    def skip(self) -> None:
        """Runs where the results are empty, or have no data."""


def ragged_of(linear_map: Map, sources: Operands, results: Operands) -> Ragged:
    return _BY_JOIN[type(linear_map.joins[0])](linear_map, sources, results)
