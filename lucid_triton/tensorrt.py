"""TensorRT's padding and slice layers, as functions with gradients."""

from .api.functions import padding_nd, slice

__all__ = ["padding_nd", "slice"]
