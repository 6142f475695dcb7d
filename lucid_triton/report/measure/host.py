"""The host's share of a call, timed on the idle emulator beside a stock Triton launch."""

import random
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl

from ... import emulator
from ...api.functions import pad, pad_stack, roll, tile, triu
from ...api.fusion import fuse
from ...api.tensor import Tensor
from ...bench.timing import Call, race
from ..records import PLAIN_ROUTE, HostTime

_SHAPE = (64, 64)
_COUNT, _BLOCK = 64 * 64, 1024
_GRID = (_COUNT // _BLOCK,)
_ROUNDS = 201
_BATCH = 8  # calls in a sample: few enough that a busy machine leaves most samples alone
_WIDTHS = ((1, 1), (1, 1))
_STOCK = ("stock launch", PLAIN_ROUTE)
_AUTOGRAD, _NEW_SHAPE = "with autograd", "on a new shape each time"
_ROWS, _SHORTEST = 32, 600  # of the new shapes, which are too large for the kernel of small calls


@triton.jit
def _copy(source, result, count, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(result + offsets, tl.load(source + offsets, mask=offsets < count), mask=offsets < count)


def stock_launch(x: torch.Tensor) -> torch.Tensor:
    result = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    _copy[_GRID](x, result, _COUNT, BLOCK=_BLOCK, enable_fp_fusion=False)
    return result


class _StockFunction(torch.autograd.Function):
    """Shows how much of a call with autograd is torch's own cost."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
        return stock_launch(x)


def _pad_then_roll(x: Any) -> Any:
    return roll(pad(x, _WIDTHS), (-3, -3), (0, 1))


def host_times() -> list[HostTime]:
    """The emulator must be installed, with `LUCID_TRITON_BACKEND=triton`."""
    x, leaf = torch.zeros(_SHAPE), torch.zeros(_SHAPE, requires_grad=True)
    inputs = {PLAIN_ROUTE: x, _AUTOGRAD: leaf, "through Tensor": Tensor(x)}
    ops: dict[str, tuple] = {
        "pad": (pad, _WIDTHS),
        "tile": (tile, (2, 2)),
        "triu": (triu, 1),
        "fused pad + roll": (fuse(_pad_then_roll),),
    }
    calls: dict[tuple[str, str], Call] = {
        (op, route): partial(function, tensor, *arguments)
        for route, tensor in inputs.items()
        for op, (function, *arguments) in ops.items()
    }
    calls |= {(op, _NEW_SHAPE): _on_new_shapes(*call) for op, call in ops.items()}
    calls["pad_stack of 8", "on a list"] = partial(pad_stack, [x[n:] for n in range(8)])
    calls[_STOCK] = partial(stock_launch, x)
    calls[_STOCK[0], _AUTOGRAD] = partial(_StockFunction.apply, leaf)
    with emulator.install().idle():
        timings = race({key: partial(_sample, call) for key, call in calls.items()}, _ROUNDS)
    return [HostTime(*key, timings[key].samples, timings[_STOCK].samples) for key in calls if key != _STOCK]


def _on_new_shapes(function: Callable[..., Any], *arguments: Any) -> Call:
    lengths = list(range(_SHORTEST, _SHORTEST + _ROUNDS * (_BATCH + 1)))
    memory = torch.empty(_ROWS * lengths[-1])
    random.Random(0).shuffle(lengths)
    inputs = iter([memory[: _ROWS * length].view(_ROWS, length) for length in lengths])
    return lambda: function(next(inputs), *arguments)


def _sample(call: Call) -> float:
    call()  # compiles the first time, and later brings the code back into the processor's caches
    start = time.perf_counter()
    for _ in range(_BATCH):
        call()
    return round((time.perf_counter() - start) / _BATCH, 9)
