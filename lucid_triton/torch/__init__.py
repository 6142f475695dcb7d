"""The ops with PyTorch's signatures and results, and `accelerate`, which sends a model's own calls to them."""

from .functions import pad, repeat, repeat_interleave, tile, tril, triu
from .patching import accelerate

__all__ = ["accelerate", "pad", "repeat", "repeat_interleave", "tile", "tril", "triu"]
