"""Where a chain has to end one pass over the data and begin another."""

from .casts import fits_kernel
from .stages import Band, Cast, Repeat, Resample, Reshape, Shape, Stage, shapes_through

MOST_STEPS = 64  # in one kernel, which then has up to 400 arguments; a launch has room for a thousand
MOST_SUMS = 8  # each is a loop inside the one before; this many pad every axis of rank 8
MOST_SUMS_OF_AN_AXIS = 4  # a term of one then starts a loop of the next, which the compiler unrolls at a growing cost
_HALVES = ("float16", "bfloat16")

_TOO_LONG = f"one kernel takes at most {MOST_STEPS} steps"
_TOO_DEEP = f"one kernel nests at most {MOST_SUMS} sums, and {MOST_SUMS_OF_AN_AXIS} along one axis"


def cuts(
    stages: tuple[Stage, ...], shape: Shape, transposed: bool, dtype: str | None
) -> tuple[tuple[Stage, ...], dict[int, str]]:
    """Stages that mean the same, and the reason for a cut before each of those that need one.

    `dtype` is the one after the stages. A gradient in 16 bits goes from pass to pass in float32, to round only once.
    """
    ends = _ends(stages, shape, transposed)
    if ends and transposed and dtype in _HALVES and not any(isinstance(stage, Cast) for stage in stages):
        widened = (Cast(dtype, "float32"), *stages, Cast("float32", dtype))
        return widened, {end + 1: reason for end, reason in ends.items()}
    return stages, ends


def _ends(stages: tuple[Stage, ...], shape: Shape, transposed: bool) -> dict[int, str]:
    ends = {}
    for i, stage in enumerate(stages):
        if isinstance(stage, Cast) and not fits_kernel(stage):
            reason = f"the cast from {stage.source} to {stage.target} is torch's own, and takes a pass to itself"
            ends |= {end: reason for end in (i, i + 1) if 0 < end < len(stages)}
    folded = [stage.axis for stage in stages if transposed and _folds(stage)]  # type: ignore[union-attr]
    if len(stages) <= MOST_STEPS and _shallow(folded):
        return ends  # without a look at any size

    steps, summed = 0, list[int]()
    for i, (stage, before) in enumerate(zip(stages, shapes_through(stages, shape), strict=False)):
        works = _works(stage, before)
        sums = [stage.axis] if transposed and may_sum(stage, before) else []  # type: ignore[union-attr]
        if steps + works > MOST_STEPS:
            ends.setdefault(i, _TOO_LONG)
        elif not _shallow(summed + sums):
            ends.setdefault(i, _TOO_DEEP)
        steps, summed = (int(works), sums) if i in ends else (steps + works, summed + sums)
    return ends


def _shallow(summed: list[int]) -> bool:
    return len(summed) <= MOST_SUMS and all(summed.count(axis) <= MOST_SUMS_OF_AN_AXIS for axis in summed)


def _works(stage: Stage, shape: Shape) -> bool:
    if isinstance(stage, Resample):
        return (stage.size, stage.start, stage.stride) != (shape[stage.axis], 0, 1)
    return stage.count != 1 if isinstance(stage, Repeat) else isinstance(stage, Band | Reshape)


def _folds(stage: Stage) -> bool:
    return isinstance(stage, Repeat) or (isinstance(stage, Resample) and (stage.rule != "fill" or stage.stride == 0))


def may_sum(stage: Stage, shape: Shape) -> bool:
    """False where the stage plainly reads no element of a tensor of `shape` twice."""
    if not isinstance(stage, Resample):
        return isinstance(stage, Repeat) and stage.count > 1
    if stage.size <= 1 or not _folds(stage):
        return False
    length, last = shape[stage.axis], stage.start + (stage.size - 1) * stage.stride
    rolls = stage.rule == "wrap" and abs(stage.stride) == 1 and stage.size <= length
    return stage.stride == 0 or not (rolls or (0 <= stage.start < length and 0 <= last < length))
