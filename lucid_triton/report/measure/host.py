"""The host's share of a warm call, timed on the idle emulator beside a stock Triton launch."""

from functools import partial

import torch
import triton
import triton.language as tl

import lucid_triton

from ... import emulator
from ...tuning.timing import Call, CpuTimer, race
from ..records import HostTime

_SHAPE = (64, 64)
_BLOCK = 1024
_ROUNDS = 41
_BATCH = 50  # calls between looks at the clock
_STOCK = ("stock", "")


@triton.jit
def _copy(source, result, count, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(result + offsets, tl.load(source + offsets, mask=offsets < count), mask=offsets < count)


def host_times() -> list[HostTime]:
    """The emulator must be installed, with `LUCID_TRITON_BACKEND=triton`."""
    x = torch.zeros(_SHAPE)
    count = x.numel()
    grid = (count // _BLOCK,)

    def stock() -> None:
        _copy[grid](x, torch.empty(_SHAPE, dtype=x.dtype, device=x.device), count, BLOCK=_BLOCK)

    inputs = {
        "on a torch tensor": x,
        "with autograd": x.clone().requires_grad_(),
        "through Tensor": lucid_triton.Tensor(x),
    }
    arguments = {"pad": ((1, 1), (1, 1)), "tile": (2, 2), "triu": 1}
    calls: dict[tuple[str, str], Call] = {
        (op, route): partial(getattr(lucid_triton, op), tensor, argument)
        for route, tensor in inputs.items()
        for op, argument in arguments.items()
    }
    calls[_STOCK] = stock
    with emulator.install().idle():
        timings = race({key: CpuTimer().prepare([call] * _BATCH, x.nbytes) for key, call in calls.items()}, _ROUNDS)
    samples = {key: tuple(round(sample, 9) for sample in timing.samples) for key, timing in timings.items()}
    return [HostTime(*key, samples[key], samples[_STOCK]) for key in calls if key != _STOCK]
