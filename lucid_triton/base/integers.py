"""Integer arithmetic for the planner, whose sizes may be stand-ins that record what is done with them."""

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
    for value in values:
        if hasattr(value, "applied"):
            return value.applied(max, *values) if len(values) > 1 else value
    return max(values)


def lcm(a: int, b: int) -> int:
    return a * b // gcd(a, b)


def inverse(a: int, modulus: int) -> int:
    """`pow(a, -1, modulus)`, by Euclid's algorithm."""
    (larger, smaller), (before, latest) = (modulus, a % modulus), (0, 1)
    while smaller:
        times = larger // smaller
        (larger, smaller), (before, latest) = (smaller, larger - times * smaller), (latest, before - times * latest)
    return before % modulus


def least(first: int, *others: int) -> int:
    """`min` with no comparison, each of which would make the record of a stand-in hold for fewer sizes."""
    for other in others:
        first = first + other - abs(first - other) >> 1
    return first
