"""Steps as calls of the library's public functions."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..oracle import Step

TENSORRT = ("padding_nd", "slice")


def function(op: str) -> Callable[..., Any]:
    """The public function of this name. It is looked up late, because the public modules import this package."""
    return getattr(importlib.import_module("lucid_triton.tensorrt" if op in TENSORRT else "lucid_triton"), op)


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
