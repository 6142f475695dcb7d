"""A map as a line of text and a list of integers, which is what a torch operator can take and an export store.

The text holds the structure and the fills. The integers hold every size, so they may be symbolic. Entries are parted
by `|`: the inputs, then each join after its reads, and last the reads that are the results. One pad of a vector is
`("map1 forward | input float32 1 | read 0 fixed; resample 0 fill 0.5", [3, 6, -1, 1])`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from .formats import CONTIGUOUS, Format
from .index_map import IndexMap
from .joins import Join, Read
from .linear_map import Map
from .ragged import PaddedStack, PerElement, RepeatEach
from .stages import Band, Cast, Lift, Negate, Number, Permute, Repeat, Resample, Reshape, Stage, Unfold

VERSION = "map1"


def encode(
    linear_map: Map, constant: Callable[[Any], Any] = lambda word: word, notes: Sequence[str] = ()
) -> tuple[str, list[int]]:
    """Each word that may be symbolic goes through `constant`, which lets a tracer settle it. `decode` skips `notes`."""
    entries = [" ".join([VERSION, *notes, "transposed" if linear_map.transposed else "forward"])]
    entries += [f"input {m.dtype} {len(m.shape)}" for m in linear_map.inputs]
    numbers = [size for m in linear_map.inputs for size in m.shape]

    def add(*lines: list[Any]) -> None:
        entries.append("; ".join([" ".join([_spelled(constant(word)) for word in line]) for line in lines]))

    def add_reads(reads: Sequence[Read]) -> None:
        for source, m in reads:
            rule, order = CONTIGUOUS if m.format is None else m.format
            add(["read", source, rule, *(order or ())], *[_words(stage, numbers) for stage in m.stages])

    for join in linear_map.joins:
        if isinstance(join, PaddedStack):
            add(["pad_stack", join.align, join.fill])
            numbers.extend(join.slot)
        elif isinstance(join, RepeatEach):
            total = join.counts.total
            add(["repeat_each", "flat" if join.axis is None else join.axis, "unknown" if total is None else "known"])
            numbers.extend([] if total is None else [total])
        else:
            add_reads(join.reads)
            add(["stack" if join.stacked else "concatenate", join.axis])
    add_reads(linear_map.results)
    return " | ".join(entries), numbers


def _spelled(word: Any) -> str:
    """Python prints every NaN without its sign."""
    return "-nan" if isinstance(word, float) and word != word and math.copysign(1, word) < 0 else f"{word}"


def _words(stage: Stage, numbers: list[int]) -> list[Any]:
    """The stage's sizes go to `numbers`."""
    if isinstance(stage, Resample):
        numbers.extend([stage.size, stage.start, stage.stride])
        return ["slice", stage.axis] if stage.inside else ["resample", stage.axis, stage.rule, stage.fill]
    if isinstance(stage, Repeat):
        numbers.append(stage.count)
        return ["repeat", stage.axis]
    if isinstance(stage, Unfold):
        numbers.extend([stage.size, stage.step])
        return ["unfold", stage.axis]
    if isinstance(stage, Negate):
        return ["negate", "from_zero"] if stage.from_zero else ["negate"]
    if isinstance(stage, Band):
        numbers.append(stage.diagonal)
        return ["band", "upper" if stage.upper else "lower", stage.fill]
    if isinstance(stage, Permute):
        return ["permute", *stage.order]
    if isinstance(stage, Lift):
        return ["lift", stage.count]
    if isinstance(stage, Cast):
        return ["cast", stage.source, stage.target]
    numbers.extend(stage.shape)
    return ["reshape", len(stage.shape)]


def decode(text: str, numbers: Sequence[int], dtype: str | None = None, counts: PerElement | None = None) -> Map:
    """A map that has one dtype throughout takes `dtype` in its place. `counts` are those of a `RepeatEach`."""
    header, *entries = text.split(" | ")
    if header.split()[:1] != [VERSION]:
        raise ValueError(f"this version of lucid_triton reads maps in format {VERSION}, not {header!r}")
    dtypes = {entry.split()[1] for entry in entries if entry.startswith("input ")}
    dtype = dtype if len(dtypes) == 1 and "; cast " not in text else None
    stream, tensors, joins, reads = iter(numbers), list[IndexMap](), list[Any](), list[Read]()
    for entry in entries:
        words, *lines = (line.split() for line in entry.split(";"))
        match words:
            case ["input", own, rank]:
                tensors.append(IndexMap.identity(tuple(islice(stream, int(rank))), dtype or own))
            case ["read", source, rule, *order]:
                format = Format(rule, tuple(map(int, order)) or None)  # type: ignore[arg-type]
                reads.append(Read(int(source), after(tensors[int(source)], lines, stream).laid_out(format)))
            case ["stack" | "concatenate" as kind, axis]:
                joins.append(Join(tuple(reads), int(axis), kind == "stack"))
                tensors.append(joins[-1].result())
                reads = []
            case ["pad_stack", align, fill]:
                joins.append(PaddedStack(tuple(islice(stream, tensors[0].rank)), align, _number(fill)))
                tensors.append(joins[-1].result(tensors))
            case ["repeat_each", axis, known] if counts:
                total = next(stream) if known == "known" else counts.total
                joins.append(RepeatEach(None if axis == "flat" else int(axis), PerElement(counts.given, total)))
                tensors.append(joins[-1].result(tensors))
            case _:
                raise ValueError(f"{entry!r} is not part of a map")
    return Map(tuple(tensors[: len(tensors) - len(joins)]), tuple(joins), tuple(reads), header.endswith("transposed"))


def after(index_map: IndexMap, lines: Sequence[list[str]], numbers: Iterator[int]) -> IndexMap:
    """With the stages that these lines of words name."""
    for words in lines:
        if words[:1] == ["negate"]:
            index_map = index_map.negate(from_zero="from_zero" in words)
        else:
            index_map = index_map.then(_stage(words, numbers))
    return index_map


def _stage(words: list[str], numbers: Iterator[int]) -> Stage:
    match words:
        case ["resample", axis, rule, fill]:
            return Resample(int(axis), next(numbers), next(numbers), next(numbers), rule, _number(fill))
        case ["slice", axis]:
            return Resample(int(axis), next(numbers), next(numbers), next(numbers), "fill", 0, inside=True)
        case ["repeat", axis]:
            return Repeat(int(axis), next(numbers))
        case ["unfold", axis]:
            return Unfold(int(axis), next(numbers), next(numbers))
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
