"""Runs any transfer, one axis at a time, through a vector of indices for each axis that is not plain."""

import functools
import math
from collections import defaultdict
from dataclasses import dataclass

import torch

from ...maps import Step, Transfer
from .moves import View, region, scalar
from .sums import accumulator, indexed_sums


@dataclass(frozen=True)
class Gather:
    transfer: Transfer

    def __call__(self, src: torch.Tensor, dst: torch.Tensor) -> None:
        transfer = self.transfer
        target = region(transfer).read(dst)
        values = None
        if all(step.length for step in transfer.steps()):
            source = View.of(((axis.length, axis.src_stride) for axis in transfer.axes), transfer.src_offset)
            values = torch.flip(source.read(src), source.flips) if source.flips else source.read(src)
        if transfer.dtype is None:
            self._read(values, target)
        elif values is None:
            target.zero_()
        else:
            dtype = getattr(torch, transfer.dtype)
            target.view(dtype).copy_(self._sum(values.view(dtype).to(accumulator(dtype))))

    def _read(self, values: torch.Tensor | None, target: torch.Tensor) -> None:
        """Follow each destination coordinate to its source, then lay the fills over the result, lowest first."""
        axes = self.transfer.axes
        filled: list[tuple[int, torch.Tensor]] = []
        bands: dict[tuple[int, int], list[torch.Tensor]] = defaultdict(list)
        stepped = [i for i, axis in enumerate(axes) if not axis.plain]
        for i in sorted(stepped, key=lambda i: axes[i].size / max(axes[i].length, 1)):  # shrink before growing
            index = _along(i, len(axes), axes[i].size, target.device)
            for step in axes[i].steps:
                if step.rule == "band":
                    bands[step.layer, step.pair].append(step.start + index * step.stride)
                    continue
                index, inside = _follow(step, index)
                if inside is not None:
                    filled.append((step.layer, ~inside))
            if values is not None and set(axes[i].rules) != {"band"}:
                values = values.index_select(i, index.flatten())
        if values is not None and not self.transfer.in_place:
            target.copy_(values)
        filled += [(layer, a < -b) for (layer, _), (a, b) in bands.items()]
        for layer, mask in sorted(filled, key=lambda entry: entry[0]):
            target.masked_fill_(mask, scalar(self.transfer.fills[layer], self.transfer.itemsize))

    def _sum(self, values: torch.Tensor) -> torch.Tensor:
        """Follow each source coordinate back to the one destination that it adds to, if any."""
        axes = self.transfer.axes
        dropped: list[torch.Tensor] = []
        bands: dict[int, list[torch.Tensor]] = defaultdict(list)
        indices: dict[int, torch.Tensor] = {}
        for i, axis in enumerate(axes):
            if axis.plain or axis.only_sums:
                continue
            index = _along(i, len(axes), axis.length, values.device)
            for step in reversed(axis.steps):
                if step.rule == "band":
                    bands[step.pair].append(step.start + index * step.stride)
                    continue
                index, inside = _follow_back(step, index)
                dropped += [] if inside is None else [~inside]
            indices[i] = index.flatten()
        if dropped := dropped + [a < -b for a, b in bands.values()]:
            values = values.masked_fill(functools.reduce(torch.logical_or, dropped), 0)
        for i in sorted(range(len(axes)), key=lambda i: axes[i].size / axes[i].length):
            if i in indices:
                longest = math.prod(step.most_terms for step in axes[i].steps)
                values = indexed_sums(values, i, indices[i], axes[i].size, longest)
            elif axes[i].only_sums:
                values = values.sum(i, keepdim=True)
        return values


def _along(axis: int, rank: int, size: int, device: torch.device) -> torch.Tensor:
    return torch.arange(size, device=device).view([size if i == axis else 1 for i in range(rank)])


def _follow(step: Step, index: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The coordinates that a step reads, and for one that can fill, where they are real."""
    match step.rule:
        case "affine":
            return step.start + index * step.stride, None
        case "scale":
            return _times(index, step.stride, step.length), None
        case "fill":
            return _unscaled(index, -step.start, 1, step.length)
        case "spread":
            return _unscaled(index, step.start, step.stride, step.length)
    return _folded(step.rule, step, index, step.length), None


def _follow_back(step: Step, index: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The inverse of a gradient's step. Those that do not sum read each coordinate at most once."""
    match step.rule:
        case "affine":
            return _unscaled(index, step.start, step.stride, step.size)
        case "fill":
            return _unscaled(index, step.start, 1, step.size)
        case "spread":
            return step.start + index * step.stride, None
        case "scale":
            return _times(index, pow(step.stride, -1, step.size), step.size), None
        case "unwindow":
            return index // step.window * step.stride + index % step.window, None
        case "wrap":
            return (index - step.start) % step.size, None
    return _folded(step.rule.removeprefix("un"), step, index, step.size), None


def _times(index: torch.Tensor, factor: int, modulus: int) -> torch.Tensor:
    """In two parts, so that no product passes 64 bits."""
    return ((index * (factor >> 20) % modulus << 20) + index * (factor % (1 << 20))) % modulus


def _unscaled(index: torch.Tensor, start: int, stride: int, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Solve `index = start + k * stride` for k in [0, count): the nearest k, and where it is exact."""
    k = ((index - start) // stride).clamp(0, max(count - 1, 0))
    return k, (start + k * stride == index) & (count > 0)


def _folded(rule: str, step: Step, index: torch.Tensor, length: int) -> torch.Tensor:
    if rule == "repeat":
        return index // step.stride
    if rule == "edge":
        return (index + step.start).clamp(0, length - 1)
    phase = (index + step.start) % step.period
    return torch.where(phase < length, phase, step.period - (rule == "symmetric") - phase)
