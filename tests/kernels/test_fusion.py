"""`fuse`: one launch each way, and clear refusals."""

import pickle

import numpy as np
import pytest
import torch

import lucid_triton as lucid
from lucid_triton import Tensor
from lucid_triton.engine import plans


def chain(x):
    x = lucid.pad(x, ((1, 0), (0, 2)), value=7)
    x = lucid.tile(lucid.transpose(x), (2, 1))
    return lucid.triu(lucid.roll(lucid.pad(x, 1, value=-1), 2, 1), -3, value=5)


@pytest.mark.emulated
@pytest.mark.smoke
def test_one_launch_each_way_and_each_stage_keeps_its_fill(gpu, monkeypatch):
    x = torch.arange(10.0, 22.0).view(3, 4).requires_grad_()
    with gpu.record() as forward:
        y = lucid.fuse(chain)(x)
    with gpu.record() as backward:
        (gradient,) = torch.autograd.grad(y, x, y.detach())
    assert len(forward) == len(backward) == 1

    monkeypatch.setenv("LUCID_TRITON_BACKEND", "auto")
    expected = chain(x)
    assert {7, -1, 5} <= set(y.flatten().tolist())
    assert torch.equal(y, expected)
    assert torch.equal(gradient, torch.autograd.grad(expected, x, y.detach())[0])


def test_it_follows_sizes_and_keeps_its_functions_name():
    @lucid.fuse
    def halo(x):
        """Adds a halo."""
        return lucid.pad(x, x.shape[0] // 2)

    inputs = [torch.ones(2), torch.zeros(2), torch.ones(4), torch.ones(2, dtype=torch.int8), torch.ones(4)[::2]]
    assert [len(halo(x)) for x in inputs] == [4, 4, 8, 4, 4]
    assert (halo.__name__, halo.__doc__) == ("halo", "Adds a halo.")


def test_it_returns_the_kind_it_was_given_and_takes_out():
    fused, out = lucid.fuse(lambda x: lucid.flip(lucid.pad(x, (1, 0)))), torch.empty(3)
    assert isinstance(fused([1.0, 2.0]), Tensor)
    assert isinstance(fused(Tensor([1.0, 2.0])), Tensor)
    assert fused(torch.tensor([1.0, 2.0]), out=out) is out
    assert out.tolist() == [2, 1, 0]


def test_fused_functions_nest_into_one_map():
    inner = lucid.fuse(lambda x: lucid.pad(x, 1))
    with plans.capture() as used:
        result = lucid.fuse(lambda x: lucid.tile(inner(x), 2))(torch.tensor([3]))
    assert (result.tolist(), len(used)) == ([0, 0, 3, 3, 0, 0], 1)


def test_a_flattening_in_the_middle_takes_no_pass_of_its_own(device):
    x = torch.arange(6.0, device=device).view(2, 3)
    fused = lucid.fuse(lambda x: lucid.pad(lucid.repeat(lucid.pad(x, 1), 2), (0, 1), value=9))
    with plans.capture() as used:
        result = fused(x)
    assert result.tolist() == [*np.repeat(np.pad(x.cpu().numpy(), 1), 2), 9]
    assert len(used) == 1


@pytest.mark.parametrize(
    ("fn", "words"),
    [
        (lambda x: x + 1, "cannot be fused"),
        (lambda x: x[[0, 1]], "indexing by .* cannot be fused"),
        (lambda x: torch.relu(x), "relu cannot be fused"),
        (lambda x: x.sum(), r"\.sum cannot be fused"),
        (lambda x: np.asarray(x), "cannot be fused"),
        (lambda x: lucid.pad(x, 1) if x else x, "cannot be fused"),
        (lambda x: (1, 2), "must return a tensor"),
        (lambda x: torch.ones(2), "must return a tensor"),
        (lambda x: lucid.pad(x, 1, out=torch.empty(4, 4)), "out= cannot be used"),
        (lambda x: lucid.repeat(x, [1, 2], 0), "fuse"),
        (lambda x: lucid.pad_stack([x, x]), "fuse"),
    ],
)
def test_anything_else_is_refused(fn, words):
    with pytest.raises((TypeError, ValueError), match=words):
        lucid.fuse(fn)(torch.ones(2, 2))


def test_it_takes_a_function():
    with pytest.raises(TypeError, match="takes a function"):
        lucid.fuse(torch.ones(2))


@pytest.mark.parametrize(
    "fn",
    [
        lambda a: a.roll(np.int64(1), torch.tensor(1)).flip(np.int32(0)),
        lambda a: a.tile(dims=(2, 1)).transpose(dim0=0, dim1=1).repeat(np.int8(2), 1),
        lambda a: a.repeat_interleave(2, dim=1, output_size=6).transpose(-2, -1).permute(0, 1).T,
        lambda a: lucid.flip(lucid.roll(a, 1)),
        lambda a: lucid.repeat(lucid.roll(a, 1), 2),
    ],
)
def test_one_pass_gives_what_the_function_gives_unfused(fn):
    x = torch.arange(6).view(2, 3)
    assert torch.equal(lucid.fuse(fn)(x), fn(x))
    assert len(lucid.explain(lucid.fuse(fn), x).forward) == 1


@lucid.fuse
def decorated(x):
    return chain(x)


@pytest.mark.parametrize("fused", [decorated, lucid.fuse(chain)])
def test_it_can_be_pickled_after_use(fused):
    x = torch.ones(2, 2)
    assert torch.equal(fused(x), pickle.loads(pickle.dumps(fused))(x))
