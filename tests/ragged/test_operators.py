"""Both ops as torch operators: compiled, exported, batched and differentiated forwards."""

import pytest
import torch
from torch.autograd.functional import hessian, jacobian
from torch.nn.utils.rnn import pad_sequence

import lucid_triton as lucid

from .helpers import repeat_each

COUNTS = torch.tensor([2, 0, 3])


def ours(x):
    return lucid.pad_stack([lucid.repeat(x, [2, 0, 3], 0), x[1:], repeat_each(x, COUNTS, 0, output_size=5)], value=2)


def theirs(x):
    return pad_sequence([x.repeat_interleave(COUNTS, 0), x[1:], x.repeat_interleave(COUNTS, 0)], True, 2.0)


def assert_acts_like(function, reference, *inputs):
    results = function(*inputs), reference(*inputs)
    torch.testing.assert_close(*results)
    upstream = torch.randn_like(results[0])
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs[0], upstream) for y in results))


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def test_one_compiled_graph_serves_every_size():
    compiled = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_acts_like(compiled, theirs, torch.randn(3, 4, requires_grad=True))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_acts_like(compiled, theirs, torch.randn(3, 9, requires_grad=True))


def test_a_compiled_size_that_depends_on_the_counts():
    compiled = torch.compile(lucid.repeat, fullgraph=True, backend="aot_eager")
    for counts in (COUNTS, COUNTS + 1):
        assert_acts_like(compiled, torch.repeat_interleave, torch.randn(3, requires_grad=True), counts)
    with pytest.raises(ValueError, match="count 2 is -3"):
        compiled(torch.randn(3, requires_grad=True), -COUNTS)


def test_export():
    class Model(torch.nn.Module):
        def forward(self, x):
            return ours(x)

    program = torch.export.export(Model(), (torch.randn(3, 4),), dynamic_shapes=[{1: torch.export.Dim.DYNAMIC}])
    assert "lucid_triton.map" in str(program.graph)
    assert_acts_like(program.module(), theirs, torch.randn(3, 6, requires_grad=True))


@pytest.mark.parametrize("transform", [torch.func.jacrev, torch.func.jacfwd, torch.func.hessian])
def test_function_transforms(transform):
    x = torch.randn(3, 2)
    expected = hessian if transform is torch.func.hessian else jacobian
    torch.testing.assert_close(
        transform(lambda x: ours(x).sin().sum())(x), expected(lambda x: theirs(x).sin().sum(), x)
    )


def test_batched_gradients_of_an_eager_call():
    x = torch.randn(3, 2)
    torch.testing.assert_close(jacobian(ours, x, vectorize=True), jacobian(theirs, x))
    vectorized = hessian(lambda x: ours(x).sin().sum(), x, vectorize=True)
    torch.testing.assert_close(vectorized, hessian(lambda x: theirs(x).sin().sum(), x))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("repeat", lambda x: (x, COUNTS, 0, 5)),
        ("sum_repeats", lambda x: (x, torch.tensor([1, 0, 2]), 0)),
        ("pad_stack", lambda x: ([x, x.detach()[1:].requires_grad_()], [4, 2], 1.5, "end")),
        ("unstack", lambda x: (x, [1, 0, 2], "center")),
    ],
)
def test_opcheck(name, arguments):
    checks = "test_schema", "test_autograd_registration", "test_faketensor"
    operator = getattr(torch.ops.lucid_triton, name).default
    torch.library.opcheck(operator, arguments(torch.randn(3, 2, requires_grad=True)), test_utils=checks)


def test_an_operator_refuses_tensors_that_its_shape_cannot_hold():
    with pytest.raises(ValueError, match=r"traced for the shape \(2,\), and the tensors need \(3,\)"):
        torch.ops.lucid_triton.pad_stack([torch.ones(3)], [2], 0, "start")
