"""How to tell the emulated card, which `lucid-triton emulate` provides, from a real GPU."""

import torch

NAME = "Emulated H100 card"


def is_emulated(device: torch.device) -> bool:
    """Whether this is a CUDA device whose clock means nothing."""
    return device.type == "cuda" and torch.cuda.get_device_name(device) == NAME
