"""Many pieces in one launch: `pad_stack` and its transpose, and a concatenation that takes a table."""

from collections.abc import Sequence

import numpy as np
import torch

from ..base.caches import cached
from ..base.dtypes import fill_bits
from ..codegen.ragged import Packed, Pieces, Slots, slots_of
from ..compat.eager import copy_each
from ..maps import Join, Layout, Map
from ..maps.ragged import PaddedStack
from ..ops.padding import share
from ..runtime.cpu import ragged as on_cpu
from ..runtime.launch import Runner, upload
from .operands import Operand, Operands, Tensors
from .ragged import Ragged


class Stacking(Ragged, join=PaddedStack):
    def __init__(self, linear_map: Map, sources: Operands, results: Operands) -> None:
        super().__init__(linear_map, sources, results)
        (self.padded,), self.pieces = (sources, results) if self.transposed else (results, sources)
        self.fill = fill_bits(self.join.fill, self.padded.dtype)

    @cached
    def _starts(self) -> list[list[int]]:
        """Where the data starts in its slot: a column for each axis, or none if it always starts at 0."""
        halves = share(2, self.join.align)[0]  # of the padding that go before the data
        if not halves:
            return []
        rooms = zip(zip(*[piece.shape for piece in self.pieces], strict=True), self.join.slot, strict=True)
        return [[(room - size) * halves >> 1 for size in column] for column, room in rooms]

    @cached
    def _slots(self) -> tuple[Slots, np.ndarray]:
        pieces, fill = Pieces(*_columns(self.pieces), self._starts), None if self.transposed else self.fill
        return slots_of(pieces, self.padded.layout, self.padded.dtype.itemsize, fill, True)

    @property
    def work(self) -> Slots:
        return self._slots[0]

    @property
    def has_table(self) -> bool:
        return not self.work.columns

    def buffers(self, *tensors: torch.Tensor) -> Tensors:
        padded, pieces = (tensors[0], tensors[1:]) if self.transposed else (tensors[-1], tensors[:-1])
        return padded, upload(_with_addresses(self._slots[1], pieces), padded.device)

    def without_kernels(self) -> Runner:
        slot_stride, *strides = self.padded.strides
        offsets = [slot * slot_stride for slot in range(len(self.pieces))]
        for starts, stride in zip(self._starts, strides, strict=False):
            offsets = [before + start * stride for before, start in zip(offsets, starts, strict=True)]
        if self.transposed:
            return lambda padded, *pieces: on_cpu.unstack(padded, pieces, offsets)
        return lambda *tensors: on_cpu.stack(tensors[:-1], tensors[-1], offsets, self.fill)


class Concatenating(Ragged, join=Join):
    """A plain join of more pieces than fit in a kernel's arguments."""

    tunable = False  # its table lists each block's piece, and so goes with one block size

    @cached
    def _present(self) -> list[int]:
        return [number for number, source in enumerate(self.sources) if not source.empty]

    @cached
    def _converted(self) -> list[int]:
        """The places, among those present, of the pieces that torch first converts to a contiguous tensor."""
        dtype = self.results[0].dtype
        return [place for place, number in enumerate(self._present) if self.sources[number].dtype != dtype]

    @cached
    def _slots(self) -> tuple[Slots | Packed, np.ndarray]:
        (result,), axis, stacked = self.results, self.join.axis, self.join.stacked
        pieces = [self.sources[number] for number in self._present]
        for place in self._converted:
            pieces[place] = Operand.new(pieces[place].shape, result.dtype, result.device)
        misalignments, sizes, steps = _columns(pieces)
        rooms, gaps = list(result.shape), list(result.strides)
        starts: list[Sequence[int]] = [[0] * len(pieces)] * len(sizes)
        if stacked:
            del rooms[axis]
        else:
            starts[axis] = [0, *np.cumsum(sizes[axis][:-1]).tolist()]
        slot_stride = gaps.pop(axis) if stacked else 0
        order = sorted(range(len(rooms)), key=lambda number: -gaps[number])
        columns = ([column[number] for number in order] for column in (sizes, steps, starts, rooms, gaps))
        sizes, steps, starts, rooms, gaps = columns  # type: ignore[assignment]
        padded = Layout((len(pieces), *rooms), (slot_stride, *gaps), result.layout.offset)
        slots, rows = slots_of(Pieces(misalignments, sizes, steps, starts), padded, result.dtype.itemsize, 0)
        return slots if stacked else Packed.of(slots, rows), rows

    @property
    def work(self) -> Slots | Packed:
        return self._slots[0]

    def buffers(self, *tensors: torch.Tensor) -> Tensors:
        (slots, rows), result = self._slots, tensors[-1]
        pieces = [tensors[number] for number in self._present]
        for place in self._converted:
            pieces[place] = pieces[place].detach().to(result.dtype, memory_format=torch.contiguous_format)
        table = _with_addresses(rows, pieces)
        uploaded = upload(slots.table(table) if isinstance(slots, Packed) else table, result.device)
        return result, uploaded, *[pieces[place] for place in self._converted]

    def without_kernels(self) -> Runner:
        axis, present = self.join.axis, self._present
        lengths = None if self.join.stacked else [self.sources[number].shape[axis] for number in present]

        def run(*tensors: torch.Tensor) -> None:
            result = tensors[-1].detach()
            windows = result.unbind(axis) if lengths is None else result.split_with_sizes(lengths, axis)
            with torch.no_grad():
                copy_each(list(windows), [tensors[number] for number in present])

        return run


def _columns(pieces: Sequence[Operand]) -> tuple[Sequence[int], list[Sequence[int]], list[Sequence[int]]]:
    """The pieces' misalignments, their sizes on each axis, and their strides on each."""
    shapes, strides, _, _, misalignments, _ = zip(*pieces, strict=True)
    return misalignments, list(zip(*shapes, strict=True)), list(zip(*strides, strict=True))


def _with_addresses(rows: np.ndarray, pieces: Tensors) -> np.ndarray:
    table = rows.copy()
    table[:, 0] = list(map(torch.Tensor.data_ptr, pieces))
    return table
