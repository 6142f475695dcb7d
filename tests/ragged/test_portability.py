"""The kernels on other GPUs and under Triton's interpreter, and what only a real GPU can show."""

import pytest
import torch

import lucid_triton as lucid
from lucid_triton import ragged
from lucid_triton.runtime.compiler import compile_kernel

from .helpers import assert_same, check_repeat, check_stack, noise


def one_of_each_kind(device):
    """Checks every kind of kernel, and returns the launches."""
    counts = torch.tensor([3, 0, 9000], device=device)
    return [
        *check_repeat(noise(3, device=device), counts, output_size=9003),
        *check_repeat(noise((3, 64), device=device), [3, 0, 2], 0),
        *check_repeat(noise((7, 201), torch.uint8, device), [3, 0, 1, 0, 0, 7, 2], 0),
        *check_stack([noise((n, 16), device=device) for n in (3, 1)], value=1),
        *check_stack([noise(n, device=device) for n in (1101, 7)], value=1, align="end"),
    ]


@pytest.mark.parametrize("capability", [80, 100])
def test_kernels_compile_for_other_gpus(counts_on_device, capability):
    for kernel in {launch.kernel for launch in one_of_each_kind(counts_on_device)}:
        assert f".target sm_{capability}" in compile_kernel(kernel, capability).asm["ptx"]


def test_the_interpreter_runs_the_kernels(python):
    script = f"from {__name__} import one_of_each_kind; print(len(one_of_each_kind('cpu')))"
    assert int(python(script, TRITON_INTERPRET="1", LUCID_TRITON_BACKEND="triton")) == 10


def test_new_sizes_need_few_new_kernels(kernel_device):
    x = torch.ones(700, device=kernel_device)
    with ragged.capture() as launches:
        for n in range(300, 700, 7):
            lucid.pad_stack([x[:n], x[:7]], align="end")
            lucid.repeat(x[:n], [n % 5, *[1] * (n - 1)])
    assert len({launch.kernel for launch in launches}) <= 5


def test_the_examples_are_standalone_modules():
    for directions in ragged.examples().values():
        assert list(directions) == ["forward", "backward"]
        for kernel in directions.values():
            assert kernel.name in compile(kernel.source, kernel.name, "exec").co_names


@pytest.mark.gpu
def test_a_cuda_graph_replays_both_ops():
    x, counts = torch.ones(3, 64, device="cuda"), torch.tensor([2, 0, 1], device="cuda")

    def call():
        return lucid.pad_stack([lucid.repeat(x, [1, 4, 0], 0), ragged.repeat(x, counts, 0, output_size=3)])

    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = call()
    x.normal_()
    counts.copy_(torch.tensor([1, 1, 1]))
    expected = call()
    graph.replay()
    assert_same(y, expected)
