"""Ops that grow or trim axes at their ends."""

import contextlib
import math
from typing import Any, get_args

import numpy as np

from ..maps import CONTIGUOUS, KEEP_CHANNELS_LAST, IndexMap, Number
from .arguments import distinct_axes, from_dict, integers, is_sequence, number, one_of, per_axis, to_dict
from .table import op
from .types import Alignment, Fills, Integers, Mode, Modes, Widths

MODES, ALIGNMENTS = get_args(Mode), get_args(Alignment)
_COMPUTING_MODES = ("linear_ramp", "maximum", "mean", "median", "minimum")  # NumPy has these too
_TENSORRT_DTYPES = ("int8", "int32", "float16", "float32")
_TENSORRT_ELEMENTS = 2**31 - 1


@op(pad_width=from_dict)
def pad(
    a: IndexMap, pad_width: Widths, mode: Modes = "constant", value: Fills = 0, *, axes: Integers | None = None
) -> IndexMap:
    """Grow each axis at both ends, first axis first. A negative width trims.

    >>> import lucid_triton as lucid
    >>> lucid.pad([1, 2, 3], (2, 3)).tolist()
    [0, 0, 1, 2, 3, 0, 0, 0]
    >>> lucid.pad([[1, 2], [3, 4]], ((1, 0), (0, 1)), mode=("constant", "wrap")).tolist()
    [[0, 0, 0], [1, 2, 1], [3, 4, 3]]

    `pad_width` is one width, one `(before, after)` pair, a flat before and after for each axis, an entry per axis, or
    `{axis: width}`. `mode` is `constant`, `reflect`, `symmetric`, `edge` or `wrap`, or one of them per axis. `value` is
    one fill, a `(before, after)` pair, or an entry per axis. `axes` limits the axes.
    """
    pad_width = to_dict(pad_width)
    if isinstance(pad_width, dict) and axes is not None:
        raise ValueError(f"pad_width {pad_width!r} names its axes, so axes={axes!r} cannot be given too")
    axes = distinct_axes("axes", axes, a.rank)
    widths, rules = widths_of(pad_width, len(axes)), _rules(mode, len(axes))
    fills = fills_of(value if "fill" in rules else 0, len(axes))
    # Of several fills, a corner gets that of the axis which is padded last.
    places = [axes.index(axis) for axis in sorted(axes)] if is_sequence(value) else range(len(axes))
    only_pads = a.format is None or a.format.rule == "keep_channels_last"
    for place in places:
        axis, (before, after), rule = axes[place], widths[place], rules[place]
        size = a.shape[axis] + before + after
        if size < 0:
            raise ValueError(f"pad_width {pad_width!r} gives axis {axis} a negative size, {size}")
        if rule == "wrap" and (before < 0 or after < 0):  # wrap trims first; the other modes pad first
            left = max(0, a.shape[axis] + min(before, 0) + min(after, 0))
            a, before = a.resample(axis, left, max(-before, 0)), max(before, 0)
        if rule != "fill" and a.shape[axis] == 0 and size > 0:
            raise ValueError(
                f"mode {rule!r} with pad_width {pad_width!r} draws values from axis {axis}, which is empty"
            )
        first, fill = fills[place] if rule == "fill" else (0, 0)
        if is_sequence(value) and not _same_fill(first, fill) and before > 0:
            if after > 0:
                a, before = a.resample(axis, a.shape[axis] + before, -before, fill=first), 0
            else:
                fill = first
        a = a.resample(axis, size, -before, rule=rule, fill=fill)
    return a.laid_out(KEEP_CHANNELS_LAST if only_pads else CONTIGUOUS)


def _same_fill(a: Number, b: Number) -> bool:
    """0.0 and -0.0 are equal, and differ."""
    if isinstance(a, complex) or isinstance(b, complex):
        return repr(a) == repr(b)
    return a == b and (a != 0 or math.copysign(1, a) == math.copysign(1, b))


