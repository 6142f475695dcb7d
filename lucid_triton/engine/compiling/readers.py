"""Where in a stage's result each element's readers are. The gradient sums over them.

A few readers are listed, as one `Places` each, which fuses best. Many lie along a new first axis of the coordinates.
"""

from typing import Any

import torch

from ...maps import Repeat, Resample, Unfold
from ...maps.stages import Stage
from .places import Places, counting, is_fixed, is_tiling, known, period_of

_FEW = 4  # copies or windows that are listed, or positions on one side of an edge pad, counting the edge


def has_readers(stage: Stage, length: int) -> bool:
    """False of what is better summed in another way: tiles, long repeats and wide edge pads."""
    if isinstance(stage, Repeat):
        return _are_few(stage.count)
    if isinstance(stage, Resample) and stage.rule == "edge":
        return _are_few(1 - stage.start) and _are_few(1 + stage.start + stage.size - length)
    return not (isinstance(stage, Resample) and is_tiling(stage, length))


def _are_few(count: int) -> bool:
    return is_fixed(count) and bool(count <= _FEW)


def readers(stage: Resample | Repeat | Unfold, length: int, places: Places) -> list[Places]:
    """`length` is that of the stage's axis before it. A `Resample` has the rule `fill`, or a stride of 1."""
    axis, element = stage.axis, places.coordinates[stage.axis]
    if isinstance(stage, Repeat):
        return [places.moved(axis, element * stage.count + copy) for copy in range(stage.count)]
    if isinstance(stage, Unfold):
        return _in_windows(stage, length, places)
    if stage.rule == "fill":
        return [_in_slice(stage, places)]
    if stage.rule == "edge":
        return _at_edges(stage, length, places)
    reach = length - 1 if stage.rule == "reflect" else length
    # This is a guard, where sizes are symbolic. torch refuses a pad that reaches further, but only a list fuses well.
    if (-stage.start <= reach) & (stage.start + stage.size <= length + reach):
        return _in_next_periods(stage, length, places)
    return _in_any_period(stage, length, places)


def _new_axis(size: int, places: Places) -> torch.Tensor:
    rank = max(coordinate.ndim for coordinate in places.coordinates)
    return counting(size, rank + 1, places.coordinates[0].device, gradient=True)


def _in_windows(stage: Unfold, length: int, places: Places) -> list[Places]:
    """An element lies in the last window that starts at or before it, if in any, and in a few earlier ones."""
    element, count = places.coordinates[stage.axis], stage.count(length)
    most: Any = (stage.size + stage.step - 1) // stage.step
    bounds = [int(bound) for bound in (most, count) if is_fixed(bound)]
    most = min(bounds) if bounds else torch.sym_min(most, count)
    last, found = (element // stage.step).clamp(max=count - 1), []
    for window in [last - back for back in range(most)] if _are_few(most) else [last - _new_axis(most, places)]:
        within = element - window * stage.step
        coordinates, mask = places.moved(stage.axis, window, window >= 0, within < stage.size)
        found.append(Places((*coordinates, within), mask))
    return found


def _in_slice(stage: Resample, places: Places) -> Places:
    element, gap = places.coordinates[stage.axis], abs(stage.stride)
    distance = element - stage.start if stage.stride > 0 else stage.start - element
    if known(gap == 1):
        return places.bounded(stage.axis, distance, stage.size)
    index = distance.clamp(min=0) // gap
    return places.moved(stage.axis, index, index * gap == distance, index < stage.size)


def _at_edges(stage: Resample, length: int, places: Places) -> list[Places]:
    axis, element = stage.axis, places.coordinates[stage.axis]
    before, after = -int(stage.start), int(stage.start + stage.size - length)
    found = [places.bounded(axis, element + before, stage.size)]
    for edge, distances in ((0, range(-before, 0)), (length - 1, range(1, after + 1))):
        found += [places.bounded(axis, element + before + each, stage.size, element == edge) for each in distances]
    return found


def _in_next_periods(stage: Resample, length: int, places: Places) -> list[Places]:
    """The element itself, and its image on each side."""
    axis, element = stage.axis, places.coordinates[stage.axis]

    def at(position: torch.Tensor, *conditions: torch.Tensor) -> Places:
        return places.bounded(axis, position - stage.start, stage.size, *conditions)

    if stage.rule == "wrap":
        before, after = at(element - length), at(element + length)
    elif stage.rule == "symmetric":
        before, after = at(-1 - element), at(2 * length - 1 - element)
    else:
        before, after = at(-element, element > 0), at(2 * length - 2 - element, element < length - 1)
    found = [at(element)]
    found += [] if known(stage.start >= 0) else [before]
    found += [] if known(stage.start + stage.size <= length) else [after]
    return found


def _in_any_period(stage: Resample, length: int, places: Places) -> list[Places]:
    """In each period, the element and its mirror image."""
    axis, element, period = stage.axis, places.coordinates[stage.axis], period_of(stage.rule, length)
    periods = period * _new_axis((stage.size + period - 1) // period, places)

    def at(position: torch.Tensor, *conditions: torch.Tensor) -> Places:
        return places.bounded(axis, (position + -stage.start % period) % period + periods, stage.size, *conditions)

    if stage.rule == "wrap":
        return [at(element)]
    if stage.rule == "symmetric":
        return [at(element), at(period - 1 - element)]
    return [at(element), at(period - element, element > 0, element < length - 1)]
