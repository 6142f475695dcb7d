"""The operators that programs saved by earlier releases name. Each only reads its arguments as a map."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import torch

from ..compat.operators import define_alias
from ..maps import Format, IndexMap, Join, Map, Number, Read
from ..maps.encoding import after
from ..maps.ragged import PaddedStack, PerElement, RepeatEach, resized
from .autograd import apply
from .calls import Call, key_of
from .operators import require_sources


def _released(schema: str, *names: str) -> Callable[[Callable[..., Map]], Callable[..., Map]]:
    """Registers an op, which takes the identity maps of the first argument and then the other arguments."""

    def register(op: Callable[..., Map]) -> Callable[..., Map]:
        def run(first: Any, *arguments: Any) -> Any:
            tensors = first if schema.startswith("(Tensor[]") else [first]
            inputs = tuple([(tensor.shape, tensor.dtype) for tensor in tensors])
            results = apply(Call(op, arguments, inputs, key_of(op, arguments), listed=True), tensors)
            return list(results) if schema.endswith("Tensor[]") else results[0]

        for name in names:
            define_alias(name, schema, run)
        return op

    return register


@_released("(Tensor input, str stages, SymInt[] numbers) -> Tensor", "move")
def _move(sources: Sequence[IndexMap], text: str, numbers: Sequence[int]) -> Map:
    path = _index_map(text, numbers)
    return require_sources(Map.along(path if path.dtype else replace(path, dtype=sources[0].dtype)), sources)


def _index_map(text: str, numbers: Sequence[int]) -> IndexMap:
    """From a text such as `v1 1 keeps_format; resample 0 fill 0.5`."""
    header, *lines = (line.split() for line in text.split(";"))
    if header[:1] != ["v1"]:
        raise ValueError(f"this version of lucid_triton reads index maps in format v1, not {text!r}")
    stream = iter(numbers)
    order = tuple(map(int, lines.pop()[1:])) if lines and lines[-1][:1] == ["order"] else None
    lines = [words for words in lines if words != ["lift", "0"]]
    path = after(IndexMap.identity(tuple(islice(stream, int(header[1])))), lines, stream)
    rule: Any = (
        "keep_order" if "keeps_order" in header else "keep_channels_last" if "keeps_format" in header else "fixed"
    )
    return replace(path, format=Format(rule, order), transposed="transposed" in header)


@_released("(Tensor[] tensors, str joins, SymInt[] numbers) -> Tensor[]", "join")
def _join(sources: Sequence[IndexMap], text: str, numbers: Sequence[int]) -> Map:
    """An entry for an index map has its kind, source, dtype and count of integers, and then its own text."""
    header, *entries = text.split(" | ")
    if header.split()[:1] != ["joins1"]:
        raise ValueError(f"this version of lucid_triton reads joins in format joins1, not {header!r}")
    inputs, joins, reads, stream = [], [], list[Read](), iter(numbers)
    for entry in entries:
        match entry.split(maxsplit=4):
            case ["input", _, dtype, count, own]:
                inputs.append(IndexMap.identity(_index_map(own, list(islice(stream, int(count)))).shape, dtype))
            case ["read", source, dtype, count, own]:
                reads.append(Read(int(source), replace(_index_map(own, list(islice(stream, int(count)))), dtype=dtype)))
            case ["stack" | "concatenate" as kind, axis]:
                joins.append(Join(tuple(reads), int(axis), kind == "stack"))
                reads = []
            case _:
                raise ValueError(f"{entry!r} is not part of a join")
    return require_sources(Map(tuple(inputs), tuple(joins), tuple(reads), header.endswith("transposed")), sources)


@_released("(Tensor input, Tensor counts, int? axis, SymInt? total) -> Tensor", "repeat", "repeat_on_gpu")
def _repeat(sources: Sequence[IndexMap], counts: torch.Tensor, axis: int | None, total: int | None) -> Map:
    return Map.of(sources, RepeatEach(axis, PerElement(counts, total)))


@_released("(Tensor input, Tensor counts, int axis) -> Tensor", "sum_repeats", "sum_repeats_on_gpu")
def _sum_repeats(sources: Sequence[IndexMap], counts: torch.Tensor, axis: int) -> Map:
    (copies,) = sources
    elements = IndexMap.identity(resized(copies.shape, axis, counts.shape[0]), copies.dtype)
    return _repeat([elements], counts, axis, copies.shape[axis]).transpose


@_released("(Tensor[] tensors, SymInt[] shape, Scalar value, str align) -> Tensor", "pad_stack")
def _pad_stack(pieces: Sequence[IndexMap], slot: Sequence[int], value: Number, align: str) -> Map:
    for piece in pieces:
        if (piece.dtype, piece.rank) != (pieces[0].dtype, len(slot)):
            raise ValueError(f"pad_stack: this call was traced for tensors of one dtype, with {len(slot)} axes")
        if any(size > room for size, room in zip(piece.shape, slot, strict=True)):
            raise ValueError(
                f"pad_stack: this call was traced for the shape {tuple(slot)}, and the tensors need {piece.shape}"
            )
    return Map.of(pieces, PaddedStack(tuple(slot), align, value))


@_released("(Tensor input, SymInt[] sizes, str align) -> Tensor[]", "unstack")
def _unstack(sources: Sequence[IndexMap], sizes: Sequence[int], align: str) -> Map:
    count, *slot = sources[0].shape
    shapes = [tuple(sizes[i * len(slot) : (i + 1) * len(slot)]) for i in range(count)]
    return _pad_stack([IndexMap.identity(shape, sources[0].dtype) for shape in shapes], slot, 0, align).transpose
