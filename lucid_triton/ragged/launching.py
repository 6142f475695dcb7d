"""Getting tensors and tables to where the kernels reach them, and launching."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from ..codegen.ragged.boxes import View
from ..codegen.ragged.tiles import Launch
from ..runtime import launch
from ..runtime.compiler import import_triton, load_kernel
from ..runtime.cpu.moves import CARRIERS

_CPU = torch.device("cpu")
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


@functools.cache
def mirrors_tiles() -> bool:
    """Among axes that are equally contiguous, Triton 3.6 spreads threads along the first, and 3.8 along the last."""
    return bool(import_triton().__version__.startswith("3.6."))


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
    return _CPU if launch.interpreting() else device if device.type == "cuda" else launch.kernel_device(device)


def _addresses(tensors: Sequence[torch.Tensor], device: torch.device) -> list[int] | None:
    """Of tensors of one dtype and device, if their memory is on `device`, aligned, and means what it holds."""
    first = tensors[0]
    if first.device != device or any(map(torch.Tensor.is_neg, tensors)):
        return None
    if first.is_complex() and any(map(torch.Tensor.is_conj, tensors)):
        return None
    addresses = list(map(torch.Tensor.data_ptr, tensors))
    if math.gcd(*addresses) % first.itemsize or (0 in addresses and any(map(torch.Tensor._is_zerotensor, tensors))):
        return None
    return addresses


def readable(tensors: Sequence[torch.Tensor], device: torch.device) -> tuple[Sequence[torch.Tensor], list[int]]:
    """The tensors, with copies on `device` in place of those that cannot be read directly; and their addresses."""
    if addresses := _addresses(tensors, device):
        return tensors, addresses
    tensors = [tensor if _addresses([tensor], device) else tensor.detach().clone().to(device) for tensor in tensors]
    return tensors, [tensor.data_ptr() for tensor in tensors]


def write(result: torch.Tensor, device: torch.device, fill: Callable[[torch.Tensor], None]) -> torch.Tensor:
    """Has `fill` write `result`, through a copy on `device` if it cannot be written directly."""
    target = result if _addresses([result], device) else result.new_empty(result.shape, device=device)
    fill(target)
    return result if target is result else result.copy_(target)


def view_of(tensor: torch.Tensor) -> View:
    return View(tuple(tensor.shape), tensor.stride(), tensor.data_ptr() % launch.ALIGNMENT)


def bits(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor as a dtype that torch can copy exactly and index."""
    return tensor.detach().view(CARRIERS[tensor.element_size()])
