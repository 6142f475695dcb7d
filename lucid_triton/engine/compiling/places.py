"""Positions in a tensor, and what is known of a stage's positions whatever its symbolic sizes turn out to be.

`known` and `is_fixed` add no guard to a graph. A plain comparison of symbolic sizes does.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx.experimental.symbolic_shapes import is_concrete_int, statically_known_true

from ...compat.inductor import gathered
from ...maps import Resample

Tensor = torch.Tensor


def known(*conditions: Any) -> bool:
    return all(statically_known_true(condition) for condition in conditions)


def is_fixed(*numbers: Any) -> bool:
    return all(is_concrete_int(number) for number in numbers)


class Places(NamedTuple):
    """A coordinate for each axis of a tensor, and where they count. All of these broadcast together."""

    coordinates: tuple[Tensor, ...]
    mask: Tensor | None = None

    @staticmethod
    def of(shape: Sequence[int], device: torch.device, gradient: bool = False) -> "Places":
        """Every position of this shape."""
        return Places(tuple(counting(size, len(shape) - axis, device, gradient) for axis, size in enumerate(shape)))

    def moved(self, axis: int, coordinate: Tensor, *conditions: Tensor) -> "Places":
        mask = self.mask
        for condition in conditions:
            mask = condition if mask is None else mask & condition
        return Places((*self.coordinates[:axis], coordinate, *self.coordinates[axis + 1 :]), mask)

    def bounded(self, axis: int, coordinate: Tensor, size: int, *conditions: Tensor) -> "Places":
        """Moved, and counting only where the new coordinate is one of an axis of this size."""
        return self.moved(axis, coordinate, coordinate >= 0, coordinate < size, *conditions)

    def with_new_axes_last(self, rank: int) -> "Places":
        """Those before the last `rank`. Inductor fuses a sum over last axes with what it sums, whatever their sizes."""
        count = max(coordinate.ndim for coordinate in self.coordinates) - rank
        if count == 0:
            return self

        def turned(x: Tensor) -> Tensor:
            return x[(None,) * (count + rank - x.ndim)].permute(*range(count, count + rank), *range(count))

        return Places(tuple(map(turned, self.coordinates)), None if self.mask is None else turned(self.mask))

    def read(self, x: Tensor) -> Tensor:
        """With 0 where a place does not count."""
        return gathered(x, self.coordinates, self.mask)


def counting(size: int, rank: int, device: torch.device, gradient: bool) -> Tensor:
    """0, 1, 2 and so on along the first of `rank` axes.

    torch saves a range that both passes have in common, and kernels then load it. So a gradient's is spelled otherwise.
    """
    numbers = torch.arange(1, size + 1, device=device) - 1 if gradient else torch.arange(size, device=device)
    return numbers.view(size, *[1] * (rank - 1))


def resized(shape: Sequence[int], axis: int, size: Any) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def last_of(stage: Resample) -> int:
    """The position that the last index reads."""
    return stage.start + (stage.size - 1) * stage.stride


def lies_in(stage: Resample, low: int, high: int) -> bool:
    """Whether every position is known to be at least `low` and below `high`."""
    return all(known(low <= end, end < high) for end in (stage.start, last_of(stage)))


def is_inside(stage: Resample, length: int) -> bool:
    return stage.inside or lies_in(stage, 0, length)


def changes_nothing(stage: Resample, length: int) -> bool:
    return known(stage.size == length, stage.start == 0, stage.stride == 1)


def is_tiling(stage: Resample, length: int) -> bool:
    return stage.rule == "wrap" and known(stage.start == 0, stage.stride == 1) and known(stage.size % length == 0)


def period_of(rule: str, length: int) -> Any:
    """Of `wrap`, `reflect` or `symmetric`."""
    return length if rule == "wrap" else 2 * length if rule == "symmetric" else torch.sym_max(2 * length - 2, 1)
