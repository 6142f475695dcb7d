"""Ways to run dissolved maps that spare Inductor's code generation."""

from unittest import mock

import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch._dynamo.backends.common import aot_autograd
from torch.utils._python_dispatch import TorchDispatchMode

from lucid_triton.api import overrides
from lucid_triton.engine.compiling.choice import can_dissolve
from lucid_triton.engine.compiling.dissolving import dissolved
from lucid_triton.engine.compiling.graphs import decoded, visit

OPERATORS = (torch.ops.lucid_triton.map.default, torch.ops.lucid_triton.map_uncaptured.default)


class Dissolving(TorchDispatchMode):
    """Runs each call of the operator in torch's own ops, if it can."""

    count = 0

    def __enter__(self):
        """`fuse` would run a function as it is written under a mode that changes calls."""
        self.patch = mock.patch.object(overrides, "_only_lists", return_value=True)
        self.patch.start()
        return super().__enter__()

    def __exit__(self, *error):
        self.patch.stop()
        return super().__exit__(*error)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator not in OPERATORS or not can_dissolve(linear_map := decoded(*args), args[0][0].device):
            return operator(*args, **(kwargs or {}))
        self.count += 1
        return [result.clone(memory_format=torch.contiguous_format) for result in dissolved(linear_map, args[0])]


class Backend:
    """Edits each graph as under Inductor, and runs it eagerly. It keeps the edited graphs."""

    def __init__(self):
        self.graphs = []

    def __call__(self, module, inputs):
        return aot_autograd(
            fw_compiler=lambda part, _: make_boxed_func(part),
            inference_compiler=lambda whole, _: make_boxed_func(self.edited(whole)),
            partition_fn=lambda joint, *others, **options: min_cut_rematerialization_partition(
                self.edited(joint), *others, **options
            ),
        )(module, inputs)

    def edited(self, module):
        for node in reversed([node for node in module.graph.nodes if node.target in OPERATORS]):
            visit(node)
        module.graph.eliminate_dead_code()
        module.recompile()
        self.graphs.append(module.graph)
        return module

    @property
    def targets(self):
        return [node.target for graph in self.graphs for node in graph.nodes if node.op == "call_function"]

    @property
    def kept(self):
        """How many calls of the operator are left."""
        return sum(target in OPERATORS for target in self.targets)


def compiled(function, dynamic=False):
    backend = Backend()
    return torch.compile(function, backend=backend, fullgraph=True, dynamic=dynamic), backend
