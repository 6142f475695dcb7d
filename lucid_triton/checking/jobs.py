"""Checks as jobs for the runner."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ..codegen import Config
from ..runner import Device, Incident
from ..workloads import Workload
from .compare import caught
from .configs import one_for_each_strategy, preferring
from .fuzz import Failure, fuzz
from .reference import Reference, fits


@dataclass(frozen=True)
class Verdict:
    status: Literal["right", "wrong", "skipped"]
    note: str = ""
    unreplayed: tuple[str, ...] = ()  # with `sass`, for each launch: why its SASS could not be checked, or nothing
    failure: Failure | None = None  # of a random call

    @staticmethod
    def of(result: "Verdict | Incident") -> "Verdict":
        if isinstance(result, Verdict):
            return result
        return replace(result.result or Verdict("wrong"), status="wrong", note=str(result))


@dataclass(frozen=True)
class CheckJob:
    """Holds one workload against the oracle."""

    workload: Workload
    config: Config | None = None  # for each kernel that can take it
    seed: int = 0
    sass: bool = False

    @property
    def name(self) -> str:
        return f"{self.config.strategy}:{self.workload.name}" if self.config else self.workload.name

    def run(self, device: Device) -> Verdict:
        if not fits(self.workload, device.torch):
            return Verdict("skipped", "too large for this machine's memory")
        with _replaying(self.sass) as launches, preferring(self.config) if self.config else contextlib.nullcontext():
            mismatch = caught(Reference(self.workload, device.torch, self.seed).check)
        return Verdict(
            "wrong" if mismatch else "right", str(mismatch or ""), tuple(each.unreplayed for each in launches)
        )


@dataclass(frozen=True)
class FuzzJob:
    """Holds one random call against the oracle, and shrinks it if it fails."""

    seed: int
    ops: Sequence[str]
    large: bool | None = None
    sass: bool = False

    @property
    def name(self) -> str:
        return f"seed {self.seed}"

    def run(self, device: Device) -> Verdict:
        with _replaying(self.sass) as launches:
            failure = fuzz(self.seed, device.torch, self.ops, self.large)
        unreplayed = tuple(each.unreplayed for each in launches)
        return (
            Verdict("wrong", str(failure.mismatch), unreplayed, failure)
            if failure
            else Verdict("right", "", unreplayed)
        )


def for_each_strategy(workloads: Sequence[Workload]) -> list[CheckJob]:
    """One small call for each. CPU tensors must not be going to the kernels, or finding the calls would compile."""
    found = one_for_each_strategy(each.reduced() for each in workloads)
    return [CheckJob(workload, config) for workload, config in found]


def _replaying(sass: bool) -> contextlib.AbstractContextManager[list]:
    if not sass:
        return contextlib.nullcontext([])
    from .. import emulator  # needs Triton

    return emulator.install().record(replay=True)
