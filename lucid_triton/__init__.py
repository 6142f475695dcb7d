"""Generated, autotuned Triton kernels for the ops that only move data."""

from . import tensorrt
from . import torch as torch  # not in __all__, where it would hide the real one
from .api.explaining import explain
from .api.functions import flip, pad, pad_to, repeat, roll, tile, transpose, tril, triu
from .api.fusion import fuse
from .api.tensor import Tensor, no_grad
from .engine import library as _library  # noqa: F401  (registers the operator that saved exports name)
from .ragged import pad_stack
from .tuning.first_use import autotune
from .tuning.recording import record

__version__ = "0.1.0"

__all__ = [
    "Tensor",
    "autotune",
    "explain",
    "flip",
    "fuse",
    "no_grad",
    "pad",
    "pad_stack",
    "pad_to",
    "record",
    "repeat",
    "roll",
    "tensorrt",
    "tile",
    "transpose",
    "tril",
    "triu",
]
