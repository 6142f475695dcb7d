"""The one-axis rules, exhaustively on short axes, against their definitions."""

import itertools
from collections import Counter

import pytest

from lucid_triton.maps import Axis, Resample, runs
from lucid_triton.maps.steps import resampling, transpose

RULES = ("fill", "edge", "wrap", "reflect", "symmetric")


def folded(rule, x, length):
    """Where position `x` lands on an axis, by bouncing; None for the fill."""
    while not 0 <= x < length:
        if rule == "fill":
            return None
        if rule == "edge" or length == 1:
            return 0 if x < 0 else length - 1
        gap = rule == "symmetric"
        x = x % length if rule == "wrap" else -x - gap if x < 0 else 2 * length - 2 + gap - x
    return x


def read_by(step, i):
    if step.sums:
        forward = type(step)(step.rule[2:], step.length, step.size, step.start, step.stride)
        return [j for j in range(step.length) if read_by(forward, j) == [i]]
    if step.rule == "repeat":
        return [i // step.stride]
    if step.rule == "spread":
        return [j for j in range(step.length) if step.start + j * step.stride == i]
    j = folded(step.rule if step.rule != "affine" else "fill", step.start + i * step.stride, step.length)
    return [] if j is None else [j]


def pairs_of(steps, size):
    """How often each destination coordinate reads each source coordinate."""
    pairs = [(i, i) for i in range(size)]
    for step in steps:
        assert all(len(read_by(step, j)) <= step.most_terms for _, j in pairs)
        pairs = [(i, k) for i, j in pairs for k in read_by(step, j)]
    return Counter(pairs)


def pairs_in_runs(found):
    return Counter(
        (run.begin + i, run.source + i * run.slope + term)
        for run in found
        if run.source is not None
        for i in range(run.end - run.begin)
        for term in range(run.terms)
    )


@pytest.mark.parametrize("rule", RULES)
def test_steps_their_transposes_and_their_runs_mean_what_the_stage_says(rule):
    for length, size, start, stride in itertools.product((1, 2, 3, 5), (1, 2, 4, 11), range(-7, 9), range(-2, 4)):
        targets = [folded(rule, start + i * stride, length) for i in range(size)]
        expected = Counter((i, j) for i, j in enumerate(targets) if j is not None)
        forward = resampling(Resample(0, size, start, stride, rule, 0), length)
        backward = [part for step in reversed(forward) for part in transpose(step)]
        for steps, count, pairs in ((forward, size, expected), (backward, length, Counter(p[::-1] for p in expected))):
            assert pairs_of(steps, count) == pairs, steps
            if (found := runs(Axis(count, 1, 1, tuple(steps)))) is not None:
                assert pairs_in_runs(found) == pairs, steps


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("start", "stride"), [(2**70, 1), (-(2**70), 2**65 + 1), (3, -(2**64))])
def test_wild_arguments_give_small_numbers(rule, start, stride):
    steps = resampling(Resample(0, 4, start, stride, rule, 0), 5)
    assert all(abs(number) < 100 for step in steps for number in (step.start, step.stride, step.length))
