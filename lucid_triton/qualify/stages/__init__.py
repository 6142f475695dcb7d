"""The steps of a qualification, the most valuable first."""

from collections.abc import Sequence

from ... import workloads
from ...report.measure import cases
from .. import training
from .check import Check, Sanitizer
from .models import Models
from .report import Measure
from .selection import ModelCalls, Selection
from .step import Finding, QualifyStep, Setting, StageName
from .sweep import Tune
from .tests import Tests

__all__ = ["Finding", "QualifyStep", "Setting", "StageName", "plan"]

_BUILT_IN_SHARE = 0.8  # of the sweeps' time, and of the reports': they are about four fifths of the cases
# Tuning these too would not fit three runs. The first tests the default configs; the models' calls stand for the other.
_NOT_SWEPT = ("hard", "layout")


def plan(setting: Setting, only: Sequence[str] = ()) -> list[QualifyStep]:
    """`only` picks among the built-in workloads."""
    chosen = workloads.select(workloads.builtin(), only)
    measured = cases.one_per_op(chosen) if setting.quick and not only else chosen
    core = [workload for workload in measured if workload.group == "core"] or measured
    swept = [workload for workload in measured if only or workload.group not in _NOT_SWEPT]
    sizes = cases.size_sweeps(setting.quick) if setting.device != "emulated" and not only else []
    calls = ModelCalls(setting.folder / training.FOLDER)
    tune_calls = Tune("sweep-models", setting, calls, 1.0)
    check_calls = Check("check-models", "report", setting, calls, small=False)
    tune_calls.needs, check_calls.needs = ("models",), ("models", "sweep")
    return [
        Check("check", "check", setting, Selection(chosen), small=True),
        Measure("untuned", "untuned", setting, Selection(core)),
        Tests(setting),
        Sanitizer(setting),
        Models(setting),
        Tune("sweep", setting, Selection(swept), _BUILT_IN_SHARE),
        tune_calls,
        check_calls,
        Measure("report", "report", setting, Selection([*measured, *sizes]), _BUILT_IN_SHARE),
        Measure("report-models", "report", setting, calls),
    ]
