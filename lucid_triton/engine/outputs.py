"""Results written into a caller's tensor."""

from collections.abc import Sequence

import torch

from ..maps import Band, IndexMap, Shape
from ..runtime.memory import overlap, overlaps_itself
from .autograd import apply, is_eager
from .plans import plan_for


def check_out(out: object, shape: Shape, sources: Sequence[torch.Tensor]) -> torch.Tensor:
    """`out`, if it can take a result of this shape made from `sources`, which have one dtype and device."""
    source = sources[0]
    if not isinstance(out, torch.Tensor) or out.layout != torch.strided:
        raise TypeError(f"out must be a dense tensor, not {type(out).__name__}")
    if torch.is_grad_enabled() and (out.requires_grad or any(tensor.requires_grad for tensor in sources)):
        raise ValueError("out= cannot be used where a gradient is required")
    if tuple(out.shape) != shape:
        raise ValueError(f"out has shape {tuple(out.shape)}, and the result has shape {shape}")
    if out.dtype != source.dtype:
        raise TypeError(f"out has dtype {out.dtype}, and the input has dtype {source.dtype}")
    if out.device != source.device:
        raise ValueError(f"out is on device {out.device}, and the input is on {source.device}")
    return out


def check_memory(out: torch.Tensor, apart_from: Sequence[torch.Tensor]) -> None:
    """The checks that need real tensors."""
    if overlaps_itself(out):
        raise ValueError(f"out has elements that overlap in memory: its strides are {out.stride()}")
    if any(overlap(source, out) for source in apart_from):
        raise ValueError("out overlaps the input in memory; only triu and tril work in place, on the very same view")
    if out.is_inference() and not torch.is_inference_mode_enabled():
        raise ValueError("out is an inference tensor, which can be written only in inference mode")


def write(index_map: IndexMap, source: torch.Tensor, out: object) -> None:
    """Every check comes before the first write."""
    out = check_out(out, index_map.shape, [source])
    if not is_eager(source) or not is_eager(out):
        out.copy_(apply(index_map, source))
        return

    check_memory(out, [] if _in_place(index_map, source, out) else [source])
    plan = plan_for(index_map.parts[0], source, out) if len(index_map.parts) == 1 else None
    if plan is None:
        out.copy_(apply(index_map, source))
    else:
        plan.run(source, out)
        torch.autograd.graph.increment_version(out)


def _in_place(index_map: IndexMap, source: torch.Tensor, out: torch.Tensor) -> bool:
    if not index_map.stages or not all(isinstance(stage, Band) for stage in index_map.stages):
        return False
    same_steps = all(n == 1 or a == b for n, a, b in zip(out.shape, out.stride(), source.stride(), strict=True))
    return same_steps and out.data_ptr() == source.data_ptr()
