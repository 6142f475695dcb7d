import pytest
import torch

import lucid_triton as lucid
from lucid_triton.engine import plans
from lucid_triton.runtime.compiler import loaded_kernels


@lucid.fuse
def halo(x):
    return lucid.roll(lucid.pad(x, 1, mode="wrap"), 2, axis=1)


@lucid.fuse
def through_flat(x):
    return lucid.repeat(lucid.pad(x, 1), 2).pad(3)


CALLS = {
    "pad": (lucid.pad, (1,), {"mode": "reflect"}),
    "tile": (lucid.tile, ((2, 3),), {"interleave": False}),
    "slice": (lucid.tensorrt.slice, ((1, 0), (50, 99), (2, 2)), {}),
    "torch": (lucid.torch.pad, ((1, 2),), {}),
    "chain": (halo, (), {}),
    "split chain": (through_flat, (), {}),
}


@pytest.mark.parametrize("name", CALLS)
def test_names_each_launch_that_the_call_and_its_gradient_make(h100, name):
    op, args, kwargs = CALLS[name]
    x = torch.randn(120, 200, requires_grad=True)
    said = lucid.explain(op, x, *args, **kwargs)
    assert not h100.ran
    y = op(x, *args, **kwargs)
    y.backward(torch.ones_like(y))
    passes = said.forward + said.gradient
    assert [each.config for each in passes] == [plan.choice.config for plan in h100.ran]
    assert all(each.origin == "heuristic" and "@triton.jit" in each.source for each in passes)
    assert all(each.strategy in str(said) for each in passes)


def test_says_where_a_chain_splits_and_why(h100):
    def long_chain(t):
        for _ in range(70):
            t = t.pad((1, 0), "wrap").flip()
        return t

    said = lucid.explain(lucid.fuse(long_chain), torch.ones(40, dtype=torch.int32))
    assert len(said.forward) == len(said.splits) + 1 > 1
    assert "after pass 1" in said.splits[0] and "at most 64 stages" in str(said)


def test_in_place_is_explained_as_in_place(h100):
    x = torch.randn(300, 300)
    said = lucid.explain("triu", x, out=x)
    with plans.capture() as ran:
        lucid.triu(x, out=x)
    assert [each.config for each in said.forward] == [ran[0].choice.config] and ran[0].transfer.in_place
    assert said.forward[0].source != lucid.explain("triu", x).forward[0].source


def test_compiles_nothing(kernel_device):
    before = loaded_kernels()
    said = lucid.explain("pad", torch.empty(7, 5, 3, 11, dtype=torch.int16, device=kernel_device), 2, mode="symmetric")
    assert said.forward[0].origin == "heuristic" and said.gradient == () and loaded_kernels() == before


@pytest.mark.parametrize(
    ("op", "tensor", "args", "origin"),
    [
        ("pad", torch.ones(3), (1,), "cpu"),
        ("tensorrt.padding_nd", torch.ones(1, 1, 2, 2), ((1, 1), (1, 1)), "cpu"),
        (lucid.tile, lucid.Tensor([1, 2], device="cpu"), (0,), "empty"),
        ("repeat", torch.ones(2), ([1, 2],), "cpu"),
        (lucid.pad_stack, [torch.ones(2), torch.ones(3)], (), "cpu"),
    ],
)
def test_calls_that_have_no_config(op, tensor, args, origin):
    (only,) = lucid.explain(op, tensor, *args).forward
    assert (only.origin, only.config) == (origin, None)


def test_refuses_what_it_cannot_explain():
    with pytest.raises(ValueError, match=r"no op named 'padd'; there are concatenate, .*flip, .*pad,"):
        lucid.explain("padd", torch.ones(3), 1)
    with pytest.raises(TypeError, match="one of this library's ops"):
        lucid.explain(torch.triu, torch.ones(3, 3))
    with pytest.raises(ValueError, match=r"triu: .*input shape \(3,\)"):
        lucid.explain("triu", torch.ones(3))
