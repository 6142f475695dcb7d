"""The fewest bytes a call must move: all that it writes, and the sectors of its input that it needs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from ...base.gpus import SECTOR
from ...maps.layouts import extent
from ...workloads import Workload, leaves
from ...workloads.planning import planned
from ..records import Direction
from .cases import directions


class Floor(NamedTuple):
    read: float
    written: float

    @property
    def total(self) -> float:
        return self.read + self.written


def exact(workload: Workload) -> dict[Direction, Floor]:
    if workload.out == "input":  # nothing is read, and only the fills are written
        filled = ~_needed(workload, "backward")[0]
        return {"forward": Floor(0, max(SECTOR, int(filled.sum()) * workload.torch_dtype.itemsize))}
    return {
        direction: Floor(read_bytes(workload, direction, sources), _nbytes(results))
        for direction, (sources, results) in _ends(workload).items()
    }


def scaled(workload: Workload) -> dict[Direction, Floor]:
    """Quicker: takes the share of its source that a call reads from the cut-down shape."""
    small = workload.reduced()
    few, shares = _ends(small), exact(small)
    return {
        direction: Floor(shares[direction].read * _nbytes(sources) / _nbytes(few[direction][0]), _nbytes(results))
        for direction, (sources, results) in _ends(workload).items()
    }


def _ends(workload: Workload) -> dict[Direction, tuple[list[torch.Tensor], list[torch.Tensor]]]:
    """What each direction reads and writes, as tensors without data. A gradient that is a view is not written."""
    inputs = leaves(x := workload.empty("meta"))
    result = workload.call()(x)
    gradients = [inputs[number] for number in planned(workload).written]
    ends: dict[Direction, tuple] = {
        "forward": (inputs, leaves(result)),
        "backward": (leaves(workload.empty_upstream(result)), gradients),
    }
    return {direction: ends[direction] for direction in directions(workload)}


def _nbytes(tensors: Sequence[torch.Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def read_bytes(workload: Workload, direction: Direction, sources: Sequence[torch.Tensor]) -> int:
    """The sectors that hold a needed element of `sources`: the input tensors, or the upstream gradient.

    Only their layouts are used.
    """
    masks = _needed(workload, direction)
    return SECTOR * sum(_sectors(tensor, mask) for tensor, mask in zip(sources, masks, strict=True))


def _needed(workload: Workload, direction: Direction) -> list[np.ndarray]:
    """The oracle on booleans: an input is needed where it has a gradient, and a gradient where the input lands."""
    graph = workload.oracle
    if direction == "forward":
        return graph.sums(graph.ones(bool))
    written = set(planned(workload).written or range(len(workload.inputs)))
    return leaves(graph.moved([np.full(shape, n in written) for n, shape in enumerate(workload.input_shapes)]))


def _sectors(tensor: torch.Tensor, mask: np.ndarray) -> int:
    if not tensor.numel():
        return 0
    per_sector, start = SECTOR // tensor.element_size(), int(tensor.storage_offset())
    last = start + extent(tensor.shape, tensor.stride()) - 1
    storage = np.zeros((last // per_sector + 1) * per_sector, bool)
    np.copyto(np.lib.stride_tricks.as_strided(storage[start:], tensor.shape, tensor.stride()), True, where=mask)
    while per_sector > 1:  # folds neighbours together, up to eight at a time
        width = min(per_sector, 8)
        storage, per_sector = storage.view(f"u{width}") != 0, per_sector // width
    return int(np.count_nonzero(storage))
