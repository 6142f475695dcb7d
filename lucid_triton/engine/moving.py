"""The task of an index map."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from ..base.caches import cached
from ..compat.operators import constant
from ..maps import IndexMap, Transfer, encoding, lower
from ..runtime import cpu
from ..runtime.launch import Runner, runs_kernels
from ..runtime.memory import result_strides
from .operands import Operand
from .tasks import Task, Tensors


class Moving(Task, runs=IndexMap):
    map: IndexMap

    @staticmethod
    def results_of(index_map: IndexMap, sources: Sequence[Operand]) -> tuple[Operand, ...]:
        (source,) = sources
        shape, dtype = index_map.result_shape, index_map.result_dtype(source.dtype)
        Operand.new(shape, dtype, source.device, ())  # refuses a size that torch's own arithmetic would overflow on
        return (Operand(shape, result_strides(index_map, source.shape, source.strides), dtype, source.device),)

    @staticmethod
    def traced(index_map: IndexMap, tensors: Tensors) -> Tensors:
        text, numbers = encoding.encode(index_map, constant)
        return (torch.ops.lucid_triton.move.default(tensors[0], text, numbers),)

    @classmethod
    def takes_kernels(cls, index_map: IndexMap, device: torch.device) -> bool:
        return runs_kernels(device) and not index_map.left_to_torch

    @cached
    def transfer(self) -> Transfer:  # type: ignore[override]
        (source,), (result,) = self.sources, self.results
        transfer = lower(self.map, source.layout, result.layout, source.dtype)
        return replace(transfer, in_place=True) if self.in_place else transfer

    def check(self) -> None:
        self.transfer  # noqa: B018  (lowering refuses a fill that the dtype cannot hold)

    def without_kernels(self) -> Runner:
        return cpu.prepare(self.transfer)
