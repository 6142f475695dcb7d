"""The config, tuning trials and source behind a call."""

from ...api import plans
from ...tuning.timing import Call
from ..records import Kernel


def behind(call: Call) -> tuple[Kernel, ...]:
    """Makes the call once."""
    with plans.capture() as used:
        call()
    return tuple(
        Kernel(str(plan.choice.config), plan.choice.origin, "\n\n".join(k.source for k in plan.program.kernels))
        for plan in used
        if plan.choice and plan.program
    )
