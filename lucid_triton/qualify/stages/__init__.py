"""The steps of a qualification, the most valuable first."""

from collections.abc import Sequence

from ... import workloads
from ...report.measure import cases
from .. import training
from .check import Check, Sanitizer
from .models import Models
from .report import Measure
from .selection import ModelCalls, Selection
from .step import QualifyStep, Setting, StageName
from .sweep import Tune
from .tests import Tests

__all__ = ["QualifyStep", "Setting", "StageName", "plan"]

# Of the time left in a run when each sweep starts. The reports take the rest.
_BUILT_IN_SHARE, _CALLS_SHARE = 0.45, 0.15


def plan(setting: Setting, only: Sequence[str] = ()) -> list[QualifyStep]:
    """`only` picks among the built-in workloads."""
    chosen = workloads.select(workloads.builtin(), only)
    measured = cases.one_per_op(chosen) if setting.quick and not only else chosen
    sizes = [] if only else cases.sweeps_for(setting.device, setting.quick)
    calls = ModelCalls(setting.folder / training.FOLDER)
    tune_calls = Tune("sweep-models", setting, calls, _CALLS_SHARE)
    check_calls = Check("check-models", "report", setting, calls, small=False)
    tune_calls.needs, check_calls.needs = ("models",), ("models", "sweep")
    return [
        Check("check", "check", setting, Selection(chosen), small=True),
        Measure("untuned", "untuned", setting, Selection(measured)),
        Tests(setting),
        Sanitizer(setting),
        Models(setting),
        Tune("sweep", setting, Selection(measured), _BUILT_IN_SHARE),
        tune_calls,
        check_calls,
        Measure("report", "report", setting, Selection([*measured, *sizes])),
        Measure("report-models", "report", setting, calls),
    ]
