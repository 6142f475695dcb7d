"""The printer's brackets keep an expression's meaning."""

import operator
import random

from lucid_triton.codegen.expr import ONE, ZERO, lift

OPERATORS = [
    operator.add,
    operator.sub,
    operator.mul,
    operator.and_,
    operator.or_,
    operator.xor,
    operator.lt,
    operator.ge,
]
BY_A_POSITIVE = [operator.floordiv, operator.mod, operator.lshift, operator.rshift]
NAMES = {"a": 7, "b": -3, "c": 12}


def tree(rng, depth):
    """A random expression and its value."""
    if depth == 0:
        name = rng.choice([*NAMES, "0", "1"])
        return lift(name), NAMES.get(name) or int(name)
    (left, x), (right, y), kind = tree(rng, depth - 1), tree(rng, rng.randrange(depth)), rng.random()
    if kind < 0.15:
        return -left, -x
    op = rng.choice(BY_A_POSITIVE if kind < 0.5 and 0 < y < 20 else OPERATORS)
    return op(left, right), op(x, y)


def test_random_trees_print_to_their_value():
    rng = random.Random(0)
    for _ in range(2000):
        expression, value = tree(rng, 4)
        assert eval(str(expression), {}, NAMES) == value, str(expression)


def test_zeros_and_ones_leave_no_clutter():
    a, b = lift("a"), lift("b")
    assert str((ZERO + a * ONE + b * 0 - 0 >> 0) * (a + b)) == "a * (a + b)"
