"""The ops with PyTorch's signatures and results, and `accelerate`, which sends a model's own moves to our kernels."""

from .acceleration import accelerate, disable, enable
from .functions import flip, pad, repeat, repeat_interleave, roll, tile, tril, triu
from .joining import cat, stack

__all__ = [
    "accelerate",
    "cat",
    "disable",
    "enable",
    "flip",
    "pad",
    "repeat",
    "repeat_interleave",
    "roll",
    "stack",
    "tile",
    "tril",
    "triu",
]
