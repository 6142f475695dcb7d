"""Index maps as a torch operator, for tensors that something traces, batches or intercepts."""

from collections.abc import Callable
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd.forward_ad import _set_fwd_grad_enabled

from ..maps import IndexMap, encoding
from ..runtime.memory import result_strides
from . import plans
from .autograd import apply

Rule = Callable[..., torch.Tensor]

_library = torch.library.Library("lucid_triton", "DEF")
_decoded: plans.Cache[IndexMap] = plans.Cache(4096)


def define_linear(name: str, schema: str, run: Rule, fake: Rule, batch: Rule, backward: Rule, tangent: Rule) -> Any:
    """Registers `torch.ops.lucid_triton.<name>`, which is linear in its first argument, but for a constant.

    Each rule takes a tensor and then the operator's other arguments. `batch` gets and gives the batch axis first.
    `backward` also gets the input's shape, second.
    """
    _library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))
    operator = getattr(torch.ops.lucid_triton, name).default

    # `torch.library.register_autograd` would give zero tangents in forward mode, and fail under `torch.func.grad`.
    # A single-level function acts as a built-in operator's derivative does, once for each level of transform.
    class Derivative(torch.autograd.function._SingleLevelFunction):
        @staticmethod
        def forward(ctx: Any, tensor: torch.Tensor, others: tuple[Any, ...], modes: tuple[bool, bool]) -> torch.Tensor:
            ctx.shape, ctx.others = tensor.shape, others
            with torch.set_grad_enabled(modes[0]), _set_fwd_grad_enabled(modes[1]):  # for the levels below
                return below_autograd(tensor, others)

        @staticmethod
        def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:  # type: ignore[override]
            return backward(gradient, ctx.shape, *ctx.others), None, None

        @staticmethod
        def jvp(ctx: Any, direction: torch.Tensor, *_: None) -> torch.Tensor:  # type: ignore[override]
            return tangent(direction, *ctx.others)

    def below_autograd(tensor: torch.Tensor, others: tuple[Any, ...]) -> torch.Tensor:
        with torch._C._AutoDispatchBelowAutograd():
            return operator(tensor, *others)

    def differentiable(tensor: torch.Tensor, *others: Any) -> torch.Tensor:
        modes = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()
        with enable_single_level_autograd_function():
            return Derivative.apply(tensor, others, modes)  # type: ignore[attr-defined]

    def batched(info: Any, axes: tuple[Any, ...], tensor: torch.Tensor, *others: Any) -> tuple[torch.Tensor, int]:
        if any(isinstance(axis, int) for axis in axes[1:]):
            raise ValueError(f"{name}: vmap can batch the input, but no other argument")
        return batch(tensor.movedim(axes[0], 0), *others), 0

    _library.impl(name, run, "CompositeExplicitAutograd")
    _library.impl(name, differentiable, "Autograd")
    torch.library.register_fake(operator, fake, lib=_library)
    torch.library.register_vmap(operator, batched, lib=_library)
    return operator


def apply_traced(index_map: IndexMap, tensor: torch.Tensor) -> torch.Tensor:
    """`apply`, through torch's dispatcher."""
    text, numbers = encoding.encode(index_map)
    return torch.ops.lucid_triton.move.default(tensor, text, numbers)


def _run(tensor: torch.Tensor, text: str, numbers: list[int]) -> torch.Tensor:
    key = text, *numbers
    index_map = _decoded.get(key) or _decoded.keep(key, encoding.decode(text, numbers))
    if tensor.shape != (expected := index_map.transpose.result_shape):
        raise ValueError(f"this call was traced for the shape {expected}, and the input's is {tuple(tensor.shape)}")
    strides = result_strides(index_map, tensor)
    with torch.no_grad():
        result = _run_parts(index_map, tensor)
    return result if result.stride() == strides else result.new_empty_strided(result.shape, strides).copy_(result)


def _run_parts(index_map: IndexMap, tensor: torch.Tensor) -> torch.Tensor:
    for part in index_map.parts:
        plan = plans.plan_for(part, tensor)
        tensor = plan(tensor) if plan else _run_parts(part, plans.direct_copy(tensor)).to(tensor.device)
    return tensor


def _fake(tensor: torch.Tensor, text: str, numbers: list[int]) -> torch.Tensor:
    index_map = encoding.decode(text, numbers)
    return tensor.new_empty_strided(index_map.result_shape, result_strides(index_map, tensor))


def _batch(tensor: torch.Tensor, text: str, numbers: list[int]) -> torch.Tensor:
    return apply_traced(encoding.decode(text, numbers).batched(tensor.shape[0]), tensor)


def _backward(gradient: torch.Tensor, shape: torch.Size, text: str, numbers: list[int]) -> torch.Tensor:
    return apply(encoding.decode(text, numbers).transpose, gradient)


def _tangent(direction: torch.Tensor, text: str, numbers: list[int]) -> torch.Tensor:
    return apply_traced(encoding.decode(text, numbers).transpose.transpose, direction)  # the same map, filling with 0


define_linear(
    "move", "(Tensor input, str stages, SymInt[] numbers) -> Tensor", _run, _fake, _batch, _backward, _tangent
)
