"""One run of a fused function: its real inputs, its stand-ins, and the links between them."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from ..base.chains import Link
from ..base.dtypes import name_of
from ..compat import dynamo
from ..compat import stand_ins as modes
from ..compat.eager import ORDINARY
from ..compat.stand_ins import autograd_mode, version
from ..maps import IndexMap, Layout
from ..maps.index_map import MOST_STAGES
from ..maps.layouts import is_channels_last
from .conversion import Wrapper, plain
from .endings import Ending, are_contiguous
from .errors import explained, require_dense
from .replaying import alone, keeps_channels_last, new_base, next_layout, reorders
from .stand_in import Hollow, StandIn
from .values import Value, has_gradient

MOST_LINKS = 8192  # of one call
MOST_JOINED = 256  # tensors in a join that does more than put its inputs side by side; each is planned by itself
_TRACKING = (modes.GRAD, modes.FUNCTION_WITH_GRAD)


class Trace:
    """It translates every call afresh, which suits symbolic sizes. torch's compiler can trace all of it.

    `failure` is the first error that a stand-in raised. The call ends with it even if the function catches it, since
    torch might have raised none.
    """

    remembers = False

    def __init__(self) -> None:
        self.stand_ins: list[StandIn] = []  # one for each of `values`
        self.values: list[Value] = []
        self.failure: Exception | None = None
        self.is_open = self._lent = False
        self.asks_format = False  # some call has named a channels-last format
        self.repeatable = True  # nothing but arguments and sizes has decided the calls so far
        self._maps: list[IndexMap] = []  # of each link alone, as far as this run has needed them
        self._layouts: list[Layout] = []

    # The course of a run

    def start(self, tensors: list[torch.Tensor]) -> list[StandIn]:
        """The stand-ins, of which the first are for these distinct tensors."""
        self.tensors, self.mode, self.is_open = tensors, autograd_mode(), True
        self.versions = [version(tensor) for tensor in tensors]
        self.values = [self._input(tensor, number) for number, tensor in enumerate(tensors)]
        self._grown()
        if torch.compiler.is_dynamo_compiling():
            dynamo.teach_compiler()
        else:
            self._lend_attributes()
        return self.stand_ins

    def _lend_attributes(self) -> None:
        """An input has the attributes that were set on it."""
        for tensor, stand_in in zip(self.tensors, self.stand_ins, strict=False):
            if type(tensor) in ORDINARY and vars(tensor):
                vars(stand_in).update(vars(tensor))
                self._lent = True

    def ending(self, name: str, numbers: tuple[int, ...]) -> Ending:
        """What makes the tensors that have these numbers."""
        self._require_sound()
        device = self.values[numbers[0]].device
        for number in numbers:
            if (other := self.values[number].device) != device:
                self.refuse(ValueError(f"its results must be on one device, not on both {device} and {other}"))
        makers = [value.link for value in self.values]
        formats = tuple([self._channels_last(number, new_base(number, makers)) for number in numbers])
        return Ending(name, self.values, numbers, formats, self.remembers)

    def depends_on(self, count: int) -> str:
        """What has decided this run on `count` tensors: its plain `arguments` alone, also `sizes`, or also `values`."""
        return "values"

    def _require_sound(self) -> None:
        if self.failure is not None:
            raise self.failure
        if torch.compiler.is_dynamo_compiling():
            for stand_in in self.stand_ins:
                dynamo.break_graph_if_used(stand_in)
        if self.versions != [version(tensor) for tensor in self.tensors]:
            self.refuse(TypeError("changing a tensor in place, while the function reads it, cannot be fused"))

    def gives_channels_last(self, number: int, first_made: int) -> bool:
        """For a result of a fused function inside this one, which has made the tensors from `first_made` on."""
        base = new_base(number, [*[None] * first_made, *[value.link for value in self.values[first_made:]]])
        is_last = self._channels_last(number, base)
        if is_last is None and (self.remembers or not are_contiguous(self.tensors) or reorders(self._maps)):
            return keeps_channels_last(number, base, self.layout)
        return bool(is_last)

    def _channels_last(self, number: int, base: int | None) -> bool | None:
        """Whether a result has that format. None if the inputs' strides decide, which this does not read for that."""
        if self.values[number].rank not in (4, 5):
            return False
        if not self.asks_format:
            return False if base is None or self.values[base].rank not in (4, 5) else None
        layout = self.layout(number)
        return is_channels_last(layout.shape, layout.strides)

    def finish(self) -> None:
        self.is_open, self.tensors, self.stand_ins, self.failure = False, [], [], None

    def refuse(self, error: Exception) -> NoReturn:
        if self.is_open and self.failure is None:
            self.failure = error
        raise error

    def require_open(self) -> None:
        if not self.is_open:
            raise TypeError(
                "this tensor was kept from inside a fused function, where it stood in for one that is never stored; "
                "keep what is passed to the fused function, or what it returns"
            )

    # Following calls

    def follow(
        self,
        translate: Callable[..., Any],
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
        data: Any = None,
    ) -> Any:
        """`translate(*arguments, **keywords)`, which adds links. `data` is all that it depends on, but sizes."""
        self.require_open()
        try:
            return translate(*arguments, **keywords)
        except Exception as error:
            self.refuse(error)

    def add(self, link: Link, detaches: bool = False) -> StandIn:
        if link.joins and len(link.taken) > MOST_JOINED and link.taken != tuple(range(len(link.taken))):
            raise ValueError(
                f"a fused function can join at most {MOST_JOINED} tensors of its own making, not {len(link.taken)}"
            )
        if len(self.values) - len(self.tensors) >= MOST_LINKS:
            raise ValueError(f"a fused function can apply at most {MOST_LINKS:,} ops")
        operands, mode = [self.values[number] for number in link.taken], autograd_mode()
        requires_grad = any([operand.requires_grad for operand in operands])  # noqa: C419  (for torch's compiler)
        if mode != self.mode:
            self._check_mode(mode, requires_grad)
        if link.joins:
            self._check_join(link, operands)
        m = self._alone(link, len(self.values))
        stages = 0 if link.joins else operands[0].stages + len(m.stages)
        if stages > MOST_STAGES:
            raise ValueError(f"the chain is too long: the limit is {MOST_STAGES} stages, one for each op and axis")
        dtype, grad_enabled = getattr(torch, str(m.dtype)), mode in _TRACKING
        detaches = detaches or (mode == modes.INFERENCE and mode != self.mode)
        requires_grad = requires_grad and grad_enabled and has_gradient(dtype) and not detaches
        self._maps.append(m)
        self.values.append(
            Value(dtype, operands[0].device, m.rank, requires_grad, -1, link, grad_enabled, detaches, stages)
        )
        return self._grown()[len(self.values) - 1]

    def _check_mode(self, mode: int, requires_grad: bool) -> None:
        """For an op in another mode than the function was called in."""
        tracking = self.mode in _TRACKING
        if mode >= modes.FUNCTION_WITH_GRAD and (tracking or requires_grad or modes.has_tangents()):
            raise TypeError(
                "an autograd.Function or a module's backward hook cannot be fused, as it has a gradient of its own; "
                "apply it before or after the fused function"
            )
        if mode != modes.INFERENCE and modes.has_tangents():
            raise TypeError("a change of grad mode cannot be fused while forward-mode gradients are computed")

    def _check_join(self, link: Link, operands: Sequence[Value]) -> None:
        first = operands[0]
        for number, each in enumerate(operands):
            if each.device != first.device:
                raise ValueError(f"tensors[{number}] is on device {each.device}, and another is on {first.device}")
            if each.rank != first.rank:
                self.shape(link.taken[number])  # the result's rank depends on which are empty

    def adopted(self, tensor: Any) -> Any:
        """A tensor that the function made or closes over becomes another input."""
        if isinstance(tensor, StandIn) or not isinstance(tensor, torch.Tensor):
            return tensor
        self.require_open()
        if type(tensor) not in modes.TORCHS_OWN:
            self.refuse(TypeError(f"a {type(tensor).__name__} has ops of its own, which cannot be fused"))
        self._take(self._input(tensor, len(self.tensors)))
        self.tensors.append(tensor if modes.counts_changes(tensor) else tensor.clone())
        self.versions.append(version(self.tensors[-1]))
        return self._grown()[len(self.values) - 1]

    def operand(self, tensor: Any) -> StandIn:
        """One of the tensors to join."""
        found = self.adopted(tensor._torch if isinstance(tensor, Wrapper) else tensor)
        try:
            if not isinstance(found, StandIn):
                raise TypeError(f"only tensors can be joined, not {type(found).__name__}")
            self.number_of(found)
        except TypeError as error:
            self.refuse(error)
        return found

    def _take(self, value: Value) -> None:
        self.values.append(value)

    def _input(self, tensor: torch.Tensor, source: int) -> Value:
        try:
            require_dense(tensor)
        except TypeError as error:
            self.refuse(error)
        return Value(tensor.dtype, tensor.device, tensor.ndim, tensor.requires_grad, source)

    def number_of(self, stand_in: StandIn) -> int:
        if stand_in._trace is not self:
            stand_in._trace.require_open()
            raise TypeError("a tensor of another fused call cannot be fused here; pass it in as an argument")
        return stand_in._number

    def _grown(self) -> list[StandIn]:
        for number in range(len(self.stand_ins), len(self.values)):
            self.stand_ins.append(self._stand_in(number))
        return self.stand_ins

    def _stand_in(self, number: int) -> StandIn:
        if not torch.compiler.is_dynamo_compiling():
            return Hollow.numbered(self, number)
        carrier, value = dynamo.carrier(number), self.values[number]
        stand_in = carrier.as_subclass(StandIn)
        stand_in._trace, stand_in._number = self, number
        if value.link is None:
            dynamo.stand_for(stand_in, self.tensors[value.source], is_copy=False)
        else:
            dynamo.stand_for(stand_in, carrier, is_copy=value.link.op.name == "clone")
        return stand_in

    # What the function may read

    def shape(self, number: int) -> torch.Size:
        self.require_open()
        return torch.Size(self._mapped(number + 1)[number].shape)

    def layout(self, number: int) -> Layout:
        """What torch would give this tensor."""
        self.require_open()
        maps, layouts = self._mapped(number + 1), self._layouts
        for each in range(len(layouts), number + 1):
            value = self.values[each]
            if value.link is None:
                layouts.append(Layout(maps[each].shape, self.tensors[value.source].stride()))
                continue
            try:
                layouts.append(next_layout(value.link, maps, layouts, value.device.type == "cpu"))
            except ValueError as error:
                self.refuse(error)
        return layouts[number]

    def is_parameter(self, number: int) -> bool:
        value = self.values[number]
        return self.is_open and value.link is None and isinstance(self.tensors[value.source], torch.nn.Parameter)

    def real(self, number: int) -> torch.Tensor:
        """The tensor itself, for a function that reads its values."""
        self.require_open()
        self.repeatable, value = False, self.values[number]
        if value.link is None:
            return self.tensors[value.source]
        self._require_sound()
        return Ending("fuse", self.values, (number,), (False,), self.remembers).run(self.tensors)

    def _mapped(self, count: int) -> list[IndexMap]:
        for number in range(len(self._maps), count):
            value = self.values[number]
            if value.link is not None:
                self._maps.append(self._alone(value.link, number))
            else:  # `torch.jit.trace` gives sizes as tensors
                self._maps.append(IndexMap.identity(plain(self.tensors[value.source].shape), name_of(value.dtype)))
        return self._maps

    def _alone(self, link: Link, number: int) -> IndexMap:
        maps = self._mapped(number)
        try:
            return alone(link, link.picked(maps))
        except (ValueError, TypeError) as error:
            name, which = link.op.name.partition(".")[0], "first input" if link.joins else "input"
            self.refuse(explained(error, name, maps[link.taken[0]], which))
