"""Plans for new sizes, from a record of the planner's arithmetic on earlier ones.

A template is that record for one way through the planner. It has two halves, with the choice of a config between
them: the first gives the tensors' layouts and a bucket of sizes, and the second the launch's grid and numbers.

Work that sums gets the very config that `lookup.choose` would give it, since a config decides the order of the terms.
Other work gives the same bits under every config, so it takes one that was chosen for an earlier shape of its bucket.
"""

import itertools
import logging
import math
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from ..base.caches import Cache
from ..base.locks import Lock
from ..base.recording import Guard, Tape, values_of
from ..base.replay import replay_of
from ..codegen import Program, Work, generate
from ..codegen.elements import VECTOR
from ..codegen.program import Sizes
from ..compat.eager import allocator
from ..configs import lookup
from ..configs.keys import numbers_of
from ..configs.lookup import Choice
from ..configs.sketches import Sketch, sketch_of
from ..maps import Transfer
from ..runtime import launch
from ..runtime.compiler import identity_of
from .calls import Call, filled
from .operands import MOST_RECORDED, Operand
from .passes import Plan, SinglePass
from .tasks import Task, single_task, task_of

MOST_TEMPLATES = 1024  # of 10 to 60 KB each; past this, all are dropped
# A recording costs about as much as three plans. A family gets a few on trust, and earns the rest by their use.
_FREE_TEMPLATES, _USES_FOR_ANOTHER = 24, 8
_MOST_BUCKETS = 4096  # of one first half
# Levels from 128 KiB to 8 MiB. Such a kernel is over in about the time of its launch, and sooner on a smaller shape.
_BRIEF = range(18, 24)
_REACH = math.ceil(math.log2(lookup.REACH))  # of a stored entry, in levels

# The level, which is the bit length of the bytes of work; what every call depends on; and what only long ones do.
Measures = tuple[int, tuple[Hashable, ...], tuple[int, ...]]

_families: Cache["_Family"] = Cache(1024)
_recording = Lock()
_recorded = itertools.count(1)
_log = logging.getLogger(__name__)


class _Fork:
    """Where replays start, or go when a guard fails. `guards` are those known to hold there."""

    __slots__ = ("guards", "half", "hopeless")

    def __init__(self, guards: Sequence[Guard] = ()) -> None:
        self.guards, self.hopeless = guards, False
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


class _Offer(NamedTuple):
    """A config for a bucket's shapes, up to the level of the one that it was chosen for."""

    level: int
    choice: Choice
    start: _Fork


class _Layouts(_Half):
    """Its outputs are the sources, the results, the sources' reaches, the work's sizes, the numbers of its key if any
    entry is `stored`, and its `_measures`."""

    def __init__(
        self,
        tape: Tape,
        outputs: Any,
        guards: list[Guard],
        fork: _Fork,
        work: Work,
        stored: lookup.Stored,
        sketch: Sketch | None,
    ) -> None:
        super().__init__(tape, outputs, guards, fork)
        self.stored, self.brief = stored, set(_BRIEF)
        levels = [_level(sizes, work.itemsize) for sizes in stored] if isinstance(work, Transfer) else []
        for level in levels:  # near an entry, each level looks for its own
            self.brief -= {*range(level - _REACH, level + _REACH + 1)}
        self.offers: Cache[list[_Offer]] = Cache(_MOST_BUCKETS)
        self._starts: dict[Hashable, _Fork] = {}
        self._sketch = replay_of(tape, sketch, range(0)) if sketch and not stored else None

    def offers_for(self, numbers: Sequence[int], outputs: Any) -> Sequence[_Offer]:
        """With no entries, a new sketch gives its config at half the cost of planning the call."""
        _, results, _, sizes, key, measures = outputs
        offers = self.offers.get(group := self.group(sizes, key, measures))
        if offers is None and self._sketch:
            self.offer(sizes, key, measures, lookup.untuned(self._sketch(numbers), lookup.model_of(results[0].device)))
            offers = self.offers.get(group)
        return offers or ()

    def start(self, choice: Choice) -> _Fork:
        """Of the second half. Its guards also show that the candidates before this choice do not suit the work."""
        return self._starts.setdefault(choice.tried or choice.config, _Fork(self.guards))

    def group(self, sizes: tuple[int, ...], key: tuple[int, ...], measures: Measures) -> Hashable:
        """Equal for work that shares its configs: a bucket, or all that may have one stored winner."""
        keys = self.stored and self.stored.get(sizes)
        return (key,) if keys and (key in keys or None in keys) else _bucket(measures, self.brief)

    def offer(self, sizes: tuple[int, ...], key: tuple[int, ...], measures: Measures, choice: Choice) -> None:
        """Shapes of a group share a config unless its strategy cannot run them."""
        level, group = measures[0], self.group(sizes, key, measures)
        if choice.tried is None:
            return
        if group == (key,) and choice.origin not in ("tuned", "shipped"):  # the winner may suit the next one
            return
        known, start = self.offers.get(group, []), self.start(choice)
        if all(other.start is not start or other.level < level for other in known):
            others = [other for other in known if other.start is not start]
            self.offers.keep(group, [*others, _Offer(level, choice, start)])


