"""Plans for new sizes, from a record of the planner's arithmetic on earlier ones.

A template is that record for one way through the planner. It has two halves, with the choice of a config between
them: the first gives the tensors' layouts and the shape's group, and the second the launch's grid and numbers.
"""

import itertools
import logging
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from ..base.caches import Cache
from ..base.locks import Lock
from ..base.recording import Guard, Tape, values_of
from ..base.replay import replay_of
from ..codegen import Program, generate
from ..codegen.program import Sizes
from ..compat.eager import allocator
from ..configs import lookup
from ..configs.groups import Groups, Offer, Traits, outcome_of, traits_of
from ..configs.lookup import Choice
from ..configs.sketches import sketch_of
from ..runtime import launch
from ..runtime.compiler import identity_of
from .calls import Call, filled
from .operands import MOST_RECORDED, Operand, Operands, operand
from .passes import Plan, SinglePass
from .tasks import Task, single_task, task_of

MOST_TEMPLATES = 1024  # of 10 to 60 KB each; past this, all are dropped
# A recording costs about as much as three plans. So past its first few, a family gets one more for every 8 uses.
_FREE_TEMPLATES, _USES_FOR_ANOTHER = 24, 8

_families: Cache["_Family"] = Cache(1024)
_recording = Lock()
_recorded = itertools.count(1)
_log = logging.getLogger(__name__)


class _Fork:
    """Where replays start, or go when a guard fails. `guards` are those known to hold there."""

    __slots__ = ("guards", "half", "unrecordable")

    def __init__(self, guards: Sequence[Guard] = ()) -> None:
        self.guards, self.unrecordable = guards, False
        self.half: Any = None

    def follow(self, numbers: Sequence[int]) -> tuple["_Fork", Any]:
        """The fork whose half takes these numbers, and its outputs; or the fork that has no half yet, and None."""
        fork = self
        while half := fork.half:
            outputs = half.replay(numbers)
            if type(outputs) is not int:
                return fork, outputs
            fork = half.forks.get(outputs) or half.forks.setdefault(outputs, _Fork(half.guards[:outputs]))
        return fork, None


class _Half:
    def __init__(self, tape: Tape, outputs: Any, guards: list[Guard], fork: _Fork) -> None:
        skipped = len(fork.guards) if fork.guards == guards[: len(fork.guards)] else 0
        self.guards = guards
        self.replay = replay_of(tape, outputs, range(skipped, len(guards)))
        self.forks: dict[int, _Fork] = {}


class _Layouts(_Half):
    """Its outputs are the results' fields, the sources' reaches, and the traits that decide the config."""

    def __init__(self, tape: Tape, outputs: Any, guards: list[Guard], fork: _Fork, groups: Groups) -> None:
        super().__init__(tape, outputs, guards, fork)
        self.groups = groups
        self.sketch: Callable[[Sequence[int]], Any] | None = None  # for work that sums and has no stored entries
        self._starts: dict[Hashable, _Fork] = {}

    def offer(self, traits: Traits, choice: Choice) -> _Fork:
        """Gives the start of its second half."""
        self.groups.offer(traits, choice, start := self._start(choice))
        return start

    def first_offers(self, numbers: Sequence[int], traits: Traits, device: torch.device) -> Sequence[Offer]:
        """For a group that has none. A new sketch gives its config at half the cost of planning the call."""
        if self.sketch:
            self.offer(traits, lookup.untuned(self.sketch(numbers), lookup.model_of(device)))
        return self.groups.offers(traits) or ()

    def _start(self, choice: Choice) -> _Fork:
        """Its guards also show that the candidates before this choice do not suit the work."""
        outcome = outcome_of(choice)
        return self._starts.get(outcome) or self._starts.setdefault(outcome, _Fork(self.guards))


class _Launches(_Half):
    """Its output is the program's `Sizes`. It has what is the same in every plan that it gives."""

    def __init__(self, tape: Tape, outputs: Any, guards: list[Guard], fork: _Fork, plan: SinglePass) -> None:
        super().__init__(tape, outputs, guards, fork)
        self.may_view, self.device, self.in_place = plan.may_view, plan.device, plan.in_place
        self.program = plan.program
        self.allocate = allocator(plan.device)
        self.launch: launch.Launcher | None = None  # until one of its plans runs


class Bound(SinglePass):
    """A plan from a template. Its operands, task and program are made only for someone who asks to see them.

    It keeps plain tuples, which the garbage collector soon stops tracking. Named ones would bring on full collections.
    """

    __slots__ = ("_operands", "template")

    def __init__(
        self, call: Call, operands: Sequence[Any], layouts: Any, choice: Choice, sizes: Sizes, template: _Launches
    ) -> None:
        self.call, self.choice, self.sizes = call, choice, sizes
        self.written, self.reaches, _ = layouts
        self.may_view, self.device, self.in_place = template.may_view, template.device, template.in_place
        self._operands, self._program = operands, None
        self.template, self._allocate = template, template.allocate
        self.launch = template.launch or self._prepare_and_launch

    @property
    def results(self) -> Operands:
        return tuple(map(operand, self.written))

    @property
    def sources(self) -> Operands:  # type: ignore[override]
        return tuple(map(operand, self._operands[: len(self.reaches)]))

    def prepare(self) -> None:
        template = self.template
        assert template.program
        self.launch = template.launch = template.launch or launch.launcher(template.program, self.device)

    @property
    def task(self) -> Task:
        if not hasattr(self, "_task"):
            self._task = task_of(self.call.map.parts[0], self.sources, self.results, self.in_place)
        return self._task

    @property
    def program(self) -> Program:
        assert self.choice
        self._program = self._program or generate(self.task.transfer, self.choice.config)
        return self._program


