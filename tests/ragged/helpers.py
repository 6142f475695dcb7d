"""Both ops against the oracle: values from arbitrary bits, and gradients, all into poisoned memory."""

import contextlib
from typing import NamedTuple

import numpy as np
import torch

import lucid_triton as lucid
from lucid_triton import oracle
from lucid_triton.api.dispatch import call
from lucid_triton.base.dtypes import name_of
from lucid_triton.checking import compare, poisoned
from lucid_triton.codegen import Config, Kernel
from lucid_triton.engine.context import context
from lucid_triton.ops import repetition
from lucid_triton.workloads.tensors import random_like, randomize, to_numpy, to_torch, whole_storage


class Launched(NamedTuple):
    kernel: Kernel
    config: Config


@contextlib.contextmanager
def capture():
    """Collects the launches of the ragged ops."""
    launches = []

    def note(plan, sources):
        for each in plan.passes:
            if each.program and each.task.ragged:
                launches.extend(Launched(kernel, each.choice.config) for kernel in each.program.kernels)

    with context.observing(note):
        yield launches


def repeat_each(x, counts, axis=None, *, output_size=None, out=None):
    """Through a table, even for one count."""
    return call(repetition.repeat, x, (repetition.per_element(counts, output_size), axis), out)


def noise(shape, dtype=torch.float32, device="cpu", seed=0):
    """Any bits at all, NaN payloads included."""
    tensor = torch.empty(shape, dtype=dtype, device=device)
    if tensor.numel():
        randomize(tensor if dtype == torch.bool else whole_storage(tensor).view(torch.uint8), seed)
    return tensor


def assert_same(result, expected):
    assert compare(result, expected) is None


def _widened(upstream):
    return to_numpy(upstream.float() if upstream.element_size() < 4 else upstream)


def _differentiable(x):
    return x.is_floating_point() or x.is_complex()


def check_repeat(x, counts, axis=None, upstream=random_like, **options):
    """Returns the launches."""
    steps = [oracle.Link("repeat", {"repeats": torch.as_tensor(counts).tolist(), "axis": axis})]
    x = x.detach().requires_grad_(_differentiable(x))
    with poisoned(), capture() as launches:
        y = repeat_each(x, counts, axis, **options)
        assert_same(y, to_torch(oracle.values(to_numpy(x), steps, name_of(x.dtype)), x.dtype))
        assert y.is_contiguous()
        if x.requires_grad:
            gradient = upstream(y)
            expected = torch.from_numpy(np.asarray(oracle.gradient(_widened(gradient), x.shape, steps)))
            assert_same(torch.autograd.grad(y, x, gradient)[0], expected.to(x.dtype))
    return launches


def check_stack(tensors, upstream=random_like, **options):
    """Returns the launches."""
    tensors, dtype = [x.detach().requires_grad_(_differentiable(x)) for x in tensors], tensors[0].dtype
    inputs = [(x.shape, name_of(dtype)) for x in tensors]
    graph = oracle.Graph(inputs, [oracle.Link("pad_stack", options, tuple(range(len(inputs))))])
    with poisoned(), capture() as launches:
        y = lucid.pad_stack(tensors, **options)
        assert_same(y, to_torch(graph.values([to_numpy(x) for x in tensors]), dtype))
        assert y.is_contiguous()
        if y.requires_grad:
            gradient = upstream(y)
            expected = graph.sums(_widened(gradient))
            for ours, theirs in zip(torch.autograd.grad(y, tensors, gradient), expected, strict=True):
                assert_same(ours, torch.from_numpy(np.asarray(theirs)).to(dtype))
    return launches


def expanded(y):
    return y.new_full((), 2).expand(y.shape)


def reversed_in_memory(y):
    order = list(reversed(range(y.ndim)))
    return random_like(y.permute(order).contiguous()).permute(order)


def names(launches):
    return [launch.kernel.name for launch in launches]
