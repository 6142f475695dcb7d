"""The layouts of cuDNN's convolutions, which neither the dry card nor the meta device has."""

from collections.abc import Sequence
from typing import Any

import torch

from ..maps.layouts import is_channels_last

FORWARD, BACKWARD = torch.ops.aten.convolution.default, torch.ops.aten.convolution_backward.default


def operands(operator: Any, args: Sequence[Any]) -> Sequence[torch.Tensor]:
    """The upstream gradient if there is one, the input and the weight."""
    return args[: 2 if operator is FORWARD else 3]


def memory_format(operator: Any, args: Sequence[Any]) -> torch.memory_format:
    """torch copies every operand to this format, and the results have it too."""
    *_, x, weight = operands(operator, args)
    if x.dtype == torch.float64 or not any(is_channels_last(each.shape, each.stride()) for each in (x, weight)):
        return torch.contiguous_format
    return torch.channels_last if x.ndim == 4 else torch.channels_last_3d


def zeros(operator: Any, args: Sequence[Any]) -> Any:
    """The operator's results, laid out as by cuDNN and not computed."""
    device, wanted = args[0].device, memory_format(operator, args)

    def made(like: torch.Tensor | None) -> torch.Tensor | None:
        if like is None:
            return None
        layout = wanted if like.ndim > 1 else torch.contiguous_format
        return torch.empty_like(like, device=device, memory_format=layout).zero_()

    results = operator(*(torch.empty_like(each, device="meta") if torch.is_tensor(each) else each for each in args))
    return made(results) if operator is FORWARD else tuple(map(made, results))
