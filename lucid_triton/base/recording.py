"""Integers that record what is done with them, so that code which ran once can be replayed on other numbers.

The record is a straight line of arithmetic, with a guard wherever the code looked at a comparison. Any use that cannot
be recorded, such as an index or a hash, reads the plain value and adds a guard that it is this very one. So a replay
that passes every guard gives what the code would have.
"""

import functools
import itertools
import math
import operator
import random
from collections.abc import Callable, Sequence
from math import inf
from typing import Any

from .bounds import BY_OPERATOR, Bounds

Term = str | int  # the name of a recorded number, or a constant
Formula = tuple[Any, ...]  # a format string, then a term for each of its fields
Guard = tuple[Term, str, Term]  # a comparison that held

_serial = itertools.count()
_random_bits = functools.partial(random.Random(0).getrandbits, 128)
_LARGER, _SMALLER = "{0} if {0} > {1} else {1}", "{0} if {0} < {1} else {1}"  # these beat a call
_PARTIAL = ("//", "%", "<<", ">>")
_NEUTRAL = {"+": 0, "-": 0, "|": 0, "^": 0, "<<": 0, ">>": 0, "*": 1, "//": 1}


class Tape:
    """`inputs` stand in for the numbers. The first `sizes` of them are known not to be negative."""

    def __init__(self, numbers: Sequence[int], sizes: int = 0) -> None:
        self.serial = next(_serial)
        self.guards: list[Guard] = []
        self.values: dict[Formula, Recorded] = {}  # so that each is worked out once
        self.inputs = [
            Recorded(self, f"n{i}", n, _random_bits(), 0, 0 if i < sizes else -inf, inf) for i, n in enumerate(numbers)
        ]
        self.by_shadow = {number.shadow: number for number in self.inputs}
        # What guards have shown of differences, by shadow: the bounds of all but the constant, and which are not 0.
        self._gaps: dict[int, Bounds] = {0: (0, 0)}
        self._unequal: set[int] = set()

    def derive(self, formula: Formula, value: int, shadow: int, constant: int, low: float, high: float) -> Any:
        if low == high or shadow == constant:
            return value
        number = Recorded(self, f"v{len(self.values)}", value, shadow, constant, low, high)
        self.values[formula] = self.by_shadow[shadow] = number
        return number

    def gap(self, a: Any, b: Any) -> tuple[int, int, float, float]:
        """Of `a - b`: the shadow of all but its constant, that constant, and its bounds."""
        if type(b) is int:
            shadow, constant, low, high = a.shadow - b, a.constant - b, a.low - b, a.high - b
        elif type(a) is int:
            shadow, constant, low, high = a - b.shadow, a - b.constant, a - b.high, a - b.low
        else:
            shadow, constant, low, high = a.shadow - b.shadow, a.constant - b.constant, a.low - b.high, a.high - b.low
        if known := self._gaps.get(varying := shadow - constant):
            low, high = max(low, known[0] + constant), min(high, known[1] + constant)
        return varying, constant, low, high

    def less(self, a: Any, b: Any) -> bool:
        varying, constant, low, high = self.gap(a, b)
        if high < 0 or low >= 0:
            return high < 0
        if holds := _plain(a) < _plain(b):
            self._guard(a, "<", b, varying, constant, low, -1)
        else:
            self._guard(a, ">=", b, varying, constant, 0, high)
        return holds

    def equal(self, a: "Recorded", b: Any) -> bool:
        varying, constant, low, high = self.gap(a, b)
        if high < 0 or low > 0 or low == high or abs(varying + constant) in self._unequal:
            return low == high == 0
        if holds := a.value == _plain(b):
            self._guard(a, "==", b, varying, constant, 0, 0)
            if a.same is None and b.same is None:
                earlier, later = sorted((a, b), key=_age)
                later.same = earlier
        else:
            self._guard(a, "!=", b, varying, constant, low + (low == 0), high - (high == 0))
            self._unequal.add(abs(varying + constant))
        return holds

    def bound(self, varying: int, constant: int, low: float, high: float) -> None:
        """From now on, the `gap` with this shadow and constant is within these bounds."""
        self._gaps[varying], self._gaps[-varying] = (low - constant, high - constant), (constant - high, constant - low)

    def _guard(self, a: Any, comparison: str, b: Any, varying: int, constant: int, low: float, high: float) -> None:
        """From now on, `a - b` is within these bounds."""
        (a_term, a_low, a_high), (b_term, b_low, b_high) = _facts(a), _facts(b)
        self.guards.append((a_term, comparison, b_term))
        self.bound(varying, constant, low, high)
        if type(a) is Recorded:
            a.narrow(b_low + low, b_high + high)
        if type(b) is Recorded:
            b.narrow(a_low - high, a_high - low)


