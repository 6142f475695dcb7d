"""Which of the operators that move data torch's autocast runs in float32. Checked on torch 2.11 and 2.14."""

import torch

_KINDS = ("reflection_pad", "replication_pad", "upsample_nearest", "_upsample_nearest_exact")
_WIDENED = {
    (f"{kind}{rank}d", device.lower())
    for device in ("CPU", "CUDA")
    for kind in _KINDS
    for rank in (1, 2, 3)
    if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{kind}{rank}d", f"Autocast{device}")
}


def widens(operator: str, device_type: str) -> bool:
    return (operator, device_type) in _WIDENED
