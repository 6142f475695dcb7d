"""Times, on the CPU, what `accelerate` costs beside plain torch. Exits 1 if it misses a target.

    CUDA_VISIBLE_DEVICES= python benchmarks/accelerate_costs.py [passed] [decode] [taken] [warm]

Plain torch runs in a forked process that never opens a block, and the two take turns. Each figure is the least of many
samples, by the thread's clock. `min_bytes=GPU_MIN_BYTES` puts on CPU tensors all that stands in a GPU's way.
The part `warm` starts itself again on the dry card, where torch's host code is real and no kernel runs.
"""

import contextlib
import functools
import math
import multiprocessing
import os
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from unittest import mock

import torch
import torch.nn.functional as F

from lucid_triton import emulator
from lucid_triton.emulator import card
from lucid_triton.runtime.compiler import loaded_kernels
from lucid_triton.torch import accelerate
from lucid_triton.torch.defaults import GPU_MIN_BYTES, WAITS

MOST_ADDS, MOST_DECODE_RATIO, MOST_WARM_RATIO = 4, 1.05, 1.25
LEAST_SHOWN = 0.15  # of an `x + x`: the noise between two processes

x, y, images = torch.ones(8, 16), torch.ones(16, 8), torch.ones(1, 4, 4, 4)
UNTOUCHED = {
    "x + x": lambda: x + x,
    "x.view(-1)": lambda: x.view(-1),
    "x.T": lambda: x.T,
    "x @ y": lambda: x @ y,
}
PASSED_ON = {
    "x * 2": lambda: x * 2,  # it converts the 2 by a copy
    "x.clone()": lambda: x.clone(),
    "x.half()": lambda: x.half(),
    "x.T.contiguous()": lambda: x.T.contiguous(),
    "torch.cat([x, y.T])": lambda: torch.cat([x, y.T]),
    "torch.stack([x, x])": lambda: torch.stack([x, x]),
    "x.roll(1, 1)": lambda: x.roll(1, 1),
    "x.flip(0)": lambda: x.flip(0),
    "F.pixel_shuffle(images, 2)": lambda: F.pixel_shuffle(images, 2),
    "F.pad(x, (1, 2))": lambda: F.pad(x, (1, 2)),
    "F.pad(x, (1, 2), 'reflect')": lambda: F.pad(x, (1, 2), "reflect"),
    "F.pad(x, (1, 2), 'circular')": lambda: F.pad(x, (1, 2), "circular"),
    "x.repeat(2, 1)": lambda: x.repeat(2, 1),
    "x.tile(2)": lambda: x.tile(2),
    "x.repeat_interleave(2, 0)": lambda: x.repeat_interleave(2, 0),
    "x.triu()": lambda: x.triu(),
}
CALLS = UNTOUCHED | PASSED_ON


def tiny(name: str) -> Callable[[], object]:
    return CALLS[name]


@functools.cache
def decoding() -> Callable[[], object]:
    import transformers

    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2}
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_hidden_layers=4, vocab_size=100))
    model.to(torch.bfloat16).eval()
    prompt, options = torch.randint(3, 100, (2, 8)), {"max_new_tokens": 4, "min_new_tokens": 4, "pad_token_id": 0}
    return lambda: model.generate(prompt, attention_mask=torch.ones_like(prompt), do_sample=False, **options)


@functools.cache
def on_the_card() -> dict[str, Callable[[], object]]:
    """Each moves about 4 MiB."""
    x = torch.empty(8, 256, 1024, dtype=torch.bfloat16, device="cuda")
    transposed, halves = x.mT, x.chunk(2, 2)
    return {
        "copy_": lambda: transposed.contiguous(),
        "roll": lambda: x.roll(3, 2),
        "flip": lambda: x.flip(2),
        "pad": lambda: F.pad(x, (1, 2)),
        "cat": lambda: torch.cat(halves, 1),
    }


def warm_call(name: str) -> Callable[[], object]:
    return on_the_card()[name]


def sample(number: int, make: Callable[..., Callable[[], object]], *arguments: object) -> float:
    """Microseconds for one call. Tiny calls are timed in short bursts, so that some miss every interruption."""
    bursts = timeit.repeat(make(*arguments), number=number, repeat=10 if number > 1 else 1, timer=time.thread_time)
    return min(bursts) / number * 1e6


