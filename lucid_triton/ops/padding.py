"""Ops that grow or trim axes at their ends."""

import math
from typing import Any

from ..maps import IndexMap
from .arguments import distinct_axes, integers, is_sequence, number, one_of, per_axis

MODES = ("constant", "reflect", "symmetric", "edge", "wrap")
ALIGNMENTS = ("start", "center", "end")
_TENSORRT_ELEMENTS = 2**31 - 1


def pad(m: IndexMap, pad_width: Any, mode: Any = "constant", value: Any = 0, axes: Any = None) -> IndexMap:
    axes = distinct_axes("axes", axes, m.rank)
    widths = widths_of(pad_width, len(axes))
    keeps_format = m.keeps_format or len(m.stages) == 0
    for axis, (before, after), rule in zip(axes, widths, _rules(mode, len(axes)), strict=True):
        size = m.shape[axis] + before + after
        if size < 0:
            raise ValueError(f"pad_width {pad_width!r} gives axis {axis} a negative size, {size}")
        if rule == "wrap" and (before < 0 or after < 0):  # wrap trims first; the other modes pad first
            left = max(0, m.shape[axis] + min(before, 0) + min(after, 0))
            m, before = m.resample(axis, left, max(-before, 0)), max(before, 0)
        if rule != "fill" and m.shape[axis] == 0 and size > 0:
            raise ValueError(
                f"mode {rule!r} with pad_width {pad_width!r} draws values from axis {axis}, which is empty"
            )
        m = m.resample(axis, size, -before, rule=rule, fill=number("value", value) if rule == "fill" else 0)
    return IndexMap(m.input_shape, m.shape, m.stages, keeps_format, dtype=m.dtype)


def _rules(mode: Any, count: int) -> list[str]:
    if is_sequence(mode) and len(mode) != count:
        raise ValueError(f"mode must be one name, or one for each of the {count} padded axes, not {mode!r}")
    names = [one_of("mode", name, MODES) for name in (mode if is_sequence(mode) else [mode])]
    return ["fill" if name == "constant" else name for name in (names if is_sequence(mode) else names * count)]


def widths_of(pad_width: Any, count: int) -> list[tuple[int, int]]:
    """(before, after) for each of `count` axes."""
    entries = pad_width if is_sequence(pad_width) else [pad_width]
    if any(is_sequence(entry) for entry in entries):
        if all(len(e) == 2 and not any(is_sequence(x) for x in e) for e in entries if is_sequence(e)):
            sides = [integers("pad_width", entry) for entry in entries]
            pairs = [(entry[0], entry[-1]) for entry in sides]
            if len(pairs) in (1, count):
                return pairs if len(pairs) == count else pairs * count
    else:
        flat = integers("pad_width", pad_width)
        if len(flat) in (1, 2):
            return [(flat[0], flat[-1])] * count
        if len(flat) == 2 * count:
            return [(flat[2 * i], flat[2 * i + 1]) for i in range(count)]
    raise ValueError(
        f"pad_width {pad_width!r} does not fit {count} padded axes. Its forms are: w or (w,); (before, after) or "
        f"((before, after),); {2 * count} integers, before and after for each axis, first axis first; "
        f"or {count} entries, one per axis, at least one of them a (before, after) pair"
    )


def pad_to(
    m: IndexMap,
    shape: Any = None,
    multiple: Any = None,
    axes: Any = None,
    align: Any = "start",
    mode: Any = "constant",
    value: Any = 0,
) -> IndexMap:
    if (shape is None) == (multiple is None):
        raise ValueError(f"give either shape or multiple, not shape={shape!r} and multiple={multiple!r}")
    axes = distinct_axes("axes", axes, m.rank)
    lengths = [m.shape[axis] for axis in axes]
    if shape is None:
        multiples = per_axis("multiple", multiple, len(axes), least=1)
        extras = [-length % step for length, step in zip(lengths, multiples, strict=True)]
    else:
        sizes = per_axis("shape", shape, len(axes), least=0)
        extras = [size - length for length, size in zip(lengths, sizes, strict=True)]
    align = one_of("align", align, ALIGNMENTS)
    for axis, length, extra, rule in zip(axes, lengths, extras, _rules(mode, len(axes)), strict=True):
        if rule != "fill" and length == 0 and extra > 0:
            raise ValueError(f"mode {rule!r} cannot grow axis {axis} to {extra}, because it is empty")
    return pad(m, [share(extra, align) for extra in extras], mode, value, axes)


def share(extra: int, align: str) -> tuple[int, int]:
    """How much of `extra` goes before the data and how much after. An odd one is added or trimmed at the end."""
    half = extra // 2 if extra >= 0 else -(-extra // 2)
    before = 0 if align == "start" else half if align == "center" else extra
    return before, extra - before


def padding_nd(m: IndexMap, pre_padding: Any, post_padding: Any) -> IndexMap:
    if m.rank < 4:
        raise ValueError(f"input must have at least 4 axes, not {m.rank}; lucid_triton.pad takes any rank")
    pre, post = integers("pre_padding", pre_padding), integers("post_padding", post_padding)
    if len(pre) != 2 or len(post) != 2:
        raise ValueError(f"{_quote(pre, post)} must have 2 entries each; lucid_triton.pad pads any axes")
    if any(m.shape[i - 2] + pre[i] + post[i] < 0 for i in range(2)):
        raise ValueError(f"{_quote(pre, post)} give an axis a negative size")
    result = pad(m, [(pre[0], post[0]), (pre[1], post[1])], axes=(-2, -1))
    if math.prod(m.shape) > _TENSORRT_ELEMENTS or math.prod(result.shape) > _TENSORRT_ELEMENTS:
        raise ValueError(
            f"input and output may have at most 2^31 - 1 elements, and {_quote(pre, post)} give shape {result.shape}; "
            "lucid_triton.pad has no such limit"
        )
    return result


def _quote(pre: tuple[int, ...], post: tuple[int, ...]) -> str:
    return f"pre_padding {pre} and post_padding {post}"
