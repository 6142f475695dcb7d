"""How to tell the emulated card, which `lucid-triton emulate` provides, from a real GPU."""

import os

import torch

NAME = "Emulated H100 card"


def is_emulated(device: torch.device) -> bool:
    """Whether this is a CUDA device whose clock means nothing."""
    return device.type == "cuda" and torch.cuda.get_device_name(device) == NAME


def is_dry() -> bool:
    """Whether this process was started on a card that computes nothing large."""
    return os.environ.get("LUCID_TRITON_CARD_DRY") == "1"
