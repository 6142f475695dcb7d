"""Turns each entry of the table of ops into its public function."""

import inspect
import linecache
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..ops import Operation
from . import dispatch


def public_function(operation: Operation) -> Callable[..., Any]:
    """It has the op's own signature, with `out=`. It is compiled, as `*args` and `bind` would double a call's cost."""
    first, *parameters = inspect.signature(operation.function).parameters.values()
    out = [] if operation.view else [inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None)]
    bare = [p.replace(annotation=p.empty) for p in (first, *parameters)]
    alias = [inspect.Parameter(operation.alias, inspect.Parameter.KEYWORD_ONLY)] if operation.alias else []
    signature = inspect.Signature(sorted([*bare, *out, *alias], key=lambda p: p.kind))

    def passed(p: inspect.Parameter) -> str:
        value = f"tuple({p.name}.items())" if p.kind is p.VAR_KEYWORD else p.name
        if p.name not in operation.readers:
            return value
        takes_out = "out" in inspect.signature(operation.readers[p.name]).parameters
        return f"_read_{p.name}({value}{', out' * takes_out})"

    arguments = "".join(f"{passed(p)}, " for p in parameters)
    # The defaults are set afterwards, since not every one can be written as text.
    header = signature.replace(parameters=[p.replace(default=p.empty) for p in signature.parameters.values()])
    given = passed(first)
    if alias:
        given += f" if {given} is not None and {operation.alias} is None else _either({given}, {operation.alias})"
    source = f"def {operation.name}{header}:\n    return _call(_op, {given}, ({arguments}){', out' * len(out)})\n"
    route = dispatch.view if operation.view else dispatch.call_listed if operation.listed else dispatch.call
    # torch 2.11's compiler finds a function's globals by importing their `__name__`, so they are a module's.
    module = sys.modules[f"{__name__}.{operation.name}"] = ModuleType(f"{__name__}.{operation.name}")
    namespace = vars(module)
    namespace |= {f"_read_{name}": read for name, read in operation.readers.items()}
    namespace |= {"_call": route, "_op": operation.positional, "_either": _either}
    path = f"<lucid_triton.{operation.name}>"
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    exec(compile(source, path, "exec"), namespace)

    function: Any = namespace[operation.name]
    function.__defaults__ = (
        (None, *(operation.function.__defaults__ or ())) if alias else operation.function.__defaults__
    )
    function.__kwdefaults__ = (operation.function.__kwdefaults__ or {}) | {p.name: None for p in (*out, *alias)}
    function.__doc__, function.__module__ = operation.function.__doc__, operation.module
    function.__annotations__ = {p.name: p.annotation for p in parameters}
    return function


def _either(a: Any, aliased: Any) -> Any:
    if a is not None or aliased is None:
        raise TypeError("give the input once: first, as a=, or as input_=")
    return aliased
