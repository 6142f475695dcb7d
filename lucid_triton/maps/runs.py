"""An axis as a short list of straight runs."""

from dataclasses import dataclass

from .steps import Step
from .transfer import Axis

MOST_RUNS = 32  # each is planned by itself, so an axis with more is cheaper to follow step by step


@dataclass(frozen=True)
class Run:
    """Destination coordinate `begin + i`, up to `end`, reads `source + i * slope`. Overlapping runs add up."""

    begin: int
    end: int
    source: int | None  # None: the fill of `layer`
    slope: int = 1
    terms: int = 1  # it sums this many neighbouring source coordinates
    layer: int = 0


def runs(axis: Axis) -> list[Run] | None:
    """The axis's runs, bands aside, or None if it takes more than a few. What no run covers sums to 0."""
    found = [Run(0, axis.size, 0)]
    for step in axis.steps:
        pieces = _runs_of(step)
        if pieces is None or any(run.terms > 1 for run in found):
            return None
        found = [part for run in found for part in _through(run, pieces) if part.begin < part.end]
        if len(found) > MOST_RUNS:
            return None
    return sorted(found, key=lambda run: run.begin)


def _through(run: Run, pieces: list[Run]) -> list[Run]:
    if run.source is None:
        return [run]
    parts = []
    for piece in pieces:
        low, high = piece.begin - run.source, piece.end - 1 - run.source
        if run.slope == 0:
            first, end = 0, (run.end - run.begin) * (low <= 0 <= high)
        else:
            low, high = (low, high) if run.slope > 0 else (high, low)
            first, end = max(0, -(-low // run.slope)), min(run.end - run.begin, high // run.slope + 1)
        entry = run.source + first * run.slope - piece.begin
        source = None if piece.source is None else piece.source + entry * piece.slope
        parts.append(Run(run.begin + first, run.begin + end, source, run.slope * piece.slope, piece.terms, piece.layer))
    return parts


def _runs_of(step: Step) -> list[Run] | None:
    if step.rule == "unwindow":
        if step.length > MOST_RUNS * step.window:
            return None
        windows = range(step.length // step.window)
        return [Run(y * step.stride, y * step.stride + step.window, y * step.window) for y in windows]
    if step.sums:
        forward = _runs_of(Step(step.rule[2:], step.length, step.size, step.start, step.stride))
        return None if forward is None else [_reverse(run) for run in forward if run.begin < run.end]
    size, length, start = step.size, step.length, step.start
    first, end = (min(size, max(0, bound - start)) for bound in (0, length))
    inside = Run(first, end, start + first)
    match step.rule:
        case "band":
            return [Run(0, size, 0)]
        case "affine":
            return [Run(0, size, start, step.stride)]
        case "fill":
            return [Run(0, first, None, layer=step.layer), inside, Run(end, size, None, layer=step.layer)]
        case "edge":
            return [Run(0, first, 0, 0), inside, Run(end, size, length - 1, 0)]
        case "repeat" if length <= MOST_RUNS:
            return [Run(i * step.stride, (i + 1) * step.stride, i, 0) for i in range(length)]
        case "wrap" | "reflect" | "symmetric" if size <= MOST_RUNS * length:
            return _periods(step)
    return None


def _periods(step: Step) -> list[Run]:
    found, begin, period = [], 0, step.period
    while begin < step.size:
        phase = (step.start + begin) % period
        rising = phase < step.length
        end = min(step.size, begin + (step.length if rising else period) - phase)
        mirrored = period - phase - (step.rule == "symmetric")
        found.append(Run(begin, end, phase) if rising else Run(begin, end, mirrored, -1))
        begin = end
    return found


def _reverse(run: Run) -> Run:
    assert run.source is not None
    count = run.end - run.begin
    if run.slope == 0:
        return Run(run.source, run.source + 1, run.begin, 0, count)
    if run.slope == 1:
        return Run(run.source, run.source + count, run.begin)
    return Run(run.source - count + 1, run.source + 1, run.end - 1, -1)
