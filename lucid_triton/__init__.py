"""Generated, autotuned Triton kernels for the ops that only move data."""

from . import tensorrt
from . import torch as torch  # not in __all__, where it would hide the real one
from .api import functions as _functions
from .api.explaining import explain
from .api.functions import *  # noqa: F403
from .api.fusion import fuse
from .api.tensor import Tensor, arange, no_grad, ones, zeros
from .profiling.recording import record
from .tuning.first_use import autotune

__version__ = "0.2.0"

__all__ = ["Tensor", "arange", "autotune", "explain", "fuse", "no_grad", "ones", "record", "tensorrt", "zeros"]
__all__ += _functions.__all__
