"""What it takes for torch's compiler to follow the stand-ins of `fuse`. Checked on torch 2.11 and 2.16."""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import torch

F = TypeVar("F", bound=Callable[..., Any])

_SPARE, *_CARRIERS = [torch.zeros(1, device="cpu", requires_grad=True) for _ in range(33)]
_KNOW_STAND_INS = ("torch", "einops", "lucid_triton")  # these tell a subclass by its type, and need the true answer


def runs_while_compiling(function: F) -> F:
    """The compiler runs it and does not trace it. `torch.compiler.assume_constant_result` would import the compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@runs_while_compiling
def is_in_autograd_function() -> bool:
    from torch._dynamo.symbolic_convert import InstructionTranslator

    return any(
        tracer.source_target == "autograd.Function" for tracer in InstructionTranslator.current_tx().output.tracers
    )


@runs_while_compiling
def teach_compiler() -> bool:
    """Changes what the compiler does with our own class, and with no other."""
    from torch._dynamo.variables import torch_function

    if torch_function._get_all_args.__module__ != __name__:
        _find_stand_ins_in_tuples()
        _ask_originals()
    return True


def _is_stand_in(variable: Any) -> bool:
    from torch._dynamo.variables.torch_function import TensorWithTFOverrideVariable

    overrides = variable.is_realized() and isinstance(variable, TensorWithTFOverrideVariable)
    return overrides and variable.class_type.__module__.startswith("lucid_triton.")


def _find_stand_ins_in_tuples() -> None:
    """The compiler looks for tensor subclasses in lists alone, so it would miss those in `torch.cat((a, b))`."""
    from torch._dynamo.variables import TupleVariable, torch_function

    usual = torch_function._get_all_args

    def all_arguments(args: Any, kwargs: Any) -> list[Any]:
        found = list(usual(args, kwargs))
        tuples: list[Any] = [each for each in found if each.is_realized() and isinstance(each, TupleVariable)]
        return found + [item for each in tuples for item in each.items if _is_stand_in(item)]

    torch_function._get_all_args = all_arguments


def _ask_originals() -> None:
    """A program's `type`, `is` and the like get a stand-in's `_original` in its place, under whatever name."""
    from torch._dynamo.symbolic_convert import compare_op_handlers
    from torch._dynamo.variables import BuiltinVariable

    def comparing(usual: Any) -> Any:
        return lambda tx, args, kwargs: usual(tx, _asked(tx, operator.is_, args), kwargs)

    def calling(usual: Any) -> Any:
        return lambda self, tx, args, kwargs: usual(self, tx, _asked(tx, self.as_python_constant(), args), kwargs)

    compare_op_handlers.update({name: comparing(compare_op_handlers[name]) for name in ("is", "is not")})
    of_attributes = [
        kind for kind in BuiltinVariable.__subclasses__() if kind.__name__.startswith(("GetAttr", "HasAttr"))
    ]
    kinds: list[Any] = [BuiltinVariable, *of_attributes]
    for kind in kinds:
        kind.call_function = calling(kind.call_function)


def _asked(tx: Any, function: Any, args: Any) -> Any:
    """The arguments that a built-in is to get."""
    from torch._dynamo.comptime import ComptimeContext

    if not any(map(_is_stand_in, args)):
        return args
    module, effects = str(tx.f_globals.get("__name__")), tx.output.side_effects
    if module.partition(".")[0] in _KNOW_STAND_INS and not module.startswith("torch._dynamo.polyfills"):
        return args
    ours = [_is_stand_in(each) and effects.has_pending_mutation_of_attr(each, "_original") for each in args]
    if function is getattr or function is hasattr:
        if not ours[0] or hasattr(args[0].class_type, args[1].as_python_constant()):
            return args
    elif function in (operator.is_, operator.is_not) and all(each.is_tensor() for each in args):
        copies = [effects.load_attr(each, "_is_copy") for each, is_ours in zip(args, ours, strict=True) if is_ours]
        if args[0] is not args[1] and any(each.as_python_constant() for each in copies):
            ComptimeContext(tx).graph_break("fuse cannot tell under torch.compile whether contiguous() makes a copy")
    elif function not in (type, id, isinstance):
        return args
    return [effects.load_attr(each, "_original") if is_ours else each for each, is_ours in zip(args, ours, strict=True)]


def carrier(number: int) -> torch.Tensor:
    """What a stand-in is another name for in torch's compiler, which cannot make a tensor without memory.

    The first few add nothing to its graph. They differ, since `is` compares them, and they need a gradient, since the
    compiler otherwise inlines an `autograd.Function` unseen.
    """
    return _CARRIERS[number] if number < len(_CARRIERS) else _SPARE.clone()


def stand_for(stand_in: Any, original: torch.Tensor, is_copy: bool) -> None:
    """Questions about the stand-in's type and identity go to `original` from now on.

    It `is_copy` if it is the result of a copy, where torch may have given the tensor itself.
    """
    from torch._dynamo.comptime import comptime

    stand_in._original, kind = original, type(original)  # noqa: F841  (the compiler reads it)
    stand_in._is_copy = is_copy
    comptime(_note_original)


def _note_original(context: Any) -> None:
    """The compiler looks among an object's pending changes before it asks its class."""
    from torch._dynamo.variables import ConstantVariable

    tx = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    stand_in, effects = tx.symbolic_locals["stand_in"], tx.output.side_effects
    effects.store_attr(stand_in, "__class__", tx.symbolic_locals["kind"])
    effects.store_attr(stand_in, "_version_before", ConstantVariable.create(_version_of_original(stand_in, effects)))


def _version_of_original(stand_in: Any, effects: Any) -> int:
    fake = effects.load_attr(stand_in, "_original").as_proxy().node.meta["example_value"]
    return 0 if fake.is_inference() else fake._version


def break_graph_if_used(stand_in: torch.Tensor) -> None:
    """The compiler does some things to a tensor, such as looping over it, without asking its class. And the function
    may have changed the original in place. An eager call then gives the result or the error."""
    from torch._dynamo.comptime import comptime

    comptime(_break_if_used)


def _break_if_used(context: Any) -> None:
    if context.get_local("stand_in").as_proxy().node.users:
        context.graph_break("fuse cannot follow a loop over a tensor or an autograd.Function under torch.compile")
    tx = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    stand_in, effects = tx.symbolic_locals["stand_in"].realize(), tx.output.side_effects
    if effects.load_attr(stand_in, "_version_before").as_python_constant() != _version_of_original(stand_in, effects):
        context.graph_break("changing a tensor in place, while the function reads it, cannot be fused")
