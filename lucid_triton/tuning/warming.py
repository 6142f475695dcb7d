"""Compiles the kernels that workloads will need into Triton's disk cache, without running them."""

import contextlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import Any

import torch

from ..codegen import Config, Program, Unsupported, Work, generate
from ..configs import lookup
from ..configs.groups import group_of
from ..configs.lookup import Target
from ..engine.tasks import Task, takes_kernels
from ..runtime.compiler import compile_kernel, identity_of
from ..workloads import Workload
from ..workloads.planning import planned
from . import compilers


def programs_of(workloads: Iterable[Workload], targets: Sequence[Target]) -> list[Program]:
    """Those with distinct kernels, among all that the calls may run on these GPUs, in whatever order they are made."""
    groups: dict[Hashable, list[tuple[Work, list[Config]]]] = defaultdict(list)
    for task in (task for workload in workloads for task in planned(workload).tasks):
        if not task.empty and takes_kernels(task.part, torch.device("cuda")):
            work = task.transfer
            groups[work.describe(), group_of(work)].append((work, _configs(task, targets)))
    programs: dict[Hashable, Program] = {}
    for members in groups.values():
        shared = [config for _, configs in members for config in configs if not config.exact]
        for work, own in members:
            for config in dict.fromkeys([*own, *shared]):  # a group's first config serves its later shapes
                with contextlib.suppress(Unsupported):
                    program = generate(work, config)
                    programs.setdefault(tuple(map(identity_of, program.kernels)), program)
    return list(programs.values())


def compile_all(programs: Sequence[Program], target: Any) -> int:
    """For Triton's `GPUTarget`, which needs no GPU. Returns how many kernels there are."""
    kernels = {identity_of(kernel): kernel for program in programs for kernel in program.kernels}
    with compilers.started(partial(_compile, target), kernels.values()) as futures:
        for future in futures:
            future.result()
    return len(kernels)


def _configs(task: Task, targets: Sequence[Target]) -> list[Config]:
    return [lookup.choose_for(task.transfer, target, task.tunable).config for target in targets]


def _compile(target: Any, kernel: Any) -> None:
    compile_kernel(kernel, target)
