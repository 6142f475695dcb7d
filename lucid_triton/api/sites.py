"""Calls back just before chosen instructions of a program's code, while one function runs in one thread.

From Python 3.12, turning `sys.settrace` on and off rewrites the code of every frame on the stack, which takes hundreds
of microseconds in a model. So there the instructions are marked once, through `sys.monitoring`.
"""

import sys
import threading
import weakref
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from ..compat.frames import never_compiled
from . import bytecode
from .bytecode import Site

OnSite = Callable[["Observer", Site, FrameType], None]

_marked: dict[int, tuple[dict[int, Site], frozenset[int]]] = {}  # by a code's `id`: its sites, and their lines


class _Running(threading.local):
    observer: "Observer | None" = None


_running = _Running()


def _on_instruction(code: CodeType, offset: int) -> Any:
    site = _marked[id(code)][0].get(offset) if id(code) in _marked else None
    if site is None:
        return _monitoring.DISABLE
    observer = _running.observer
    return observer and observer.on_site(observer, site, sys._getframe(1))


def _claim_tool() -> int | None:
    """One of the two numbers that Python does not keep for debuggers and profilers."""
    for tool in (4, 3) if _monitoring else ():
        if _monitoring.get_tool(tool) is None:
            _monitoring.use_tool_id(tool, __name__)
            _monitoring.register_callback(tool, _monitoring.events.INSTRUCTION, _on_instruction)
            return tool
    return None


_monitoring: Any = getattr(sys, "monitoring", None)
_TOOL = _claim_tool()


def mark(code: CodeType) -> None:
    """Has an `Observer` stop at this code's sites."""
    reading = bytecode.read(code)
    if not reading.sites or id(code) in _marked:
        return
    _marked[id(code)] = reading.sites, reading.site_lines
    weakref.finalize(code, _marked.pop, id(code), None)
    if _TOOL is not None:
        never_compiled(_on_instruction)
        _monitoring.set_local_events(_TOOL, code, _monitoring.events.INSTRUCTION)


class Observer:
    """For one run. It calls `on_site` before each marked site, and once it `meets_frames`, `on_frame` as each frame
    starts. A debugger or a coverage tool that was tracing still gets its events."""

    def __init__(self, on_site: OnSite, on_frame: Callable[[FrameType], None]) -> None:
        self.on_site, self._on_frame = on_site, on_frame
        self._meets = self._is_tracing = False

    def run(self, function: Callable[..., Any], arguments: tuple[Any, ...], meets_frames: bool) -> Any:
        outer, _running.observer = _running.observer, self
        try:
            self._meets = meets_frames
            if meets_frames or _TOOL is None:
                self._trace()
            return function(*arguments)
        finally:
            if self._is_tracing and sys.gettrace() in (self._on_call, None):  # and not a debugger that it has started
                sys.settrace(self._before)
            _running.observer = outer

    def meet_frames(self) -> None:
        """From now to the end of the run. That is slow."""
        self._meets = True
        if not self._is_tracing:
            self._trace()

    def _trace(self) -> None:
        if _monitoring and _TOOL is None:  # Python 3.12 reports instructions only if some frame has asked before
            sys._getframe().f_trace_opcodes = True
        self._before, self._is_tracing = sys.gettrace(), True
        sys.settrace(self._on_call)

    def _on_call(self, frame: FrameType, event: Any, argument: Any) -> Any:
        theirs = None
        if self._before:
            theirs = self._before(frame, event, argument)
            sys.settrace(self._on_call)  # one that is written in C has put itself back
        if self._meets:
            self._on_frame(frame)
        if id(frame.f_code) not in _marked or _TOOL is not None or _running.observer is not self:
            return theirs
        frame.f_trace_opcodes = True
        return _frame_tracer(self, *_marked[id(frame.f_code)], theirs)


def _frame_tracer(observer: Observer, sites: dict[int, Site], lines: frozenset[int], theirs: Any) -> Any:
    def on_event(frame: FrameType, event: str, argument: Any) -> Any:
        if event != "opcode":
            frame.f_trace_opcodes, ours = frame.f_lineno in lines, frame.f_trace
            if theirs:
                theirs(frame, event, argument)
            return ours
        if frame.f_lasti in sites:
            observer.on_site(observer, sites[frame.f_lasti], frame)
        return frame.f_trace

    return on_event
