"""Joins under torch's compiler and function transforms, which reach them through the registered operator."""

import einops
import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounterWithBackend

import lucid_triton as lucid
from lucid_triton.torch import joining as lt

from ..torch.helpers import assert_matches, numbered


def model_code(a, b):
    heads = a.view(a.shape[0], 2, -1).transpose(1, 2).reshape(a.shape)
    return F.pad(torch.cat([heads[:, 1:], b.float(), a], 1), (1, 0), value=2.0)


def patches(x):
    return einops.rearrange(F.interpolate(x[None], scale_factor=2.0), "b c (w p) -> b (c p) w", p=2)


fused, fused_patches = lucid.fuse(model_code), lucid.fuse(patches)

PAIRS = {
    "fuse": (lambda x: fused(x, x.detach().int()), lambda x: model_code(x, x.detach().int())),
    "einops": (lambda x: lt.cat([fused_patches(x), x[None]], 1), lambda x: torch.cat([patches(x), x[None]], 1)),
    "plain": (
        lambda x: lt.cat([lucid.stack([x, -x], 1), lucid.concatenate([x, x])[:, None][: len(x)]], 1),
        lambda x: torch.cat([torch.stack([x, -x], 1), x[:, None]], 1),
    ),
}


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("name", ["fuse", "einops"])
def test_one_whole_graph_serves_every_size(name):
    if name == "einops" and torch.__version__ < (2, 14):
        pytest.skip("torch 2.11's compiler does not trace into einops, and so cannot hand it a stand-in")
    backend, (ours, theirs) = CompileCounterWithBackend("aot_eager"), PAIRS[name]
    compiled = torch.compile(ours, backend=backend, fullgraph=True, dynamic=True)
    for shape in (5, 6), (7, 10):
        assert_matches(compiled, theirs, numbered(shape))
    assert backend.frame_count == 1


def test_an_export_is_one_operator():
    class Model(torch.nn.Module):
        def forward(self, a, b):
            return fused(a, b)

    batch, inputs = {0: torch.export.Dim("batch", min=2)}, (numbered((5, 6)), numbered((5, 2)))
    program = torch.export.export(Model(), (numbered((3, 6)), numbered((3, 2))), dynamic_shapes=(batch, batch))
    assert str(program.graph).count("torch.ops.lucid_triton.map") == 1
    assert torch.equal(program.module()(*inputs), model_code(*inputs))


@pytest.mark.parametrize(
    "transform",
    [
        lambda f, x: torch.vmap(f, 1)(torch.stack([x, -x], 1)),
        lambda f, x: torch.func.jvp(f, (x,), (x + 1,)),
        lambda f, x: torch.func.hessian(lambda x: f(x).square().sum())(x),
        lambda f, x: torch.autograd.functional.jacobian(f, x, vectorize=True),
        lambda f, x: torch.autograd.functional.hessian(lambda x: f(x).square().sum(), x, vectorize=True),
    ],
    ids=["vmap", "jvp", "hessian", "batched gradients", "batched second gradients"],
)
@pytest.mark.parametrize("name", ["fuse", "plain"])
def test_function_transforms(transform, name):
    torch.testing.assert_close(*(transform(f, numbered((2, 4))) for f in PAIRS[name]), rtol=0, atol=0)
