"""Calls back just before chosen instructions of a program's code, while one function runs in one thread.

From Python 3.12, turning `sys.settrace` on and off rewrites the code of every frame on the stack, which takes hundreds
of microseconds in a model. So there the instructions report through `sys.monitoring`, and go on doing so between runs
unless they are much used there.
"""

import sys
import threading
import weakref
from collections.abc import Callable, Mapping
from types import CodeType, FrameType
from typing import Any

from ..base.locks import Lock
from ..compat.frames import never_compiled
from . import bytecode
from .bytecode import Site

OnSite = Callable[["Observer", Site, FrameType], None]

_MOST_WASTED = 64  # reports from one code between runs


class _Marked:
    def __init__(self, code: CodeType) -> None:
        reading = bytecode.read(code)
        self.sites, self.last_sites, self.wasted = reading.sites, reading.last_sites, 0


_marked: dict[int, _Marked] = {}  # by the `id` of a code
_silent: set[int] = set()  # those of them that do not report
_observers: set["Observer"] = set()  # of all threads
_switching = Lock()


class _Running(threading.local):
    observer: "Observer | None" = None


_running = _Running()


def _on_instruction(code: CodeType, offset: int) -> Any:
    marked, observer = _marked.get(id(code)), _running.observer
    if marked is None or offset not in marked.sites:
        return _monitoring.DISABLE
    if observer:
        marked.wasted = 0
        return observer.on_site(observer, marked.sites[offset], sys._getframe(1))
    marked.wasted += 1
    if marked.wasted > _MOST_WASTED:
        with _switching:
            _silent.add(id(code))  # first, so that a run which is just starting waits to undo this
            if not _observers:
                _monitoring.set_local_events(_TOOL, code, 0)
    return None


def _wake(codes: Mapping[int, CodeType]) -> None:
    never_compiled(_on_instruction)
    with _switching:
        for key in _silent & codes.keys():
            _monitoring.set_local_events(_TOOL, codes[key], _monitoring.events.INSTRUCTION)
            _marked[key].wasted = 0
            _silent.discard(key)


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
    """Has an `Observer` stop at this code's sites: the one that is running, and later ones that are given the code."""
    if id(code) not in _marked and bytecode.read(code).sites:
        _marked[id(code)] = _Marked(code)
        weakref.finalize(code, _forget, id(code))
        if _TOOL is not None:
            _silent.add(id(code))
    if _running.observer and id(code) in _silent:
        _wake({id(code): code})


def _forget(key: int) -> None:
    del _marked[key]
    _silent.discard(key)


class Observer:
    """For one run. It calls `on_site` before each marked site, and once it `meets_frames`, `on_frame` as each frame
    starts. A debugger or a coverage tool that was tracing still gets its events."""

    def __init__(self, on_site: OnSite, on_frame: Callable[[FrameType], None]) -> None:
        self.on_site, self._on_frame = on_site, on_frame
        self._meets = self._is_tracing = False

    def run(self, codes: Mapping[int, CodeType], meets_frames: bool, function: Callable[..., Any], *given: Any) -> Any:
        """`codes` are those that the function is known to run, by their `id`."""
        outer, _running.observer = _running.observer, self
        try:
            _observers.add(self)
            if _silent and not codes.keys().isdisjoint(_silent):
                _wake(codes)
            self._meets = meets_frames
            if meets_frames or _TOOL is None:
                self._trace()
            return function(*given)
        finally:
            if self._is_tracing and sys.gettrace() in (self._on_call, None):  # and not a debugger that it has started
                sys.settrace(self._before)
            _running.observer = outer
            _observers.discard(self)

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
        return _frame_tracer(self, _marked[id(frame.f_code)], theirs)


def _frame_tracer(observer: Observer, marked: _Marked, theirs: Any) -> Any:
    """It takes instructions only up to the last site of a line, where a debugger may be started."""
    sites, last_sites = marked.sites, marked.last_sites

    def on_event(frame: FrameType, event: str, argument: Any) -> Any:
        if event != "opcode":
            frame.f_trace_opcodes, ours = frame.f_lineno in last_sites, frame.f_trace
            if theirs:
                theirs(frame, event, argument)
            return ours
        if frame.f_lasti in sites:
            frame.f_trace_opcodes = frame.f_lasti != last_sites.get(frame.f_lineno)
            observer.on_site(observer, sites[frame.f_lasti], frame)
        return frame.f_trace

    return on_event
