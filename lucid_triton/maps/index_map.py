"""What ops do to one tensor: for each output position, which input position, or the fill."""

import itertools
import math
from dataclasses import dataclass, replace

from ..base.caches import cached
from .casts import NEGATABLE, is_torchs_own
from .cuts import cuts
from .formats import CONTIGUOUS, Format
from .stages import (
    Band,
    Cast,
    Lift,
    Negate,
    Number,
    Permute,
    Repeat,
    Resample,
    Reshape,
    Shape,
    Stage,
    Unfold,
    shape_after,
    shapes_through,
    with_shapes,
)

MOST_STAGES = 4096  # enough for a thousand pads of an image; every 64 take a kernel of their own


@dataclass(frozen=True, eq=False)
class IndexMap:
    """Stages that take `input_shape` to `shape`. Ops compose by appending stages to one map.

    Maps hash by identity, which is what makes them cheap cache keys.
    """

    input_shape: Shape
    shape: Shape
    stages: tuple[Stage, ...] = ()
    format: Format | None = None  # of the forward result; None, which gives a contiguous one, until an op has run
    transposed: bool = False  # the gradient: from `shape` back to `input_shape`, summing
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

    @property
    def result_format(self) -> Format:
        """A gradient follows its source as the forward result does, and is otherwise contiguous."""
        if self.format is None or (self.transposed and self.format.order is not None):
            return CONTIGUOUS
        return self.format

    @property
    def input_dtype(self) -> str | None:
        for stage in self.stages:
            if isinstance(stage, Cast):
                return stage.source
        return self.dtype

    @property
    def result(self) -> "IndexMap":
        """The identity map of what this gives in its own direction, with its dtype and format."""
        if not self.stages and not self.transposed:
            return self
        shape, dtype = (self.input_shape, self.input_dtype) if self.transposed else (self.shape, self.dtype)
        return IndexMap(shape, shape, (), self.result_format, False, dtype)

    def laid_out(self, format: Format) -> "IndexMap":
        """With this format, which holds until the next stage."""
        return IndexMap(self.input_shape, self.shape, self.stages, format, self.transposed, self.dtype)

    @property
    def unflattened(self) -> bool:
        """Whether the last stage is a reshape, which another one replaces at no cost."""
        return len(self.stages) > 0 and isinstance(self.stages[-1], Reshape)

    def then(self, stage: Stage) -> "IndexMap":
        if len(self.stages) >= MOST_STAGES:
            raise ValueError(f"the chain is too long: the limit is {MOST_STAGES} stages, one for each op and axis")
        dtype = stage.target if isinstance(stage, Cast) else self.dtype
        return IndexMap(
            self.input_shape, shape_after(stage, self.shape), (*self.stages, stage), CONTIGUOUS, False, dtype
        )

    def resample(
        self, axis: int, size: int, start: int = 0, stride: int = 1, rule: str = "fill", fill: Number = 0
    ) -> "IndexMap":
        if rule != "fill" and self.shape[axis] == 0 and size > 0:
            raise ValueError(f"axis {axis} is empty, so it has no values to draw {size} from")
        return self.then(Resample(axis, size, start, stride, rule, fill))

    def slice(self, axis: int, size: int, start: int, stride: int = 1) -> "IndexMap":
        """Of positions that the caller knows to be in bounds."""
        return self.then(Resample(axis, size, start, stride, "fill", 0, True))

    def reshape(self, shape: Shape) -> "IndexMap":
        if self.unflattened:
            earlier = self.stages[:-1]
            before = shapes_through(earlier, self.input_shape)[-1]
            return IndexMap(self.input_shape, before, earlier, CONTIGUOUS, dtype=self.dtype).reshape(shape)
        return self if shape == self.shape else self.then(Reshape(shape))

    def cast(self, source: str, target: str) -> "IndexMap":
        return self if source == target else self.then(Cast(source, target))

    def negate(self, from_zero: bool = False) -> "IndexMap":
        if self.dtype is None or self.dtype not in NEGATABLE:
            raise TypeError(f"a tensor of dtype {self.dtype} cannot be negated, here or in torch; convert it first")
        return self.then(Negate(self.dtype, from_zero))

    def flatten(self) -> "IndexMap":
        return self.reshape((math.prod(self.shape),))

    def batched(self, size: int) -> "IndexMap":
        """This map for each entry of a new first axis."""
        stages: list[Stage] = []
        for stage, shape in with_shapes(self.stages, self.input_shape):
            if isinstance(stage, Resample | Repeat | Unfold):
                stage = replace(stage, axis=stage.axis + 1)
            elif isinstance(stage, Permute):
                stage = Permute((0, *(axis + 1 for axis in stage.order)))
            elif isinstance(stage, Reshape):
                stage = Reshape((size, *stage.shape))
            elif isinstance(stage, Lift):
                stage = Reshape((size, *shape_after(stage, shape)))
            stages.append(stage)
        shapes = (size, *self.input_shape), (size, *self.shape)
        return IndexMap(*shapes, tuple(stages), self.format and self.format.batched(), self.transposed, self.dtype)

    @cached
    def transpose(self) -> "IndexMap":
        """The map of the gradient."""
        return IndexMap(self.input_shape, self.shape, self._linear(), self.format, not self.transposed, self.dtype)

    def without_fills(self) -> "IndexMap":
        """Fills are constants, so a derivative has 0 for them."""
        return IndexMap(self.input_shape, self.shape, self._linear(), self.format, self.transposed, self.dtype)

    def negating_from_zero(self) -> "IndexMap":
        stages = tuple([Negate(s.dtype, from_zero=True) if isinstance(s, Negate) else s for s in self.stages])
        return IndexMap(self.input_shape, self.shape, stages, self.format, self.transposed, self.dtype)

    def _linear(self) -> tuple[Stage, ...]:
        if not self.differentiable:
            return self._zeros()
        return tuple([replace(s, fill=0) if isinstance(s, Resample | Band) else s for s in self.stages])

    def _zeros(self) -> tuple[Stage, ...]:
        """Stages between the same shapes and dtypes that keep no element."""
        casts = [stage for stage in self.stages if isinstance(stage, Cast)]
        flat = IndexMap.identity(self.input_shape).flatten().resample(0, 0).resample(0, math.prod(self.shape))
        return flat.reshape(self.shape).cast(casts[0].source, casts[-1].target).stages

    @property
    def left_to_torch(self) -> bool:
        """Whether no kernel makes one of the stages. Among `sections`, each such has only reshapes beside it."""
        return any(map(is_torchs_own, self.stages))

    @property
    def differentiable(self) -> bool:
        """False if values become integers or bool on the way, which makes the gradient 0."""
        return all(has_gradient(s.target) for s in self.stages if isinstance(s, Cast))

    @cached
    def sections(self) -> tuple[tuple["IndexMap", str], ...]:
        """The fewest maps, in running order, that each take one pass over the data, and why each but the last ends."""
        stages, ends = cuts(self.stages, self.input_shape, self.transposed, self.dtype)
        if not ends:
            return ((self, ""),)
        shapes, bounds = shapes_through(stages, self.input_shape), [0, *sorted(ends), len(stages)]
        follows_source = self.format is not None and self.format.order is None
        between = self.format if follows_source and all(len(shapes[at]) == self.rank for at in bounds) else CONTIGUOUS
        found, dtype = [], self.input_dtype
        for begin, end in itertools.pairwise(bounds):
            dtype = next((s.target for s in reversed(stages[begin:end]) if isinstance(s, Cast)), dtype)
            section = IndexMap(shapes[begin], shapes[end], stages[begin:end], between, self.transposed, dtype)
            found.append((section, ends.get(begin if self.transposed else end, "")))
        return tuple(reversed(found) if self.transposed else found)


def has_gradient(dtype: str | None) -> bool:
    return "float" in str(dtype) or "complex" in str(dtype)
