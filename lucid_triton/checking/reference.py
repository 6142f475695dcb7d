"""A workload's random input with the oracle's answers, worked out once for any number of checks."""

import math
from collections.abc import Callable
from typing import Any

import torch

from ..base import host
from ..base.caches import cached
from ..workloads import TensorSpec, Workload, leaves
from ..workloads.tensors import Output, duplicate, for_each, random_whole
from .compare import Mismatch, compare, poisoned

Call = Callable[[Any], Output]


def fits(workload: Workload, device: torch.device) -> bool:
    """Whether a `Reference` has room: several copies of input and output on the device, wider ones on the host."""
    itemsize = max(spec.torch_dtype.itemsize for spec in workload.written_inputs + workload.results)
    # The oracle makes every step's result, and the positions along each axis even of an empty one.
    given = sum(spec.count * max(spec.storage_size, _cells(spec)) for spec in workload.written_inputs)
    elements = given + max(sum(map(_cells, workload.outputs)), *map(_cells, workload.results))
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
    def output(self) -> Output:
        return for_each(lambda y: y.to(self.device), self.workload.expected(self.input))

    @cached
    def upstream(self) -> Output:
        empty = self.workload.empty_upstream(for_each(torch.Tensor.contiguous, self.output))
        return for_each(random_whole, empty, [self.seed + 1 + n for n in range(len(leaves(empty)))])

    def upstream_for(self, result: Output) -> Output:
        """`upstream`, laid out as the workload says, or else like this result."""
        if self.workload.upstream is not None:
            return self.upstream
        return for_each(lambda y, values: torch.empty_like(y).copy_(values), result, self.upstream)

    @cached
    def gradients(self) -> list[torch.Tensor]:
        return [gradient.to(self.device) for gradient in self.workload.expected_gradients(self.upstream)]

    def check_values(self, call: Call | None = None) -> Mismatch | None:
        x = duplicate(self.input) if self.workload.out == "input" else self.input  # the oracle needs the original
        with poisoned():
            result = (call or self.workload.call())(x)
        return compare(result, self.output, any_nan=self.workload.converts)

    def check_gradients(self, call: Call | None = None, upstream: Output = None) -> Mismatch | None:
        """For a differentiable workload. Unless one is given, the upstream gradient is laid out like the result."""
        expected = self.gradients if upstream is None else self.workload.expected_gradients(upstream)
        inputs = [tensor.detach().requires_grad_() for tensor in leaves(self.input)]
        with poisoned(), torch.enable_grad():
            result = (call or self.workload.call())(inputs if isinstance(self.input, list) else inputs[0])
            if [y.shape for y in leaves(result)] != [y.shape for y in leaves(self.output)]:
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
