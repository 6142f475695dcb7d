"""What it takes for torch's compiler to follow the stand-ins of `fuse`. Checked on torch 2.11 and 2.16."""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import torch

F = TypeVar("F", bound=Callable[..., Any])

_SPARE, *_CARRIERS = [torch.zeros(1, device="cpu", requires_grad=True) for _ in range(33)]
_QUESTIONS = (type, id, operator.is_, operator.is_not)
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
    """A program's `type`, `id` and `is` get a stand-in's `_original` in its place, under whatever name."""
    from torch._dynamo.symbolic_convert import compare_op_handlers
    from torch._dynamo.variables import BuiltinVariable

    def originals(tx: Any, args: Any) -> Any:
        module = str(tx.f_globals.get("__name__"))
        if module.partition(".")[0] in _KNOW_STAND_INS and not module.startswith("torch._dynamo.polyfills"):
            return args
        effects = tx.output.side_effects
        return [
            effects.load_attr(each, "_original")
            if _is_stand_in(each) and effects.has_pending_mutation_of_attr(each, "_original")
            else each
            for each in args
        ]

    def comparing(usual: Any) -> Any:
        return lambda tx, args, kwargs: usual(tx, originals(tx, args), kwargs)

    def call_function(self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
        asks = any(self.fn is question for question in _QUESTIONS)
        return usual_call(self, tx, originals(tx, args) if asks else args, kwargs)

    usual_call = BuiltinVariable.call_function
    BuiltinVariable.call_function = call_function  # type: ignore[method-assign]
    compare_op_handlers.update({name: comparing(compare_op_handlers[name]) for name in ("is", "is not")})


def carrier(number: int) -> torch.Tensor:
    """What a stand-in is another name for in torch's compiler, which cannot make a tensor without memory.

    The first few add nothing to its graph. They differ, since `is` compares them, and they need a gradient, since the
    compiler otherwise inlines an `autograd.Function` unseen.
    """
    return _CARRIERS[number] if number < len(_CARRIERS) else _SPARE.clone()


def stand_for(stand_in: Any, original: torch.Tensor) -> None:
    """Questions about the stand-in's type and identity go to `original` from now on."""
    from torch._dynamo.comptime import comptime

    stand_in._original, kind = original, type(original)  # noqa: F841  (the compiler reads it)
    comptime(_answer_class)


def _answer_class(context: Any) -> None:
    """The compiler looks among an object's pending changes before it asks its class."""
    tx = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    tx.output.side_effects.store_attr(tx.symbolic_locals["stand_in"], "__class__", tx.symbolic_locals["kind"])


def break_graph_if_used(stand_in: torch.Tensor) -> None:
    """The compiler does some things to a tensor, such as looping over it, without asking its class."""
    from torch._dynamo.comptime import comptime

    comptime(_break_if_used)


def _break_if_used(context: Any) -> None:
    if context.get_local("stand_in").as_proxy().node.users:
        context.graph_break("fuse cannot follow a loop over a tensor or an autograd.Function under torch.compile")
