"""Launching a program with as little host work as Triton allows."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ..base import settings
from ..codegen import Kernel, Program
from ..codegen.program import Sizes
from ..compat.eager import device_reader
from ..compat.launcher import HIDDEN_ARGUMENTS, BareLaunch, bare_kernel
from .compiler import CacheError, Loaded, cache_errors, function_of, import_triton, load_kernel

Runner = Callable[..., object]  # takes a tensor for each of a program's pointers
Launcher = Callable[..., object]  # takes the program's `Sizes` first

# Most programs are one kernel, and loops over kernels and tensors would double the cost of its launch.
_LAUNCH_ONE = """
def launch_one(sizes, {tensors}):
    if current_device() != index:
        return launch(sizes, {tensors})
    ((grid, numbers),), _ = sizes
    return start(grid, current_stream(index), ({addresses}) + numbers)
"""

ALIGNMENT = 16  # kernels take pointers rounded down to this, and offsets from there
_POINTEES = {
    "*i8": torch.int8,
    "*i16": torch.int16,
    "*i32": torch.int32,
    "*i64": torch.int64,
    "*fp16": torch.float16,
    "*bf16": torch.bfloat16,
    "*fp32": torch.float32,
    "*fp64": torch.float64,
}


def runs_kernels(device: torch.device) -> bool:
    """Whether tensors of `device` go to Triton, not to the CPU executor."""
    return (settings.backend() == "triton" and device.type != "meta") or device.type == "cuda"


def interpreting() -> bool:
    return bool(import_triton().knobs.runtime.interpret)


def active_driver() -> Any:
    triton = import_triton()
    try:
        with cache_errors():
            return triton.runtime.driver.active
    except CacheError:
        raise
    except RuntimeError as error:
        raise RuntimeError(
            f"Triton has no driver to run kernels on ({error}). It needs a CUDA device and a C compiler, "
            "install() from the module lucid_triton.emulator, or TRITON_INTERPRET=1; "
            "LUCID_TRITON_BACKEND=auto needs none for CPU tensors"
        ) from error


def home(device: torch.device) -> torch.device:
    """Where tensors of `device` are worked on. The interpreter follows addresses on the host."""
    if not runs_kernels(device):
        return device
    if interpreting():
        return torch.device("cpu")
    reachable: torch.device = active_driver().get_active_torch_device()
    return device if reachable.type == device.type else reachable


def launcher(program: Program, device: torch.device) -> Launcher:
    """Compiles and loads `program`. What it returns launches those kernels, in any sizes, on the current stream."""
    buffers = (*program.pointers, "scratch")
    picks = [[buffers.index(name) for name in kernel.pointers] for kernel in program.kernels]

    def with_scratch(sizes: Sizes, tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        _, nbytes = sizes
        return (*tensors, torch.empty(nbytes, dtype=torch.uint8, device=device)) if nbytes else tensors

    def interpreted(sizes: Sizes, *tensors: torch.Tensor) -> None:
        every = with_scratch(sizes, tensors)
        for kernel, pick, (grid, numbers) in zip(program.kernels, picks, sizes[0], strict=True):
            _interpret(kernel, [every[i] for i in pick], grid, numbers)

    if interpreting():
        return interpreted
    driver = active_driver()
    current_device, current_stream = device_reader(driver.get_current_device), driver.get_current_stream
    index = current_device() if device.index is None else device.index
    # Unlike `set_device`, torch's guard makes no context on the GPU that it goes back to.
    with contextlib.nullcontext() if current_device() == index else torch.cuda.device(index):
        loaded = [load_kernel(kernel, driver, index) for kernel in program.kernels]
    starts = [each.start for each in loaded]

    def launch(sizes: Sizes, *tensors: torch.Tensor) -> object:
        if current_device() != index:
            with torch.cuda.device(index):
                return launch(sizes, *tensors)
        every = with_scratch(sizes, tensors)
        for start, pick, (grid, numbers) in zip(starts, picks, sizes[0], strict=True):
            start(grid, current_stream(index), (*[every[i].data_ptr() & -ALIGNMENT for i in pick], *numbers))
        return None

    if len(picks) > 1 or "scratch" in program.kernels[0].pointers:
        return _with_kernels(launch, program, picks, loaded)
    tensors = ", ".join(f"tensor{i}" for i in range(len(program.pointers)))
    addresses = "".join(f"tensor{i}.data_ptr() & {-ALIGNMENT}, " for i in picks[0])
    names: dict[str, Any] = {"current_device": current_device, "current_stream": current_stream, "index": index}
    names |= {"launch": launch, "start": starts[0]}
    exec(_LAUNCH_ONE.format(tensors=tensors, addresses=addresses), names)
    return _with_kernels(names.pop("launch_one"), program, picks, loaded)


def _with_kernels(launch: Any, program: Program, picks: list[list[int]], loaded: list[Loaded]) -> Launcher:
    launch.kernels = list(zip(program.kernels, picks, loaded, strict=True))
    return launch


def only_launches(launch: Launcher) -> bool:
    """Whether it came from `launcher` as it is, and so prepares no table on the host."""
    return hasattr(launch, "kernels")


def bare_launches(launch: Any, sizes: Sizes) -> list[BareLaunch] | None:
    """What `launch` does, for a caller of CUDA's driver. Its buffers are numbered as its tensors, then the scratch.

    `only_launches` must hold. None if the kernels are not CUDA's.
    """
    launches = []
    for (kernel, pick, loaded), (grid, numbers) in zip(launch.kernels, sizes[0], strict=True):
        if (bare := bare_kernel(loaded.compiled)) is None:
            return None
        constants, parameters = kernel.constants, kernel.parameters[len(pick) :]
        passed = [number for p, number in zip(parameters, numbers, strict=True) if p.name not in constants]
        launches.append(BareLaunch(bare, grid, pick, (*passed, *HIDDEN_ARGUMENTS)))
    return launches


def runner(program: Program, device: torch.device) -> Runner:
    """`launcher`, for the program's own sizes."""
    return functools.partial(launcher(program, device), program.sizes)


def upload(table: np.ndarray, device: torch.device) -> torch.Tensor:
    """One copy from pinned memory, which the host does not wait for.

    A CUDA graph makes the copy again on each replay. torch keeps memory that was pinned during a capture for it.
    """
    tensor = torch.from_numpy(table)
    if device.type != "cuda":
        return tensor.to(device, copy=tensor.data_ptr() % ALIGNMENT > 0)
    with torch.cuda.device(device):
        return tensor.pin_memory().to(device, non_blocking=True)


def _interpret(kernel: Kernel, tensors: Sequence[torch.Tensor], grid: tuple[int, ...], numbers: Sequence[int]) -> None:
    """Triton's interpreter takes tensors where a compiled kernel takes addresses."""
    pointers = []
    for tensor, parameter in zip(tensors, kernel.parameters, strict=False):
        storage, dtype = tensor.untyped_storage(), _POINTEES[parameter.type]
        if storage.data_ptr() % ALIGNMENT:
            raise RuntimeError(f"Triton's interpreter needs storage that starts on a multiple of {ALIGNMENT} bytes")
        first = max(0, (tensor.data_ptr() & -ALIGNMENT) - storage.data_ptr()) // dtype.itemsize
        count = storage.nbytes() // dtype.itemsize - first
        pointers.append(torch.empty(0, dtype=dtype, device=tensor.device).set_(storage, first, (count,), (1,)))
    function_of(kernel)[grid](*pointers, *numbers)
