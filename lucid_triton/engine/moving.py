"""The task of an index map."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch

from ..base.caches import Cache, cached
from ..compat.eager import are_eager
from ..compat.operators import constant
from ..maps import IndexMap, Transfer, encoding, lower
from ..maps.stages import Lift, Permute, Repeat, Resample, Reshape, Shape, Stage, shapes_through
from ..runtime import cpu
from ..runtime.launch import Runner, runs_kernels
from .autograd import apply
from .calls import Call
from .operands import Operand
from .tasks import Task, Tensors

_needs_kernel: Cache[bool] = Cache(4096)  # gradients that are no views, by the call and the upstream strides


class Moving(Task, runs=IndexMap):
    map: IndexMap

    @staticmethod
    def results_of(index_map: IndexMap, sources: Sequence[Operand]) -> tuple[Operand, ...]:
        (source,) = sources
        shape, dtype = index_map.result_shape, index_map.result_dtype(source.dtype)
        Operand.new(shape, dtype, source.device, ())  # refuses a size that torch's own arithmetic would overflow on
        return (Operand(shape, index_map.result_format.strides(shape, sources), dtype, source.device),)

    @staticmethod
    def traced(index_map: IndexMap, tensors: Tensors) -> Tensors:
        text, numbers = encoding.encode(index_map, constant)
        return (torch.ops.lucid_triton.move.default(tensors[0], text, numbers),)

    @staticmethod
    def viewed(call: Call, upstream: Operand) -> Sequence[bool]:
        stand_in = torch.empty_strided(upstream.shape, upstream.strides, dtype=upstream.dtype, device="meta")
        return [_gradient_view(call, stand_in) is not None]

    @staticmethod
    def backward(call: Call, gradients: Tensors, needed: Sequence[bool]) -> Sequence[torch.Tensor | None]:
        """A view of the upstream gradient where torch's own gradient is one, and otherwise a launch."""
        view = _gradient_view(call, gradients[0]) if are_eager(gradients) else None
        return apply(call.transpose, gradients) if view is None else (view,)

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


def _gradient_view(call: Call, upstream: torch.Tensor) -> torch.Tensor | None:
    """None unless the call only permutes and reshapes, and these strides let views undo that."""
    if call.transposes or upstream.numel() != math.prod(call.inputs[0][0]):  # known without building the map
        return None
    key = call.key, call.inputs, upstream.stride()
    if call.key is not None and key in _needs_kernel:
        return None
    view = _undone(call.map, upstream) if isinstance(call.map, IndexMap) else None  # or it is a join of one piece
    if view is None and call.key is not None:
        _needs_kernel.keep(key, True)
    return view


def _undone(index_map: IndexMap, result: torch.Tensor) -> torch.Tensor | None:
    stages = list(zip(index_map.stages, shapes_through(index_map.stages, index_map.input_shape), strict=False))
    if index_map.transposed or not all(_only_rearranges(stage, shape) for stage, shape in stages):
        return None
    for stage, shape in reversed(stages):
        if isinstance(stage, Permute):
            result = result.permute([stage.order.index(axis) for axis in range(len(shape))])
        else:
            try:
                result = result.view(shape)
            except RuntimeError:  # strides cannot express it
                return None
    return result


def _only_rearranges(stage: Stage, shape: Shape) -> bool:
    if isinstance(stage, Resample):
        return (stage.size, stage.start, stage.stride) == (shape[stage.axis], 0, 1)
    return isinstance(stage, Permute | Reshape | Lift) or (isinstance(stage, Repeat) and stage.count == 1)
