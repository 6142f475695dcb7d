"""Integers that record what is done with them, so that code which ran once can be replayed on other numbers.

The record is a straight line of arithmetic, with a guard wherever the code looked at a comparison. Any use that cannot
be recorded, such as an index or a hash, reads the plain value and adds a guard that it is this very one. So a replay
that passes every guard gives what the code would have.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Replay = Callable[[Sequence[int]], Any]  # gives the outputs, or the number of the first guard that fails
Bounds = tuple[float, float]

_ANY: Bounds = (-math.inf, math.inf)
_serial = itertools.count()
_OPPOSITE = {"<": ">=", ">=": "<", "==": "!=", "!=": "=="}


class Guard(NamedTuple):
    left: "Recorded | int"
    comparison: str
    right: "Recorded | int"

    def __str__(self) -> str:
        return f"{_text(self.left)} {self.comparison} {_text(self.right)}"


class Tape:
    """`inputs` stand in for the numbers. The first `sizes` of them are known not to be negative."""

    def __init__(self, numbers: Sequence[int], sizes: int = 0) -> None:
        self.serial = next(_serial)
        self.guards: list[Guard] = []
        self._values: dict[str, Recorded] = {}  # by formula, so that each is worked out once
        self._compared: set[tuple[str, str, str]] = set()
        self.inputs = [
            Recorded(self, value, f"n{i}", "", (), (0, math.inf) if i < sizes else _ANY)
            for i, value in enumerate(numbers)
        ]

    def derive(self, value: int, template: str, operands: tuple[Any, ...], bounds: Bounds) -> "Recorded | int":
        if bounds[0] == bounds[1]:
            return value
        formula = template.format(*map(_text, operands))
        known = self._values.get(formula)
        if known is None:
            sources = tuple([each for each in operands if type(each) is Recorded])
            known = self._values[formula] = Recorded(self, value, f"v{len(self._values)}", formula, sources, bounds)
        return known

    def less(self, a: Any, b: Any) -> bool:
        holds, (a_low, a_high), (b_low, b_high) = _plain(a) < _plain(b), _bounds(a), _bounds(b)
        if a is not b and a_high >= b_low and a_low < b_high:
            self._guard(a, "<" if holds else ">=", b)
            small, large, gap = (a, b, 1) if holds else (b, a, 0)
            _narrow(small, -math.inf, _bounds(large)[1] - gap)
            _narrow(large, _bounds(small)[0] + gap, math.inf)
        return holds

    def equal(self, a: "Recorded", b: Any) -> bool:
        holds, (a_low, a_high), (b_low, b_high) = a.value == _plain(b), a.bounds, _bounds(b)
        if a is b or a_high < b_low or b_high < a_low:
            return holds
        self._guard(a, "==" if holds else "!=", b)
        if holds:
            _narrow(a, b_low, b_high)
            _narrow(b, a_low, a_high)
            if type(b) is Recorded:
                first, second = (a, b) if a.depth <= b.depth else (b, a)
                second.same = first
        elif b_low == b_high:
            _narrow(a, a_low + (a_low == b_low), a_high - (a_high == b_low))
        return holds

    def _guard(self, a: Any, comparison: str, b: Any) -> None:
        if (seen := (_text(a), comparison, _text(b))) not in self._compared:
            self._compared.add(seen)
            self.guards.append(Guard(a, comparison, b))

    def replay(self, outputs: Any, guards: range, names: dict[str, Any]) -> Replay:
        """Tests these guards, taking earlier ones to hold, and then gives `outputs`: nested tuples of numbers.

        A named tuple among them must have its class in `names`.
        """
        lines, done = [f"{''.join(each.name + ', ' for each in self.inputs)}= numbers"], set[str]()

        def spelled(value: Any) -> str:
            if type(value) is Recorded:
                if value.formula and value.name not in done:
                    done.add(value.name)
                    for operand in value.operands:
                        spelled(operand)
                    lines.append(f"{value.name} = {value.formula}")
                return value.name
            if isinstance(value, tuple):
                items = f"({''.join(spelled(item) + ', ' for item in value)})"
                return items if type(value) is tuple else f"new({type(value).__name__}, {items})"
            if type(value) is not int:
                names[f"constant{id(value)}"] = value
                return f"constant{id(value)}"
            return _text(value)

        for number in guards:
            left, comparison, right = self.guards[number]
            lines.append(f"if {spelled(left)} {_OPPOSITE[comparison]} {spelled(right)}: return {number}")
        lines.append(f"return {spelled(outputs)}")
        names |= {"new": tuple.__new__, "gcd": math.gcd}
        exec("def replay(numbers):\n " + "\n ".join(lines), names)
        return names.pop("replay")


def _arithmetic(symbol: str, function: Callable[[int, int], int], swapped: bool = False) -> Callable[..., Any]:
    template, bound = f"{{}} {symbol} {{}}", _BOUNDS.get(symbol)
    neutral, commutes = _NEUTRAL.get(symbol), symbol in "+*&|^"

    def method(self: "Recorded", other: Any) -> Any:
        if type(other) is not Recorded and not isinstance(other, int):
            return _outside(function, self, other, swapped)
        tape = _newer(self.tape, other)
        a, b = _now(self, tape), _now(other, tape)
        if swapped:
            a, b = b, a
        value = function(_plain(a), _plain(b))
        if type(a) is int and type(b) is int:
            return value
        if commutes and (type(a) is int or (type(b) is not int and a.name > b.name)):
            a, b = b, a
        if type(b) is int:
            if b == neutral:
                return a
        elif a is b and symbol == "-":
            return 0
        elif symbol in _PARTIAL:  # a replay must not divide by zero or shift by less, where the code would have raised
            tape.equal(b, 0) if symbol in "//%" else tape.less(b, 0)
        return tape.derive(value, template, (a, b), bound(_bounds(a), _bounds(b)) if bound else _ANY)

    return method


def _outside(function: Callable[[Any, Any], Any], number: "Recorded", other: Any, swapped: bool) -> Any:
    """With something other than an integer."""
    if not isinstance(other, float | complex | tuple | list | str | bytes):
        return NotImplemented
    return function(other, int(number)) if swapped else function(int(number), other)


def _product(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _towards_zero(a: Bounds, b: Bounds) -> Bounds:
    return (min(a[0], 0), max(a[1], 0)) if b[0] >= 0 else _ANY


_NEUTRAL = {"+": 0, "-": 0, "|": 0, "^": 0, "<<": 0, ">>": 0, "*": 1, "//": 1}
_PARTIAL = ("//", "%", "<<", ">>")
_BOUNDS: dict[str, Callable[[Bounds, Bounds], Bounds]] = {
    "+": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "-": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "*": _product,
    "//": _towards_zero,
    ">>": _towards_zero,
    "%": lambda a, b: (0, b[1] - 1) if b[0] >= 0 else _ANY,
    "&": lambda a, b: (0, b[1]) if b[0] >= 0 else _ANY,
    "<<": lambda a, b: (a[0], math.inf) if a[0] >= 0 else _ANY,
}


def _comparison(function: Callable[[Any, Any], bool], equality: bool, swapped: bool, negated: bool) -> Any:
    def method(self: "Recorded", other: Any) -> Any:
        if type(other) is not Recorded and not isinstance(other, int):
            if isinstance(other, float) and math.isinf(other):
                return function(0, other)
            return function(int(self), other) if isinstance(other, float | complex) else NotImplemented
        tape = _newer(self.tape, other)
        a, b = _now(self, tape), _now(other, tape)
        if type(a) is int and type(b) is int:
            return function(a, b)
        if equality:
            return (tape.equal(b, a) if type(a) is int else tape.equal(a, b)) != negated
        return (tape.less(b, a) if swapped else tape.less(a, b)) != negated

    return method


class Recorded:
    """It is no subclass of `int`, whose value Python's own functions would read unseen, but `isinstance` says it is."""

    __slots__ = ("bounds", "depth", "formula", "name", "operands", "same", "tape", "value")

    def __init__(
        self, tape: Tape, value: int, name: str, formula: str, operands: tuple[Any, ...], bounds: Bounds
    ) -> None:
        self.tape, self.value, self.name, self.formula, self.operands = tape, value, name, formula, operands
        self.bounds = bounds  # what the guards so far imply
        self.depth: int = 1 + max([each.depth for each in operands], default=0)
        self.same: Recorded | None = None  # a simpler one that a guard has shown to be equal

    __class__ = int  # type: ignore[assignment]

    __add__, __radd__ = _arithmetic("+", operator.add), _arithmetic("+", operator.add, True)
    __sub__, __rsub__ = _arithmetic("-", operator.sub), _arithmetic("-", operator.sub, True)
    __mul__, __rmul__ = _arithmetic("*", operator.mul), _arithmetic("*", operator.mul, True)
    __floordiv__, __rfloordiv__ = _arithmetic("//", operator.floordiv), _arithmetic("//", operator.floordiv, True)
    __mod__, __rmod__ = _arithmetic("%", operator.mod), _arithmetic("%", operator.mod, True)
    __and__, __rand__ = _arithmetic("&", operator.and_), _arithmetic("&", operator.and_, True)
    __or__, __ror__ = _arithmetic("|", operator.or_), _arithmetic("|", operator.or_, True)
    __xor__, __rxor__ = _arithmetic("^", operator.xor), _arithmetic("^", operator.xor, True)
    __lshift__, __rlshift__ = _arithmetic("<<", operator.lshift), _arithmetic("<<", operator.lshift, True)
    __rshift__, __rrshift__ = _arithmetic(">>", operator.rshift), _arithmetic(">>", operator.rshift, True)
    __lt__, __ge__ = _comparison(operator.lt, False, False, False), _comparison(operator.ge, False, False, True)
    __gt__, __le__ = _comparison(operator.gt, False, True, False), _comparison(operator.le, False, True, True)
    __eq__, __ne__ = _comparison(operator.eq, True, False, False), _comparison(operator.ne, True, False, True)

    def __bool__(self) -> bool:
        return self != 0

    def __neg__(self) -> Any:
        return 0 - self

    def __invert__(self) -> Any:
        return -1 - self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __abs__(self) -> Any:
        low, high = self.bounds
        return self if low >= 0 else self._call(abs, "abs({})", [self], (0, max(-low, high)))

    def bit_length(self) -> Any:
        return self._call(int.bit_length, "{}.bit_length()", [self], (int(self.bounds[0] > 0), math.inf))

    def applied(self, function: Callable[..., int], *values: Any) -> Any:
        """`math.gcd` of integers, or `max` or `min` of two, with no guard."""
        if function is max or function is min:
            lows, highs = zip(*map(_bounds, values), strict=True)
            template = "{0} if {0} > {1} else {1}" if function is max else "{0} if {0} < {1} else {1}"  # beats a call
            return self._call(function, template, values, (function(lows), function(highs)))
        positive = [high for low, high in map(_bounds, values) if low > 0]
        bounds = int(bool(positive)), min(positive, default=math.inf)
        return self._call(function, f"gcd({', '.join(['{}'] * len(values))})", values, bounds)

    def _call(self, function: Callable[..., int], template: str, values: Sequence[Any], bounds: Bounds) -> Any:
        tape = functools.reduce(_newer, values, self.tape)
        operands = tuple([_now(value, tape) for value in values])
        value = function(*map(_plain, operands))
        return tape.derive(value, template, operands, bounds) if Recorded in map(type, operands) else value

    def __index__(self) -> int:
        if type(now := _now(self, self.tape)) is Recorded:
            self.tape.equal(now, now.value)
        return self.value

    __int__ = __index__

    def __hash__(self) -> int:
        return hash(int(self))

    def __repr__(self) -> str:
        return repr(int(self))

    def __format__(self, spec: str) -> str:
        return format(int(self), spec)

    def __truediv__(self, other: Any) -> Any:
        return int(self) / other

    def __rtruediv__(self, other: Any) -> Any:
        return other / int(self)

    def __getattr__(self, name: str) -> Any:
        if not hasattr(int, name):
            raise AttributeError(name)
        return getattr(int(self), name)


def values_of(outputs: Any) -> Any:
    """Nested tuples with the numbers of this run, and no guard."""
    return tuple(map(values_of, outputs)) if isinstance(outputs, tuple) else _plain(outputs)


def _newer(tape: Tape, number: Any) -> Tape:
    """Where numbers of two tapes meet, the newer tape is the one that is recording."""
    return number.tape if type(number) is Recorded and number.tape.serial > tape.serial else tape


def _now(number: Any, tape: Tape) -> Any:
    """The simplest thing that it is known to equal. One that a cache has kept from another tape is a constant."""
    if type(number) is not Recorded:
        return int(number) if type(number) is bool else number
    while number.same is not None:
        number = number.same
    return number.value if number.tape is not tape or number.bounds[0] == number.bounds[1] else number


def _plain(number: Any) -> Any:
    return number.value if type(number) is Recorded else number


def _bounds(number: Any) -> Bounds:
    return number.bounds if type(number) is Recorded else (number, number)


def _narrow(number: Any, low: float, high: float) -> None:
    if type(number) is Recorded:
        number.bounds = max(low, number.bounds[0]), min(high, number.bounds[1])


def _text(number: Any) -> str:
    return number.name if type(number) is Recorded else f"({number})" if number < 0 else str(number)
