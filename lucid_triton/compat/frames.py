"""Python's frames: keeping `torch.compile` off some, and reading their variables. Checked on torch 2.11 and 2.16."""

import ctypes
import operator
import sys
from collections.abc import Callable, Mapping
from functools import partial
from types import FrameType
from typing import Any

if sys.version_info < (3, 13):
    _write_back = ctypes.PYFUNCTYPE(None, ctypes.py_object, ctypes.c_int)(("PyFrame_LocalsToFast", ctypes.pythonapi))


def variables_of(frame: FrameType) -> Mapping[str, Any]:
    """Before 3.13, Python writes `f_locals` back when a trace function returns. That would undo what another thread
    has meanwhile stored in a closure. So it is written back at once, with no instruction between, and then not again.
    """
    if sys.version_info < (3, 13) and (frame.f_code.co_freevars or frame.f_code.co_cellvars):
        variables, _ = map(operator.call, (partial(getattr, frame, "f_locals"), partial(_write_back, frame, 0)))
        return variables
    return frame.f_locals


def never_compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function, with all that it calls, which a frame that the compiler gave up on may come to run."""
    from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy, set_code_exec_strategy

    set_code_exec_strategy(function.__code__, _FrameExecStrategy(_FrameAction.SKIP, _FrameAction.SKIP))
    return function
