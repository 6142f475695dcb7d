"""Follows a tensor's axes through a chain, from the source towards the destination."""

import math
from collections.abc import Sequence

from ..base.integers import gcd
from . import steps as rules
from .layouts import merged_axes
from .simplify import Offsets, merge, unpack
from .stages import Band, Lift, Permute, Repeat, Resample, Reshape, Shape, Stage, Unfold, shape_after, with_shapes
from .steps import Step
from .transfer import Axis


class Tracks:
    """Each axis of the tensor so far, as factors: loops whose coordinates make up the axis's own, outermost first.

    A permute reorders the axes and a reshape regroups the factors, so neither costs a kernel anything. Only a
    step along several factors, or a cut through one that does not divide, joins them in a junction.
    """

    def __init__(self, shape: Shape, strides: Shape, transposed: bool) -> None:
        self.transposed = transposed
        self.axes = [[Axis(size, 0, stride)] for size, stride in zip(shape, strides, strict=True)]
        self.loose: list[Axis] = []  # factors of size 1, which may still fill or sum
        self.junctions: list[tuple[Axis, ...]] = []
        self.offsets: Offsets = {None: 0}
        self._reshaped: Shape | None = None  # a reshape waits, since the next one or the destination may undo it

    def follow(self, stages: Sequence[Stage], input_shape: Shape) -> "Tracks":
        """Goes through the stages, backwards if transposed. A stage's place among those with a fill is its layer."""
        placed, layer = [], 0
        for stage, shape in with_shapes(stages, input_shape):
            placed.append((stage, shape, layer))
            layer += isinstance(stage, Resample | Band)
        for stage, shape, layer in reversed(placed) if self.transposed else placed:
            self._advance(stage, shape, layer)
        return self

    def factors(self) -> list[list[Axis]]:
        """Of each axis, now that the chain has ended."""
        self._settle()
        return self.axes

    def loops(self, shape: Shape, strides: Shape) -> list[Axis]:
        """Every factor, with its stride in a destination of this layout."""
        if self._reshaped is not None:
            merged = merged_axes(zip(shape, strides, strict=True))
            shape, strides = tuple([size for size, _ in merged]), tuple([stride for _, stride in merged])
            self._reshaped = shape
        if self._reshaped is not None and len(shape) == 1 and shape[0] > 0:
            self.axes, self._reshaped = [[factor for axis in self.axes for factor in axis]], None
        loops = []
        for factors, stride in zip(reversed(self.factors()), reversed(strides), strict=True):
            for factor in reversed(factors):
                loops.append(Axis(factor.size, stride, factor.src_stride, factor.steps, factor.junction))
                stride *= factor.size
        return self.loose + loops[::-1]

    def _advance(self, stage: Stage, shape: Shape, layer: int) -> None:
        """`shape` is the one before the stage, going forward."""
        backward = self.transposed
        match stage:
            case Reshape(after):
                self._reshaped = shape if backward else after
            case Permute(order) if order == tuple(range(len(order))):
                pass  # so a reshape beside it need not be settled
            case Permute(order):
                axes = self.factors()
                self.axes = [axes[order.index(i) if backward else order[i]] for i in range(len(order))]
            case Lift(count) if backward:
                self.loose += [factor for axis in self.factors()[:count] for factor in axis]
                self.axes = self.axes[count:]
            case Lift(count):
                self.axes = [[] for _ in range(count)] + self.factors()
            case Repeat(axis, count):
                steps = rules.repetition(shape[axis], count)
                self._step(axis, rules.transposed(steps) if backward else steps)
            case Resample(axis):
                steps = (rules.gradient if backward else rules.resampling)(stage, shape[axis])
                self._step(axis, [step.in_layer(layer) if step.fills and not backward else step for step in steps])
            case Unfold() if backward:
                self._fold(stage, shape)
            case Unfold():
                self._unfold(stage, shape)
            case Band(upper, diagonal):
                rows, columns = shape[-2:]
                sign, diagonal = (1 if upper else -1), max(-rows, min(diagonal, columns))
                self._step(-2, [Step("band", rows, rows, 0, -sign, layer, layer)])
                self._step(-1, [Step("band", columns, columns, -sign * diagonal, sign, layer, layer)])

    def _unfold(self, stage: Unfold, shape: Shape) -> None:
        """Two plain factors along one axis. Unless that is plain too, they add up to its coordinate in a junction."""
        if 0 in shape or stage.size == 0:
            self._reshaped = shape_after(stage, shape)
            return
        whole = self._as_one(merged_factors(self._unpacked(self.factors()[stage.axis]), broadcasts=True))
        whole = whole if whole.plain else self._junction([whole])
        count = stage.count(shape[stage.axis])
        self.axes[stage.axis] = [
            Axis(count, 0, whole.src_stride * (stage.step if count > 1 else 1), (), whole.junction)
        ]
        self.axes.append([Axis(stage.size, 0, whole.src_stride, (), whole.junction)])

    def _fold(self, stage: Unfold, shape: Shape) -> None:
        """The gradient of `_unfold`: one step along the windows, laid end to end."""
        axis, size, length = stage.axis, stage.size, shape[stage.axis]
        count = stage.count(length)
        if size == 0 or 0 in shape:
            self._reshaped = shape_after(stage, shape)
        hop = stage.step if count > 1 else max(size, 1)
        if hop >= size:  # nothing to add up: the gaps between the windows, and what follows the last, are 0
            self._step(-1, [Step("fill", hop, size)])
            self.factors()[axis] += self.axes.pop()
            self._step(axis, rules.resampling(Resample(axis, length, 0, 1, "fill", 0), count * hop))
            return
        within, windows = self.factors().pop(), self.axes[axis]
        # With a hop of 1 the two axes can change roles, which lets a long run of the source be the window.
        if hop == 1 and _finest(windows) < _finest(within):
            windows, within, count, size = within, windows, size, count
        self.axes[axis] = [*windows, *within]
        self._step(axis, [Step("unwindow", length, count * size, 0, hop, window=size)])

    def _step(self, axis: int, steps: list[Step]) -> None:
        if steps := [step for step in steps if not step.is_identity]:
            factors = self.factors()[axis]
            self.axes[axis] = [_after(factors[0], steps)] if len(factors) == 1 else self._along(factors, steps)

    def _along(self, factors: list[Axis], steps: list[Step]) -> list[Axis]:
        """Steps along several factors, which leave out of a junction the inner ones that they do not part."""
        factors = merged_factors(self._unpacked(factors), broadcasts=not self.transposed)
        if len(factors) > 1 and len(steps) == 1 and steps[0].size > 0:
            if steps[0].rule == "repeat":
                return [*factors, Axis(steps[0].stride, 0, 0)]
            if steps[0].reverses:
                return [_after(f, [Step("affine", f.size, f.size, f.size - 1, -1)]) for f in factors]
        for outer in range(1, len(factors)):
            if steps[0].size > 0 and (coarse := rules.in_runs(steps, math.prod(f.size for f in factors[outer:]))):
                return [_after(self._as_one(factors[:outer]), coarse), *factors[outer:]]
        return [_after(self._as_one(factors), steps)]

    def _as_one(self, factors: list[Axis]) -> Axis:
        if len(factors) > 1:
            return self._junction(factors)
        return factors[0] if factors else Axis(1, 0, 0)

    def _junction(self, factors: list[Axis]) -> Axis:
        """A plain factor that stands for these."""
        number = len(self.junctions)
        self.junctions.append(tuple(factors))
        self.offsets[number] = 0
        return Axis(math.prod(factor.size for factor in factors), 0, 1, (), number)

    def _unpacked(self, factors: Sequence[Axis]) -> list[Axis]:
        """The plainest factors for these, of which none has size 1."""
        kept = []
        for factor in (part for whole in factors for part in unpack(whole, self.offsets)):
            if factor.size != 1:
                kept.append(factor)
            elif factor.steps:
                self.loose.append(factor)
        return kept

    def _settle(self) -> None:
        """Carries out the reshape that is waiting."""
        shape, self._reshaped = self._reshaped, None
        if shape is None:
            return
        if math.prod(shape) == 0:  # whatever comes of this is a fill
            self.axes, self.loose, self.junctions = [[Axis(size, 0, 0)] for size in shape], [], []
            self.offsets = {None: 0}
            return
        left = merged_factors(self._unpacked([factor for axis in self.axes for factor in axis]), plain_only=True)
        self.axes = [self._take(left, size) for size in reversed(shape)][::-1]

    def _take(self, left: list[Axis], size: int) -> list[Axis]:
        """Removes from the inner end of `left` the factors of an axis of `size`."""
        taken: list[Axis] = []
        while size > 1:
            if size % left[-1].size:
                halves = _cut(left[-1], gcd(size, left[-1].size))
                left[:] = [*left[:-1], *halves] if halves else self._cut_across(left, size)
            taken.insert(0, left.pop())
            size //= taken[0].size
        return taken

    def _cut_across(self, factors: list[Axis], run: int) -> list[Axis]:
        """The factors, with as few inner ones as it takes joined and cut anew, so that the last has size `run`."""
        outer, inner = list(factors), list[Axis]()
        while (missing := run // gcd(run, math.prod(factor.size for factor in inner))) > 1:
            outer[-1:] = _cut(outer[-1], missing) or outer[-1:]
            inner.insert(0, outer.pop())
        whole = self._as_one(merged_factors(inner, broadcasts=not self.transposed))
        return outer + ([whole] if whole.size == run else _cut(whole, run) or _cut(self._junction([whole]), run))


def _cut(factor: Axis, run: int) -> list[Axis]:
    """Two factors for this one, of which the inner has size `run`; or none, if it does not part so."""
    steps = rules.in_runs(factor.steps, run) if 1 < run < factor.size and factor.size % run == 0 else None
    if steps is None:
        return []
    outer = Axis(factor.size // run, 0, factor.src_stride * run, tuple(steps), factor.junction)
    return [outer, Axis(run, 0, factor.src_stride, (), factor.junction)]


def _finest(factors: list[Axis]) -> int:
    """The stride of the innermost."""
    return abs(factors[-1].src_stride)


def _after(factor: Axis, steps: list[Step]) -> Axis:
    return Axis(steps[0].size, 0, factor.src_stride, (*steps, *factor.steps), factor.junction)


def merged_factors(factors: list[Axis], plain_only: bool = False, broadcasts: bool = False) -> list[Axis]:
    merged: list[Axis] = []
    for factor in factors:
        while merged and not (plain_only and merged[-1].steps):
            both = merge(merged[-1], factor) or (_with_broadcast(merged[-1], factor) if broadcasts else None)
            if both is None:
                break
            factor = both
            merged.pop()
        merged.append(factor)
    return merged


def _with_broadcast(outer: Axis, inner: Axis) -> Axis | None:
    """A broadcast inside a factor repeats it, and one outside tiles it."""
    if inner.plain and inner.src_stride == 0:
        return _after(outer, rules.repetition(outer.size, inner.size))
    if outer.plain and outer.src_stride == 0:
        return _after(inner, [Step("wrap", outer.size * inner.size, inner.size)])
    return None
