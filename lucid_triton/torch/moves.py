"""For each call of an operator that moves data, either how `accelerate` runs it or why it stays with torch.

Nothing here reads a tensor's memory, so the tensors may be meta or fake ones.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ..aten import OPERATORS, Operator
from ..aten.refusals import AT_COPY_SPEED
from . import defaults
from .running import Request, tensors_in

MOVERS = {name: operator for name, operator in OPERATORS.items() if operator.kind}


class Move(NamedTuple):
    """What `describe` says of a call. With a `request` we take it, and otherwise `refusal` says why not."""

    kind: str
    nbytes: int
    request: Request | None
    refusal: str | None


def request_for(operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Request:
    """A call in the engine's terms. Raises a `ValueError` that says why, if torch keeps it."""
    assert operator.accept
    arguments = operator.accept(*args, **kwargs)
    if operator.through_copy:
        return request_for(OPERATORS["copy_"], arguments, {})
    sources, out = operator.operands(*args, **kwargs)
    arguments = (sources[0].is_cpu, *(args[1:] if arguments is None else arguments))
    return Request(operator, sources, arguments, out, operator.for_gradient, operator.listed)


def describe(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None, min_bytes: int | None = None
) -> Move | None:
    """What `accelerate` does with a call, as a `TorchDispatchMode` sees it. None if the operator is not a move.

    Tensors that are not on the CPU are taken to be on a GPU. A tuning table that timed torch as faster is not asked.
    `min_bytes` is as in `accelerate`. By default a small call is taken only once it has recurred, which is assumed.
    """
    operator = MOVERS.get(function.name().removeprefix("aten::"))
    if operator is None:
        return None
    kwargs = kwargs or {}
    if any(tensor.layout != torch.strided or tensor.is_nested for tensor in tensors_in(args, kwargs)):
        return Move(operator.kind, 0, None, "it is sparse or nested")
    if operator.name == "copy_" and not isinstance(args[1], torch.Tensor):
        return Move(operator.kind, args[0].nbytes, None, "it copies a scalar")
    nbytes = operator.size.of(*args, **kwargs)
    try:
        if operator.is_fast and operator.is_fast(*args, **kwargs):
            raise ValueError(AT_COPY_SPEED)
        request = request_for(operator, args, kwargs)
        request.call().built()
    except (ValueError, TypeError, IndexError) as error:
        return Move(operator.kind, nbytes, None, str(error))
    min_bytes = defaults.default_min_bytes(operator.kind, args) if min_bytes is None else min_bytes
    if nbytes < max(min_bytes, 1):
        return Move(operator.kind, nbytes, None, f"it is under min_bytes, which is {min_bytes:,}")
    return Move(operator.kind, nbytes, request, None)