def _rules(mode: Any, count: int) -> list[str]:
    if is_sequence(mode) and len(mode) != count:
        raise ValueError(f"mode must be one name, or one for each of the {count} padded axes, not {mode!r}")
    rules = [_rule(name) for name in (mode if is_sequence(mode) else [mode])]
    return rules if is_sequence(mode) else rules * count


def _rule(mode: Any) -> str:
    if callable(mode) or (isinstance(mode, str) and mode in _COMPUTING_MODES):
        raise ValueError(
            f"mode {mode!r} computes new values, and this library only moves them; its modes are {', '.join(MODES)}"
        )
    name = one_of("mode", mode, MODES)
    return "fill" if name == "constant" else name


def _sides(given: Any, count: int) -> list[tuple[Any, Any]] | None:
    """(before, after) for each of `count` axes, from the forms that NumPy broadcasts to that."""
    entries = given if is_sequence(given) else [given]
    if not any([is_sequence(entry) for entry in entries]):  # noqa: C419  (a list is quicker)
        return [(entries[0], entries[-1])] * count if len(entries) in (1, 2) else None
    sides = [entry if is_sequence(entry) else [entry] for entry in entries]
    if len(sides) not in (1, count) or any(len(each) not in (1, 2) or any(map(is_sequence, each)) for each in sides):
        return None
    return [(each[0], each[-1]) for each in sides] * (1 if len(sides) == count else count)


def widths_of(pad_width: Any, count: int) -> list[tuple[int, ...]]:
    """(before, after) for each of `count` axes."""
    entries = pad_width if is_sequence(pad_width) else [pad_width]
    if isinstance(pad_width, dict):
        named = distinct_axes("pad_width", tuple(pad_width), count)
        widths = [width if is_sequence(width) else [width] for width in pad_width.values()]
        pairs = _sides([widths[named.index(axis)] if axis in named else [0] for axis in range(count)] or 0, count)
    elif any([is_sequence(entry) for entry in entries]):  # noqa: C419
        pairs = _sides(pad_width, count)
    else:
        flat = integers("pad_width", pad_width)
        if len(flat) in (1, 2):
            return [(flat[0], flat[-1])] * count
        pairs = [(flat[2 * i], flat[2 * i + 1]) for i in range(count)] if len(flat) == 2 * count else None
    if pairs is None:
        raise ValueError(
            f"pad_width {pad_width!r} does not fit {count} padded axes. Its forms are: w or (w,); (before, after) or "
            f"((before, after),); {2 * count} integers, before and after for each axis, first axis first; "
            f"{count} entries, one per axis, at least one of them a (before, after) pair or (w,); or {{axis: width}}"
        )
    return [integers("pad_width", pair) for pair in pairs]


def fills_of(value: Any, count: int) -> list[tuple[Number, Number]]:
    """The fills before and after each of `count` axes."""
    if not is_sequence(value):
        return [(number("value", value), value)] * count
    pairs = _sides(value, count)
    if pairs is None:
        raise ValueError(
            f"value {value!r} does not fit {count} padded axes. Its forms are: one number; (before, after) or "
            f"((before, after),); or {count} entries, one per axis, each (before, after) or (both,)"
        )
    return [(number("value", before), number("value", after)) for before, after in pairs]


