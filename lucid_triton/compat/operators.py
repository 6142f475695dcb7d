"""Registers a linear operator with torch, for every transform. Checked on torch 2.11 and 2.16."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

Rule = Callable[..., Any]
Tensors = Sequence[torch.Tensor]

_OLDER_LEVELS = 64  # that the older vmap can nest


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


def _define(name: str, schema: str, *tags: torch.Tag) -> Any:
    if not hasattr(torch.ops.lucid_triton, name):
        _definitions.define(name + schema, tags=[torch.Tag.pt2_compliant_tag, *tags])
    return getattr(torch.ops.lucid_triton, name).default


def define_linear(
    name: str,
    schema: str,
    run: Rule,
    fake: Rule,
    batch: Rule,
    backward: Rule,
    tangent: Rule,
    constant: Rule,
    capturable: bool,
) -> None:
    """Registers `torch.ops.lucid_triton.<name>`, from a list of tensors to a list. It is linear, but for a constant.

    Each rule takes a list of tensors and then the operator's other arguments. `batch` gets and gives the batch axis
    first. `backward` and `tangent` get None for zeros, and `backward` also gets, second, which gradients are needed.
    So does `constant`, which gives the numbers of the results that read none of those tensors.
    torch's compiler keeps an operator that is not `capturable` out of its CUDA graphs.
    """
    operator = _define(
        name, schema, torch.Tag.needs_exact_strides, *([] if capturable else [torch.Tag.cudagraph_unsafe])
    )

    # `torch.library.register_autograd` would give zero tangents in forward mode, and fail under `torch.func.grad`.
    # A single-level function acts as a built-in operator's derivative does, once for each level of transform.
    class Derivative(torch.autograd.function._SingleLevelFunction):
        @staticmethod
        def forward(ctx: Any, others: tuple[Any, ...], modes: tuple[bool, bool], *tensors: torch.Tensor) -> Any:
            ctx.others = others
            ctx.set_materialize_grads(False)
            with torch.set_grad_enabled(modes[0]), forward_ad._set_fwd_grad_enabled(modes[1]):  # for the levels below
                results, needed = tuple(below_autograd(list(tensors), others)), ctx.needs_input_grad[2:]
            if len(results) > 1 and not all(needed) and forward_ad._current_level < 0:
                ctx.mark_non_differentiable(*[results[number] for number in constant(tensors, needed, *others)])
            return results

        @staticmethod
        def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
            return None, None, *backward(gradients, ctx.needs_input_grad[2:], *ctx.others)

        @staticmethod
        def jvp(ctx: Any, *directions: Any) -> Any:
            return tuple(tangent(directions[2:], *ctx.others))

    def below_autograd(tensors: Tensors, others: tuple[Any, ...]) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return operator(tensors, *others)

    def differentiable(tensors: Tensors, *others: Any) -> Any:
        modes = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()
        if forward_ad._current_level < 0 and not (modes[0] and any(tensor.requires_grad for tensor in tensors)):
            return below_autograd(tensors, others)  # as in every compiled graph
        with enable_single_level_autograd_function():
            return list(Derivative.apply(others, modes, *tensors))  # type: ignore[attr-defined]

    def batched(info: Any, axes: tuple[Any, ...], tensors: Tensors, *others: Any) -> tuple[Any, Any]:
        if any(isinstance(axis, int) for axis in axes[1:]):
            raise ValueError("vmap can batch the input, but no other argument")
        tensors = [
            tensor.expand(info.batch_size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
            for tensor, axis in zip(tensors, axes[0], strict=True)
        ]
        return list(batch(tensors, *others)), 0

    KERNELS[operator] = run
    _library.impl(name, run, "CompositeExplicitAutograd")
    _library.impl(name, differentiable, "Autograd")
    _library.impl(name, functools.partial(_in_older_vmap, batch), "Batched")
    torch.library.register_fake(operator, fake, lib=_library)
    torch.library.register_vmap(operator, batched, lib=_library)


def _in_older_vmap(batch: Rule, tensors: Tensors, *others: Any) -> list[torch.Tensor]:
    """For the vmap that `is_grads_batched` uses, at its innermost level.

    Nothing tells a tensor's levels. But one that lacks a level is expanded to the size asked for, which here is 0.
    """
    wrapped = [tensor for tensor in tensors if torch._C._functorch.is_legacy_batchedtensor(tensor)]
    for level in reversed(range(_OLDER_LEVELS)) if wrapped else ():
        if size := max(torch._remove_batch_dim(tensor, level, 0, 0).shape[0] for tensor in wrapped):
            results = batch([torch._remove_batch_dim(tensor, level, size, 0) for tensor in tensors], *others)
            return [torch._add_batch_dim(result, 0, level) for result in results]
    raise ValueError("vmap can batch the input, but no other argument")


def define_alias(name: str, schema: str, run: Rule) -> None:
    """Registers an operator that `run` turns into others, before any transform sees it."""
    _define(name, schema)
    for key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition", "Batched"):
        _library.impl(name, run, key)


def define_plain(name: str, schema: str, run: Rule, fake: Rule) -> Any:
    """Registers and gives an operator that takes any strides, and that no transform ever sees."""
    operator = _define(name, schema, torch.Tag.flexible_layout)
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(operator, fake, lib=_library)
    return operator


def constant(value: Any) -> Any:
    """The number behind a symbolic one, for what a graph must know, such as a fill or an axis. It adds a guard."""
    if torch.compiler.is_compiling() and isinstance(value, (int, float, torch.SymInt, torch.SymFloat)):
        from torch.fx.experimental.symbolic_shapes import guard_scalar

        return guard_scalar(value)
    return value


def add_to_cache_keys(word: str) -> None:
    """If `torch.compile` is now recording a call: for its graph, and for all those that are compiled after it."""
    dynamo = sys.modules.get("torch._dynamo.utils")
    if dynamo and dynamo.get_current_node() is not None and not torch.compiler.is_exporting():
        from torch._inductor import config

        config.unsafe_marked_cacheable_functions = {**config.unsafe_marked_cacheable_functions, "lucid_triton": word}


def inductor_is_loaded() -> bool:
    """Whether torch has imported the passes that `compat.inductor` extends."""
    return "torch._inductor.fx_passes.joint_graph" in sys.modules


def suggested_format(tensor: torch.Tensor) -> torch.memory_format:
    """The format that torch would give this tensor's result. It takes symbolic sizes, and imports sympy."""
    return torch._prims_common.suggest_memory_format(tensor)
