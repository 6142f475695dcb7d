"""A piece of work, and what can come of it besides its result."""

import functools
import threading
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

from ..runtime.faults import DeviceLost, one_line
from .devices import Device

R_co = TypeVar("R_co", covariant=True)
T = TypeVar("T")

progressed = threading.Event()  # a worker passes it on to the runner


class Job(Protocol[R_co]):
    """It may be sent to another process, so both it and its result must pickle."""

    @property
    def name(self) -> str: ...

    def run(self, device: Device) -> R_co: ...


@dataclass(frozen=True)
class Incident:
    """Takes the place of a job's result. After any kind but `raised`, later jobs get a new process."""

    kind: Literal["raised", "lost", "crashed", "hung"]
    note: str
    culprit: str = ""  # the config or contender that brought down the CUDA context, where the job knows it
    result: Any = None  # what the job returned, if it got that far

    def __str__(self) -> str:
        return (
            f"{self.culprit or 'it'} brought down the CUDA context: {self.note}" if self.kind == "lost" else self.note
        )


def attempt(job: Job[T], device: Device) -> T | Incident:
    """Runs a job in this process. A kernel's fault shows late, so the device is asked afterwards in any case."""
    try:
        result = job.run(device)
    except DeviceLost as lost:
        return Incident("lost", lost.error, lost.culprit)
    except Exception as error:
        if fault := device.fault():
            return Incident("lost", fault)
        traceback.print_exc()  # jobs turn the errors that they expect into results
        return Incident("raised", one_line(error))
    return Incident("lost", fault, result=result) if (fault := device.fault()) else result


def report_progress() -> None:
    """A long job calls this now and then, so that it is not taken for one that hangs."""
    progressed.set()


def one_by_one(jobs: Iterable[T]) -> Callable[[], T | None]:
    """Jobs that are known beforehand, as `Runner.run` takes them."""
    return functools.partial(next, iter(jobs), None)
