"""The way from a public function to a plan. A warm call is one dictionary lookup, an allocation and a launch."""

import marshal
from collections.abc import Callable
from typing import Any

import torch

from ..engine import plans
from ..engine.autograd import apply, is_eager, run
from ..engine.outputs import write
from ..maps import IndexMap
from .conversion import plain
from .errors import explained, require_dense
from .tensor import Tensor
from .tracer import Tracer

Op = Callable[..., IndexMap]
Observer = Callable[[Op, torch.Tensor, tuple[Any, ...], IndexMap], None]

observers: list[Observer] = []  # told of each eager call that is not in `plans.cache`, which they should clear
_maps: plans.Cache[IndexMap] = plans.Cache(4096)
_PLAIN = (int, float, complex, bool, str, type(None))


def call(op: Op, a: Any, arguments: tuple[Any, ...], out: Any = None) -> Any:
    """`op(map, *arguments)` applied to `a`, which sets the kind of the result."""
    if out is None and is_eager(a) and (plan := plan_of(op, a, arguments)):
        return run(plan, a)
    if isinstance(a, torch.Tensor):
        return _call_torch(op, a, arguments, out)
    if isinstance(a, Tracer):
        if out is not None:
            raise TypeError(f"{op.__name__}: out= cannot be used in a fused function, which keeps no intermediates")
        return a.following(build(op, a.index_map, plain(arguments)))
    result = call(op, (a if isinstance(a, Tensor) else Tensor(a))._torch, arguments, out)
    return out if isinstance(out, Tensor) else Tensor.wrap(result)


def plan_of(op: Op, a: torch.Tensor, arguments: tuple[Any, ...]) -> plans.Plan | None:
    """The plan for a call on an eager tensor, or None if the call takes several, or a copy of the input."""
    try:
        # Unlike the arguments themselves, these bytes tell 1 from 1.0 and 0.0 from -0.0, and cover lists.
        key = op, marshal.dumps(arguments, 2), a.shape, plans.layout_key(a)
    except (ValueError, RuntimeError):
        key = None
    return plans.cache.get(key) or _new_plan(op, a, arguments, key)


def _new_plan(op: Op, a: torch.Tensor, arguments: tuple[Any, ...], key: object) -> plans.Plan | None:
    if not _is_plain(arguments) and _is_plain(converted := plain(arguments)):
        return plan_of(op, a, converted)
    parts = _map_for(op, a, plain(arguments)).parts
    try:
        plan = plans.plan_for(parts[0], a) if len(parts) == 1 else None
    except ValueError as error:
        raise explained(error, op.__name__, a.shape) from None
    return plans.cache.keep(key, plan) if plan and key is not None and _is_plain(arguments) else plan


def _call_torch(op: Op, a: torch.Tensor, arguments: tuple[Any, ...], out: Any) -> Any:
    index_map = _map_for(op, a, plain(arguments))
    try:
        if out is None:
            return apply(index_map, a)
        write(index_map, a, out._torch if isinstance(out, Tensor) else out)
    except (ValueError, TypeError) as error:
        raise explained(error, op.__name__, a.shape) from None
    return out


def _map_for(op: Op, a: torch.Tensor, arguments: tuple[Any, ...]) -> IndexMap:
    require_dense(a, f"{op.__name__}: ")
    if not is_eager(a) or not _is_plain(arguments):
        return build(op, IndexMap.identity(plain(a.shape)), arguments)  # `torch.jit.trace` gives sizes as tensors
    key = op, marshal.dumps(arguments, 2), a.shape
    index_map = _maps.get(key) or _maps.keep(key, build(op, IndexMap.identity(tuple(a.shape)), arguments))
    for observer in observers:
        observer(op, a, arguments, index_map)
    return index_map


def build(op: Op, index_map: IndexMap, arguments: tuple[Any, ...]) -> IndexMap:
    try:
        return op(index_map, *arguments)
    except (ValueError, TypeError) as error:
        raise explained(error, op.__name__, index_map.shape) from None


def _is_plain(value: object) -> bool:
    """`marshal` writes any buffer as bare bytes, so only these may be stored under its keys."""
    return all(map(_is_plain, value)) if type(value) in (list, tuple) else type(value) in _PLAIN  # type: ignore[call-overload]
