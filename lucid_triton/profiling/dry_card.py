"""Makes the dry card lay out attention and convolutions as a real GPU does."""

from collections.abc import Sequence
from typing import Any

import torch

from ..base.card import is_dry
from ..compat import modes
from . import convolutions
from .forms import tensors_of

_MOST_COMPUTED = 64 << 10  # bytes of a tensor of floats, as in the card's native/kept.h


def is_in_use() -> bool:
    return is_dry() and torch.cuda.is_available()


def use_fused_attention() -> None:
    """The card turns it off, since it cannot compute it. But plain attention makes copies that a GPU would not."""
    torch.cuda.init()
    torch.backends.cuda.enable_flash_sdp(True)
    torch.backends.cuda.enable_mem_efficient_sdp(True)


def keep_cudnn_off() -> None:
    """The card has none, and many scripts turn it on."""
    if torch.backends.cudnn.enabled:
        torch.backends.cudnn.enabled = False


def stands_in_for(operator: Any, args: Sequence[Any]) -> bool:
    return operator in (convolutions.FORWARD, convolutions.BACKWARD) and args[0].is_cuda


def convolved(operator: Any, args: Sequence[Any]) -> Any:
    """Only a small convolution runs on the card. Without cuDNN, a large one would take gigabytes for its windows."""
    with modes.without_modes():
        results = convolutions.zeros(operator, args)
        tensors = [*convolutions.operands(operator, args), *tensors_of(results)]
        if all(tensor.nbytes <= _MOST_COMPUTED for tensor in tensors):
            for result, computed in zip(tensors_of(results), tensors_of(operator(*args)), strict=False):
                result.copy_(computed)
        return results
