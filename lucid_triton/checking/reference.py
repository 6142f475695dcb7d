"""A workload's random input with the oracle's answers, worked out once for any number of checks."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from ..workloads import Workload, leaves, random_like
from .compare import Mismatch, compare, poisoned

Call = Callable[[Any], torch.Tensor]


class Reference:
    """Checks the library's call of a workload, or any other function that should give the same answers."""

    def __init__(self, workload: Workload, device: torch.device | str = "cpu", seed: int = 0) -> None:
        self.workload, self.device, self.seed = workload, device, seed
        self.input = workload.random(device, seed)

    @functools.cached_property
    def output(self) -> torch.Tensor:
        return self.workload.expected(self.input).to(self.device)

    @functools.cached_property
    def upstream(self) -> torch.Tensor:
        return random_like(self.output.contiguous(), self.seed + 1)

    @functools.cached_property
    def gradients(self) -> list[torch.Tensor]:
        return [gradient.to(self.device) for gradient in self.workload.expected_gradients(self.upstream)]

    def check_values(self, call: Call | None = None) -> Mismatch | None:
        with poisoned():
            result = (call or self.workload.call())(self.input)
        return compare(result, self.output)

    def check_gradients(self, call: Call | None = None) -> Mismatch | None:
        """For a differentiable workload. The upstream gradient is laid out like the result, as in a model."""
        inputs = [tensor.detach().requires_grad_() for tensor in leaves(self.input)]
        with poisoned(), torch.enable_grad():
            result = (call or self.workload.call())(inputs if isinstance(self.input, list) else inputs[0])
            if result.shape != self.output.shape:
                return compare(result, self.output)
            found = torch.autograd.grad(result, inputs, torch.empty_like(result).copy_(self.upstream))
        for i, (gradient, expected) in enumerate(zip(found, self.gradients, strict=True)):
            if mismatch := compare(gradient, expected, f"gradients of tensor {i}" if len(found) > 1 else "gradients"):
                return mismatch
        return None

    def check(self, call: Call | None = None) -> Mismatch | None:
        """Values, then gradients where the dtype has them."""
        return self.check_values(call) or (self.check_gradients(call) if self.workload.differentiable else None)
