"""Checks that several ops share. Arguments arrive as plain numbers, strings, lists and tuples."""

import math
import operator
from typing import Any

import numpy as np
import torch

from ..base.dtypes import name_of, to_dtype
from ..maps import Number

_DICT = "dict of"


def from_dict(value: Any) -> Any:
    """A reader for an argument that may be a dict, since only calls with numbers, strings and tuples are cached."""
    return value if type(value) is tuple or not isinstance(value, dict) else (_DICT, *value.items())


def to_dict(value: Any) -> Any:
    """Undoes `from_dict`."""
    marked = isinstance(value, tuple) and len(value) > 0 and isinstance(value[0], str) and value[0] == _DICT
    return dict(value[1:]) if marked else value


def dtype_name(dtype: Any) -> Any:
    """A reader for a dtype. What is not one is left for the op to refuse."""
    return name_of(to_dtype(dtype)) if isinstance(dtype, (torch.dtype, np.dtype, type)) else dtype


def is_sequence(value: object) -> bool:
    return isinstance(value, (list, tuple))


def _is_integer(value: object) -> bool:
    # Under tracing, sizes are torch's symbolic integers.
    return (isinstance(value, int) and not isinstance(value, bool)) or type(value).__name__ == "SymInt"


def integer(name: str, value: Any) -> int:
    if not _is_integer(value):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    return value


def integers(name: str, value: Any, least: int | None = None) -> tuple[int, ...]:
    """An integer or a sequence of them, as a tuple."""
    values = tuple(value) if is_sequence(value) else (value,)
    if not all(_is_integer(item) for item in values):
        raise TypeError(f"{name} must be an integer or a sequence of integers, not {value!r}")
    if least is not None and any(item < least for item in values):
        raise ValueError(f"{name} must be at least {least}, not {value!r}")
    return values


def per_axis(name: str, value: Any, count: int, least: int | None = None) -> tuple[int, ...]:
    """One integer for all of `count` axes, or one each."""
    values = integers(name, value, least)
    if is_sequence(value) and len(values) != count:
        raise ValueError(f"{name} must have {count} entries, one per axis, not {value!r}")
    return values if is_sequence(value) else values * count


def axis_index(name: str, value: Any, rank: int) -> int:
    if not -rank <= integer(name, value) < rank:
        raise ValueError(f"{name} {value} is out of range for {rank} axes")
    return value % rank


def distinct_axes(name: str, value: Any, rank: int) -> tuple[int, ...]:
    """The axes named, or all of them for None."""
    if value is None:
        return tuple(range(rank))
    axes = tuple(axis_index(name, axis, rank) for axis in integers(name, value))
    if len(set(axes)) != len(axes):
        raise ValueError(f"{name} names an axis twice: {value!r}")
    return axes


def number(name: str, value: Any) -> Number:
    if not isinstance(value, (bool, int, float, complex)):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return value


def one_of(name: str, value: Any, allowed: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(allowed)}, not {value!r}")
    return allowed[allowed.index(value)]  # the name itself, and not a subclass of `str` that equals it


def index(value: Any) -> Any:
    """torch reads as an integer whatever has `__index__`. Anything else is left for the op to refuse."""
    value = single(value)
    known = isinstance(value, (int, torch.SymInt)) or not hasattr(value, "__index__")
    return value if known else operator.index(value)


def single(value: Any) -> Any:
    """A tensor of one element arrives as nested tuples."""
    return single(value[0]) if isinstance(value, tuple) and len(value) == 1 else value


def indices(name: str, values: Any, least: int | None = None) -> tuple[int, ...]:
    if not is_sequence(values):
        return integers(name, index(values), least)
    # torch checks the type of the first entry alone, so a later one may be a bool.
    return integers(name, [int(v) if i and isinstance(v, bool) else index(v) for i, v in enumerate(values)], least)


def inferred(name: str, sizes: Any, count: int) -> tuple[int, ...]:
    """`sizes`, with a -1 worked out, if they hold `count` elements."""
    sizes = indices(name, sizes, least=-1)
    known, free = math.prod([size for size in sizes if size != -1]), len([size for size in sizes if size == -1])
    if free > 1 or (free == 1 and known == 0):
        raise ValueError(f"{name} {sizes} is ambiguous: a -1 can stand for one size only, and not beside a 0")
    if count % known != 0 if free else known != count:
        raise ValueError(f"{name} {sizes} does not hold {count} elements")
    return tuple(count // known if size == -1 else size for size in sizes)
