"""Integer arithmetic for the planner, whose sizes may be stand-ins that record what is done with them."""

import math
from collections.abc import Sequence
from typing import Any

from .recording import Recorded, common_divisor, entry, extreme


def gcd(*values: Any) -> int:
    """`math.gcd`, which by itself would read a stand-in's value."""
    return common_divisor(values) if Recorded in map(type, values) else math.gcd(*values)


def largest(*values: Any) -> int:
    """`max`, which by itself would make a record depend on the order of the values."""
    return _extreme(max, values) if Recorded in map(type, values) else max(values)


def least(*values: Any) -> int:
    """`min`, likewise."""
    return _extreme(min, values) if Recorded in map(type, values) else min(values)


def _extreme(function: Any, values: tuple[Any, ...]) -> int:
    found, *others = {id(value): value for value in values}.values()
    for value in others:
        found = extreme(function, found, value)
    return found


def picked(values: Sequence[int], index: Any) -> int:
    """`values[index]`, which by itself would make a record depend on the index."""
    return entry(values, index) if type(index) is Recorded else values[index]


def lcm(a: int, b: int) -> int:
    return a * b // gcd(a, b)


def inverse(a: int, modulus: int) -> int:
    """`pow(a, -1, modulus)`, by Euclid's algorithm."""
    (larger, smaller), (before, latest) = (modulus, a % modulus), (0, 1)
    while smaller:
        times = larger // smaller
        (larger, smaller), (before, latest) = (smaller, larger - times * smaller), (latest, before - times * latest)
    return before % modulus
