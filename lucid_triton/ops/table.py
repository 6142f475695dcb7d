"""The one table of ops. The public functions, `Tensor`'s methods, `fuse`, `explain` and sweep files all read it."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Operation:
    name: str
    function: Callable[..., Any]  # builds the map; its signature and docstring are the public function's
    positional: Callable[..., Any]  # the same with every argument in order, as the engine calls it
    module: str  # where users find it
    listed: bool  # it takes a list of tensors
    view: bool  # outside a fused function it gives a view, and moves nothing
    alias: str  # another keyword for its input, if any
    readers: Mapping[str, Callable[..., Any]]  # by parameter: what first converts the caller's value; may take `out`

    @property
    def parameters(self) -> list[inspect.Parameter]:
        """Those after the input."""
        return list(inspect.signature(self.function).parameters.values())[1:]


OPS: dict[str, Operation] = {}


def op(
    module: str = "lucid_triton",
    listed: bool = False,
    view: bool = False,
    alias: str = "",
    **readers: Callable[[Any], Any],
) -> Callable[[F], F]:
    """Makes a function of a map into a public op. The function itself stays as it is, for other ops to build on."""

    def add(function: F) -> F:
        name = function.__name__
        OPS[name] = Operation(name, function, _positional(function), module, listed, view, alias, readers)
        return function

    return add


def _positional(function: Callable[..., Any]) -> Callable[..., Any]:
    """`**keywords` come last, as pairs."""
    _, *parameters = inspect.signature(function).parameters.values()
    count = sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)
    names = tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
    takes_more = count + len(names) < len(parameters)
    if count == len(parameters):
        return function

    def positional(first: Any, *arguments: Any) -> Any:
        keywords = dict(zip(names, arguments[count:], strict=False))
        return function(first, *arguments[:count], **keywords, **dict(arguments[-1] if takes_more else ()))

    positional.__name__ = function.__name__
    return positional
