"""Making plans, and keeping them."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from ..base.caches import Cache
from ..base.dtypes import name_of
from ..base.settings import BACKEND, CACHE, TUNING, raw
from ..codegen import Config, heuristic
from ..configs import lookup, store
from ..configs.lookup import Choice
from ..maps.index_map import has_gradient
from . import templates
from .calls import Call
from .context import context
from .counts import checked
from .operands import Operand, operand, results_of
from .passes import Plan, Route, SinglePass
from .tasks import Task, can_write, single_task, takes_kernels, task_of

MOST_CACHED_SOURCES = 256  # a plan for more is large, and seldom used twice
_CONDITIONS = slice(4, None)  # of a plan's key


class _Plans(Cache[Plan]):
    def clear(self) -> None:
        super().clear()
        templates.clear()


cache = _Plans(4096)
choosing = context.choosing


def plan_key(op: Any, arguments: Hashable, first: Any, others: Hashable = ()) -> tuple[Any, ...]:
    """Takes the two parts of a `Call.key`, the first operand or its fields, and those of the others."""
    return op, arguments, first, others, raw(BACKEND), raw(TUNING), raw(CACHE), store.version, context.chooser_number


def conditions() -> tuple[Any, ...]:
    """All that a plan now depends on, apart from the call and its tensors."""
    return plan_key(None, None, None)[_CONDITIONS]


def plan_for(call: Call, sources: Sequence[Any], out: Any = None, in_place: bool = False) -> Plan:
    """`sources` and `out` are operands, or their fields. With `in_place`, `out` is the source itself."""
    operands = sources if out is None else (*sources, out)
    if call.key is None or len(sources) > MOST_CACHED_SOURCES:
        return _afresh(call, operands, out is not None, in_place)
    key = plan_key(*call.key, sources[0], tuple(sources[1:]) if out is None else (*operands[1:], in_place))
    return cache.get(key) or new_plan(key, call, operands, out is not None, in_place)


def new_plan(
    key: tuple[Any, ...], call: Call, operands: Sequence[Any], writes: bool = False, in_place: bool = False
) -> Plan:
    """Makes and keeps the plan that the cache lacks. With `writes`, the last operand is the call's `out`."""
    if context.chooser:
        return cache.keep(key, _afresh(call, operands, writes, in_place))
    return cache.keep(key, templates.plan(call, operands, writes, in_place, key[_CONDITIONS], _afresh))


def _afresh(call: Call, fields: Sequence[Any], writes: bool, in_place: bool) -> Plan:
    sources = tuple(map(operand, fields[: len(fields) - writes]))
    if call.key is None:
        call = checked(call, sources[0].device)
    if task := single_task(call.map, sources, operand(fields[-1]) if writes else None, in_place):
        return _new_pass(call, task)
    results, passes = results_of(call.map, sources), []
    tensors = [source if source.direct else source.copied() for source in sources]
    wanted = tuple([result._replace(device=tensors[0].device) for result in results])
    for part in call.map.parts:
        read, written = tuple([tensors[number] for number in part.reads]), None
        if part is call.map.parts[-1]:
            contiguous = (Operand.new(each.shape, each.dtype, each.device) for each in wanted)
            written = wanted if can_write(part, wanted) else tuple(contiguous)
        passes.append(_new_pass(call, task_of(part, read, written)))
        tensors += passes[-1].results
    return Route(call, sources, results, passes)


def _new_pass(call: Call, task: Task) -> SinglePass:
    device = task.results[0].device
    if task.empty or not takes_kernels(task.part, device):
        return SinglePass(call, task, None)
    if not task.tunable:
        return SinglePass(call, task, Choice(heuristic(task.transfer, lookup.model_of(device)), "heuristic"))
    return SinglePass(call, task, context.chooser(task) if context.chooser else lookup.choose(task.transfer, device))


def forcing(pick: Callable[[Any], Config]) -> AbstractContextManager[None]:
    """Inside, `pick` gives the config for each transfer."""
    return choosing(lambda task: Choice(pick(task.transfer), "forced"))


@contextmanager
def capture() -> Iterator[list[SinglePass]]:
    """Collects each pass that runs inside, gradients' too."""
    passes: list[SinglePass] = []
    with context.observing(lambda plan, sources: passes.extend(plan.passes)):
        yield passes


def planned(make_call: Callable[[], object]) -> Plan | None:
    """The plan of the last call that `make_call` makes, if any. Its calls do not run."""
    with context.planning() as found:
        make_call()
    return found[-1] if found else None


def gradient_of(plan: Plan) -> Plan | None:
    """The plan for upstream gradients that are laid out like the results. None if the dtypes have no gradient."""
    sources, results = (
        [each for each in side if has_gradient(name_of(each.dtype))] for side in (plan.sources, plan.results)
    )
    return plan_for(plan.call.transpose, results) if sources and results else None