class Bench:
    def __init__(self) -> None:
        self.plain, self.missed = multiprocessing.get_context("fork").Pool(1), []

    def compare(
        self, cases: list[tuple], rounds: int, min_bytes: int | None = GPU_MIN_BYTES
    ) -> list[tuple[float, float]]:
        """For each case: torch's time, and ours."""
        theirs, ours = [math.inf] * len(cases), [math.inf] * len(cases)
        with accelerate(min_bytes=min_bytes) as self.calls:
            for _ in range(rounds):
                for i, case in enumerate(cases):
                    theirs[i] = min(theirs[i], self.plain.apply(sample, case))
                    ours[i] = min(ours[i], sample(*case))
        return list(zip(theirs, ours, strict=True))

    def row(self, met: bool, *cells: object) -> None:
        print("|", " | ".join(map(str, cells)), "|" if met else "| MISSED")
        self.missed += [] if met else [cells[0]]

    def passed(self) -> None:
        print("\n| Small call | torch, µs | Under `accelerate`, µs | Added, in `x + x` |\n|---|---|---|---|")
        times = self.compare([(10, tiny, name) for name in CALLS], 100)
        for name, (theirs, ours) in zip(CALLS, times, strict=True):
            added = (ours - theirs) / times[0][0]
            met = added <= (LEAST_SHOWN if name in UNTOUCHED else MOST_ADDS)
            self.row(met, f"`{name}`", f"{theirs:.1f}", f"{ours:.1f}", f"{added:.1f}")

    def decode(self) -> None:
        print("\n| A small Llama generates 4 tokens | torch, ms | Under `accelerate`, ms | Ratio |\n|---|---|---|---|")
        ((theirs, ours),) = self.compare([(1, decoding)], 100)
        cells = f"{theirs / 1e3:.1f}", f"{ours / 1e3:.1f}", f"{ours / theirs:.3f}"
        self.row(ours / theirs <= MOST_DECODE_RATIO, "With a GPU's `min_bytes`", *cells)

    def taken(self) -> None:
        """On the emulator, whose launches return at once. Its tensors are the CPU's, so Python does the work."""
        print("\n| Call taken in Python | The host's share, µs |\n|---|---|")
        with mock.patch.dict(os.environ, LUCID_TRITON_BACKEND="triton"), emulator.install().idle():
            with accelerate(min_bytes=GPU_MIN_BYTES):
                for call in CALLS.values():
                    call()
            self.row(loaded_kernels() == 0, "Kernels compiled for all the small calls", loaded_kernels())
            with accelerate(min_bytes=0):
                for name in "x.T.contiguous()", "torch.cat([x, y.T])", "x.roll(1, 1)", "F.pad(x, (1, 2))":
                    self.row(True, f"`{name}`", f"{min(sample(10, tiny, name) for _ in range(60)):.1f}")

    def warm(self) -> None:
        if "LUCID_TRITON_CARD_DRY" not in os.environ:
            sys.stdout.flush()
            failed = subprocess.run([sys.executable, __file__, "warm"], env=card.environment(dry=True)).returncode
            self.missed += ["warm"] if failed else []
            return
        print("\n| Warm taken call | torch, µs | Under `accelerate`, µs | Ratio |\n|---|---|---|---|")
        rounds, names = 100, list(on_the_card())
        times = self.compare([(20, warm_call, name) for name in names], rounds, min_bytes=None)
        for name, (theirs, ours) in zip(names, times, strict=True):
            met = ours / theirs <= MOST_WARM_RATIO and self.calls.moves[name] == rounds * 10 * 20 - WAITS
            self.row(met, f"`{name}`", f"{theirs:.2f}", f"{ours:.2f}", f"{ours / theirs:.2f}")


def main(parts: list[str]) -> int:
    torch.set_num_threads(1)
    print(f"torch {torch.__version__}; timed on the CPU")
    bench = Bench()
    with contextlib.closing(bench.plain):
        for part in parts or ("passed", "decode", "taken", "warm"):
            getattr(bench, part)()
    return int(bool(bench.missed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
