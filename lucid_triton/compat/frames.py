"""Keeps `torch.compile` off the functions that C++ calls back. Checked on torch 2.11 and 2.16."""

from collections.abc import Callable
from typing import Any


def never_compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function, with all that it calls, which a frame that the compiler gave up on may come to run."""
    from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy, set_code_exec_strategy

    set_code_exec_strategy(function.__code__, _FrameExecStrategy(_FrameAction.SKIP, _FrameAction.SKIP))
    return function