@op()
def pad_to(
    a: IndexMap,
    shape: Integers | None = None,
    *,
    multiple: Integers | None = None,
    axes: Integers | None = None,
    align: Alignment = "start",
    mode: Modes = "constant",
    value: Fills = 0,
) -> IndexMap:
    """Pad or trim to `shape`, or pad up to a `multiple`. `align` puts the data at the `start`, `center` or `end`.

    >>> import lucid_triton as lucid
    >>> lucid.pad_to([1, 2, 3], multiple=4).tolist()
    [1, 2, 3, 0]
    >>> lucid.pad_to([1, 2, 3, 4, 5], 3, align="center").tolist()
    [2, 3, 4]
    """
    if (shape is None) == (multiple is None):
        raise ValueError(f"give either shape or multiple, not shape={shape!r} and multiple={multiple!r}")
    axes = distinct_axes("axes", axes, a.rank)
    lengths = [a.shape[axis] for axis in axes]
    if shape is None:
        multiples = per_axis("multiple", multiple, len(axes), least=1)
        extras = [-length % step for length, step in zip(lengths, multiples, strict=True)]
    else:
        sizes = per_axis("shape", shape, len(axes), least=0)
        extras = [size - length for length, size in zip(lengths, sizes, strict=True)]
    one_of("align", align, ALIGNMENTS)
    for axis, length, extra, rule in zip(axes, lengths, extras, _rules(mode, len(axes)), strict=True):
        if rule != "fill" and length == 0 and extra > 0:
            raise ValueError(f"mode {rule!r} cannot grow axis {axis} to {extra}, because it is empty")
    return pad(a, [share(extra, align) for extra in extras], mode, value, axes=axes)


def share(extra: int, align: str) -> tuple[int, int]:
    """How much of `extra` goes before the data and how much after. An odd one is added or trimmed at the end."""
    half = extra // 2 if extra >= 0 else -(-extra // 2)
    before = 0 if align == "start" else half if align == "center" else extra
    return before, extra - before


def _narrowed(data: Any) -> Any:
    """Bare integers as int32, if they fit."""
    with contextlib.suppress(ValueError, TypeError, RuntimeError):  # `Tensor` says what is wrong with such data
        if isinstance(data, (list, tuple)) and (array := np.array(data)).dtype == np.int64:
            return narrow if np.array_equal(narrow := array.astype(np.int32), array) else data
    return data


@op("lucid_triton.tensorrt", input=_narrowed)
def padding_nd(input: IndexMap, pre_padding: Integers, post_padding: Integers) -> IndexMap:
    """`IPaddingLayer`: zero-pad the last two axes; negative amounts trim.

    >>> import lucid_triton as lucid
    >>> lucid.tensorrt.padding_nd(lucid.Tensor([[[[1.0, 2.0]]]]), (0, 1), (1, -1)).tolist()
    [[[[0.0, 1.0], [0.0, 0.0]]]]

    TensorRT's limits hold: rank 4 or more; int8, int32, float16 or float32; at most 2^31 - 1 elements.
    A list of integers counts as int32 if they fit.
    """
    if input.dtype and input.dtype not in _TENSORRT_DTYPES:
        raise TypeError(
            f"input must be int8, int32, float16 or float32, not torch.{input.dtype}; lucid_triton.pad takes any dtype"
        )
    if input.rank < 4:
        raise ValueError(f"input must have at least 4 axes, not {input.rank}; lucid_triton.pad takes any rank")
    pre, post = integers("pre_padding", pre_padding), integers("post_padding", post_padding)
    if len(pre) != 2 or len(post) != 2:
        raise ValueError(f"{_quote(pre, post)} must have 2 entries each; lucid_triton.pad pads any axes")
    if any(input.shape[i - 2] + pre[i] + post[i] < 0 for i in range(2)):
        raise ValueError(f"{_quote(pre, post)} give an axis a negative size")
    result = pad(input, [(pre[0], post[0]), (pre[1], post[1])], axes=(-2, -1))
    if math.prod(input.shape) > _TENSORRT_ELEMENTS or math.prod(result.shape) > _TENSORRT_ELEMENTS:
        raise ValueError(
            f"input and output may have at most 2^31 - 1 elements, and {_quote(pre, post)} give shape {result.shape}; "
            "lucid_triton.pad has no such limit"
        )
    return result


def _quote(pre: tuple[int, ...], post: tuple[int, ...]) -> str:
    return f"pre_padding {pre} and post_padding {post}"