def _arithmetic(symbol: str, function: Callable[[Any, Any], Any], swapped: bool = False) -> Callable[..., Any]:
    template, bound = f"{{}} {symbol} {{}}", BY_OPERATOR[symbol]
    neutral = None if swapped else _NEUTRAL.get(symbol)
    polynomial, partial = symbol in ("+", "-", "*"), symbol in _PARTIAL

    def method(a: "Recorded", b: Any) -> Any:
        tape = a.tape
        term: Term
        low: float
        high: float
        if type(b) is int and a.same is None:
            if b == neutral:
                return a
            term = value = shadow = constant = low = high = b
        elif type(b) is Recorded and a.same is None and b.same is None and b.tape is tape:
            term, value, shadow, constant, low, high = b.name, b.value, b.shadow, b.constant, b.low, b.high
        elif isinstance(b, int | float | complex | tuple | list | str | bytes):
            return function(*_simplified(a, b)[:: -1 if swapped else 1])
        else:
            return NotImplemented
        formula = (template, term, a.name) if swapped else (template, a.name, term)
        if polynomial:
            shadow = function(shadow, a.shadow) if swapped else function(a.shadow, shadow)
            constant = function(constant, a.constant) if swapped else function(a.constant, constant)
            known = tape.by_shadow.get(shadow)
        else:
            shadow, constant, known = _random_bits(), 0, tape.values.get(formula)
        low, high = bound(low, high, a.low, a.high) if swapped else bound(a.low, a.high, low, high)
        if known is not None:
            known.narrow(low, high)  # guards may have shown more of the operands since
            return known
        value = function(value, a.value) if swapped else function(a.value, value)
        if partial and type(right := a if swapped else b) is Recorded and right.low <= 0:
            # A replay must not divide by zero or shift by less, where the code would have raised.
            tape.equal(right, 0) if symbol in ("//", "%") else tape.less(right, 0)
        return tape.derive(formula, value, shadow, constant, low, high)

    return method


def _remainder(swapped: bool) -> Callable[..., Any]:
    """`%`, with the knowledge that a remainder is under its divisor, and that what is under it is its own remainder."""
    divide = _arithmetic("%", operator.mod, swapped)

    def method(a: "Recorded", b: Any) -> Any:
        if not isinstance(b, int):
            return divide(a, b)
        tape = _recording((a, b))
        number, divisor = (_now(each, tape) for each in ((b, a) if swapped else (a, b)))
        if type(divisor) is not Recorded or divisor.low <= 0:
            return divide(a, b)
        _, _, low, high = tape.gap(number, divisor)
        if low == high == 0:
            return 0
        if high < 0 and _facts(number)[1] >= 0:
            return number
        if type(remainder := divide(a, b)) is Recorded:
            varying, constant, low, high = tape.gap(remainder, divisor)
            tape.bound(varying, constant, low, min(high, -1))
        return remainder

    return method


def _comparison(function: Callable[[Any, Any], bool], test: Callable[..., bool], swapped: bool, negated: bool) -> Any:
    def method(a: "Recorded", b: Any) -> Any:
        if a.same is None and (type(b) is int or (type(b) is Recorded and b.same is None and b.tape is a.tape)):
            return (test(a.tape, b, a) if swapped else test(a.tape, a, b)) != negated
        if isinstance(b, float) and math.isinf(b):
            return function(0, b)
        return function(*_simplified(a, b)) if isinstance(b, int | float | complex) else NotImplemented

    return method