class _Launches(_Half):
    """Its output is the program's `Sizes`. It has what is the same in every plan that it gives."""

    def __init__(self, tape: Tape, outputs: Any, guards: list[Guard], fork: _Fork, plan: SinglePass) -> None:
        super().__init__(tape, outputs, guards, fork)
        self.may_view, self.device, self.in_place = plan.may_view, plan.device, plan.in_place
        self.program = plan.program
        self.allocate = allocator(plan.device)
        self.launch: launch.Launcher | None = None  # until one of its plans runs


class Bound(SinglePass):
    """A plan from a template. Its task and program are made only for someone who asks to see them."""

    __slots__ = ("template",)

    def __init__(self, call: Call, layouts: Any, choice: Choice, sizes: Sizes, template: _Launches) -> None:
        self.call, self.choice, self.sizes, self._program = call, choice, sizes, None
        self.sources, self.results, self.reaches, _, _, _ = layouts
        self.may_view, self.device, self.in_place = template.may_view, template.device, template.in_place
        self.template, self._allocate = template, template.allocate
        self.launch = template.launch or self._prepare_and_launch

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
        layouts, (sources, results, _, sizes, spelled, measures) = fork.half, outputs
        for level, choice, start in layouts.offers_for(numbers, outputs):
            if level >= measures[0]:
                fork, launches = start.follow(numbers)
                if launches is not None:
                    family.uses += 1
                    return Bound(call, outputs, choice, launches, fork.half)
        task = task_of(call.map.parts[0], sources, results, in_place)
        choice = lookup.choose(task.transfer, results[0].device)
        layouts.offer(sizes, spelled, measures, choice)
        fork, launches = layouts.start(choice).follow(numbers)
        if launches is not None:
            return Bound(call, outputs, choice, launches, fork.half)
    made = afresh(call, operands, writes, in_place) if choice is None else SinglePass(call, task, choice)
    if not fork.hopeless and family.templates < _FREE_TEMPLATES + family.uses // _USES_FOR_ANOTHER:
        _learn(family, fork, made, numbers, writes)
    return made


def _learn(family: _Family, fork: _Fork, made: Plan, numbers: Sequence[int], writes: bool) -> None:
    if not isinstance(made, SinglePass) or not made.choice or made.choice.config.exact or made.task.buffers:
        return
    family.templates += 1
    try:
        with _recording:
            _record(family, made, numbers, writes)
    except Exception:  # whatever stops a recording, such as a size handed to NumPy, the planner goes on doing the job
        _log.info(
            "no template for %s, so each new shape like it is planned", made.task.transfer.describe(), exc_info=True
        )
    fork.hopeless = fork.half is None
    if next(_recorded) % MOST_TEMPLATES == 0:
        clear()


def _record(family: _Family, made: SinglePass, numbers: Sequence[int], writes: bool) -> None:
    """Plans the call again on recording integers."""
    call, choice = made.call, made.choice
    assert choice and call.plain and made.program
    tape = Tape(numbers, sizes=len(numbers) - len(call.plain.integers))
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
    key = numbers_of(work.key_fields()) if stored else ()
    sketch, reaches = sketch_of(work), tuple([source.reach for source in sources])
    outputs = sources, task.results, reaches, work.sizes, key, _measures(work, sketch)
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
        fork.half = _Layouts(tape, outputs, guards[:first_half], fork, made.task.transfer, stored, sketch)
    layouts = fork.half
    layouts.offer(values_of(work.sizes), values_of(key), values_of(outputs[-1]), choice)
    fork, _ = layouts.start(choice).follow(numbers)
    fork.half = fork.half or _Launches(tape, program.sizes, guards, fork, made)


def bucket(work: Work) -> Hashable:
    """Equal for work of one structure that may share a config."""
    return _bucket(_measures(work, sketch_of(work)), _BRIEF)


def _bucket(measures: Measures, brief: Container[int]) -> Hashable:
    return measures[1] if measures[0] in brief else measures


def _level(sizes: Sequence[int], itemsize: int) -> int:
    return (math.prod(sizes) * itemsize).bit_length()


def _measures(work: Work, sketch: Sketch | None) -> Measures:
    """What the choice of a config depends on: a sum's sketch, or else sizes to a power of two and their alignment."""
    if sketch:
        return 0, tuple(_leaves(sketch)), ()
    if not isinstance(work, Transfer):
        return 0, tuple([size.bit_length() for size in work.sizes]), ()
    *outer, inner = work.axes
    ends = inner.size | work.src_offset | work.dst_offset
    for step in inner.steps:
        ends |= step.start | step.length
    for axis in outer:
        ends |= axis.dst_stride | axis.src_stride * (inner.src_stride == 1)
    ends = ends * work.itemsize | VECTOR
    turned = [axis.size for axis in outer if axis.src_stride < inner.src_stride]
    return (
        _level(work.sizes, work.itemsize),
        (*[n.bit_length() for n in (work.most_terms, inner.size, *turned)], ends & -ends),
        tuple([axis.size.bit_length() for axis in outer if not axis.plain]),
    )


def _leaves(nested: tuple[Any, ...]) -> Iterator[Hashable]:
    for item in nested:
        yield from _leaves(item) if isinstance(item, tuple) else (item,)
