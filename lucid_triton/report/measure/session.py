"""One run over many workloads, which saves as it goes, keeps to its time, and resumes."""

import contextlib
import datetime
import gc
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from ...runtime.faults import DeviceLost, is_lost
from ...workloads import Workload
from .. import storage
from ..records import EAGER, OURS, CaseRecord, Device, Report, RunRecord
from . import budgets, cases, environment, timed
from .contenders import Contender

PARTIAL = "results.partial.json"
_FIXED_EFFORT, _MOST_EFFORT = 128 << 20, 8 << 30  # in bytes; a larger workload is likely to be skipped


class Session:
    """Measures `workloads` into `report`. What an unfinished run in the same setting left in `folder` is kept.

    What failed in that run is tried again, unless this one is `restarted`: the same run, in a new process.
    """

    def __init__(
        self,
        device: Device,
        workloads: Sequence[Workload],
        folder: Path,
        quick: bool,
        budget: float = math.inf,
        eager_only: bool = False,
        restarted: bool = False,
    ) -> None:
        self._start, self._budget = time.monotonic(), budget
        self._eager_only = eager_only
        self._compiling = 0.0  # seconds that peers spent on it
        self._device = torch.device("cuda" if device == "cuda" else "cpu")
        self.path = folder / PARTIAL
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        self.report = Report(device, environment.hardware(device), now, environment.environment(device), quick=quick)
        self.report.mean_budget = {} if self.report.timed else budgets.MEAN
        with contextlib.suppress(storage.ReportError):
            if _setting(earlier := storage.load(self.path)) == _setting(self.report):
                self.report = earlier
        self.report.complete = False
        self._order = {_key(workload): place for place, workload in enumerate(workloads)}
        kept = [case for case in self.report.cases if _case_key(case) in self._order]
        done, retried = set(map(_case_key, kept)), set()
        if not restarted:
            self.report.crashes = {}
            retried = {_case_key(case) for case in kept if _went_badly(case)}
            unsettled = {_case_key(case) for case in kept if case.broken}  # a peer's failure stands until it is retried
            kept = [case for case in kept if _case_key(case) not in unsettled]
        self.report.cases = kept
        self.pending = [workload for workload in workloads if _key(workload) not in done]
        self.pending += [workload for workload in workloads if _key(workload) in retried]

    def run(self) -> Iterator[list[CaseRecord]]:
        """Yields each workload's cases once they are saved. After `DeviceLost`, a new process can resume."""
        report = self.report
        measured: list[Workload] = []
        self._save()  # an unwritable folder fails now, and not after the first workload
        while self.pending and (not measured or self.seconds_left > 0):
            found = self._measure(self.pending[0], self._short_of_time(measured))
            if not measured:
                report.conditions |= {f"{k} at the start": v for k, v in environment.conditions(report.device).items()}
            others = (case for case in report.cases if _case_key(case) != _case_key(found[0]))
            report.cases = sorted([*others, *found], key=lambda case: self._order[_case_key(case)])
            measured.append(self.pending.pop(0))
            self._save()
            if is_lost(self._device):  # outside any contender's turn, so the workload is on record as failed
                raise DeviceLost(found[0].workload, found[0].ours.note)
            yield found
        report.complete = self._order.keys() <= set(map(_case_key, report.cases))
        if report.complete and not report.timed:
            from .host import host_times  # needs Triton

            report.host = host_times()
        report.conditions |= {f"{k} at the end": v for k, v in environment.conditions(report.device).items()}

    @property
    def seconds_left(self) -> float:
        return self._budget - self._elapsed()

    def _save(self) -> None:
        storage.save(self.report, self.path)

    def _elapsed(self) -> float:
        return time.monotonic() - self._start

    def _short_of_time(self, measured: Sequence[Workload]) -> bool:
        """Whether the remaining workloads need all the time left, even with no peer compiling."""
        warm = len(measured) >= 5  # the first few include start-up
        pace = (self._elapsed() - self._compiling) / _effort(measured) if warm else 0
        return pace * _effort(self.pending) > self.seconds_left

    def _measure(self, workload: Workload, short_of_time: bool) -> list[CaseRecord]:
        crashed = self.report.crashes.get(workload.name, {})
        compilers = set()

        def absent(contender: Contender) -> RunRecord | None:
            if contender.name in crashed:
                return RunRecord("failed", f"it brought down the CUDA context: {crashed[contender.name]}")
            if self._eager_only and not contender.ours and contender.name != EAGER:
                return RunRecord("skipped", "left out by --eager-only")
            if not contender.compiles:
                return None
            compilers.add(contender.name)
            return RunRecord("skipped", "no time left to compile; raise --budget") if short_of_time else None

        memory = torch.cuda.mem_get_info()[1] if self._device.type == "cuda" else math.inf
        if obstacle := cases.obstacle(workload, memory):
            return _unmeasured(workload, RunRecord("skipped", obstacle))
        model = not short_of_time and cases.group(workload) not in ("launch", "sweep")
        try:
            found = timed.measure(workload, self._device, absent, model) if self.report.timed else _counted(workload)
        except DeviceLost as lost:
            self.report.crashes[workload.name] = crashed | {lost.culprit: lost.error}
            self._save()
            raise
        except Exception as error:
            return _unmeasured(workload, cases.failed(error))
        self._compiling += sum(case.runs[name].first_call_seconds or 0 for case in found for name in compilers)
        if compilers and not short_of_time:
            gc.collect()  # torch.compile leaves cycles that hold tensors
        return found


def _went_badly(case: CaseRecord) -> bool:
    return case.ours.status != "ok" or any(run.broken for run in case.runs.values())


def _effort(workloads: Sequence[Workload]) -> int:
    """Most of a workload's time goes to the oracle, in proportion to its size."""
    return sum(_FIXED_EFFORT + min(cases.dense_bytes(workload), _MOST_EFFORT) for workload in workloads)


def _counted(workload: Workload) -> list[CaseRecord]:
    from .counted import count  # needs Triton

    return count(workload)


def _unmeasured(workload: Workload, run: RunRecord) -> list[CaseRecord]:
    return [cases.make_case(workload, direction, 0, {OURS: run}) for direction in cases.directions(workload)]


def _setting(report: Report) -> tuple:
    return report.device, report.hardware, report.environment, report.quick


def _key(workload: Workload) -> tuple[str, ...]:
    return workload.name, *cases.describe(workload)


def _case_key(case: CaseRecord) -> tuple[str, ...]:
    return case.workload, case.call, case.input
