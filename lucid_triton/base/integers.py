"""Integer arithmetic for the planner, whose sizes may be stand-ins that record what is done with them."""

import functools
import math
from typing import Any


def gcd(*values: Any) -> int:
    """`math.gcd`, which by itself would read a stand-in's value."""
    for value in values:
        if hasattr(value, "applied"):
            return value.applied(math.gcd, *values)
    return math.gcd(*values)


def largest(*values: Any) -> int:
    """`max`, which by itself would make a record depend on the order of the values."""
    return _extreme(max, values)


def least(*values: Any) -> int:
    """`min`, likewise."""
    return _extreme(min, values)


def _extreme(function: Any, values: tuple[Any, ...]) -> int:
    for value in values:
        if hasattr(value, "applied"):
            return functools.reduce(functools.partial(value.applied, function), values)
    return function(values)


def lcm(a: int, b: int) -> int:
    return a * b // gcd(a, b)


def inverse(a: int, modulus: int) -> int:
    """`pow(a, -1, modulus)`, by Euclid's algorithm."""
    (larger, smaller), (before, latest) = (modulus, a % modulus), (0, 1)
    while smaller:
        times = larger // smaller
        (larger, smaller), (before, latest) = (smaller, larger - times * smaller), (latest, before - times * latest)
    return before % modulus
