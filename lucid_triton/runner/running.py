"""The loop that hands out jobs and gathers their results."""

import contextlib
import math
import multiprocessing.connection
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from ..bench import sharing
from .devices import Device
from .jobs import Incident, Job, attempt
from .workers import Message, Setup, Worker, Workers

J = TypeVar("J", bound=Job[Any])

_POLL_SECONDS = 2.0


@dataclass
class Runner:
    """With no `workers`, jobs run in this process until one brings down its CUDA context, and then in a new one.

    Only a job in a worker can be stopped, so `limit` and `patience` need workers.
    """

    device: Device
    deadline: float = math.inf  # by `clock`; no job but the first starts after it
    clock: Callable[[], float] = time.monotonic
    workers: Workers | None = None
    limit: float = math.inf  # jobs that are still running then are dropped
    patience: float = math.inf  # seconds without progress after which a job counts as hung
    stalled: float = 0.0  # seconds that earlier runs spent without progress; they count until the first result
    meanwhile: Callable[[], None] = lambda: None  # called every few seconds while workers run
    on_result: Callable[[Job[Any], Any], None] = lambda job, result: None  # called once the caller has had it

    @property
    def seconds_left(self) -> float:
        return self.deadline - self.clock()

    @property
    def side_by_side(self) -> int:
        return self.workers.count if self.workers else 1

    def run(self, next_job: Callable[[], J | None], setup: Setup = contextlib.nullcontext) -> Iterator[tuple[J, Any]]:
        """Yields each job with its result, or with an `Incident`.

        `next_job` is asked whenever there is room, so a result may lead to more jobs. Each worker process stays inside
        `setup`, which it enters before it uses the device.
        """
        started = False

        def within_budget() -> J | None:
            nonlocal started
            first, started = not started, True
            return next_job() if first or self.seconds_left > 0 else None

        with contextlib.closing(self._results(within_budget, setup)) as results:
            for job, result in results:
                yield job, result
                self.on_result(job, result)

    def _results(self, next_job: Callable[[], J | None], setup: Setup) -> Generator[tuple[J, Any], None, None]:
        while self.workers is None and (job := next_job()) is not None:
            result = attempt(job, self.device)
            if _ends_process(result):
                self.workers = Workers()
                sharing.leave()
            yield job, result
        if self.workers:
            yield from self._in_workers(self.workers, next_job, setup)

    def _in_workers(self, workers: Workers, next_job: Callable[[], J | None], setup: Setup) -> Iterator[tuple[J, Any]]:
        busy: list[Worker] = []
        idle: list[Worker] = []
        leaving: list[Worker] = []

        def dismiss(worker: Worker) -> None:
            worker.dismiss(self.clock())
            leaving.append(worker)

        try:
            while self.clock() < self.limit:
                while len(busy) < workers.count and (job := next_job()) is not None:
                    busy.append(idle.pop() if idle else Worker(workers, self.device, setup))
                    busy[-1].give(job, self.clock())
                while idle:  # an idle one would keep the others from their turns on the card
                    dismiss(idle.pop())
                if not busy:
                    for worker in leaving:
                        worker.finish(self.clock(), self.limit)
                    return
                for worker, result in self._finished(busy):
                    busy.remove(worker)
                    if _ends_process(result):
                        dismiss(worker)
                    else:
                        idle.append(worker)
                    yield worker.job, result
                for worker in [worker for worker in leaving if worker.is_done(self.clock())]:
                    worker.kill()
                    leaving.remove(worker)
                self.meanwhile()
        finally:
            for worker in (*busy, *idle, *leaving):
                worker.kill()

    def _finished(self, busy: list[Worker]) -> list[tuple[Worker, Any]]:
        """Waits a few seconds at the most."""
        seconds = min(_POLL_SECONDS, self.patience, self.limit - self.clock())
        multiprocessing.connection.wait([worker.connection for worker in busy], max(seconds, 0))
        found = []
        for worker in busy:
            message, quiet = worker.receive(self.clock()), self.clock() - worker.heard + self.stalled
            if message is None and quiet > self.patience:
                message = Message(
                    "result", Incident("hung", f"it got no further in {quiet:.0f} s{worker.last_words()}")
                )
            if message:
                found.append((worker, message.result))
                if isinstance(message.result, Incident) and message.result.kind in ("crashed", "hung"):
                    worker.kill()
        if found:
            self.stalled = 0.0
        return found


def _ends_process(result: object) -> bool:
    return isinstance(result, Incident) and result.kind != "raised"