class Recorded:
    """It is no subclass of `int`, whose value Python's own functions would read unseen, but `isinstance` says it is.

    It is a polynomial in the inputs and in the results of other operations than `+`, `-` and `*`. Its `shadow` is that
    polynomial's value where each of those is a random number of 128 bits, and its `constant` where each is 0. Like
    a digest, the shadow shows which numbers are the same however they were reached, such as `n` and `(n + 1) - 1`.
    """

    __slots__ = ("constant", "high", "low", "name", "same", "shadow", "tape", "value")

    def __init__(self, tape: Tape, name: str, value: int, shadow: int, constant: int, low: float, high: float) -> None:
        self.tape, self.name, self.value = tape, name, value
        self.shadow, self.constant = shadow, constant
        self.low, self.high = low, high  # what the guards so far imply
        self.same: Recorded | int | None = None  # a simpler one that they show to be equal

    def narrow(self, low: float, high: float) -> None:
        if low > self.low:
            self.low = low
        if high < self.high:
            self.high = high
        if self.low == self.high:
            self.same = self.value

    __class__ = int  # type: ignore[assignment]

    __add__ = __radd__ = _arithmetic("+", operator.add)
    __mul__ = __rmul__ = _arithmetic("*", operator.mul)
    __and__ = __rand__ = _arithmetic("&", operator.and_)
    __or__ = __ror__ = _arithmetic("|", operator.or_)
    __xor__ = __rxor__ = _arithmetic("^", operator.xor)
    __sub__, __rsub__ = _arithmetic("-", operator.sub), _arithmetic("-", operator.sub, True)
    __floordiv__, __rfloordiv__ = _arithmetic("//", operator.floordiv), _arithmetic("//", operator.floordiv, True)
    __mod__, __rmod__ = _remainder(swapped=False), _remainder(swapped=True)
    __lshift__, __rlshift__ = _arithmetic("<<", operator.lshift), _arithmetic("<<", operator.lshift, True)
    __rshift__, __rrshift__ = _arithmetic(">>", operator.rshift), _arithmetic(">>", operator.rshift, True)
    __lt__ = _comparison(operator.lt, Tape.less, swapped=False, negated=False)
    __ge__ = _comparison(operator.ge, Tape.less, swapped=False, negated=True)
    __gt__ = _comparison(operator.gt, Tape.less, swapped=True, negated=False)
    __le__ = _comparison(operator.le, Tape.less, swapped=True, negated=True)
    __eq__ = _comparison(operator.eq, Tape.equal, swapped=False, negated=False)
    __ne__ = _comparison(operator.ne, Tape.equal, swapped=False, negated=True)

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
        return self if self.low >= 0 else _called(abs, "abs({})", [self], 0, max(-self.low, self.high))

    def bit_length(self) -> Any:
        most = inf if (widest := max(-self.low, self.high)) == inf else int(widest).bit_length()
        return _called(int.bit_length, "{}.bit_length()", [self], int(self.low > 0), most)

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


def extreme(function: Callable[..., Any], a: Any, b: Any) -> Any:
    """`max` or `min` of two integers, with no guard."""
    tape = _recording((a, b))
    a, b = _now(a, tape), _now(b, tape)
    if type(a) is int and type(b) is int:
        return function(a, b)
    _, _, low, high = tape.gap(a, b)
    if low >= 0 or high <= 0:
        return a if (low >= 0) == (function is max) else b
    (_, a_low, a_high), (_, b_low, b_high) = _facts(a), _facts(b)
    template = _LARGER if function is max else _SMALLER
    return _called(function, template, (a, b), function(a_low, b_low), function(a_high, b_high))


def common_divisor(values: Sequence[Any]) -> Any:
    """`math.gcd`, with no guard."""
    positive = [high for _, low, high in map(_facts, values) if low > 0]
    template = f"gcd({'{}, ' * len(values)})"
    return _called(math.gcd, template, values, int(bool(positive)), min(positive, default=inf))


def entry(values: Sequence[Any], index: Any) -> Any:
    """`values[index]`, with no guard on an index that is known to be in range."""
    if not 0 <= index < len(values):
        return values[index]
    _, lows, highs = zip(*map(_facts, values), strict=True)
    template = f"({'{}, ' * len(values)})[{{}}]"
    return _called(lambda *given: given[given[-1]], template, (*values, index), min(lows), max(highs))


def values_of(outputs: Any) -> Any:
    """Nested tuples with the numbers of this run, and no guard."""
    return tuple(map(values_of, outputs)) if isinstance(outputs, tuple) else _plain(outputs)


def _called(function: Callable[..., int], template: str, values: Sequence[Any], low: float, high: float) -> Any:
    tape = _recording(values)
    operands = [_now(value, tape) for value in values]
    formula = template, *[each if type(each) is int else each.name for each in operands]
    if (known := tape.values.get(formula)) is not None:
        return known
    value = function(*map(_plain, operands))
    return tape.derive(formula, value, _random_bits(), 0, low, high) if Recorded in map(type, operands) else value


def _simplified(a: Recorded, b: Any) -> tuple[Any, Any]:
    """Operands that give the same result. Beside something other than an integer, a number is read."""
    if not isinstance(b, int):
        return int(a), b
    tape = _recording((a, b))
    return _now(a, tape), _now(b, tape)


def _recording(numbers: Sequence[Any]) -> Any:
    """Where numbers of two tapes meet, the newer tape is the one that is recording."""
    tape = None
    for number in numbers:
        if type(number) is Recorded and (tape is None or number.tape.serial > tape.serial):
            tape = number.tape
    return tape


def _now(number: Any, tape: Tape) -> Any:
    """The simplest thing that it is known to equal. One that a cache has kept from another tape is a constant."""
    while type(number) is Recorded:
        if number.same is None:
            return number if number.tape is tape else number.value
        number = number.same
    return int(number)


def _plain(number: Any) -> Any:
    return number.value if type(number) is Recorded else number


def _facts(number: Any) -> tuple[Term, float, float]:
    """Its term and its bounds."""
    return (number.name, number.low, number.high) if type(number) is Recorded else (number, number, number)


def _age(number: Recorded) -> tuple[str, int]:
    """Inputs sort before the values that are derived from them, and those in the order that they were made."""
    return number.name[0], int(number.name[1:])