class _Family:
    """The templates of calls that differ only in their numbers."""

    def __init__(self) -> None:
        self.start, self.templates, self.uses = _Fork(), 0, 0


def clear() -> None:
    _families.clear()


def plan(
    call: Call, operands: Sequence[Any], writes: bool, in_place: bool, conditions: Hashable, afresh: Callable[..., Plan]
) -> Plan:
    """A plan from a template, or else from `afresh`, which takes the first four of these arguments.

    With `writes`, the last of `operands` is the caller's `out`.
    """
    if call.plain is None or len(operands) > MOST_RECORDED:
        return afresh(call, operands, writes, in_place)
    key: tuple[Any, ...] = call.plain.pattern, call.derivatives, writes, in_place, conditions
    numbers: list[int] = []
    for shape, strides, dtype, device, misalignment, lazy in operands:
        key += len(shape), dtype, device, lazy
        numbers += shape
        numbers += strides
        numbers.append(misalignment)
    for shape, dtype in call.inputs if call.derivatives else ():
        key += len(shape), dtype
        numbers += shape
    numbers += call.plain.integers
    family = _families.get(key)
    if family is None:  # most calls keep one shape, so the first is not recorded
        _families.keep(key, _Family())
        return afresh(call, operands, writes, in_place)

    fork, outputs = family.start.follow(numbers)
    choice = None
    if outputs is not None:
        layouts, (written, _, traits) = fork.half, outputs
        offers = layouts.groups.offers(traits) or layouts.first_offers(numbers, traits, operand(written[0]).device)
        for level, choice, start in offers:
            if level >= traits[2][0]:
                fork, launches = start.follow(numbers)
                if launches is not None:
                    family.uses += 1
                    return Bound(call, operands, outputs, choice, launches, fork.half)
        sources, results = tuple(map(operand, operands[: len(operands) - writes])), tuple(map(operand, written))
        task = task_of(call.map.parts[0], sources, results, in_place)
        choice = lookup.choose(task.transfer, results[0].device)
        fork, launches = layouts.offer(traits, choice).follow(numbers)
        if launches is not None:
            return Bound(call, operands, outputs, choice, launches, fork.half)
    made = afresh(call, operands, writes, in_place) if choice is None else SinglePass(call, task, choice)
    if not fork.unrecordable and family.templates < _FREE_TEMPLATES + family.uses // _USES_FOR_ANOTHER:
        _learn(family, fork, made, numbers, writes)
    return made


def _learn(family: _Family, fork: _Fork, made: Plan, numbers: Sequence[int], writes: bool) -> None:
    if not isinstance(made, SinglePass) or not made.choice or made.choice.config.exact or made.task.buffers:
        return
    family.templates += 1
    try:
        with _recording:
            _record(family, made, numbers, writes)
    except Exception:  # whatever stops a recording, such as a size handed to NumPy, the planner goes on doing the work
        _log.info(
            "no template for %s, so each new shape like it is planned", made.task.transfer.describe(), exc_info=True
        )
    fork.unrecordable = fork.half is None
    if next(_recorded) % MOST_TEMPLATES == 0:
        clear()


def _record(family: _Family, made: SinglePass, numbers: Sequence[int], writes: bool) -> None:
    """Plans the call again on recording integers."""
    call, choice = made.call, made.choice
    assert choice and call.plain and made.program
    tape = Tape(numbers, sizes := len(numbers) - len(call.plain.integers))
    for place, number in enumerate(tape.inputs):
        if number.value == 0 or (number.value == 1 and place < sizes):  # these seldom change, and save much arithmetic
            tape.equal(number, number.value)
    stream: Any = iter(tape.inputs)

    def taken(like: Sequence[int]) -> tuple[Any, ...]:
        return tuple([next(stream) for _ in like])

    given = (*made.sources, *made.results[:writes])
    operands = [Operand(taken(each.shape), taken(each.strides), *each[2:4], next(stream)) for each in given]
    sources = tuple(operands[: len(made.sources)])
    shapes = [taken(shape) for shape, _ in call.inputs] if call.derivatives else [each.shape for each in sources]
    inputs = tuple([(shape, dtype) for shape, (_, dtype) in zip(shapes, call.inputs, strict=True)])
    again = Call(call.op, filled(call.arguments, stream), inputs, listed=call.listed)
    again.derivatives = call.derivatives
    task = single_task(again.map, sources, operands[-1] if writes else None, made.in_place)
    assert task
    work, stored = task.transfer, lookup.stored_keys(made.task.transfer, made.device)
    sketch, reaches = sketch_of(work), tuple([source.reach for source in sources])
    outputs = tuple(map(tuple, task.results)), reaches, traits_of(work, sketch, stored)
    work.describe()  # for its guards, as the first half looks up the stored entries of one structure
    first_half = len(tape.guards)
    program = generate(work, choice.config)
    for candidate in choice.tried or ():
        if candidate != choice.config:
            lookup.suits(candidate, work)  # for its guards

    # Comparing adds a guard wherever a size decides how a kernel is compiled, even if its source does not show it.
    same = list(map(identity_of, program.kernels)) == list(map(identity_of, made.program.kernels))
    if not same or values_of((task.results, program.sizes)) != (made.results, made.sizes):
        raise RuntimeError("the planner made another plan on recording integers than on plain ones")
    guards = tape.guards
    fork, _ = family.start.follow(numbers)
    if fork.half is None:
        half = _Layouts(tape, outputs, guards[:first_half], fork, Groups(made.task.transfer, stored))
        half.sketch = replay_of(tape, sketch, range(0)) if sketch and not stored else None
        fork.half = half
    fork, _ = fork.half.offer(values_of(outputs[-1]), choice).follow(numbers)
    fork.half = fork.half or _Launches(tape, program.sizes, guards, fork, made)
