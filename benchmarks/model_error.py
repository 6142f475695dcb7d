"""The latency model against timings of torch's kernels that others have published.

    lucid-triton emulate --dry -- python benchmarks/model_error.py

A timing counts only on a torch that launches the kernel which was timed, so run it on the oldest and on the newest.
It prints each timing with its source and the model's error, and exits 1 if a large call on Hopper misses the goal.
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn.functional import pad

from lucid_triton.base.gpus import A100, B200, H100, H200, Gpu
from lucid_triton.emulator.card.torch_kernels import model_call

GOAL, LARGE_BYTES = 0.25, 16e6
HALF, BFLOAT, SINGLE, DOUBLE, BYTE = torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.uint8

GH200 = H100.scaled("GH200", 132, 1.98, 3600)  # its copy is assumed
H20 = H100.scaled("H20", 78, 1.98, 3570)  # with the copy of an H20-3e
A100_PCIE = A100.scaled("A100 PCIe", 108, 1.41, 1556)  # with the copy that was timed beside the permutes

# torch replaced its strided copy, its transpose and its widening cast between these two releases.
OLD, NEW, EITHER = "2.11", "2.16", "both"
APPLIES = {OLD: torch.__version__ < "2.15", NEW: torch.__version__ >= "2.16", EITHER: True}


class Published(NamedTuple):
    call: str
    source: Callable[[], torch.Tensor]
    function: Callable[[torch.Tensor], torch.Tensor]
    gpu: Gpu
    microseconds: float
    reference: str
    version: str  # of a torch that has the kernel which was timed
    fitted: bool = False


def empty(dtype, *shape):
    return torch.empty(shape, dtype=dtype, device="cuda")


def transpose(dtype, rows, columns, gpu, rate, version, fitted=False):
    """From a rate in GB/s. The pull request gives sizes in bytes, so the shapes are assumed."""
    name, microseconds = f"Transpose of {rows}x{columns}", 2 * rows * columns * dtype.itemsize / rate / 1e3
    source, reference = (lambda: empty(dtype, rows, columns).t()), "pytorch/pytorch#194310"
    return Published(name, source, torch.Tensor.contiguous, gpu, microseconds, reference, version, fitted)


def permute(name, shape, order, microseconds):
    """That benchmark's shapes and orders are column-major."""

    def source():
        return empty(DOUBLE, *shape[::-1]).permute([len(shape) - 1 - axis for axis in order[::-1]])

    reference = "tensor4all/tenferro-benchmark"
    return Published(name, source, torch.Tensor.contiguous, A100_PCIE, microseconds, reference, OLD)


def padding(mode, dtype, shape, widths, microseconds, number):
    """The widths are assumed."""
    name, reference = f"{mode.title()} pad of {'x'.join(map(str, shape))}", f"flagos-ai/FlagGems#{number}"
    source, function = (lambda: empty(dtype, *shape)), (lambda x: pad(x, widths, mode))
    return Published(name, source, function, H20, microseconds, reference, EITHER)


def widening(microseconds, version):
    """Which A100 it was is not said."""
    name, source = "Cast of 2^26 to float32", lambda: empty(BFLOAT, 1 << 26)
    return Published(name, source, torch.Tensor.float, A100, microseconds, "pytorch/pytorch#195542", version)


TIMINGS = [
    Published(  # prelu was timed, at 1,180 GB/s; an addition takes the same kernel template
        "Broadcast over 1024x10240",
        lambda: empty(HALF, 1024, 10240),
        lambda x: x + x[0],
        H200,
        4 * 1024 * 10240 / 1180e3,
        "tile-ai/TileOPs#500",
        EITHER,
    ),
    Published(  # the difference of a time with this copy and one without
        "Permute of queries and keys",
        lambda: empty(BFLOAT, 49152, 3, 16, 80)[:, :2].transpose(0, 1),
        torch.Tensor.contiguous,
        H20,
        780.4 - 280.3,
        "vllm-project/vllm#51537",
        OLD,
    ),
    padding("constant", SINGLE, (1024, 1024, 1024), [2] * 6, 6019, 5794),
    padding("constant", SINGLE, (4096, 4096), [2] * 4, 96.8, 5794),
    padding("replicate", HALF, (16, 32, 56, 56), [1] * 4, 20.1 - 5.5, 5172),  # less that table's time for a tiny call
    padding("replicate", HALF, (64, 128, 14, 14), [1] * 4, 30.2 - 5.5, 5172),
    transpose(HALF, 8192, 8192, GH200, 692, OLD, fitted=True),
    transpose(SINGLE, 8192, 8192, GH200, 1183, OLD, fitted=True),
    Published(  # float8 was timed, on a GPU that is not named
        "Transpose of 32768x8192",
        lambda: empty(BYTE, 32768, 8192).t(),
        torch.Tensor.contiguous,
        H100,
        1980,
        "pytorch/pytorch#113560",
        OLD,
    ),
    transpose(SINGLE, 8192, 8192, B200, 6050, NEW),  # on a GB200; the middle of each published range
    transpose(HALF, 16384, 8192, B200, 5638, NEW),
    transpose(BYTE, 16384, 16384, B200, 4914, NEW),
    widening(362.46, OLD),
    widening(322.09, NEW),
    permute("Transpose of 2048x2048", [2048] * 2, [1, 0], 73),
    permute("Permute of 256^3 by (1, 0, 2)", [256] * 3, [1, 0, 2], 232),
    permute("Permute of 256^3 by (2, 0, 1)", [256] * 3, [2, 0, 1], 805),
    permute("Permute of 6 axes", [32] * 4 + [16] * 2, [5, 0, 4, 1, 3, 2], 2968),
    permute("Cycle of 15 axes of 3", [3] * 15, [*range(1, 15), 0], 285),
    permute("Reversal of 15 axes of 3", [3] * 15, range(15)[::-1], 1002),
    permute("Reversal of 23 axes of 2", [2] * 23, range(23)[::-1], 573),
]


def meets_goal(timing: Published) -> bool:
    """Prints its row. A call that the goal is not about meets it."""
    x = timing.source()
    floor = x.nbytes + timing.function(x).nbytes
    modelled = 1e6 * model_call(lambda: timing.function(x), floor, timing.gpu).seconds
    error = modelled / timing.microseconds - 1
    cells = [timing.gpu.name, f"{timing.call}, {str(x.dtype).removeprefix('torch.')}", timing.reference, timing.version]
    cells += [f"{timing.microseconds:,.0f}", f"{modelled:,.0f}", f"{error:+.0%}", "yes" if timing.fitted else "no"]
    print(f"| {' | '.join(cells)} |")
    return abs(error) <= GOAL or timing.gpu.architecture != 90 or floor < LARGE_BYTES


def main() -> int:
    timings = [each for each in TIMINGS if APPLIES[each.version]]
    print(f"torch {torch.__version__}; {len(TIMINGS) - len(timings)} timings need another version.\n")
    print("| GPU | Call | Source | torch | Published, µs | Modelled, µs | Error | Fitted |")
    print("|---|---|---|---|--:|--:|--:|---|")
    missed = [each.call for each in timings if not meets_goal(each)]
    print(f"\nLarge calls on Hopper that are off by over {GOAL:.0%}: {', '.join(missed) or 'none'}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
