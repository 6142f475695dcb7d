"""Keeps `torch.compile` from tracing a function. Checked on torch 2.11 and 2.16."""

from collections.abc import Callable
from typing import Any


def never_compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function, with all that it calls, which a frame that the compiler gave up on may come to run."""
    from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy, set_code_exec_strategy

    set_code_exec_strategy(function.__code__, _FrameExecStrategy(_FrameAction.SKIP, _FrameAction.SKIP))
    return function


def called_while_compiling(function: Callable[[], str]) -> Callable[[], str]:
    """`torch.compiler.assume_constant_result`, without its slow import of the compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function
