"""`lucid-triton show`"""

import contextlib
import enum
import os
from collections.abc import Iterator
from typing import Annotated

import torch
import typer

from ..base.units import printable
from ..codegen import Kernel
from ..engine import plans
from ..runner import Device
from ..runtime.compiler import compile_kernel
from ..runtime.targets import target_named
from ..workloads import Workload, leaves
from .options import WorkloadsOption, activate, chosen_workloads, fail


class Stage(enum.StrEnum):
    triton = "triton"
    ttir = "ttir"
    ttgir = "ttgir"
    llir = "llir"
    ptx = "ptx"
    sass = "sass"
    amdgcn = "amdgcn"


class Direction(enum.StrEnum):
    forward = "forward"
    backward = "backward"
    both = "both"


def show(
    name: Annotated[str, typer.Argument(metavar="WORKLOAD", help="The name of a workload, such as resnet_stem.")],
    stage: Annotated[Stage, typer.Option(case_sensitive=False, help="How far to compile the kernel.")] = Stage.triton,
    direction: Annotated[Direction, typer.Option(case_sensitive=False)] = Direction.both,
    arch: Annotated[
        str | None, typer.Option(help="Such as 80, or gfx942 for AMD. The default is this GPU's, or else 90.")
    ] = None,
    workloads: WorkloadsOption = None,
) -> None:
    """Print a workload's generated kernels at any stage of Triton's pipeline."""
    os.environ.pop("TRITON_INTERPRET", None)  # before Triton is imported, since its interpreter compiles nothing
    workload, *others = chosen_workloads(workloads, [name])
    if others:
        fail(f"{name!r} names several workloads; pick one of {', '.join(w.name for w in (workload, *others))}")
    if direction == "backward" and not workload.differentiable:
        fail(f"{workload.name} has no gradient; its dtype is {workload.dtype}")
    try:
        target = None if arch is None else target_named(arch)
    except ValueError as error:
        fail(f"--arch {error}")
    on_amd = target.backend == "hip" if target else bool(torch.version.hip)
    if stage in (("ptx", "sass") if on_amd else ("amdgcn",)):
        fail(f"{'AMD' if on_amd else 'NVIDIA'} GPUs have no stage {stage}; theirs is {'amdgcn' if on_amd else 'ptx'}")
    try:
        found = [entry for entry in _kernels(workload, activate("auto")) if direction in ("both", entry[0])]
    except RuntimeError as error:
        too_large = isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error)
        fail(f"{workload.name} cannot run here: {'its tensors do not fit in memory' if too_large else error}")
    if not found:
        fail(f"{workload.name} has an empty result, so it launches no kernel")
    comment = {"triton": "#", "llir": ";", "amdgcn": ";"}.get(stage, "//")
    for way, config, kernel in found:
        typer.echo(f"{comment} {printable(workload.name)}, {way}: {config}, grid {kernel.grid}")
        typer.echo(kernel.source if stage == "triton" else compile_kernel(kernel, target).asm[stage])


def _kernels(workload: Workload, device: Device) -> list[tuple[str, str, Kernel]]:
    """The direction, config and kernel of each launch that the call makes here, tuning included."""
    found: list[tuple[str, str, Kernel]] = []

    @contextlib.contextmanager
    def noted(way: str) -> Iterator[None]:
        with plans.capture() as used, _without_work(device):
            yield
        for choice, program in ((plan.choice, plan.program) for plan in used):
            if choice and program:
                found.extend((way, f"{choice.config}, {choice.origin}", kernel) for kernel in program.kernels)

    x = workload.empty(device.torch)
    inputs = [tensor.requires_grad_(workload.differentiable) for tensor in leaves(x)]
    with noted("forward"):
        result = workload.call()(x)
    if workload.differentiable:
        with noted("backward"):
            torch.autograd.grad(result, inputs, workload.empty_upstream(result))
    return found


def _without_work(device: Device) -> contextlib.AbstractContextManager[object]:
    if device.kind == "cuda":
        return contextlib.nullcontext()
    from .. import emulator

    return emulator.install().idle()
