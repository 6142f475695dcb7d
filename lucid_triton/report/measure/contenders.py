"""Who takes part in a timed case: this library, and each peer that is installed."""

import contextlib
import importlib
import importlib.util
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...base import card
from ...base.dtypes import name_of
from ...bench import idioms
from ...bench.idioms import Function, NoEquivalent
from ...compat.timing import reusable_backward
from ...oracle.formats import FORMATS
from ...runner import changed_environment
from ...workloads import Workload, short_forms
from ...workloads.tensors import to_numpy, to_torch
from ..records import COMPILE, EAGER, OURS, OURS_DEFAULT

COMPILERS = (COMPILE, "FlagGems")  # they take seconds to start, so they sit out when time is short

# FlagGems leaves to torch whatever it lacks, so it takes part only where it exports a function for each step.
_GEMS = {"repeat": "repeat_interleave_self_int"} | {"concatenate": "cat"}
_GEMS |= {op: op for op in ("pad", "tile", "triu", "tril", "roll", "flip", "stack")}


@dataclass(frozen=True)
class Contender:
    name: str
    build: Callable[[], Function]  # may raise NoEquivalent
    context: Callable[[], contextlib.AbstractContextManager] = contextlib.nullcontext  # everything runs inside
    adopt: Callable[[torch.Tensor], Any] = torch.Tensor.detach  # an input in the contender's own type
    release: Callable[[Any, torch.dtype], torch.Tensor] = lambda result, dtype: result
    has_gradient: bool = True
    note: str = ""

    @property
    def ours(self) -> bool:
        return self.name in (OURS, OURS_DEFAULT)


def contenders(workload: Workload, device: torch.device) -> list[Contender]:
    def eager() -> Function:
        return idioms.torch_function(workload, device)

    stacks, on_gpu = short_forms.is_batch(workload.op), device.type == "cuda"
    found = [Contender(OURS, workload.call)]
    if on_gpu:
        found.append(Contender(OURS_DEFAULT, workload.call, untuned))
    found.append(Contender(EAGER, eager, note="a loop of F.pad, then torch.stack" if stacks else ""))
    if stacks:
        found.append(Contender("pad_sequence", lambda: idioms.pad_sequence(workload)))
    if not on_gpu:
        return [*found, _numpy(workload)]
    found.append(Contender(COMPILE, lambda: _compiled(workload, eager(), device), reusable_backward))
    if importlib.util.find_spec("cupy"):
        found.append(_cupy(workload))
    if importlib.util.find_spec("flag_gems"):
        found.append(_flag_gems(workload, eager))
    return found


def untuned() -> contextlib.AbstractContextManager[None]:
    """Calls inside ignore every tuning table."""
    return changed_environment({"LUCID_TRITON_TUNING": "off"})


def _compiled(workload: Workload, function: Function, device: torch.device) -> Function:
    if short_forms.is_batch(workload.op):
        raise NoEquivalent("with static shapes it would compile anew for every batch")
    torch.compiler.reset()  # workloads share code objects, and would soon reach the limit on recompiling one
    options: Any = {"triton.autotune_pointwise": False} if card.is_emulated(device) else None  # that takes a clock
    return torch.compile(function, fullgraph=True, dynamic=False, options=options)


def _numpy(workload: Workload) -> Contender:
    return Contender(
        "NumPy", lambda: idioms.array_function(workload, np), adopt=to_numpy, release=to_torch, has_gradient=False
    )


def _cupy(workload: Workload) -> Contender:
    def adopt(x: torch.Tensor) -> Any:
        form = FORMATS.get(name_of(x.dtype))
        return importlib.import_module("cupy").from_dlpack(x.view(getattr(torch, form.carrier)) if form else x)

    return Contender(
        "CuPy",
        lambda: idioms.array_function(workload, importlib.import_module("cupy")),
        _cupy_beside_torch,
        adopt,
        lambda result, dtype: torch.from_dlpack(result).view(dtype),
        has_gradient=False,
    )


@contextlib.contextmanager
def _cupy_beside_torch() -> Iterator[None]:
    """CuPy on torch's stream and allocator, so that a graph captures it, owns its memory, and its peak is seen."""
    cuda, handle = importlib.import_module("cupy").cuda, torch.cuda.current_stream().cuda_stream
    if hasattr(cuda.Stream, "from_external"):  # CuPy 14 deprecates ExternalStream
        stream = cuda.Stream.from_external(types.SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
    else:
        stream = cuda.ExternalStream(handle)
    allocator = cuda.memory.PythonFunctionAllocator(
        torch.cuda.caching_allocator_alloc, lambda pointer, device: torch.cuda.caching_allocator_delete(pointer)
    )
    with stream, cuda.using_allocator(allocator.malloc):
        yield


def _flag_gems(workload: Workload, eager: Callable[[], Function]) -> Contender:
    def build() -> Function:
        gems = importlib.import_module("flag_gems")
        ops = [step.op for steps in idioms.plain_steps(workload) for step, _ in steps]
        if not all(op in ("transpose", "reshape") or hasattr(gems, _GEMS.get(op, "")) for op in ops):
            raise NoEquivalent("it has no function for this")
        return eager()

    note = "torch's calls under use_gems()"
    return Contender("FlagGems", build, lambda: importlib.import_module("flag_gems").use_gems(), note=note)
