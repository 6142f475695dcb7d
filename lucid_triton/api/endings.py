"""From the tensors that a fused function returns to the one call that makes them."""

from collections.abc import Sequence
from typing import Any

import torch

from ..base.caches import Cache
from ..base.chains import Chain, Link
from ..engine import plans
from ..engine.autograd import apply
from ..engine.calls import Call, key_of
from ..engine.passes import Plan
from .dispatch import call, call_listed, call_of
from .errors import explained
from .replaying import Replay
from .values import Value, has_gradient

_replays: Cache[Replay] = Cache(4096)  # functions that do the same share one, and so its plans


class Ending:
    """The chain that leads to the values numbered `results`, and the inputs that it reads.

    An input that some path reaches with no gradient is read detached there, so the chain may take it twice.
    `channels_last` is as for a `Replay`.
    """

    def __init__(
        self,
        name: str,
        values: Sequence[Value],
        results: Sequence[int],
        channels_last: tuple[bool | None, ...],
        eager: bool,
    ) -> None:
        last = [values[number] for number in results]
        modes = [torch.is_grad_enabled() if value.link is None else value.grad_enabled for value in last]
        self.grad_enabled = True in modes
        needed = _needed(values, results, self.grad_enabled)
        self.inputs = [(values[each // 2].source, each % 2 == 1) for each in sorted(needed) if needed[each] is None]
        chain = Chain.of(needed, [2 * number for number in results])
        replay = Replay(name, chain, last[0].device.type == "cpu", channels_last)
        identity, integers = replay.identified() if eager else (None, None)
        self.replay = replay if identity is None else _replays.get(identity) or _replays.keep(identity, replay)
        # Under tracing and batching, strides may not be those that the tensors will have, so views go unchecked.
        self.arguments, self.is_eager = (integers, None, eager), eager
        self.reads_strides = replay.follows_strides or (eager and replay.has_view)
        self.known = None if identity is None else key_of(self.replay, self.arguments)
        self.reads_all = self.inputs == [(value.source, False) for value in values if value.link is None]
        self.is_plannable = self.reads_all and self.known is not None and len(self.inputs) <= plans.MOST_CACHED_SOURCES

    def run(self, tensors: Sequence[torch.Tensor], out: Any = None) -> Any:
        """For one result."""
        if self.grad_enabled != torch.is_grad_enabled():
            with torch.set_grad_enabled(self.grad_enabled):
                return self.run(tensors, out)
        inputs = tensors if self.reads_all else self._read(tensors)
        arguments = self._arguments_for(inputs) if self.reads_strides else self.arguments
        if self.replay.listed:
            return call_listed(self.replay, list(inputs), arguments, out)
        return call(self.replay, inputs[0], arguments, out)

    def run_all(self, tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        """For any number of results."""
        if len(self.replay.chain.results) == 1:
            return [self.run(tensors)]
        if self.grad_enabled != torch.is_grad_enabled():
            with torch.set_grad_enabled(self.grad_enabled):
                return self.run_all(tensors)
        inputs = self._read(tensors)
        arguments = self._arguments_for(inputs) if self.reads_strides else self.arguments
        try:
            return apply(call_of(self.replay, inputs, arguments, listed=True), inputs)
        except (ValueError, TypeError) as error:
            raise explained(error, self.replay.__name__, inputs[0], "first input") from None

    def _read(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return [tensors[number].detach() if cut else tensors[number] for number, cut in self.inputs]

    def new_plan(self, key: Any, tensors: Sequence[torch.Tensor], fields: Sequence[Any]) -> Plan:
        """If it `is_plannable`: the plan for eager tensors with these operands' fields, which is kept under `key`."""
        replay, known = self.replay, self.known
        arguments = self._arguments_for(tensors) if self.reads_strides else self.arguments
        if arguments is not self.arguments:
            known = key_of(replay, arguments)
        inputs = tuple([(each[0], each[2]) for each in fields]) if replay.listed else ((fields[0][0], fields[0][2]),)
        try:
            return plans.new_plan(key, Call(replay, arguments, inputs, known, replay.listed), fields)
        except (ValueError, TypeError) as error:
            raise explained(error, replay.__name__, tensors[0]) from None

    def _arguments_for(self, inputs: Sequence[torch.Tensor]) -> tuple[Any, ...]:
        """With the inputs' strides, unless they are all contiguous."""
        if are_contiguous(inputs):
            return self.arguments
        return self.arguments[0], [tensor.stride() for tensor in inputs], self.is_eager


def are_contiguous(tensors: Sequence[torch.Tensor]) -> bool:
    return all([each.is_contiguous() for each in tensors])  # noqa: C419  (for torch's compiler)


def _needed(values: Sequence[Value], results: Sequence[int], tracks: bool) -> dict[int, Link | None]:
    """The link of each value that leads to a result, in a call that `tracks` gradients or does not.

    Each goes by twice its number, plus 1 where it is cut off from the gradient.
    """
    needed: dict[int, Link | None] = {}
    waiting = [2 * number for number in results]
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
