"""A join map as a line of text and a list of integers, in the manner of `encoding`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from . import encoding
from .index_map import IndexMap
from .join_map import Join, JoinMap, Read

VERSION = "joins1"


def encode(join_map: JoinMap, constant: Callable[[Any], Any] = lambda word: word) -> tuple[str, list[int]]:
    """Entries are parted by `|`. One for a map has its kind, source, dtype and count of integers, then its own text."""
    entries = [f"{VERSION} {'transposed' if join_map.transposed else 'forward'}"]
    numbers: list[int] = []

    def add(kind: str, source: int, index_map: IndexMap) -> None:
        text, own = encoding.encode(index_map, constant)
        entries.append(f"{kind} {source} {index_map.dtype} {len(own)} {text}")
        numbers.extend(own)

    for number, index_map in enumerate(join_map.inputs):
        add("input", number, index_map)
    for join in join_map.joins:
        for read in join.reads:
            add("read", read.source, read.index_map)
        entries.append(f"{'stack' if join.stacked else 'concatenate'} {constant(join.axis)}")
    add("read", join_map.result.source, join_map.result.index_map)
    return " | ".join(entries), numbers


def decode(text: str, numbers: Sequence[int]) -> JoinMap:
    header, *entries = text.split(" | ")
    if header.split()[:1] != [VERSION]:
        raise ValueError(f"this version of lucid_triton reads joins in format {VERSION}, not {header!r}")
    inputs, joins, reads, used = [], [], list[Read](), 0
    for entry in entries:
        match entry.split(maxsplit=4):
            case ["input" | "read" as kind, source, dtype, count, own]:
                index_map = replace(encoding.decode(own, numbers[used : used + int(count)]), dtype=dtype)
                used += int(count)
                if kind == "input":
                    inputs.append(index_map)
                else:
                    reads.append(Read(int(source), index_map))
            case ["stack" | "concatenate" as kind, axis]:
                joins.append(Join(tuple(reads), int(axis), kind == "stack"))
                reads = []
            case _:
                raise ValueError(f"{entry!r} is not part of a join")
    return JoinMap(tuple(inputs), tuple(joins), reads[0], header.endswith("transposed"))
