"""Fused functions that return several tensors and plain values, and the formats of results."""

import collections
import dataclasses
import random

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_flatten, tree_leaves

import lucid_triton as lucid
from lucid_triton.engine import plans
from lucid_triton.maps.layouts import cloned_strides

Pair = collections.namedtuple("Pair", "first rest")


def heads(x):
    return x.reshape(2, -1, 3, 2, 4).permute(2, 0, 3, 1, 4).unbind(0)


def with_sizes(x):
    return F.pad(x, (0, -x.shape[2] % 5)), (x.shape[1], x.shape[2]), x.shape


def nested(x):
    a, b = x.chunk(2, -1)
    return {"pair": Pair(a, [b.flip(0), None, "text"]), "joined": torch.cat([b, -a], 1), "rank": x.ndim}


def partly_cut(x):
    with torch.no_grad():
        untracked = x.flip(1)
    return [x.detach(), untracked, x.long(), x, x[:, :0], x.double()]


FUNCTIONS = pytest.mark.parametrize("fn", [heads, with_sizes, nested, partly_cut])


def whole(shape, device="cpu"):
    return torch.randint(-8, 8, shape, generator=torch.Generator().manual_seed(sum(shape))).float().to(device)


def assert_acts_like(function, fn, *inputs, used=slice(None)):
    inputs = [x.requires_grad_() for x in inputs]
    found = []
    for each in function, fn:
        leaves, structure = tree_flatten(each(*inputs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        tracked = [tensor for tensor in tensors if tensor.requires_grad][used]
        gradients = torch.autograd.grad(tracked, inputs, [whole(t.shape).to(t) for t in tracked], allow_unused=True)
        plain = [leaf.requires_grad if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        found.append((structure, plain, tensors, gradients))
    assert found[0][:2] == found[1][:2]
    torch.testing.assert_close(found[0][2:], found[1][2:], rtol=0, atol=0)


@FUNCTIONS
def test_cold_and_warm_calls_give_what_the_function_does(fn):
    fused = lucid.fuse(fn)
    for tokens in 3, 3, 4, 3, 4:
        assert_acts_like(fused, fn, whole((2, tokens, 24)))
    assert_acts_like(lucid.fuse(lambda x: fused(x.flip(0))), lambda x: fn(x.flip(0)), whole((2, 3, 24)))


@FUNCTIONS
def test_compiled(fn):
    torch.compiler.reset()
    compiled = torch.compile(lucid.fuse(fn), backend="aot_eager", fullgraph=True, dynamic=fn is with_sizes)
    assert_acts_like(compiled, fn, whole((2, 3, 24)))


@pytest.mark.parametrize("used", [slice(None), slice(1, 2)], ids=["all", "one"])
def test_each_way_is_one_launch_that_reads_only_the_gradients_in_use(kernel_device, used):
    with plans.capture() as passes:
        assert_acts_like(lucid.fuse(heads), heads, whole((2, 5, 24), kernel_device), used=used)
    forward, backward = passes
    assert len(forward.program.kernels) == len(backward.program.kernels) == 1
    assert len(backward.sources) == len(forward.results[used])


def test_sam_s_partition_fuses_as_it_is():
    pytest.importorskip("transformers")
    from transformers.models.sam.modeling_sam import SamVisionLayer

    fused = lucid.fuse(SamVisionLayer.window_partition)
    for shape in (1, 5, 7, 3), (2, 4, 4, 3), (1, 5, 7, 3):
        assert_acts_like(
            lambda x: fused(None, x, 4), lambda x: SamVisionLayer.window_partition(None, x, 4), whole(shape)
        )


def causal_input(x, cache):
    """What Wan's video VAE does before a 3x3x3 convolution: the next cache, and the input joined and padded."""
    kept = x[:, :, -2:, :, :].clone()
    if kept.shape[2] < 2 and cache is not None:
        kept = torch.cat([cache[:, :, -1, :, :].unsqueeze(2).to(kept.device), kept], dim=2)
    padding = [1, 1, 1, 1, 2, 0]
    if cache is not None:
        x = torch.cat([cache.to(x.device), x], dim=2)
        padding[4] -= cache.shape[2]
    return F.pad(x, padding), kept


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last_3d], ids=str)
def test_a_causal_convolution_s_pad_join_and_next_cache_are_one_kernel(kernel_device, memory_format):
    fused, cache = lucid.fuse(causal_input), None
    for frames in 1, 1, 4:
        x = whole((1, 8, frames, 3, 5), kernel_device).clone(memory_format=memory_format)
        with plans.capture() as passes:
            results = fused(x, cache)
        expected = causal_input(x, cache)
        torch.testing.assert_close(results, expected, rtol=0, atol=0)
        assert formats(results) == formats(expected) == [memory_format == torch.channels_last_3d] * 2
        assert [len(each.program.kernels) for each in passes] == [1]
        cache = results[1]


def test_a_tensor_that_is_returned_twice_is_made_once():
    fused, x = lucid.fuse(lambda x: (y := x.flip(0), [y])), whole((3,))
    for _ in range(2):
        first, (second,) = fused(x)
        assert first is second and first.tolist() == x.tolist()[::-1]


def test_plain_values_are_never_stale():
    fused = lucid.fuse(lambda x, label: (x.flip(0), label, x.stride(), x.dtype))
    lists = lucid.fuse(lambda x: [x.flip(0), [1]])
    for x in [torch.ones(2, 3), torch.ones(3, 2).T, torch.ones(2, 3).half()] * 2:
        for label in 1, True, 1.0, (1,), [1]:
            assert repr(fused(x, label)[1:]) == repr((label, x.stride(), x.dtype))
        given = lists(x)
        assert given[1:] == [[1]]
        given[1].append(2)
        given.append(3)


def test_results_are_of_the_kind_that_the_function_gives():
    mask, x, y = torch.ones(1), lucid.Tensor([1, 2], device="cpu"), torch.tensor([3.0, 4])
    a, b, same = lucid.fuse(lambda x, y: (x.flip(), y.flip(0), mask))(x, y)
    assert (type(a), a.tolist(), type(b), b.tolist()) == (lucid.Tensor, [2, 1], torch.Tensor, [4, 3]) and same is mask


def test_a_subclass_gets_new_tensors_from_the_function_as_written():
    x = whole((2, 3, 24)).as_subclass(type("Own", (torch.Tensor,), {}))
    assert_acts_like(lucid.fuse(nested), nested, x)
    assert lucid.fuse(heads)(x)[0].data_ptr() != x.data_ptr()


def test_explain_names_each_result():
    explanation = lucid.explain(lucid.fuse(lambda x: x.split([1, 3])), torch.ones(4))
    assert explanation.call.endswith("float32[4] to [1], [3]")
    assert len(explanation.forward) == len(explanation.gradient) == 1


def test_refusals():
    x, box = torch.ones(4), dataclasses.make_dataclass("Box", ["held"])
    with pytest.raises(TypeError, match="out= is for a function that returns one tensor, and this returns a tuple"):
        lucid.fuse(lambda x: x.chunk(2))(x, out=torch.empty(2))
    with pytest.raises(TypeError, match="not in a Box"):
        lucid.fuse(lambda x: (x, box(x.flip(0))))(x)
    with pytest.raises(ValueError, match="one device, not on both cpu and meta"):
        lucid.fuse(lambda x, y: (x, y))(x, x.to("meta"))


FORMATS = {
    "join and pad": lambda x: F.pad(torch.cat([x[:, :, -2:], x], 2), (1, 1)),
    "flip": lambda x: x.flip(2),
    "cast": lambda x: x.double(),
    "slice of a join": lambda x: torch.cat([x, x], 2)[:, :, 1:],
    "made contiguous": lambda x: F.pad(x, (1, 1)).contiguous(),
    "permuted, then padded": lambda x: F.pad(x.movedim(-1, 1), (1, 1)),
    "permuted, then joined": lambda x: torch.cat([x.movedim(-1, 1), -x.movedim(-1, 1)], 2),
    "tokens as an image": lambda x: x.flatten(1, -2).transpose(1, 2).unflatten(2, x.shape[1:-1]).flip(-1),
    "swapped, then padded": lambda x: F.pad(x.transpose(1, 2), (1, 1)),
    "several": lambda x: (F.pad(x, (1, 1)), x[:, :, -2:].clone(), x.flatten(1).clone(), x.contiguous().flip(0)),
}


def formats(results):
    last = {4: torch.channels_last, 5: torch.channels_last_3d}
    return [y.ndim in last and y.stride(1) == 1 and y.stride(-1) == y.shape[1] for y in tree_leaves(results)]


@pytest.mark.parametrize("name", FORMATS)
def test_channels_last_is_kept_where_the_function_s_new_result_has_it(name):
    fn = FORMATS[name]
    fused = lucid.fuse(fn)
    for shape in (2, 3, 4, 5), (1, 3, 4, 5, 2), (2, 3, 5, 6), (2, 3, 6, 7):
        for x in whole(shape), whole(shape).movedim(1, -1).contiguous().movedim(-1, 1):
            assert_acts_like(fused, fn, x)
            assert formats(fused(x)) == formats(lucid.fuse(lambda x: fused(x))(x)) == formats(fn(x))


def test_a_clone_has_torch_s_strides():
    rng = random.Random(0)
    for _ in range(3000):
        shape = rng.choices([1, 1, 2, 3], k=rng.randint(0, 5))
        strides = rng.choices([1, 2, 3, 4, 6, 12, 0], [5, 5, 5, 5, 5, 5, 1], k=len(shape))
        assert cloned_strides(shape, strides) == torch.empty_strided(shape, strides).clone().stride(), (shape, strides)


def test_a_view_of_an_argument_or_of_a_contiguous_tensor_comes_out_contiguous():
    x = whole((2, 3, 4, 5))
    for fn in lambda x: x.permute(0, 3, 1, 2), lambda x: x.flip(0).permute(0, 3, 1, 2):
        assert lucid.fuse(fn)(x).is_contiguous()


@pytest.mark.parametrize(
    ("name", "order", "nested"),
    [
        ("join and pad", (0, 3, 1, 2), False),
        ("permuted, then padded", (0, 1, 2, 3), False),
        ("permuted, then padded", (0, 1, 2, 3), True),
        ("permuted, then joined", (0, 1, 2, 3), False),
        ("tokens as an image", (0, 1, 2, 3), False),
        ("swapped, then padded", (0, 1, 3, 2), False),
    ],
)
def test_one_compiled_graph_keeps_channels_last_at_every_size(name, order, nested):
    torch.compiler.reset()
    graphs, fn = [], FORMATS[name]
    fused = lucid.fuse(fn)
    outer = lucid.fuse(lambda x: fused(x)) if nested else fused
    compiled = torch.compile(outer, backend=lambda g, _: graphs.append(g) or g, fullgraph=True, dynamic=True)
    for shape in (2, 3, 4, 5), (3, 4, 6, 7), (7, 6, 5, 2):
        x = whole(shape).permute(order).clone()
        assert formats(fn(x)) == [True]
        torch.testing.assert_close(compiled(x), fn(x), check_stride=True)
    assert len(graphs) == 1
