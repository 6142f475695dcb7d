"""Puts the kernels that a call of torch launches on the card through the latency model. Nothing is timed."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from ...base.card import is_emulated
from ...base.gpus import H100, Gpu
from .. import latency
from ..memory import KernelFault
from ..sass.unknowns import UnknownValues

if TYPE_CHECKING:
    from .log import CardLaunch, CardWork

_UNSEEN = {"transfer": "it copies to or from the device", "product": "it multiplies matrices in cuBLAS"}


class NotModelled(Exception):
    """Its message says why, as a clause."""


class ModelledCall(NamedTuple):
    seconds: float  # on the GPU, without the gaps between launches
    share: float  # of copy speed, at most 1
    limit: str  # what holds its longest launch back most
    kernels: tuple[str, ...]  # their names, after "copy" or "fill" for each of CUDA's own


class _Part(NamedTuple):
    nanoseconds: float
    limit: str
    name: str


def model_call(
    call: Callable[[], object],
    floor: float,
    gpu: Gpu = H100,
    values: Mapping[torch.Tensor, torch.Tensor] | None = None,
) -> ModelledCall:
    """Runs `call`, which has to move `floor` bytes, and models what it launched. Raises `NotModelled`.

    The process must be on the emulated card, and the dry one will do. torch's sm_90 code is rated for every `gpu`.
    A kernel that takes addresses from a tensor needs its `values`: a CPU tensor for each such CUDA tensor.
    """
    if not (torch.cuda.is_available() and is_emulated(torch.device("cuda"))):
        raise RuntimeError("torch's kernels are modelled on the emulated card: run this under `lucid-triton emulate`")
    if not floor > 0:
        raise ValueError(f"floor must be a positive number of bytes, got {floor}")
    from . import log

    memory = _KnownValues((values or {}).items())
    with log.record(with_code=True) as launches, log.record_work() as work:
        call()
    parts = [
        *(_model_work(each, gpu) for each in work),
        *(_model_launch(each, floor, gpu, memory) for each in launches),
    ]
    if not parts:
        return ModelledCall(0.0, 1.0, "", ())
    nanoseconds = sum(max(part.nanoseconds, gpu.shortest_kernel) for part in parts)
    share = min(1.0, floor / gpu.copy_speed / nanoseconds)
    return ModelledCall(nanoseconds * 1e-9, share, max(parts).limit, tuple(part.name for part in parts))


def _model_work(work: "CardWork", gpu: Gpu) -> _Part:
    """CUDA's own copy is what copy speed means, and its fill is taken to write as fast."""
    if work.kind in _UNSEEN:
        raise NotModelled(_UNSEEN[work.kind])
    return _Part(work.nbytes * (2 if work.kind == "copy" else 1) / gpu.copy_speed, "dram", work.kind)


def _model_launch(launch: "CardLaunch", floor: float, gpu: Gpu, memory: "_KnownValues") -> _Part:
    name = _plain_name(launch.name)
    if launch.start is None:
        raise NotModelled(f"{name}: {launch.unread}")
    try:
        profile = latency.profile(launch.start, memory, with_floats=True)
    except NotImplementedError as error:
        instruction = str(error).removeprefix("not modelled: ")
        raise NotModelled(f"{name}: the model does not know the instruction {instruction}") from None
    except KernelFault as error:
        raise NotModelled(f"{name}: {error}") from None
    # What a launch takes from L2 beyond the whole call's floor is taken to be sectors that its blocks share.
    if not (dram_bytes := min(profile.blocks * profile.l2_bytes, floor)):
        return _Part(profile.blocks / gpu.block_starts, "block starts", name)
    found = latency.model([profile], dram_bytes, gpu)
    return _Part(dram_bytes / gpu.copy_speed / found.share, found.limit, name)


def _plain_name(mangled: str) -> str:
    """Without namespaces, template arguments and parameters. Each part of a mangled name follows its length."""
    name, rest = mangled, re.sub(r"^_ZN?L?", "", mangled)
    while length := re.match(r"\d+", rest):
        end = length.end() + int(length[0])
        name, rest = rest[length.end() : end], rest[end:]
    return name


class _KnownValues:
    """Stands for the card's memory, of which only some tensors' bytes are known."""

    def __init__(self, values: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> None:
        self._bytes = {tensor.data_ptr(): _laid_out(tensor, held) for tensor, held in values if tensor.numel()}

    def window(self, addresses: np.ndarray, size: int) -> tuple[memoryview, np.ndarray]:
        first, end = int(addresses.min()), int(addresses.max()) + size
        for start, data in self._bytes.items():
            if start <= first and end <= start + len(data):
                return data[first - start : end - start], (addresses - first) // size
        raise UnknownValues

    def misalignment(self, used: np.ndarray, addresses: np.ndarray, size: int) -> np.ndarray:
        """None, since these are the addresses that CUDA's allocator gave."""
        return np.zeros(1, np.int64)


def _laid_out(tensor: torch.Tensor, held: torch.Tensor) -> memoryview:
    """The bytes from the first element of `tensor` to its last, if it has the values of `held`."""
    if (held.shape, held.dtype, held.device.type) != (tensor.shape, tensor.dtype, "cpu"):
        raise ValueError(
            f"the values of a {tensor.dtype} tensor of shape {tuple(tensor.shape)} must be a CPU tensor like it, "
            f"got {held.dtype} of shape {tuple(held.shape)} on {held.device}"
        )
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    flat = held.new_zeros(span)
    flat[torch.arange(span, device="cpu").as_strided(tensor.shape, tensor.stride())] = held.detach()
    return flat.view(torch.uint8).numpy().data
