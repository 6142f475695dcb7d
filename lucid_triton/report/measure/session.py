"""One run over many workloads, which saves as it goes, keeps to its time, and resumes."""

import contextlib
import datetime
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ...base.gpus import H100, Gpu, nearest
from ...runner import DeviceName, Incident, Runner
from ...workloads import Workload
from .. import storage
from ..records import CARD_NOTE, CaseRecord, Report, RunRecord
from . import budgets, cases, environment
from .contenders import COMPILERS
from .jobs import HostJob, MeasureJob, unmeasured

PARTIAL = "results.partial.json"
_FIXED_EFFORT, _MOST_EFFORT = 128 << 20, 8 << 30  # in bytes; a larger workload is likely to be skipped


class Session:
    """Measures `workloads` into `report`. What an unfinished run in the same setting left in `folder` is kept.

    With `retry`, what went badly in that run is measured again. `gpu` is what the emulator stands for.
    """

    def __init__(
        self,
        runner: Runner,
        workloads: Sequence[Workload],
        folder: Path,
        quick: bool,
        eager_only: bool = False,
        retry: bool = True,
        gpu: Gpu = H100,
    ) -> None:
        self._runner, self._eager_only, self.path = runner, eager_only, folder / PARTIAL
        self._start, self._compiling = runner.clock(), 0.0  # the second: seconds that peers spent on it
        self._gpu = gpu
        self._measured: list[Workload] = []
        self._host_is_left = runner.device.kind == "emulated"
        self.report = _resumed(self.path, _empty_report(runner.device.kind, quick, gpu))
        self._order = {_key(workload): place for place, workload in enumerate(workloads)}
        kept = [case for case in self.report.cases if _case_key(case) in self._order]
        done, retried = set(map(_case_key, kept)), set()
        if retry:
            self.report.crashes = {}
            retried = {_case_key(case) for case in kept if _went_badly(case)}
            unsettled = {_case_key(case) for case in kept if case.broken}  # a peer's failure stands until it is retried
            kept = [case for case in kept if _case_key(case) not in unsettled]
        self.report.cases = kept
        self.pending = deque(workload for workload in workloads if _key(workload) not in done)
        self.pending += [workload for workload in workloads if _key(workload) in retried]

    def run(self) -> Iterator[list[CaseRecord]]:
        """Yields each workload's cases once they are saved."""
        report = self.report
        storage.save(report, self.path)  # an unwritable folder fails now, and not after the first workload
        with self._eager() as with_eager:
            for job, result in self._runner.run(self._next_job):
                if isinstance(job, HostJob):
                    report.host = [] if isinstance(result, Incident) else result
                elif isinstance(result, Incident) and result.culprit:  # the workload runs again without that contender
                    report.crashes.setdefault(job.name, {})[result.culprit] = result.note
                    self.pending.appendleft(job.workload)
                elif isinstance(result, Incident):
                    yield self._keep(job.workload, unmeasured(job.workload, RunRecord("failed", str(result))))
                else:
                    yield self._keep(job.workload, with_eager(job.workload, result))
        report.complete = self._order.keys() <= set(map(_case_key, report.cases))
        self._note_conditions("at the end")

    def _eager(self) -> contextlib.AbstractContextManager[Callable[[Workload, list[CaseRecord]], list[CaseRecord]]]:
        """A timed run has torch eager among its contenders already."""
        if self.report.basis != "emulated":
            return contextlib.nullcontext(lambda workload, found: found)
        from . import eager  # needs Triton

        return eager.beside(self._gpu)

    def _next_job(self) -> MeasureJob | HostJob | None:
        if not self.pending:
            job, self._host_is_left = HostJob() if self._host_is_left else None, False
            return job
        short_of_time, workload = self._short_of_time(), self.pending.popleft()
        no_compilers = "no time left to compile; raise --budget" * short_of_time
        if self.report.basis == "card" and self._order[_key(workload)]:
            no_compilers = "on the emulated card it runs only the first workload"
        model = not short_of_time and cases.group(workload) not in ("launch", "sweep")
        crashed = self.report.crashes.get(workload.name, {})
        return MeasureJob(workload, crashed, self._eager_only, no_compilers, model, self._gpu)

    def _keep(self, workload: Workload, found: list[CaseRecord]) -> list[CaseRecord]:
        if not self._measured:
            self._note_conditions("at the start")
        self._measured.append(workload)
        runs = (run for case in found for name, run in case.runs.items() if name in COMPILERS)
        self._compiling += sum(run.first_call_seconds or 0 for run in runs)
        others = (case for case in self.report.cases if _case_key(case) != _key(workload))
        self.report.cases = sorted([*others, *found], key=lambda case: self._order[_case_key(case)])
        storage.save(self.report, self.path)
        return found

    def _note_conditions(self, when: str) -> None:
        self.report.conditions |= {f"{k} {when}": v for k, v in environment.conditions(self.report.device).items()}

    def _short_of_time(self) -> bool:
        """Whether the remaining workloads need all the time left, even with no peer compiling."""
        warm = len(self._measured) >= 5  # the first few include start-up
        pace = (self._runner.clock() - self._start - self._compiling) / _effort(self._measured) if warm else 0
        return pace * _effort(self.pending) > self._runner.seconds_left


def _empty_report(device: DeviceName, quick: bool, gpu: Gpu) -> Report:
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    report = Report(device, environment.hardware(device, gpu), now, environment.environment(device), quick=quick)
    report.mean_budget = budgets.for_the_mean(gpu) if report.basis == "emulated" else {}
    if (modelled := nearest(report.hardware)) != H100:
        report.gpu = modelled.name
    report.note = CARD_NOTE if report.basis == "card" else ""
    return report


def _resumed(path: Path, new: Report) -> Report:
    with contextlib.suppress(storage.ReportError):
        if _setting(earlier := storage.load(path)) == _setting(new):
            return replace(earlier, complete=False)
    return new


def _went_badly(case: CaseRecord) -> bool:
    return case.ours.status != "ok" or any(run.broken for run in case.runs.values())


def _effort(workloads: Sequence[Workload]) -> int:
    """Most of a workload's time goes to the oracle, in proportion to its size."""
    return sum(_FIXED_EFFORT + min(cases.dense_bytes(workload), _MOST_EFFORT) for workload in workloads)


def _setting(report: Report) -> tuple:
    return report.device, report.hardware, report.environment, report.quick


def _key(workload: Workload) -> tuple[str, ...]:
    return workload.name, *cases.describe(workload)


def _case_key(case: CaseRecord) -> tuple[str, ...]:
    return case.workload, case.call, case.input
