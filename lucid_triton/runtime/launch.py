"""Launching a program with as little host work as Triton allows."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..base import settings
from ..codegen import Kernel, Program
from .compiler import function_of, import_triton, load_kernel
from .shortcut import starter

Runner = Callable[[torch.Tensor, torch.Tensor], None]  # (src, dst)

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
        return triton.runtime.driver.active
    except RuntimeError as error:
        raise RuntimeError(
            f"Triton has no driver to run kernels on ({error}). It needs a CUDA device and a C compiler, "
            "install() from the module lucid_triton.emulator, or TRITON_INTERPRET=1; "
            "LUCID_TRITON_BACKEND=auto needs none for CPU tensors"
        ) from error


def kernel_device(device: torch.device) -> torch.device:
    """Where a tensor of `device` has to be for the kernels to reach it."""
    if interpreting():
        return device
    reachable: torch.device = active_driver().get_active_torch_device()
    return device if reachable.type == device.type else reachable


def runner(program: Program, device: torch.device) -> Runner:
    """Compiles and loads `program`, and returns what launches it on the device's current stream."""
    launches = [launcher(kernel, device) for kernel in program.kernels]
    if len(launches) == 1:
        return launches[0]
    first, second = launches

    def in_two_stages(src: torch.Tensor, dst: torch.Tensor) -> None:
        scratch = torch.empty(program.scratch_bytes, dtype=torch.uint8, device=device)
        first(src, scratch)
        second(scratch, dst)

    return in_two_stages


def launcher(kernel: Kernel, device: torch.device) -> Runner:
    """For a kernel that takes two pointers: the one it reads, then the one it writes."""
    if interpreting():
        return lambda *tensors: interpret(kernel, tensors, kernel.grid, kernel.numbers)
    driver = active_driver()
    index = driver.get_current_device() if device.index is None else device.index
    compiled = on_device(driver, index, load_kernel, kernel, driver, index)
    current_device, current_stream = driver.get_current_device, driver.get_current_stream
    if current_device is torch.cuda.current_device:  # which first checks that CUDA has started, as it has by now
        current_device = torch._C._cuda_getDevice
    start = starter(compiled, kernel.grid, kernel.numbers)

    def launch(src: torch.Tensor, dst: torch.Tensor) -> None:
        if current_device() == index:
            start(current_stream(index), src.data_ptr() & -ALIGNMENT, dst.data_ptr() & -ALIGNMENT)
        else:
            on_device(driver, index, launch, src, dst)

    return launch


def on_device(driver: Any, index: int, action: Callable[..., Any], *arguments: object) -> Any:
    """Runs `action` with device `index` current, and leaves the current device as it was."""
    previous = driver.get_current_device()
    if previous == index:
        return action(*arguments)
    driver.set_current_device(index)
    try:
        return action(*arguments)
    finally:
        driver.set_current_device(previous)


def interpret(kernel: Kernel, tensors: Sequence[torch.Tensor], grid: tuple[int, ...], numbers: Sequence[int]) -> None:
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
