"""How the installed torch narrows a float, found by trying it. Checked on torch 2.11 and 2.16.

torch 2.11 takes a float64 to a narrower float by way of float32, and so rounds twice, where 2.16 rounds once. A number
too large for float8_e4m3fn becomes NaN in 2.11, and the largest finite one in 2.16.

torch is asked on import, when nothing is capturing a graph or sending its casts to our kernels.
"""

import torch

_NARROW = (
    "float16",
    "bfloat16",
    "float8_e5m2",
    "float8_e4m3fn",
    "float8_e5m2fnuz",
    "float8_e4m3fnuz",
    "float8_e8m0fnu",
)


def _rounds_once(dtype: torch.dtype) -> bool:
    """A number just beside a tie becomes the tie in float32, and may then round the other way."""
    beside_ties = [1 + 2**-place + nudge for place in range(1, 12) for nudge in (-(2**-30), 2**-30)]
    doubles = torch.tensor(beside_ties, dtype=torch.float64, device="cpu")
    return doubles.to(dtype).tolist() != doubles.float().to(dtype).tolist()


def _overflow(dtype: torch.dtype) -> float:
    return torch.tensor([torch.inf], dtype=torch.float32, device="cpu").to(dtype).item()


with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
    # The dtypes to which the host rounds a float64 once. It converts a fill, whatever the tensor's device.
    ROUNDED_ONCE_ON_HOST = frozenset(name for name in _NARROW if _rounds_once(getattr(torch, name)))
    # The dtypes in which whatever overflows becomes the largest number, with that number.
    SATURATED_AT = {name: most for name in _NARROW if (most := _overflow(getattr(torch, name))) < torch.inf}

# The same on a GPU, where torch compiles the host's portable code. An Arm host has its own instruction for float16,
# which rounds once in every torch, so bfloat16 shows what the portable code does.
ROUNDED_ONCE = ROUNDED_ONCE_ON_HOST if "bfloat16" in ROUNDED_ONCE_ON_HOST else frozenset()
