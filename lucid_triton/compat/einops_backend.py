"""Lets einops work on the stand-ins of `fuse`. Checked on einops 0.8.2, and on torch 2.11 and 2.14."""

from typing import Any

import torch

STAND_INS: list[type] = []


def register() -> bool:
    """Gives `STAND_INS` a backend, once. It imports einops, so it waits until a function is traced."""
    from einops import _backends

    if STAND_INS[-1] in _backends._type2backend:
        return True

    class Backend(_backends.TorchBackend):
        """torch's, since the stand-ins take torch's functions."""

        framework_name = "lucid_triton's stand-ins"  # no module has this name, so einops never makes one itself

        def __init__(self) -> None:
            self.torch = torch

        def add_axes(self, x: Any, n_axes: int, pos2len: dict[int, int]) -> Any:
            for position in pos2len:
                x = torch.unsqueeze(x, position)
            return torch.broadcast_to(x, [pos2len.get(axis, -1) for axis in range(n_axes)])

    _backends._type2backend.update(dict.fromkeys(STAND_INS, Backend()))
    return True


# torch's compiler then runs it as it is, and does not trace it.
register._dynamo_marked_constant = True  # type: ignore[attr-defined]
