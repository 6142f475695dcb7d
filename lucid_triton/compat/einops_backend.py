"""Lets einops work on the stand-ins of `fuse`. Checked on einops 0.8.0 and 0.8.2."""

from typing import Any

import torch
from einops import _backends


class _Backend(_backends.TorchBackend):
    """torch's, since the stand-ins take torch's functions. einops finds it only by the types that are registered."""

    framework_name = "lucid_triton's stand-ins"

    def __init__(self) -> None:
        self.torch = torch

    def add_axes(self, x: Any, n_axes: int, pos2len: dict[int, int]) -> Any:
        for position in pos2len:
            x = torch.unsqueeze(x, position)
        return torch.broadcast_to(x, [pos2len.get(axis, -1) for axis in range(n_axes)])


def register(*kinds: type) -> None:
    _backends._type2backend.update(dict.fromkeys(kinds, _Backend()))
