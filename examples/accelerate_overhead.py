"""Times, on the CPU, what each way of taking over torch's calls costs a model, and the host's share of our own calls.

    CUDA_VISIBLE_DEVICES= python examples/accelerate_overhead.py

The tensors are tiny and the emulated GPU returns from each launch at once, so every figure is host time.
"""

import contextlib
import itertools
import os
import time
import timeit
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import lucid_triton as lucid
import lucid_triton.torch as lt
from lucid_triton import emulator

ROUNDS = 200
SECONDS = 0.002  # for one sample: short, so that many miss every interruption

Call = Callable[[], object]
Mechanism = Callable[[], contextlib.AbstractContextManager[Any]]


class FunctionMode(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (lt.triu if function is torch.Tensor.triu else function)(*args, **(kwargs or {}))


class DispatchMode(TorchDispatchMode):
    triu = torch.ops.aten.triu.default

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (lt.triu if op is self.triu else op)(*args, **(kwargs or {}))


@contextlib.contextmanager
def overridden_kernel() -> Iterator[None]:
    with torch.library._scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings(action="ignore"):  # torch warns that a kernel is replaced
            library.impl("triu", lt.triu, "CPU")
        yield


@contextlib.contextmanager
def accelerated_cpu_path() -> Iterator[None]:
    with mock.patch.dict(os.environ, LUCID_TRITON_BACKEND="auto"), lt.accelerate():
        yield


MECHANISMS: dict[str, Mechanism] = {
    "None": contextlib.nullcontext,
    "Swapped attributes (`accelerate`)": lt.accelerate,
    "Overridden dispatcher kernel": overridden_kernel,
    "`TorchFunctionMode`": FunctionMode,
    "`TorchDispatchMode`": DispatchMode,
}


def microseconds(cases: list[tuple[Mechanism, Call]]) -> list[float]:
    """Each case's least time for a call, by this thread's clock, over rounds that take the cases in turn."""
    least, counts = [float("inf")] * len(cases), [1] * len(cases)
    for _ in range(ROUNDS):
        for i, (mechanism, call) in enumerate(cases):
            with mechanism():
                call()
                seconds = timeit.timeit(call, number=counts[i], timer=time.thread_time) / counts[i]
            least[i] = min(least[i], seconds)
            counts[i] = max(1, round(SECONDS / least[i]))
    return [seconds * 1e6 for seconds in least]


def print_table(title: str, columns: list[str], rows: dict[str, list[tuple[Mechanism, Call]]]) -> None:
    times = iter(microseconds([case for cases in rows.values() for case in cases]))
    print(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name in rows:
        print(f"| {name} | {' | '.join(f'{next(times):.2f}' for _ in columns)} |")


def main() -> None:
    os.environ["LUCID_TRITON_BACKEND"] = "triton"
    torch.set_num_threads(1)
    x, layer = torch.ones(8, 16), torch.nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0)
    calls: dict[str, Call] = {
        "`x.shape`": lambda: x.shape,
        "`x + x`": lambda: x + x,
        "Transformer layer": lambda: layer(x),
        "`x.triu()`": lambda: x.triu(),
    }
    plain, operator = contextlib.nullcontext, torch.ops.lucid_triton.move.default
    widths, encoded = itertools.count(2), ("v1 2; resample 1 fill 0", [8, 16, 19, -1, 1])
    ways: dict[str, tuple[Mechanism, Call]] = {
        "`lucid_triton.pad`": (plain, lambda: lucid.pad(x, (1, 2), axes=1)),
        "`lucid_triton.torch.pad`": (plain, lambda: lt.pad(x, (1, 2))),
        "`F.pad` under `accelerate`": (lt.accelerate, lambda: F.pad(x, (1, 2))),
        "The same, with a width not seen before": (lt.accelerate, lambda: F.pad(x, (1, 16 * next(widths) + 2))),
        "The operator, as a compiled graph calls it": (plain, lambda: operator(x, *encoded)),
        "`F.pad` under `accelerate` on the CPU path, with its copy": (accelerated_cpu_path, lambda: F.pad(x, (1, 2))),
        "torch's `F.pad` on the CPU, with its copy": (plain, lambda: F.pad(x, (1, 2))),
    }
    print(f"torch {torch.__version__}; microseconds, timed on the CPU")
    with emulator.install().idle():
        rows = {name: [(mechanism, call) for call in calls.values()] for name, mechanism in MECHANISMS.items()}
        print_table("Mechanism", list(calls), rows)
        print_table("Call", ["Host time"], {name: [case] for name, case in ways.items()})


if __name__ == "__main__":
    main()
