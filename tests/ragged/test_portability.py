"""The kernels on other GPUs and under Triton's interpreter, and what only a real GPU can show."""

import pytest
import torch

import lucid_triton as lucid
from lucid_triton.runtime.compiler import compile_kernel
from lucid_triton.runtime.targets import target_named

from .helpers import assert_same, capture, check_repeat, check_stack, noise, repeat_each


@pytest.mark.gpu
@pytest.mark.parametrize("capability", [80, 100])
def test_kernels_compile_for_other_gpus(capability):
    """Between them, these use every construct of the simpler kernels."""
    counts = torch.tensor([3, 0, 20_000], device="cuda")
    launches = check_repeat(noise(3, device="cuda"), counts, output_size=20_003)
    launches += check_stack([noise(n, device="cuda") for n in (1101, 7)])
    assert len(launches) == 6
    for launch in launches:
        assert f".target sm_{capability}" in compile_kernel(launch.kernel, target_named(str(capability))).asm["ptx"]


def test_the_interpreter_runs_the_kernels(interpreted):
    script = """
        import torch, lucid_triton as lucid
        for n in 5, 401:
            x = torch.arange(3.0 * n).view(3, n).requires_grad_()
            y = lucid.pad_stack([lucid.repeat(x, [2, 0, 1], 0), x[1:, 2:]], align="end")
            z = torch.stack([x[[0, 0, 2]], torch.nn.functional.pad(x[1:, 2:], (2, 0, 1, 0))])
            gradients = [torch.autograd.grad((each * each).sum(), x)[0] for each in (y, z)]
            print(torch.equal(y, z), torch.equal(*gradients))
    """
    assert interpreted(script).split() == ["True"] * 4


def test_new_sizes_need_few_new_kernels(kernel_device):
    x = torch.ones(700, device=kernel_device)
    with capture() as launches:
        for n in range(300, 700, 29):
            lucid.pad_stack([x[:n], x[:7]], align="end")
            lucid.repeat(x[:n], [n % 5, *[1] * (n - 1)])
    assert len({launch.kernel.source for launch in launches}) <= 4


@pytest.mark.gpu
def test_a_cuda_graph_replays_both_ops():
    x, counts = torch.ones(3, 64, device="cuda"), torch.tensor([2, 0, 1], device="cuda")

    def call():
        return lucid.pad_stack([lucid.repeat(x, [1, 4, 0], 0), repeat_each(x, counts, 0, output_size=3)])

    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = call()
    x.normal_()
    counts.copy_(torch.tensor([1, 1, 1]))
    expected = call()
    graph.replay()
    assert_same(y, expected)
