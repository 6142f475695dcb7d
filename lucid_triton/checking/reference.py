"""A workload's random input with the oracle's answers, worked out once for any number of checks."""

import math
from collections.abc import Callable
from typing import Any

import torch

from ..base import host
from ..base.caches import cached
from ..workloads import TensorSpec, Workload, leaves, random_like
from ..workloads.tensors import duplicate, random_whole
from .compare import Mismatch, compare, poisoned

Call = Callable[[Any], torch.Tensor]


def fits(workload: Workload, device: torch.device) -> bool:
    """Whether a `Reference` has room: several copies of input and output on the device, wider ones on the host."""
    itemsize = max(spec.torch_dtype.itemsize for spec in workload.written_inputs + workload.results)
    # The oracle makes every step's result, and the positions along each axis even of an empty one.
    given = sum(spec.count * max(spec.storage_size, _cells(spec)) for spec in workload.written_inputs)
    elements = given + max(map(_cells, workload.results))
    if device.type == "cuda" and 4 * elements * itemsize > torch.cuda.get_device_properties(device).total_memory:
        return False
    return 5 * elements * max(itemsize, 4) <= host.memory_bytes()


def _cells(spec: TensorSpec) -> int:
    return math.prod(max(size, 1) for size in spec.shape)


class Reference:
    """Checks the library's call of a workload, or any other function that should give the same answers."""

    def __init__(self, workload: Workload, device: torch.device | str = "cpu", seed: int = 0) -> None:
        self.workload, self.device, self.seed = workload, device, seed
        self.input = workload.random(device, seed)

    @cached
    def output(self) -> torch.Tensor:
        return self.workload.expected(self.input).to(self.device)

    @cached
    def upstream(self) -> torch.Tensor:
        if self.workload.upstream is None:
            return random_like(self.output.contiguous(), self.seed + 1)
        return random_whole(self.workload.empty_upstream(self.output), self.seed + 1)

    def upstream_for(self, result: torch.Tensor) -> torch.Tensor:
        """`upstream`, laid out as the workload says, or else like this result."""
        return torch.empty_like(result).copy_(self.upstream) if self.workload.upstream is None else self.upstream

    @cached
    def gradients(self) -> list[torch.Tensor]:
        return [gradient.to(self.device) for gradient in self.workload.expected_gradients(self.upstream)]

    def check_values(self, call: Call | None = None) -> Mismatch | None:
        x = duplicate(self.input) if self.workload.out == "input" else self.input  # the oracle needs the original
        with poisoned():
            result = (call or self.workload.call())(x)
        return compare(result, self.output, any_nan=self.workload.converts)

    def check_gradients(self, call: Call | None = None, upstream: torch.Tensor | None = None) -> Mismatch | None:
        """For a differentiable workload. Unless one is given, the upstream gradient is laid out like the result."""
        expected = self.gradients if upstream is None else self.workload.expected_gradients(upstream)
        inputs = [tensor.detach().requires_grad_() for tensor in leaves(self.input)]
        with poisoned(), torch.enable_grad():
            result = (call or self.workload.call())(inputs if isinstance(self.input, list) else inputs[0])
            if result.shape != self.output.shape:
                return compare(result, self.output)
            upstream = self.upstream_for(result) if upstream is None else upstream
            found = torch.autograd.grad(result, inputs, upstream)
        for i, gradient in enumerate(found):
            if mismatch := compare(
                gradient, expected[i], f"gradients of tensor {i}" if len(found) > 1 else "gradients"
            ):
                return mismatch
        return None

    def check(self, call: Call | None = None) -> Mismatch | None:
        """Values, then gradients where the dtype has them."""
        return self.check_values(call) or (self.check_gradients(call) if self.workload.differentiable else None)
