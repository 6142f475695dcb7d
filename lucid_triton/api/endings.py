"""From the tensor that a fused function returns to the one call that makes it."""

from collections.abc import Sequence
from typing import Any

import torch

from ..base.caches import Cache
from ..base.chains import Chain, Link
from ..engine import plans
from ..engine.calls import Call, key_of
from ..engine.passes import Plan
from .dispatch import call, call_listed
from .errors import explained
from .replaying import Replay
from .values import Value, has_gradient

_replays: Cache[Replay] = Cache(4096)  # functions that do the same share one, and so its plans


class Ending:
    """The chain that leads to the value numbered `result`, and the inputs that it reads.

    An input that some path reaches with no gradient is read detached there, so the chain may take it twice.
    """

    def __init__(self, name: str, values: Sequence[Value], result: int, channels_last: bool, eager: bool) -> None:
        self.grad_enabled = None if values[result].link is None else values[result].grad_enabled
        needed = _needed(values, result)
        self.inputs = [(values[each // 2].source, each % 2 == 1) for each in sorted(needed) if needed[each] is None]
        replay = Replay(name, Chain.of(needed), values[result].device.type == "cpu", channels_last)
        identity, integers = replay.identified() if eager else (None, None)
        self.replay = replay if identity is None else _replays.get(identity) or _replays.keep(identity, replay)
        # Under tracing and batching, strides are not those that the tensors will have.
        self.arguments, self.checks_views = (integers, None if eager else False), eager and replay.has_view
        self.known = None if identity is None else key_of(self.replay, self.arguments)
        self.reads_all = self.inputs == [(value.source, False) for value in values if value.link is None]
        self.is_plannable = self.reads_all and self.known is not None and len(self.inputs) <= plans.MOST_CACHED_SOURCES

    def run(self, tensors: Sequence[torch.Tensor], out: Any = None) -> Any:
        if self.grad_enabled is not None and self.grad_enabled != torch.is_grad_enabled():
            with torch.set_grad_enabled(self.grad_enabled):
                return self.run(tensors, out)
        inputs = tensors if self.reads_all else [tensors[n].detach() if cut else tensors[n] for n, cut in self.inputs]
        if self.replay.joins:
            return call_listed(self.replay, list(inputs), self._arguments_for(inputs), out)
        return call(self.replay, inputs[0], self._arguments_for(inputs), out)

    def new_plan(self, key: Any, tensors: Sequence[torch.Tensor], fields: Sequence[Any]) -> Plan:
        """If it `is_plannable`: the plan for eager tensors with these operands' fields, which is kept under `key`."""
        replay, known = self.replay, self.known
        arguments = self._arguments_for(tensors) if self.checks_views else self.arguments
        if arguments is not self.arguments:
            known = key_of(replay, arguments)
        inputs = tuple([(each[0], each[2]) for each in fields]) if replay.joins else ((fields[0][0], fields[0][2]),)
        try:
            return plans.new_plan(key, Call(replay, arguments, inputs, known, replay.joins), fields)
        except (ValueError, TypeError) as error:
            raise explained(error, replay.__name__, tensors[0]) from None

    def _arguments_for(self, inputs: Sequence[torch.Tensor]) -> tuple[Any, ...]:
        if self.checks_views and not all(map(torch.Tensor.is_contiguous, inputs)):
            return self.arguments[0], [tensor.stride() for tensor in inputs]
        return self.arguments


def _needed(values: Sequence[Value], result: int) -> dict[int, Link | None]:
    """The link of each value that leads to the result.

    Each goes by twice its number, plus 1 where it is cut off from the gradient.
    """
    needed: dict[int, Link | None] = {}
    waiting, tracks = [2 * result], values[result].grad_enabled
    while waiting:
        each = waiting.pop()
        value = values[each // 2]
        if each in needed or value.link is None:
            needed[each] = needed.get(each)
            continue
        cut = each % 2 or value.detaches or not has_gradient(value.dtype) or (tracks and not value.grad_enabled)
        taken = [2 * number + (1 if cut and has_gradient(values[number].dtype) else 0) for number in value.link.taken]
        needed[each] = value.link.taking(taken)
        waiting.extend(taken)
    return needed
