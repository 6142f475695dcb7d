"""Steps as calls of the library's public functions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..api.functions import FUNCTIONS
from ..api.fusion import fuse
from ..oracle import Step


def function(op: str) -> Callable[..., Any]:
    """The public function of this name."""
    return fuse if op == "fuse" else FUNCTIONS[op]


def one_by_one(steps: Sequence[Step]) -> Callable[[Any], torch.Tensor]:
    """A function that applies each step in turn."""
    calls = [functools.partial(function(op), **args) for op, args in steps]
    if len(calls) == 1:
        return calls[0]

    def chain(x: Any) -> torch.Tensor:
        for call in calls:
            x = call(x)
        return x

    return chain
