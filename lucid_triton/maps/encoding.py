"""An index map as a line of text and a list of integers, which is what a torch operator can take and an export store.

The text holds the structure and the fills. The integers hold every size, so they may be symbolic.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from .formats import CONTIGUOUS, Format
from .index_map import IndexMap
from .stages import Band, Cast, Lift, Number, Permute, Repeat, Resample, Reshape, Stage

VERSION = "v1"
_FLAGS = {"keep_channels_last": "keeps_format", "keep_order": "keeps_order"}


def encode(index_map: IndexMap, constant: Callable[[Any], Any] = lambda word: word) -> tuple[str, list[int]]:
    """For one pad of a vector: `("v1 1 keeps_format; resample 0 fill 0.5", [3, 6, -1, 1])`.

    Every word of the text goes through `constant`, which lets a tracer settle those that are symbolic.
    """
    rule, order = index_map.format or CONTIGUOUS
    flags = ([_FLAGS[rule]] if rule in _FLAGS else []) + (["transposed"] if index_map.transposed else [])
    lines, numbers = [[VERSION, len(index_map.input_shape), *flags]], list(index_map.input_shape)
    for stage in index_map.stages:
        if isinstance(stage, Resample):
            lines.append(["resample", stage.axis, stage.rule, stage.fill])
            numbers += [stage.size, stage.start, stage.stride]
        elif isinstance(stage, Repeat):
            lines.append(["repeat", stage.axis])
            numbers.append(stage.count)
        elif isinstance(stage, Band):
            lines.append(["band", "upper" if stage.upper else "lower", stage.fill])
            numbers.append(stage.diagonal)
        elif isinstance(stage, Permute):
            lines.append(["permute", *stage.order])
        elif isinstance(stage, Lift):
            lines.append(["lift", stage.count])
        elif isinstance(stage, Cast):
            lines.append(["cast", stage.source, stage.target])
        else:
            lines.append(["reshape", len(stage.shape)])
            numbers += stage.shape
    if order is not None:
        lines.append(["order", *order])
    return "; ".join([" ".join([f"{constant(word)}" for word in line]) for line in lines]), numbers


def decode(text: str, numbers: Sequence[int]) -> IndexMap:
    header, *lines = (line.split() for line in text.split(";"))
    if header[:1] != [VERSION]:
        raise ValueError(f"this version of lucid_triton reads index maps in format {VERSION}, not {text!r}")
    stream = iter(numbers)
    index_map = IndexMap.identity(tuple(islice(stream, int(header[1]))))
    order = tuple(map(int, lines.pop()[1:])) if lines and lines[-1][:1] == ["order"] else None
    for words in lines:
        index_map = index_map if words == ["lift", "0"] else index_map.then(_stage(words, stream))
    rule: Any = (
        "keep_order" if "keeps_order" in header else "keep_channels_last" if "keeps_format" in header else "fixed"
    )
    return replace(index_map, format=Format(rule, order), transposed="transposed" in header)


def _stage(words: list[str], numbers: Iterator[int]) -> Stage:
    match words:
        case ["resample", axis, rule, fill]:
            return Resample(int(axis), next(numbers), next(numbers), next(numbers), rule, _number(fill))
        case ["repeat", axis]:
            return Repeat(int(axis), next(numbers))
        case ["band", side, fill]:
            return Band(side == "upper", next(numbers), _number(fill))
        case ["permute", *order]:
            return Permute(tuple(map(int, order)))
        case ["lift", count]:
            return Lift(int(count))
        case ["cast", source, target]:
            return Cast(source, target)
        case ["reshape", rank]:
            return Reshape(tuple(islice(numbers, int(rank))))
    raise ValueError(f"{' '.join(words)!r} is not a stage of an index map")


def _number(word: str) -> Number:
    if word in ("True", "False"):
        return word == "True"
    return int(word) if word.lstrip("-").isdigit() else complex(word) if "j" in word else float(word)
