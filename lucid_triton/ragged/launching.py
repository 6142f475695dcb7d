"""Getting tensors and tables to where the kernels reach them, and launching."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from ..runtime import launch
from ..runtime.compiler import load_kernel
from ..runtime.cpu.moves import CARRIERS
from .kernels.boxes import View
from .kernels.tiles import Launch

_CPU = torch.device("cpu")
_LAZY = (torch.Tensor.is_conj, torch.Tensor.is_neg, torch.Tensor._is_zerotensor)
_captures: dict[int, list[Launch]] = {}
_in_graphs: list[torch.Tensor] = []  # a CUDA graph uploads its tables again on each replay


@contextmanager
def capture() -> Iterator[list[Launch]]:
    """Collects the launches of every thread, because autograd runs CUDA gradients on one of its own."""
    launches: list[Launch] = []
    _captures[id(launches)] = launches
    try:
        yield launches
    finally:
        del _captures[id(launches)]


def run(call: Launch, tensors: Mapping[str, torch.Tensor]) -> None:
    """Launches on the current stream of the tensors' device. They go by the names of the kernel's pointers."""
    for launches in list(_captures.values()):
        launches.append(call)
    buffers = [tensors[name] for name in call.kernel.pointers]
    if launch.interpreting():
        launch.interpret(call.kernel, buffers, (call.blocks,), call.numbers)
        return
    driver, index = launch.active_driver(), buffers[0].device.index
    index = driver.get_current_device() if index is None else index

    def on_current_device() -> None:
        compiled = _load(call.kernel, driver, index)
        pointers = [tensor.data_ptr() & -launch.ALIGNMENT for tensor in buffers]
        handles = driver.get_current_stream(index), compiled.function, compiled.packed_metadata
        compiled.run(call.blocks, 1, 1, *handles, None, None, None, *pointers, *call.numbers)

    launch.on_device(driver, index, on_current_device)


_load = functools.cache(load_kernel)


def upload(table: np.ndarray, device: torch.device) -> torch.Tensor:
    """One copy from pinned memory, which the host does not wait for."""
    tensor = torch.from_numpy(table)
    if device.type != "cuda":
        return tensor.to(device, copy=tensor.data_ptr() % launch.ALIGNMENT > 0)
    pinned = tensor.pin_memory()
    with torch.cuda.device(device):
        if torch.cuda.is_current_stream_capturing():
            _in_graphs.append(pinned)
    return pinned.to(device, non_blocking=True)


def home(device: torch.device) -> torch.device:
    """Where tensors of `device` are worked on. The interpreter follows a table's addresses on the host."""
    if not launch.runs_kernels(device):
        return device
    return _CPU if launch.interpreting() else launch.kernel_device(device)


def are_direct(tensors: Sequence[torch.Tensor], device: torch.device) -> bool:
    """Whether the memory of these tensors, all of one dtype and device, is on `device` and means what it holds."""
    if tensors[0].device != device or any(any(map(lazy, tensors)) for lazy in _LAZY):
        return False
    size = tensors[0].element_size()
    return size == 1 or not any(address % size for address in map(torch.Tensor.data_ptr, tensors))


def readable(tensors: Sequence[torch.Tensor], device: torch.device) -> Sequence[torch.Tensor]:
    """The tensors, with copies on `device` in place of those that are not direct."""
    if are_direct(tensors, device):
        return tensors
    return [tensor if are_direct([tensor], device) else tensor.detach().clone().to(device) for tensor in tensors]


def write(result: torch.Tensor, device: torch.device, fill: Callable[[torch.Tensor], None]) -> torch.Tensor:
    """Has `fill` write `result`, through a copy on `device` if it is not direct."""
    target = result if are_direct([result], device) else result.new_empty(result.shape, device=device)
    fill(target)
    return result if target is result else result.copy_(target)


def view_of(tensor: torch.Tensor) -> View:
    return View(tuple(tensor.shape), tensor.stride(), tensor.data_ptr() % launch.ALIGNMENT)


def bits(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor as a dtype that torch can copy exactly and index."""
    return tensor.detach().view(CARRIERS[tensor.element_size()])
