"""Results written into a caller's tensor."""

import torch

from ..compat.eager import are_eager
from ..maps import Band, IndexMap
from ..runtime.memory import overlap, overlaps_itself
from .autograd import apply
from .calls import Call
from .context import context
from .operands import Tensors, fields_of, require_fit, require_storage
from .passes import Plan
from .plans import plan_for


def write(call: Call, sources: Tensors, out: object) -> None:
    """Every check comes before the first write."""
    if not isinstance(out, torch.Tensor) or out.layout != torch.strided or out.is_nested:
        raise TypeError(f"out must be a dense tensor, not {type(out).__name__}")
    if torch.is_grad_enabled() and (out.requires_grad or any(tensor.requires_grad for tensor in sources)):
        raise ValueError("out= cannot be used where a gradient is required")
    if not are_eager([*sources, out]):
        (result,) = apply(call, sources)
        require_fit(out, result)
        out.copy_(result)
        return
    plan = plan_into(call, sources, out)
    if context.announce(plan, sources) is plan:
        plan.write(sources, out)
        torch.autograd.graph.increment_version(out)


def plan_into(call: Call, sources: Tensors, out: torch.Tensor) -> Plan:
    """The plan that writes to `out`, if that can take the result. All the tensors are eager."""
    if overlaps_itself(out):
        raise ValueError(f"out has elements that overlap in memory: its strides are {out.stride()}")
    in_place = _same_view(sources[0], out) and _only_masks(call.map.path)
    plan = plan_for(call, list(map(fields_of, sources)), fields_of(out), in_place and out.numel() > 0)
    plan.require_storage(sources)
    require_storage(out)
    if not in_place and any(overlap(source, out) for source in sources):
        raise ValueError("out overlaps the input in memory; only triu and tril work in place, on the very same view")
    if out.is_inference() and not torch.is_inference_mode_enabled():
        raise ValueError("out is an inference tensor, which can be written only in inference mode")
    return plan


def _only_masks(path: IndexMap | None) -> bool:
    stages = path.stages if path else ()
    return len(stages) > 0 and all(isinstance(stage, Band) for stage in stages)


def _same_view(source: torch.Tensor, out: torch.Tensor) -> bool:
    if out.data_ptr() != source.data_ptr() or out.shape != source.shape:
        return False
    if out.is_meta and out.untyped_storage() is not source.untyped_storage():  # all such storages start at 0
        return False
    return all(n == 1 or a == b for n, a, b in zip(out.shape, out.stride(), source.stride(), strict=True))
