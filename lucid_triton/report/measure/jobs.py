"""A report's measurements as jobs for the runner."""

import gc
import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch

from ...base.gpus import H100, Gpu
from ...runner import Device
from ...runtime.faults import DeviceLost
from ...workloads import Workload
from ..records import EAGER, OURS, CaseRecord, HostTime, RunRecord
from . import cases, timed
from .contenders import COMPILERS, Contender


@dataclass(frozen=True)
class MeasureJob:
    """Gives a workload's cases."""

    workload: Workload
    crashed: Mapping[str, str]  # the errors of contenders that have brought down the CUDA context
    eager_only: bool = False
    no_compilers: str = ""  # why the peers that compile sit out, if they do
    model: bool = False
    gpu: Gpu = H100  # that the emulator stands for

    @property
    def name(self) -> str:
        return self.workload.name

    def run(self, device: Device) -> list[CaseRecord]:
        memory = torch.cuda.get_device_properties(device.torch).total_memory if device.kind == "cuda" else math.inf
        if obstacle := cases.obstacle(self.workload, memory):
            return unmeasured(self.workload, RunRecord("skipped", obstacle))
        try:
            if device.kind == "emulated":
                from .counted import count  # needs Triton

                return count(self.workload, self.gpu)
            return timed.measure(self.workload, device.torch, self._absent, self.model)
        except DeviceLost:
            raise
        except Exception as error:
            return unmeasured(self.workload, cases.failed(error))
        finally:
            if device.kind == "cuda" and not (self.eager_only or self.no_compilers):
                gc.collect()  # torch.compile leaves cycles that hold tensors

    def _absent(self, contender: Contender) -> RunRecord | None:
        if contender.name in self.crashed:
            return RunRecord("failed", f"it brought down the CUDA context: {self.crashed[contender.name]}")
        if self.eager_only and not contender.ours and contender.name != EAGER:
            return RunRecord("skipped", "left out by --eager-only")
        return RunRecord("skipped", self.no_compilers) if self.no_compilers and contender.name in COMPILERS else None


@dataclass(frozen=True)
class HostJob:
    """Times the host's share of a call, on the idle emulator."""

    name: str = "host time"

    def run(self, device: Device) -> list[HostTime]:
        from .host import host_times  # needs Triton

        return host_times()


def unmeasured(workload: Workload, run: RunRecord) -> list[CaseRecord]:
    return [cases.make_case(workload, direction, 0, {OURS: run}) for direction in cases.directions(workload)]
