"""What `fuse` knows of each tensor that a function takes or makes, whatever the sizes."""

from typing import NamedTuple

import torch

from ..base.chains import Link


class Value(NamedTuple):
    """It is the result of `link`, or else the input numbered `source`."""

    dtype: torch.dtype
    device: torch.device
    rank: int
    requires_grad: bool
    source: int = -1
    link: Link | None = None
    grad_enabled: bool = True  # when the link was made
    detaches: bool = False
    stages: int = 0  # since the last input or join


def has_gradient(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex
