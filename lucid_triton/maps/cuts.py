"""Where a chain has to end one pass over the data and begin another."""

from .casts import is_torchs_own
from .stages import Cast, Lift, Permute, Repeat, Resample, Reshape, Shape, Stage, Unfold, does_nothing, with_shapes

MOST_IN_KERNEL = 64  # stages; the kernel then has up to 400 arguments; a launch has room for a thousand
# Each sum of a gradient is a loop inside the one before, and multiplies the time to compile. One over a border asks the
# whole block how long to loop, and costs most where its axis has another. This depth is twelve repeats, or borders on
# eight axes, or six on one. Timed on the CPU, it compiles in at most 6 s, and twelve on one axis took 38 s.
_MOST_DEPTH, _EVEN, _BORDER, _SECOND_BORDER = 24, 2, 3, 4
_HALVES = ("float16", "bfloat16")

_TOO_LONG = f"one kernel takes at most {MOST_IN_KERNEL} stages"
_TOO_DEEP = "one kernel would nest too many sums to compile quickly"


def cuts(
    stages: tuple[Stage, ...], shape: Shape, transposed: bool, dtype: str | None
) -> tuple[tuple[Stage, ...], dict[int, str]]:
    """Stages that mean the same, and the reason for a cut before each of those that need one.

    `dtype` is the one after the stages. A narrow gradient goes from pass to pass in float32, to round only once.
    """
    ends = _ends(stages, shape, transposed)
    narrow = dtype in _HALVES or str(dtype).startswith("float8")
    if ends and transposed and dtype and narrow and not any(isinstance(stage, Cast) for stage in stages):
        widened = (Cast(dtype, "float32"), *stages, Cast("float32", dtype))
        return widened, {end + 1: reason for end, reason in ends.items()} | _around_casts(widened)
    return stages, ends


def _ends(stages: tuple[Stage, ...], shape: Shape, transposed: bool) -> dict[int, str]:
    ends = _around_casts(stages)
    if len(stages) <= MOST_IN_KERNEL and not (transposed and sum(map(_loops, stages)) * _SECOND_BORDER > _MOST_DEPTH):
        return ends  # without a look at any size

    count, sums = 0, list[int | None]()
    for i, (stage, before) in enumerate(with_shapes(stages, shape)):
        works, own = _works(stage, before), _sums(stage, before) if transposed else []
        if count + works > MOST_IN_KERNEL:
            ends.setdefault(i, _TOO_LONG)
        elif _depth(sums + own) > _MOST_DEPTH:
            ends.setdefault(i, _TOO_DEEP)
        count, sums = (int(works), own) if i in ends else (count + works, sums + own)
    return ends


def _around_casts(stages: tuple[Stage, ...]) -> dict[int, str]:
    """A stage that no kernel makes takes in only the reshapes beside it, which would otherwise be bare copies."""
    ends: dict[int, str] = {}
    last: Stage | None = None
    for i, stage in enumerate(stages):
        if isinstance(stage, Reshape | Lift):
            continue
        for own in (last, stage) if last is not None else ():
            if is_torchs_own(own):
                what = f"the cast from {own.source} to {own.target}" if isinstance(own, Cast) else "a complex negation"
                ends[i] = f"{what} is torch's own, and takes a pass to itself"
        last = stage
    return ends


def _sums(stage: Stage, shape: Shape) -> list[int | None]:
    """For each loop of the stage's gradient, its axis if it is over a border, and otherwise None."""
    if not may_sum(stage, shape):
        return []
    if not isinstance(stage, Resample) or stage.stride == 0:
        return [None]
    tiles = (stage.rule, stage.start, stage.stride) == ("wrap", 0, 1) and stage.size % shape[stage.axis] == 0
    return [None] if tiles else [stage.axis] * _loops(stage)


def _depth(sums: list[int | None]) -> int:
    return sum(_EVEN if a is None else _SECOND_BORDER if a in sums[:i] else _BORDER for i, a in enumerate(sums))


def _works(stage: Stage, shape: Shape) -> bool:
    return not (isinstance(stage, Permute | Lift) or does_nothing(stage, shape))


def _loops(stage: Stage) -> int:
    """The most that the stage's gradient can take, whatever the sizes."""
    if not isinstance(stage, Resample):
        return int(isinstance(stage, Repeat | Unfold))
    return int(stage.stride == 0) if stage.rule == "fill" else 1 + (abs(stage.stride) > 1)


def may_sum(stage: Stage, shape: Shape) -> bool:
    """False where the stage plainly reads no element of a tensor of `shape` twice."""
    if isinstance(stage, Unfold):
        return stage.size > stage.step and stage.count(shape[stage.axis]) > 1
    if not isinstance(stage, Resample):
        return isinstance(stage, Repeat) and stage.count > 1
    if stage.size <= 1 or not _loops(stage):
        return False
    length, last = shape[stage.axis], stage.start + (stage.size - 1) * stage.stride
    rolls = stage.rule == "wrap" and abs(stage.stride) == 1 and stage.size <= length
    return stage.stride == 0 or not (rolls or (0 <= stage.start < length and 0 <= last < length))
