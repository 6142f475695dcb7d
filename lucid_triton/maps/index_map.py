"""The one description of an op: for each output position, which input position, or the fill."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch

Shape = tuple[int, ...]
Number = bool | int | float | complex


@dataclass(frozen=True)
class Resample:
    """Index `y < size` of `axis` reads `start + y * stride`.

    `rule` says what lies out of bounds: `fill`, `edge`, `wrap`, `reflect` or `symmetric`.
    """

    axis: int
    size: int
    start: int
    stride: int
    rule: str
    fill: Number


@dataclass(frozen=True)
class Repeat:
    """Index `y` of `axis` reads `y // count`."""

    axis: int
    count: int


@dataclass(frozen=True)
class Band:
    """Keeps `column - row >= diagonal` on the last two axes, or `<=` if not `upper`."""

    upper: bool
    diagonal: int
    fill: Number


@dataclass(frozen=True)
class Permute:
    order: tuple[int, ...]


@dataclass(frozen=True)
class Lift:
    """Adds `count` leading axes of length 1."""

    count: int


@dataclass(frozen=True)
class Reshape:
    shape: Shape


@dataclass(frozen=True)
class Cast:
    """Converts each value as torch does. The dtypes go by their names, such as `float32`."""

    source: str
    target: str


Stage = Resample | Repeat | Band | Permute | Lift | Reshape | Cast


def shape_after(stage: Stage, shape: Shape) -> Shape:
    if isinstance(stage, Resample):
        return (*shape[: stage.axis], stage.size, *shape[stage.axis + 1 :])
    if isinstance(stage, Repeat):
        return (*shape[: stage.axis], shape[stage.axis] * stage.count, *shape[stage.axis + 1 :])
    if isinstance(stage, Permute):
        return tuple(shape[axis] for axis in stage.order)
    if isinstance(stage, Lift):
        return (1,) * stage.count + shape
    return stage.shape if isinstance(stage, Reshape) else shape


@dataclass(frozen=True, eq=False)
class IndexMap:
    """Stages that take `input_shape` to `shape`. Ops compose by appending stages to one map.

    Maps hash by identity, which is what makes them cheap cache keys.
    """

    input_shape: Shape
    shape: Shape
    stages: tuple[Stage, ...] = ()
    keeps_format: bool = False  # a channels-last source gives a channels-last result
    keeps_order: bool = False  # the result's axes lie in memory in the source's order, as a clone's do
    transposed: bool = False  # the gradient: from `shape` back to `input_shape`, summing
    order: tuple[int, ...] | None = None  # the forward result's axes, from outermost to innermost in memory
    dtype: str | None = None  # the name of the dtype after the stages, where it is known

    @staticmethod
    def identity(shape: Shape, dtype: str | None = None) -> "IndexMap":
        return IndexMap(shape, shape, dtype=dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def result_shape(self) -> Shape:
        return self.input_shape if self.transposed else self.shape

    def result_dtype(self, input_dtype: torch.dtype) -> torch.dtype:
        """The dtype that this map, run in its own direction, makes of a tensor of `input_dtype`."""
        for stage in self.stages if self.transposed else reversed(self.stages):
            if isinstance(stage, Cast):
                return getattr(torch, stage.source if self.transposed else stage.target)
        return input_dtype

    @property
    def unflattened(self) -> bool:
        """Whether the last stage is a reshape, which another one replaces at no cost."""
        return len(self.stages) > 0 and isinstance(self.stages[-1], Reshape)

    def then(self, stage: Stage) -> "IndexMap":
        dtype = stage.target if isinstance(stage, Cast) else self.dtype
        return IndexMap(self.input_shape, shape_after(stage, self.shape), (*self.stages, stage), dtype=dtype)

    def resample(
        self, axis: int, size: int, start: int = 0, stride: int = 1, rule: str = "fill", fill: Number = 0
    ) -> "IndexMap":
        if rule != "fill" and self.shape[axis] == 0 and size > 0:
            raise ValueError(f"axis {axis} is empty, so it has no values to draw {size} from")
        return self.then(Resample(axis, size, start, stride, rule, fill))

    def reshape(self, shape: Shape) -> "IndexMap":
        if self.unflattened:
            return replace(_build(self.input_shape, self.stages[:-1]), dtype=self.dtype).reshape(shape)
        return self if shape == self.shape else self.then(Reshape(shape))

    def cast(self, source: str, target: str) -> "IndexMap":
        return self if source == target else self.then(Cast(source, target))

    def flatten(self) -> "IndexMap":
        return self.reshape((math.prod(self.shape),))

    def batched(self, size: int) -> "IndexMap":
        """This map for each entry of a new first axis."""
        result = IndexMap.identity((size, *self.input_shape), self.dtype)
        for stage in self.stages:
            if isinstance(stage, Resample | Repeat):
                stage = replace(stage, axis=stage.axis + 1)
            elif isinstance(stage, Permute):
                stage = Permute((0, *(axis + 1 for axis in stage.order)))
            elif isinstance(stage, Reshape):
                stage = Reshape((size, *stage.shape))
            elif isinstance(stage, Lift):
                result, batch = result.then(stage), stage.count
                stage = Permute((batch, *range(batch), *range(batch + 1, result.rank)))
            result = result.then(stage)
        order = None if self.order is None else (0, *(axis + 1 for axis in self.order))
        return replace(result, transposed=self.transposed, order=order)

    @cached_property
    def transpose(self) -> "IndexMap":
        """The map of the gradient. Fills are constants, so they become 0."""
        stages = tuple(replace(s, fill=0) if isinstance(s, Resample | Band) else s for s in self.stages)
        return replace(self, stages=stages, transposed=not self.transposed)

    @cached_property
    def parts(self) -> tuple["IndexMap", ...]:
        """The fewest maps, in running order, that each fit one kernel. A kernel can reshape only at its ends."""
        stages = _flatten_first(self.input_shape, self.stages)
        cuts = [i for i, stage in enumerate(stages) if isinstance(stage, Reshape) and 0 < i < len(stages) - 1]
        if not cuts and stages is self.stages:
            return (self,)
        parts, shape = [], self.input_shape
        for begin, end in zip([0, *cuts], [*cuts, len(stages)], strict=True):
            parts.append(replace(_build(shape, stages[begin:end]), transposed=self.transposed))
            shape = parts[-1].shape
        parts[-1] = replace(parts[-1], order=self.order)
        return tuple(reversed(parts) if self.transposed else parts)


def _build(shape: Shape, stages: tuple[Stage, ...]) -> IndexMap:
    result = IndexMap.identity(shape)
    for stage in stages:
        result = result.then(stage)
    return result


def _flatten_first(shape: Shape, stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
    """Repeating the last axis commutes with flattening, which saves a cut when more stages follow."""
    match stages:
        case (Repeat(axis, count), Reshape((_,)), _, *_) if axis == len(shape) - 1:
            return (Reshape((math.prod(shape),)), Repeat(0, count), *stages[2:])
    return stages
