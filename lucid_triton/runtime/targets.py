"""The GPUs that kernels can be compiled for without one being present."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from triton.backends.compiler import GPUTarget

_NVIDIA = ("75", "80", "86", "89", "90", "100", "120")
_AMD_WAVE_SIZES = {"gfx90a": 64, "gfx942": 64, "gfx950": 64, "gfx1100": 32, "gfx1201": 32}
ARCHITECTURES = (*_NVIDIA, *_AMD_WAVE_SIZES)


def target_named(architecture: str) -> "GPUTarget":
    """Triton's target for a compute capability such as `90` or `sm_90`, or an AMD name such as `gfx942`."""
    from triton.backends.compiler import GPUTarget

    name = architecture.lower().removeprefix("sm_")
    if name not in ARCHITECTURES:
        raise ValueError(f"must be one of {', '.join(ARCHITECTURES)}, not {architecture}")
    return GPUTarget("cuda", int(name), 32) if name in _NVIDIA else GPUTarget("hip", name, _AMD_WAVE_SIZES[name])
