"""Registers a linear operator with torch, for every transform. Checked on torch 2.11 and 2.16."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

Rule = Callable[..., Any]


def _libraries() -> tuple[torch.library.Library, torch.library.Library]:
    """For the operators' definitions, and for their kernels.

    torch holds both, because the package may be dropped from `sys.modules` and imported again. The definitions then
    stay, as graphs point to them, and the new import's kernels replace the old ones.
    """
    held = vars(torch.ops.lucid_triton)
    if "_kernels" in held:
        held["_kernels"]._destroy()
    else:
        held["_definitions"] = torch.library.Library("lucid_triton", "DEF")
    held["_kernels"] = torch.library.Library("lucid_triton", "IMPL")
    return held["_definitions"], held["_kernels"]


_definitions, _library = _libraries()
KERNELS: dict[Any, Rule] = {}  # what each operator runs on real tensors


def define_linear(
    name: str, schema: str, run: Rule, fake: Rule, batch: Rule, backward: Rule, tangent: Rule, capturable: bool = True
) -> Any:
    """Registers `torch.ops.lucid_triton.<name>`, which is linear in its first argument, but for a constant.

    Each rule takes a tensor and then the operator's other arguments. `batch` gets and gives the batch axis first.
    `backward` also gets the input's shape, second. Where the schema has a list of tensors as its first argument or
    its result, the rules get and give lists, of shapes too. torch's compiler keeps an operator that is not
    `capturable` out of its CUDA graphs.
    """
    tags = [torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides]
    if not hasattr(torch.ops.lucid_triton, name):
        _definitions.define(name + schema, tags=tags if capturable else [*tags, torch.Tag.cudagraph_unsafe])
    operator = getattr(torch.ops.lucid_triton, name).default
    takes_list, gives_list = schema.startswith("(Tensor[]"), schema.endswith("Tensor[]")

    # `torch.library.register_autograd` would give zero tangents in forward mode, and fail under `torch.func.grad`.
    # A single-level function acts as a built-in operator's derivative does, once for each level of transform.
    class Derivative(torch.autograd.function._SingleLevelFunction):
        @staticmethod
        def forward(ctx: Any, others: tuple[Any, ...], modes: tuple[bool, bool], *tensors: torch.Tensor) -> Any:
            ctx.shape, ctx.others = _operand([tensor.shape for tensor in tensors], takes_list), others
            with torch.set_grad_enabled(modes[0]), forward_ad._set_fwd_grad_enabled(modes[1]):  # for the levels below
                return _spread(below_autograd(_operand(tensors, takes_list), others), gives_list)

        @staticmethod
        def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
            result = backward(_operand(gradients, gives_list), ctx.shape, *ctx.others)
            return None, None, *_spread(result, takes_list)

        @staticmethod
        def jvp(ctx: Any, *directions: Any) -> Any:
            return _spread(tangent(_operand(directions[2:], takes_list), *ctx.others), gives_list)

    def below_autograd(operand: Any, others: tuple[Any, ...]) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return operator(operand, *others)

    def differentiable(operand: Any, *others: Any) -> Any:
        modes, tensors = (torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()), _spread(operand, takes_list)
        if forward_ad._current_level < 0 and not (modes[0] and any(tensor.requires_grad for tensor in tensors)):
            return below_autograd(operand, others)  # as in every compiled graph
        with enable_single_level_autograd_function():
            results = Derivative.apply(others, modes, *tensors)  # type: ignore[attr-defined]
        return _operand(results, gives_list)

    def batched(info: Any, axes: tuple[Any, ...], operand: Any, *others: Any) -> tuple[Any, Any]:
        if any(isinstance(axis, int) for axis in axes[1:]):
            raise ValueError(f"{name}: vmap can batch the input, but no other argument")
        tensors = [
            tensor.expand(info.batch_size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
            for tensor, axis in zip(_spread(operand, takes_list), _spread(axes[0], takes_list), strict=True)
        ]
        return batch(_operand(tensors, takes_list), *others), 0

    KERNELS[operator] = run
    _library.impl(name, run, "CompositeExplicitAutograd")
    _library.impl(name, differentiable, "Autograd")
    torch.library.register_fake(operator, fake, lib=_library)
    torch.library.register_vmap(operator, batched, lib=_library)
    return operator


def for_older_vmap(name: str) -> Callable[[Rule], None]:
    """Registers an operator's rule for the vmap that `is_grads_batched` uses.

    That one loops over an operator by itself, unless the operator takes or gives a list of tensors.
    """
    return lambda rule: _library.impl(name, rule, "Batched")


def _operand(items: Sequence[Any], listed: bool) -> Any:
    return list(items) if listed else items[0]


def _spread(operand: Any, listed: bool) -> tuple[Any, ...]:
    return tuple(operand) if listed else (operand,)


def constant(value: Any) -> Any:
    """The number behind a symbolic one, for what a graph must know, such as a fill or an axis. It adds a guard."""
    if torch.compiler.is_compiling() and isinstance(value, (int, float, torch.SymInt, torch.SymFloat)):
        from torch.fx.experimental.symbolic_shapes import guard_scalar

        return guard_scalar(value)
    return value


def suggested_format(tensor: torch.Tensor) -> torch.memory_format:
    """The format that torch would give this tensor's result. It takes symbolic sizes, and imports sympy."""
    return torch._prims_common.suggest_memory_format(tensor)
