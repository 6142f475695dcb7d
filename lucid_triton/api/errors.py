"""What the errors of every op have in common."""

from typing import Any

import torch


def explained(error: Exception, op: str, tensor: Any, which: str = "input") -> Exception:
    """The error with the op's name and the input's shape. One from inside a fused function has a shape already."""
    kind = TypeError if isinstance(error, TypeError) else ValueError
    said = "input shape (" in str(error) or (isinstance(tensor, torch.Tensor) and tensor.is_nested)
    context = "" if said else f" ({which} shape {tuple(tensor.shape)})"
    return kind(f"{op}: {error}{context}").with_traceback(error.__traceback__)


def require_dense(tensor: torch.Tensor) -> None:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise TypeError("the input must be a dense tensor, not a sparse, nested or quantized one")
