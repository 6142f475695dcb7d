"""The one-axis rules, exhaustively on short axes, against their definitions."""

import itertools
from collections import Counter

import pytest

from lucid_triton.maps import Axis, Resample, runs
from lucid_triton.maps.steps import gradient, resampling

from .chains import folded

RULES = ("fill", "edge", "wrap", "reflect", "symmetric")


def read_by(step, i):
    if step.sums:
        forward = type(step)(step.rule[2:], step.length, step.size, step.start, step.stride)
        return [j for j in range(step.length) if read_by(forward, j) == [i]]
    if step.rule == "repeat":
        return [i // step.stride]
    if step.rule == "scale":
        return [i * step.stride % step.length]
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
    for length, size, start, stride in itertools.product(
        (1, 2, 3, 5), (1, 2, 4, 11), range(-7, 9), (-9, -2, -1, 0, 1, 2, 3, 7)
    ):
        targets = [folded(rule, start + i * stride, length) for i in range(size)]
        expected = Counter((i, j) for i, j in enumerate(targets) if j is not None)
        forward = resampling(Resample(0, size, start, stride, rule, 0), length)
        backward = gradient(Resample(0, size, start, stride, rule, 0), length)
        for steps, count, pairs in ((forward, size, expected), (backward, length, Counter(p[::-1] for p in expected))):
            assert pairs_of(steps, count) == pairs, steps
            if (found := runs(Axis(count, 1, 1, tuple(steps)))) is not None:
                assert pairs_in_runs(found) == pairs, steps


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("start", "stride"), [(2**70, 1), (-(2**70), 2**65 + 1), (3, -(2**64))])
def test_wild_arguments_give_small_numbers(rule, start, stride):
    steps = resampling(Resample(0, 4, start, stride, rule, 0), 5)
    assert all(abs(number) < 100 for step in steps for number in (step.start, step.stride, step.length))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("n", [1000, 10**6, 2**33])
def test_a_gradient_looks_at_few_places_whatever_the_stride(rule, n):
    for stride in (3, 10, n // 4, n // 2 + 1, n - 1, n, 2 * n - 3, -n + 7):
        steps = gradient(Resample(0, n, 5, stride, rule, 0), n)
        assert max(step.length for step in steps) <= 8 * n, steps
