"""The emulated card: a stand-in for the CUDA runtime and driver, on which torch's CUDA build finds an H100.

`native/` has the stand-in, which a process preloads. torch runs its own host code on it, CPU kernels supply the values
of torch's operators, and Triton's kernels run on the PTX emulator. Its clock means nothing.
"""

from .environment import MOST_GPUS, environment

__all__ = ["MOST_GPUS", "environment"]
