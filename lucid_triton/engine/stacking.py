"""The task of `pad_stack`, and of its transpose."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..base.caches import cached
from ..base.dtypes import fill_bits
from ..codegen.ragged import Pieces, Slots, slots_of
from ..maps.ragged import PaddedStack
from ..ops.padding import share
from ..runtime.cpu import ragged as on_cpu
from ..runtime.launch import Runner, upload
from .autograd import apply
from .calls import Call
from .operands import Operand
from .tasks import Task, Tensors

_FEW = 16  # pieces, whose sizes may be recorded for a template and so are not hashed


class Stacking(Task, runs=PaddedStack):
    map: PaddedStack

    @staticmethod
    def results_of(stack: PaddedStack, sources: Sequence[Operand]) -> tuple[Operand, ...]:
        dtype, device = sources[0].dtype, sources[0].device
        if not stack.transposed:
            return (Operand.new((len(sources), *stack.slot), dtype, device),)
        if len(stack.shapes) <= _FEW:
            return tuple(Operand.new(shape, dtype, device) for shape in stack.shapes)
        distinct = {shape: Operand.new(shape, dtype, device) for shape in set(stack.shapes)}
        return tuple(distinct[shape] for shape in stack.shapes)

    @staticmethod
    def traced(stack: PaddedStack, tensors: Tensors) -> Tensors:
        if stack.transposed:
            sizes = [size for shape in stack.shapes for size in shape]
            return torch.ops.lucid_triton.unstack.default(tensors[0], sizes, stack.align)
        return (torch.ops.lucid_triton.pad_stack.default(list(tensors), stack.slot, stack.fill, stack.align),)

    @staticmethod
    def backward(call: Call, gradients: Tensors, needed: Sequence[bool]) -> Sequence[torch.Tensor | None]:
        """A piece that needs no gradient is cut out empty."""
        if all(needed):
            return apply(call.transpose, gradients)
        stack = call.map.transpose
        empty = (0, *stack.slot[1:])[: len(stack.slot)]
        shapes = [shape if wanted else empty for shape, wanted in zip(stack.shapes, needed, strict=True)]
        pieces = apply(Call.of(replace(stack, shapes=shapes)), gradients)
        return [piece if wanted else None for piece, wanted in zip(pieces, needed, strict=True)]

    @cached
    def fill(self) -> int:
        return fill_bits(self.map.fill, self.sources[0].dtype)

    def check(self) -> None:
        self.fill  # noqa: B018

    @cached
    def _starts(self) -> list[list[int]]:
        """Where the data starts in its slot: a column for each axis, or none if it always starts at 0."""
        halves = share(2, self.map.align)[0]  # of the padding that go before the data
        rooms = zip(zip(*self.map.shapes, strict=True), self.map.slot, strict=True) if halves else ()
        return [[(room - size) * halves >> 1 for size in column] for column, room in rooms]

    @cached
    def _slots(self) -> tuple[Slots, np.ndarray]:
        (padded,), operands = (self.sources, self.results) if self.map.transposed else (self.results, self.sources)
        shapes, strides, _, _, misalignments, _ = zip(*operands, strict=True)
        columns = list(zip(*shapes, strict=True)), list(zip(*strides, strict=True))
        pieces = Pieces(misalignments, *columns, self._starts)
        return slots_of(pieces, padded.layout, padded.dtype.itemsize, None if self.map.transposed else self.fill, True)

    @property
    def transfer(self) -> Slots:
        return self._slots[0]

    @property
    def buffers(self) -> Any:  # type: ignore[override]
        return None if self.transfer.columns else self._with_table

    def _with_table(self, *tensors: torch.Tensor) -> Tensors:
        padded, pieces = (tensors[0], tensors[1:]) if self.map.transposed else (tensors[-1], tensors[:-1])
        table = self._slots[1].copy()
        table[:, 0] = list(map(torch.Tensor.data_ptr, pieces))
        return padded, upload(table, padded.device)

    def without_kernels(self) -> Runner:
        slot_stride, *strides = (self.sources if self.map.transposed else self.results)[0].strides
        offsets = [slot * slot_stride for slot in range(len(self.map.shapes))]
        for starts, stride in zip(self._starts, strides, strict=False):
            offsets = [before + start * stride for before, start in zip(offsets, starts, strict=True)]
        if self.map.transposed:
            return lambda padded, *pieces: on_cpu.unstack(padded, pieces, offsets)
        return lambda *tensors: on_cpu.stack(tensors[:-1], tensors[-1], offsets, self.fill)
