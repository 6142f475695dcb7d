"""Finds out what `accelerate` would do on a GPU with each operator that a model runs, while torch runs them all.

Only shapes and layouts are looked at, so the model's tensors may be on any device, meta or fake.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ..aten.refusals import BETWEEN_DEVICES
from ..base.caches import Cache
from ..base.source_lines import UNKNOWN, source_line
from ..compat import modes
from ..compat.operators import KERNELS
from ..engine.passes import SinglePass
from ..torch import running
from ..torch.moves import MOVERS, Move, describe
from ..torch.running import tensors_in
from . import convolutions, indexed
from .forms import Form, form_of

_aten = torch.ops.aten


@dataclass(frozen=True, eq=False)
class SeenMove:
    """One for each distinct call. It has a `plan` if the kernels can run it, whatever its size."""

    form: Form
    move: Move
    plan: SinglePass | None


class Place(NamedTuple):
    line: str  # of a gradient, the line that made the forward call
    backward: bool


class MoveWatcher(modes.TorchDispatchMode):
    """A subclass says what to do with what it sees. It holds for one thread and its backward passes."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.running_a_move = False
        self._seen: Cache[SeenMove] = Cache(4096)
        self._lines: Cache[str] = Cache(1 << 18)  # by autograd node; empty for a part of a move that is taken whole
        self._in_whole = False

    def moved(self, seen: SeenMove, place: Place, with_gradient: bool, inputs: Sequence[Any], result: Any) -> None:
        """`with_gradient` says that the kernels would also run the call's gradient, as its transpose."""

    def computed(self, inputs: Sequence[torch.Tensor]) -> None:
        """For an operator that is neither a move nor a view."""

    def run(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return operator(*args, **kwargs)

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not hasattr(func, "is_view") or func.namespace == "prim":  # a higher-order operator, or a tensor's attribute
            return func(*args, **kwargs)
        if modes.is_composite(func):
            with self:
                return modes.run_parts(func, args, kwargs)
        if torch.is_grad_enabled() and modes.newest_node() not in self._lines:
            self._lines.keep(modes.newest_node(), "" if self._in_whole else source_line())
        if func.is_view or self._in_whole or not (place := self._place()).line:
            return self.run(func, args, kwargs)
        if func.name().removeprefix("aten::") in MOVERS or indexed.is_listed(func):
            return self._move(func, args, kwargs, place, lambda: self.run(func, args, kwargs))
        for tensor, layout in _made_dense(func, args):
            if tensor is not None and tensor.layout == torch.strided and not tensor.is_contiguous(memory_format=layout):
                self._move(_aten.clone.default, (tensor,), {"memory_format": layout}, place, lambda: None)
        inputs = tensors_in(args, kwargs)
        if func in KERNELS and all(map(modes.has_no_data, inputs)) and (form := form_of(func, args, kwargs)):
            with modes.without_modes(), contextlib.suppress(NotImplementedError, RuntimeError):  # counts are data
                stand_ins, _ = form.arguments("meta")
                for stand_in, tensor in zip(tensors_in(stand_ins, {}), inputs, strict=False):
                    stand_in.requires_grad_(tensor.requires_grad)
                KERNELS[func](*stand_ins)  # the engine then tells its observers
        self.computed(inputs)
        return self.run(func, args, kwargs)

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Runs one of torch's functions. `accelerate` takes some as one move, though a mode sees their parts."""
        whole = _whole_move(function, args, kwargs)
        if whole is None or modes.transforms_active():  # under `vmap`, only a dispatch mode sees the real layouts
            return function(*args, **kwargs)

        def run() -> Any:
            with self._as_one_move():
                return function(*args, **kwargs)

        if whole[0] is _aten.repeat_interleave.self_Tensor:  # its counts are data, so it cannot be planned here
            self.computed(whole[1])
            return run()
        return self._move(*whole, {}, self._place(), run)

    @contextlib.contextmanager
    def _as_one_move(self) -> Iterator[None]:
        self._in_whole = True
        try:
            yield
        finally:
            self._in_whole = False

    def _place(self) -> Place:
        """Gradients are on during a backward pass only while a checkpoint runs its forward lines again."""
        node = modes.running_node()
        if node is None or torch.is_grad_enabled():
            return Place(source_line(), node is not None)
        return Place(self._lines.get(node, UNKNOWN), True)

    def _move(self, operator: Any, args: Any, kwargs: Any, place: Place, run: Callable[[], Any]) -> Any:
        form, inputs = form_of(operator, args, kwargs), tensors_in(args, kwargs)
        self.running_a_move = True
        try:
            result = run()
        finally:
            self.running_a_move = False
        if form is None:
            self.computed(inputs)
            return result
        with modes.without_modes():
            if indexed.is_listed(operator):
                move = indexed.move_of(operator, args, kwargs, result)
                key = repr(form), move.nbytes
                seen = self._seen.get(key) or self._seen.keep(key, SeenMove(form, move, None))
            else:
                crosses = len({tensor.device for tensor in tensors_in([*inputs, result], {})}) > 1
                key = repr(form), crosses
                seen = self._seen.get(key) or self._seen.keep(key, _examined(form, crosses))
            own_gradient = seen.move.kind in ("pad", "repeat", "triangle") and not place.backward
            self.moved(seen, place, own_gradient and needs_gradient(inputs), inputs, result)
        return result


def needs_gradient(tensors: Sequence[torch.Tensor]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def _made_dense(operator: Any, args: Sequence[Any]) -> list[tuple[Any, torch.memory_format]]:
    """The arguments that the operator's kernel first copies to a dense format, unless they have it."""
    if operator in (convolutions.FORWARD, convolutions.BACKWARD):
        layout = convolutions.memory_format(operator, args)
        return [(tensor, layout) for tensor in convolutions.operands(operator, args)]
    return [(args[number], torch.contiguous_format) for number in modes.COPY_INSIDE.get(operator, ())]


def _examined(form: Form, crosses_devices: bool) -> SeenMove:
    move = describe(form.operator, *form.arguments("meta"), min_bytes=0)
    assert move
    if crosses_devices:
        return SeenMove(form, move._replace(request=None, refusal=BETWEEN_DEVICES), None)
    try:
        return SeenMove(form, move, move.request and running.new_plan(move.request).plan)
    except ValueError as error:
        return SeenMove(form, move._replace(request=None, refusal=str(error)), None)


def _whole_move(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, tuple[Any, ...]] | None:
    if function is torch.nn.functional.pad:
        given = dict(zip(("input", "pad", "mode"), args, strict=False)) | dict(kwargs)
        if given.get("mode") == "circular":
            return _aten.pad.default, (given["input"], list(given["pad"]), "circular")
    elif function in (torch.repeat_interleave, torch.Tensor.repeat_interleave):
        given = dict(zip(("input", "repeats", "dim"), args, strict=False)) | dict(kwargs)
        if type(given.get("repeats")) is int:
            return _aten.repeat_interleave.self_int, (given["input"], given["repeats"], given.get("dim"))
        if isinstance(given.get("repeats"), torch.Tensor) and "input" in given:
            return _aten.repeat_interleave.self_Tensor, (given["input"], given["repeats"])
    return None
