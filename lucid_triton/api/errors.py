"""What the errors of every op have in common."""

from collections.abc import Sequence

import torch


def explained(error: Exception, op: str, shape: Sequence[int], which: str = "input") -> Exception:
    """The error with the op's name and the input's shape. One from inside a fused function has a shape already."""
    kind = TypeError if isinstance(error, TypeError) else ValueError
    context = "" if "input shape (" in str(error) else f" ({which} shape {tuple(shape)})"
    return kind(f"{op}: {error}{context}").with_traceback(error.__traceback__)


def require_dense(tensor: torch.Tensor, prefix: str = "") -> None:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise TypeError(f"{prefix}the input must be a dense tensor, not a sparse, nested or quantized one")
