"""The few things that an op can do to a tensor. An index map is a sequence of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

Shape = tuple[int, ...]
Number = bool | int | float | complex


@dataclass(frozen=True)
class Resample:
    """Index `y < size` of `axis` reads `start + y * stride`.

    `rule` says what lies out of bounds: `fill`, `edge`, `wrap`, `reflect` or `symmetric`. An op that has seen to it
    that nothing does may say `inside`, since a compiler often cannot prove that of symbolic sizes.
    """

    axis: int
    size: int
    start: int
    stride: int
    rule: str
    fill: Number
    inside: bool = field(default=False, compare=False, repr=False)


@dataclass(frozen=True)
class Repeat:
    """Index `y` of `axis` reads `y // count`."""

    axis: int
    count: int


@dataclass(frozen=True)
class Unfold:
    """Sliding windows: index `y` of `axis`, with index `k < size` of a new last axis, reads `y * step + k`."""

    axis: int
    size: int
    step: int

    def count(self, length: int) -> int:
        """How many windows fit in an axis of this length."""
        return (length - self.size) // self.step + 1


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


@dataclass(frozen=True)
class Negate:
    """Changes the sign of each value, which has this `dtype`, as torch does. `from_zero` never gives -0.0."""

    dtype: str
    from_zero: bool = False


Stage = Resample | Repeat | Unfold | Band | Permute | Lift | Reshape | Cast | Negate


def shape_after(stage: Stage, shape: Shape) -> Shape:
    if isinstance(stage, Resample):
        return (*shape[: stage.axis], stage.size, *shape[stage.axis + 1 :])
    if isinstance(stage, Repeat):
        return (*shape[: stage.axis], shape[stage.axis] * stage.count, *shape[stage.axis + 1 :])
    if isinstance(stage, Unfold):
        return (*shape[: stage.axis], stage.count(shape[stage.axis]), *shape[stage.axis + 1 :], stage.size)
    if isinstance(stage, Permute):
        return tuple(shape[axis] for axis in stage.order)
    if isinstance(stage, Lift):
        return (1,) * stage.count + shape
    return stage.shape if isinstance(stage, Reshape) else shape


def does_nothing(stage: Stage, shape: Shape) -> bool:
    """For a resample or a repeat of a tensor of `shape`."""
    if isinstance(stage, Resample):
        return (stage.size, stage.start, stage.stride) == (shape[stage.axis], 0, 1)
    return isinstance(stage, Repeat) and stage.count == 1


def with_shapes(stages: Sequence[Stage], shape: Shape) -> list[tuple[Stage, Shape]]:
    """Each stage, with the shape before it."""
    return list(zip(stages, shapes_through(stages, shape), strict=False))


def shapes_through(stages: Sequence[Stage], shape: Shape) -> list[Shape]:
    """The shape before each stage, and then the one after the last."""
    shapes = [shape]
    for stage in stages:
        shapes.append(shape_after(stage, shapes[-1]))
    return shapes
