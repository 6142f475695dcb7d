"""What `fuse` wraps, and what the result may be called with."""

import copy
import importlib
import pickle

import pytest
import torch

import lucid_triton as lucid
from lucid_triton import Tensor
from lucid_triton.engine import plans

from ..torch.helpers import assert_matches, numbered


def windows(x, size, *, mirrored=False):
    batch, height, width, channels = x.shape
    x = x.view(batch, height // size[0], size[0], width // size[1], size[1], channels).transpose(2, 3)
    return (x.flip(1) if mirrored else x).contiguous().view(-1, *size, channels)


def test_plain_and_keyword_arguments():
    fused, x = lucid.fuse(windows), numbered((2, 4, 6, 3))
    for size in (2, 3), [4, 2], torch.Size((1, 6)):
        assert torch.equal(fused(x, size), windows(x, size))
        assert torch.equal(fused(mirrored=True, size=size, x=x), windows(x, size, mirrored=True))
    assert lucid.fuse(lambda side, x: x.pad(side))(1, torch.ones(1)).tolist() == [0, 1, 0]
    assert lucid.fuse(lambda x, out: x.view(out))(torch.ones(2), out=(2, 1)).shape == (2, 1)


def test_tensors_in_lists_and_dicts():
    a, b = numbered((2,)), numbered((3,))
    fused = lucid.fuse(lambda parts, named: torch.cat([part.flip(0) for part in (*parts, *named["more"])]))
    with plans.capture() as passes:
        assert fused([a, b], {"more": (a,)}).tolist() == [2, 1, 3, 2, 1, 2, 1]
    assert len(passes) == 1
    with pytest.raises(TypeError, match="changing an argument, a list of tensors"):
        lucid.fuse(lambda parts: parts.pop())([a, b])


def test_where_no_argument_is_a_tensor_lists_are():
    result = lucid.fuse(lambda a, b, width: lucid.concatenate([a, b]).pad(width))([1], [2], (1, 0))
    assert (type(result), result.tolist()) == (Tensor, [0, 1, 2])
    assert lucid.fuse(lambda a, b: lucid.concatenate([a, b]))(torch.ones(1), [2.0]).tolist() == [1, 2]
    with pytest.raises(TypeError, match="at least one tensor"):
        lucid.fuse(lambda name: name)("x")


class Block(torch.nn.Module):
    mirror = lucid.fuse(lambda x: x.flip(0))

    def __init__(self, shift):
        super().__init__()
        self.shift, self.shuffle = shift, lucid.fuse(torch.nn.PixelShuffle(2))

    @lucid.fuse
    def forward(self, x, axis=1):
        return self.shuffle(self.mirror(x).roll(self.shift, axis))


@lucid.fuse
class Rolling(torch.nn.Module):
    def __init__(self, shift):
        super().__init__()
        self.shift = shift

    def forward(self, x, axis=1):
        return torch.pixel_shuffle(x.flip(0).roll(self.shift, axis), 2)


@pytest.mark.parametrize("kind", [Block, Rolling])
@pytest.mark.parametrize(
    "made",
    [
        copy.deepcopy,
        lambda module: pickle.loads(pickle.dumps(module)),
        lambda module: torch.compile(module, backend="eager", fullgraph=True),
    ],
    ids=["deepcopy", "pickle", "compile"],
)
def test_a_fused_method_follows_its_own_instance(kind, made):
    torch.compiler.reset()
    first, x = kind(1), numbered((2, 4, 3, 3))
    first(x)
    second = made(kind(2))
    for module, shift in (first, 1), (second, 2):
        assert torch.equal(module(x, axis=2), torch.pixel_shuffle(x.flip(0).roll(shift, 2), 2))
    second.shift = 3
    assert_matches(second, lambda x: torch.pixel_shuffle(x.flip(0).roll(3, 1), 2), x)
    assert len(lucid.explain(first, x).forward) == len(lucid.explain(first.forward, x, axis=2).forward) == 1


def test_a_fused_module_is_one_with_the_module():
    inner = torch.nn.Sequential(torch.nn.ZeroPad1d(1), torch.nn.Flatten(0))
    inner.register_buffer("width", torch.ones(1))
    model = torch.nn.Sequential(lucid.fuse(inner)).eval().half()
    assert (inner.training, inner.width.dtype, list(model.state_dict())) == (False, torch.float16, ["0.width"])
    twin = copy.deepcopy(model)
    inner[0].padding = (2, 0)
    with plans.capture() as passes:
        assert [each(torch.ones(1, 1)).tolist() for each in (model, twin)] == [[0, 0, 1], [0, 1, 0]]
    assert len(passes) == 2


HELPERS = [
    ("swin.modeling_swin", "window_partition", (2, 4, 4, 3), (2,)),
    ("swin.modeling_swin", "window_reverse", (8, 2, 2, 3), (2, 4, 4)),
    ("llama.modeling_llama", "repeat_kv", (2, 2, 3, 4), (3,)),
    ("llama.modeling_llama", "repeat_kv", (2, 2, 3, 4), (1,)),
]


@pytest.mark.parametrize(("module", "name", "shape", "arguments"), HELPERS)
def test_helpers_of_transformers_fuse_as_they_are(module, name, shape, arguments):
    pytest.importorskip("transformers")
    helper = getattr(importlib.import_module(f"transformers.models.{module}"), name)
    assert_matches(lambda x: lucid.fuse(helper)(x, *arguments), lambda x: helper(x, *arguments), numbered(shape))


def with_torchs_signatures(x):
    x = lucid.torch.tile(lucid.torch.repeat_interleave(x, 2, 1), (2,))
    x = lucid.torch.roll(lucid.torch.flip(lucid.torch.triu(x), [0]), 1, 1)
    return lucid.torch.cat([lucid.torch.pad(x, (1, 1), "symmetric"), lucid.torch.repeat(x, 1, 2)], 1)


def test_the_functions_with_torchs_signatures_fuse():
    fused, x = lucid.fuse(with_torchs_signatures), numbered((2, 3))
    torch.compiler.reset()
    whole = torch.compile(lambda x: fused(x), backend="eager", fullgraph=True)
    for result in fused(x), fused(Tensor(x)).torch(), whole(x):
        assert torch.equal(result, with_torchs_signatures(x))
