"""Compiles configs side by side, and has the emulator try a few blocks of each and model its speed.

The emulator is called directly, not as Triton's driver, so this also works in a process that uses a real GPU.
"""

import contextlib
import ctypes
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Future
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch

from ..base.locks import Lock
from ..codegen import Config, Kernel, Program, generate
from ..emulator import KernelFault, latency, launch, sass
from ..engine.tasks import Task
from ..runtime.compiler import compile_kernel
from ..runtime.faults import one_line
from ..runtime.launch import ALIGNMENT
from . import compilers
from .search import LEAST_GAIN, Screening

T = TypeVar("T")

_HOST = torch.device("cpu")
_SAMPLE = 32  # blocks that have to run without a fault
# Many configs are modelled at copy speed. Of those, the one with most to spare is likeliest to reach it on a card.
# That is worth less than any gain that could unseat the default.
_TIE_BREAK = 0.8 * LEAST_GAIN

_emulating = Lock()  # threads would only fight over the GIL, which the compiler releases


class _Compiled(NamedTuple):
    task: Task
    program: Program
    files: list[dict[str, str]]  # of each kernel, by suffix
    shared_bytes: list[int]


def screen(
    task: Task, configs: Sequence[Config], target: Any, meanwhile: Callable[[], object] = tuple
) -> list[Screening]:
    """Also leaves each kernel in Triton's disk cache, where loading it will look."""
    return screen_each([(task, config) for config in configs], target, meanwhile)


def screen_each(
    candidates: Sequence[tuple[Task, Config]], target: Any, meanwhile: Callable[[], object] = tuple
) -> list[Screening]:
    """Like `screen`, for configs of different tasks. One run of the disassembler serves them all."""
    with compilers.started(partial(_compile, target), candidates) as futures:
        meanwhile()
        results = [_awaited(future) for future in futures]
    compiled = [each for each in results if isinstance(each, _Compiled)]
    with contextlib.suppress(OSError, subprocess.SubprocessError):  # each config then says why it has no estimate
        sass.disassemble(files for each in compiled for files in each.files)
    with compilers.started(_emulate, compiled) as emulated:
        screenings = map(_awaited, emulated)
        return [next(screenings) if isinstance(each, _Compiled) else each for each in results]


def _awaited(future: Future[T]) -> T | Screening:
    try:
        return future.result()
    except BrokenExecutor:
        return Screening(error="a compiler process died")


def _compile(target: Any, candidate: tuple[Task, Config]) -> _Compiled | Screening:
    task, config = candidate
    try:
        program = generate(task.transfer, config)
        kernels = [compile_kernel(kernel, target) for kernel in program.kernels]
    except Exception as error:
        return Screening(error=one_line(error))
    if target.backend != "cuda":
        return Screening(uncounted="the emulator runs only NVIDIA's code")
    files = [{Path(name).suffix: path for name, path in kernel.metadata_group.items()} for kernel in kernels]
    return _Compiled(task, program, files, [kernel.metadata.shared for kernel in kernels])


def _emulate(compiled: _Compiled) -> Screening:
    task, program, files, shared_bytes = compiled
    spills = 0
    try:
        spills = sum(sass.resources(each[".cubin"])[1] for each in files)
        tensors = [each.allocate(_HOST) for each in (*task.sources, *task.results)]  # few pages are ever touched
        buffers = dict(zip(program.pointers, task.screening_buffers(*tensors), strict=True))
        buffers["scratch"] = torch.empty(program.scratch_bytes, dtype=torch.uint8, device=_HOST)
        launches = list(map(partial(_launch, buffers), program.kernels, files, shared_bytes))
        if reason := next((each.unprofiled for each in launches if each.unprofiled), None):
            return Screening(spills=spills, uncounted=reason)
        profiles = tuple(each.profile for each in launches if each.profile)
        modelled = latency.model(profiles, sum(task.traffic))
        return Screening(float(f"{(1 + _TIE_BREAK * modelled.strain) / modelled.share:.5g}"), spills, profiles=profiles)
    except KernelFault as error:  # on a GPU it would bring down the context, or be right only by luck
        return Screening(error=one_line(error))
    except Exception as error:  # the emulator may not know a newer GPU's instructions, but that GPU can still time it
        return Screening(spills=spills, uncounted=one_line(error))


def _launch(
    buffers: dict[str, torch.Tensor], kernel: Kernel, files: dict[str, str], shared_bytes: int
) -> launch.Launch:
    tensors = [buffers[name] for name in kernel.pointers]  # the emulator looks for them among the caller's variables
    numbers = [p.value for p in kernel.parameters[len(tensors) :] if p.name not in kernel.constants]
    values = [*(tensor.data_ptr() & -ALIGNMENT for tensor in tensors), *numbers]
    slots = (ctypes.c_uint64 * (len(values) + 2))(*values)  # Triton adds two scratch pointers, which stay null
    pointers = (ctypes.c_void_p * len(slots))(*(ctypes.addressof(slots) + 8 * i for i in range(len(slots))))
    loaded, shape = launch.LoadedKernel(kernel.name, files), (kernel.grid, 32 * kernel.warps, shared_bytes)
    with _emulating:
        counted = launch.run(loaded, *shape, ctypes.addressof(pointers), _SAMPLE, counting=True, profiling=True)
    assert counted
    return counted
