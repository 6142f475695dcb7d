"""The plans that a workload would run, found on tensors without data."""

from typing import NamedTuple

from ..engine import plans
from ..engine.gradients import viewed
from ..engine.operands import fields_of, operand
from ..engine.passes import Plan
from ..engine.tasks import Task
from ..oracle.formats import has_gradient
from .workload import Workload


class WorkloadPlans(NamedTuple):
    forward: Plan | None  # None where only the gradient matters
    gradient: Plan | None  # None where there is none, or it is only views of the upstream gradient
    written: tuple[int, ...] = ()  # the inputs whose gradients that plan writes

    @property
    def tasks(self) -> list[Task]:
        return [each.task for plan in (self.forward, self.gradient) if plan for each in plan.passes]


def planned(workload: Workload) -> WorkloadPlans:
    x, call = workload.empty("meta"), workload.call()
    plan = plans.planned(lambda: call(x))
    assert plan is not None
    forward = plan if workload.upstream is None else None
    wanted = workload.gradient and workload.out is None
    if not wanted or not all(has_gradient(spec.dtype) for spec in workload.results):
        return WorkloadPlans(forward, None)
    upstream = plan.results
    if workload.upstream is not None:
        upstream = tuple(operand(fields_of(spec.empty("meta"))) for spec in workload.upstream_specs)
    views, every = viewed(plan, upstream[0]), tuple(range(len(upstream)))
    written = tuple(n for n, spec in enumerate(workload.inputs) if has_gradient(spec.dtype) and not views[n])
    gradient = plan.call.gradient(None if len(written) == len(views) else (written, every)) if written else None
    return WorkloadPlans(forward, plans.plan_for(gradient, upstream) if gradient else None, written)
