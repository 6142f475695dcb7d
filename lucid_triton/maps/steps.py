"""The few one-axis rules that every stage breaks down to, and the transpose of each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..base.integers import gcd, inverse, least
from .stages import Resample

PERIODIC = ("wrap", "reflect", "symmetric")
_FOLDS = ("edge", "repeat", *PERIODIC)
_RUN_KEEPING = ("fill", "wrap", "unwrap", "affine")
LONGEST = 2**62  # coordinates of a step; a kernel adds two of them in 64 bits
_LOOKS = 4  # places that a gradient may look at, for each element that it reads or writes


@dataclass(frozen=True)
class Step:
    """Takes a coordinate `i < size` on the destination's side to coordinates `< length` on the source's side.

    | `rule` | Reads |
    |---|---|
    | `affine` | `start + i * stride`, always in bounds |
    | `fill` | `start + i`, or the fill; it never trims, so `start <= 0` |
    | `edge`, `wrap`, `reflect`, `symmetric` | `start + i`, folded into bounds |
    | `repeat` | `i // stride` |
    | `scale` | `i * stride % length`, which takes every value once |
    | `spread` | `(i - start) / stride` where that is whole and in bounds, or the fill |
    | `band` | `i`, or the fill where `start + i * stride`, summed over the two steps of its `pair`, is negative |
    | `un` + a fold or `repeat` | the sum over all coordinates that the forward rule takes to `i` |
    | `unwindow` | the sum of `y * window + k` over all `y * stride + k == i` with `k < window`: windows, end to end |
    """

    rule: str
    size: int
    length: int
    start: int = 0
    stride: int = 1
    layer: int = 0  # which fill; a higher layer lies over a lower one
    pair: int = 0
    window: int = 0  # its length, which exceeds `stride`

    @property
    def sums(self) -> bool:
        return self.rule.startswith("un")

    @property
    def fills(self) -> bool:
        return self.rule in ("fill", "spread", "band")

    @property
    def period(self) -> int:
        return _period(self.rule.removeprefix("un"), self.size if self.sums else self.length)

    @property
    def is_identity(self) -> bool:
        return self.rule != "band" and (self.size, self.start, self.stride) == (self.length, 0, 1)

    @property
    def reverses(self) -> bool:
        return self.rule == "affine" and self.stride == -1 and self.size == self.length

    def in_layer(self, layer: int) -> "Step":
        return Step(self.rule, self.size, self.length, self.start, self.stride, layer, self.pair, self.window)

    @property
    def uniform(self) -> bool:
        """Whether every coordinate has `most_terms` terms."""
        return not self.sums or self.rule == "unrepeat" or (self.rule == "unwrap" and self.length % self.size == 0)

    @property
    def steady(self) -> bool:
        """Whether so many coordinates have about `most_terms` terms that a kernel does best to look at them all."""
        return self.uniform or self.rule == "unwindow"

    @property
    def most_terms(self) -> int:
        """An upper bound on the terms of one coordinate."""
        match self.rule:
            case "unrepeat":
                return self.stride
            case "unedge":
                return min(self.length, 1 + max(0, -self.start, self.start + self.length - self.size))
            case "unwindow":
                return least(self.length // self.window, -(-self.window // self.stride))
            case "unwrap":
                return -(-self.length // self.size)
            case "unreflect" | "unsymmetric":
                turns, rest = divmod(self.length, self.period)
                half = self.period // 2
                turns_back = self.start % half + rest > half + (self.rule == "unreflect")
                return 2 * turns + (rest > 0) + turns_back
        return 1


def _period(rule: str, length: int) -> int:
    return {"wrap": length, "reflect": 2 * length - 2, "symmetric": 2 * length}[rule]


def in_runs(steps: Sequence[Step], run: int) -> list[Step] | None:
    """The steps with `run` neighbours as one coordinate, if they never part them."""
    coarse = []
    for s in steps:
        if s.rule == "unwindow" and not (s.size % run or s.stride % run or s.window % run):
            coarse.append(Step(s.rule, s.size // run, s.length // run, 0, s.stride // run, window=s.window // run))
        elif s.rule not in _RUN_KEEPING or s.stride != 1 or s.size % run or s.length % run or s.start % run:
            return None
        else:
            coarse.append(Step(s.rule, s.size // run, s.length // run, s.start // run, 1, s.layer))
    return coarse


def repetition(length: int, count: int) -> list[Step]:
    if length * count == 0:
        return [Step("affine", 0, length)]
    return [Step("repeat", length * count, length, stride=count)]


def resampling(stage: Resample, length: int) -> list[Step]:
    """Steps for `stage`, output side first. However wild its start and stride, their numbers stay near the sizes."""
    return _resample(stage.rule, stage.size, length, stage.start, stage.stride)


def _resample(rule: str, size: int, length: int, start: int, stride: int) -> list[Step]:
    if size == 0:
        return [Step("affine", 0, length)]
    stride = stride if size > 1 else 1
    last = start + stride * (size - 1)
    if stride == 0 or (length == 1 and size > 1 and rule != "fill"):
        return [*repetition(1, size), *_resample(rule, 1, length, start, 1)]
    if 0 <= start < length and 0 <= last < length:
        return [Step("affine", size, length, start, stride)]
    if rule == "fill":
        first, count = _inside(size, length, start, stride)
        return [Step("fill", size, count, -first), *_resample(rule, count, length, start + first * stride, stride)]
    if length == 1:
        return []
    if stride < 0:
        return [Step("affine", size, size, size - 1, -1), *_resample(rule, size, length, last, -stride)]
    if rule == "edge":
        return _clamp(size, length, start, stride)
    period = _period(rule, length)
    if not 0 <= start < period or stride >= period:
        return _resample(rule, size, length, start % period, stride % period)
    span = last - start + 1
    steps = [Step("affine", size, span, 0, stride), Step(rule, span, length, start)]
    return steps if span < LONGEST else _within_a_period(*steps)


def _inside(size: int, length: int, start: int, stride: int) -> tuple[int, int]:
    """The first index that reads in bounds, and how many do."""
    if stride < 0:
        start, stride = length - 1 - start, -stride
    first, end = (min(size, max(0, -((start - bound) // stride))) for bound in (0, length))
    return first, end - first


def _clamp(size: int, length: int, start: int, stride: int) -> list[Step]:
    if stride == 1:
        return [Step("edge", size, length, max(-size, min(start, length)))]
    # Keep the indices in bounds and one more at each end that overshoots; an outer clamp repeats those two.
    first, count = _inside(size, length, start, stride)
    below, above = first > 0, first + count < size
    anchor = start + first * stride if count else length
    stride = stride if count > 1 else length + 1
    kept = below + count + above
    span = (kept - 1) * stride + 1
    return [
        *_resample("edge", size, kept, below - first, 1),
        *_resample("fill", kept, span, 0, stride),
        *_resample("edge", span, length, anchor - below * stride, 1),
    ]


def gradient(stage: Resample, length: int) -> list[Step]:
    """Steps for the gradient of `stage`, destination side first."""
    steps = resampling(stage, length)
    if len(steps) > 1 and steps[-1].rule in PERIODIC and steps[-1].size > _LOOKS * (stage.size + length):
        steps[-2:] = _within_a_period(*steps[-2:])
    return transposed(steps)


def _within_a_period(striding: Step, fold: Step) -> list[Step]:
    """A long stride and its fold, by way of the places in one period that the stride reaches.

    The gradient then solves for the readers of each element, and does not search every period for them.
    """
    gap = gcd(striding.stride, fold.period)
    places = fold.period // gap
    span = (places - 1) * gap + 1
    return [
        *_resample("wrap", striding.size, places, 0, 1),
        Step("scale", places, places, 0, striding.stride // gap),
        Step("affine", places, span, 0, gap),
        Step(fold.rule, span, fold.length, fold.start),
    ]


def transposed(steps: Sequence[Step]) -> list[Step]:
    return [part for step in reversed(steps) for part in transpose(step)]


def transpose(step: Step) -> list[Step]:
    """The steps of a forward step's gradient, destination side first."""
    size, length, start, stride = step.length, step.size, step.start, step.stride
    if step.rule == "band":
        return [step]
    if step.rule == "scale":
        return [Step("scale", size, length, 0, inverse(stride, size))]
    if step.rule == "fill":
        return [Step("affine", size, length, -start)]
    if step.rule == "wrap" and length <= size:  # a roll: at most one reader each
        return [*_resample("wrap", size, size, -start, 1), Step("fill", size, length)]
    if step.rule in _FOLDS:
        return [Step(f"un{step.rule}", size, length, start, stride)]
    if stride < 0:
        ascending = replace(step, start=start + stride * (length - 1), stride=-stride)
        return [*transpose(ascending), Step("affine", length, length, length - 1, -1)]
    return [Step("fill", size, length, -start) if stride == 1 else Step("spread", size, length, start, stride)]
