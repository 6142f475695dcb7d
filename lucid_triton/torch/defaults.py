"""From which size on `accelerate` takes a GPU's calls, if it is given no `min_bytes`."""

from collections.abc import Sequence
from typing import Any

import torch

from ..engine.tasks import MOST_IN_ARGUMENTS

# An H100 copies this much in 0.7 µs, which is about its shortest kernel, and torch's slow kernels take 1 µs more. A
# smaller call would save less than the few tenths of a microsecond that a warm launch can add on the host.
GPU_MIN_BYTES = 1 << 20
# A copy of this size takes an H100 11 µs, which is about what a call through Python costs the host. By default a
# smaller call is taken only if its launch needs no table from the host, and only after torch has run it `WAITS` times.
AT_ONCE_BYTES = 16 << 20
WAITS = 16


def default_min_bytes(kind: str, args: Sequence[Any] = ()) -> int:
    """On a GPU, for a call with these arguments."""
    # A sum's last bits may differ from torch's, so how often the call was made must not decide who runs it.
    sums = kind in ("pad gradient", "upsampling gradient", "sum of windows")
    has_counts = kind == "repeat" and any(isinstance(argument, torch.Tensor) for argument in args[1:])
    has_table = kind == "join" and bool(args) and len(args[0]) > MOST_IN_ARGUMENTS
    return AT_ONCE_BYTES if sums or has_counts or has_table else GPU_MIN_BYTES
