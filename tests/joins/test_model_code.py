"""`fuse` on functions that are written for torch."""

import functools
import gc
import weakref

import einops
import pytest
import torch
import torch.nn.functional as F
from einops.layers.torch import Rearrange

import lucid_triton as lucid
from lucid_triton import Tensor
from lucid_triton.api.tree import tree
from lucid_triton.engine import plans

from ..torch.helpers import numbered
from .programs import check_function

SPELLINGS = [
    lambda x: x.view(size=(x.size(0), -1)).t().ravel().view_as(x),
    lambda x: torch.reshape(input=x, shape=[4, -1]).unflatten(-1, (2, -1)).mT.swapaxes(axis0=0, axis1=1),
    lambda x: torch.movedim(x, (0, 1), (-1, 0)).narrow(1, -3, 2).select(0, -1).unsqueeze(dim=-1).squeeze((-1, 0)),
    lambda x: x[None, ..., -1, 1:100:2][:, torch.tensor(1)].expand(3, -1, -1),
    lambda x: torch.broadcast_to(x[:1], (2, *x.shape[1:])).expand_as(x).reshape_as(x.flatten(1)),
    lambda x: torch.cat([*x.split(3, 1)[::-1], *torch.split(x, [1, 0, 3], dim=1)], axis=1),
    lambda x: torch.stack([*x.unbind(-1)[::2], *(row[..., 0] for row in x[None])], -1),
    lambda x: torch.hstack([torch.vstack([x[0, 0, 0], x[1, 1, 1]]), torch.dstack([x[0, 0, 0, :2]] * 2)[0]]),
    lambda x: x.roll(1, ()).roll((1, -2), (2, 3)).flip(0, -1).flip(dims=[1]).rot90(3, (1, 2)).fliplr(),
    lambda x: x.tile(2).repeat(1, 2, 1, 1).repeat_interleave(2, dim=-2, output_size=8).triu(1).tril(diagonal=3),
    lambda x: torch.nn.Sequential(torch.nn.PixelShuffle(2), torch.nn.ReflectionPad2d(1), torch.nn.Flatten())(x),
    lambda x: F.channel_shuffle(F.pixel_unshuffle(x, 2), 4),
    lambda x: F.interpolate(F.interpolate(x, size=(12, 6)), scale_factor=(1.0, 2.0), mode="nearest-exact"),
    lambda x: F.pad(F.pad(x, (1, -1), value=1.5).half().double(), (0, 0, 1, 1), "circular").type_as(x),
    lambda x: x.to("cpu", torch.float16, non_blocking=True).to(x).clone().type(torch.float64),
    lambda x: torch.cat([x.long().float(), x.to(torch.float8_e4m3fn).float()]),
    lambda x: x.contiguous(memory_format=torch.channels_last).permute(0, 2, 3, 1).view(-1, 4),
    lambda x: einops.rearrange(x, "b c (h p) (w q) -> b (h w) (p q c)", p=2, q=3),
    lambda x: einops.repeat(
        einops.rearrange([x, x.flip(0)], "n b c h w -> b (c n) h w"), "b c h w -> b c (h 2) w k", k=3
    ),
    lambda x: Rearrange("b c h w -> b (h w) c")(x),
    lambda x: torch.ops.aten.slice.Tensor(torch.ops.aten.permute.default(x, [1, 0, 3, 2]), 0, 1, 3),
    lambda x: torch.cat([x[:, torch.tensor(1, dtype=torch.uint8), 1], x[:, False, 1], x[..., True, 0, :, :]], 1),
    lambda x: x.flip(0) if torch.rot90(x.mT, 0).is_contiguous() else x,
    lambda x: x.flip(0) if x[..., ::2].ravel().is_contiguous() else x,
    lambda x: x.flip(0) if x[:1].to(memory_format=torch.contiguous_format).mT.is_contiguous() else x,
    lambda x: torch.cat([x.new_zeros(1, 4, 4, 6), x, torch.ones(1, 1, 1, 1).expand_as(x)]).cpu(),
    lambda x: torch.cat([torch.zeros_like(x[:, :1]), x, torch.full_like(input=x.mT, fill_value=2).mT.contiguous()], 1),
    lambda x: torch.stack([x, torch.ones_like(x, dtype=torch.float16)]),
    lambda x: x[0, 0, 0, 0].flip(0).transpose(0, -1).flatten(),
    lambda x: x if x.is_contiguous() and x.stride(-1) == 1 and x.is_floating_point() else x[0],
]


@pytest.mark.parametrize("fn", SPELLINGS)
@pytest.mark.filterwarnings("ignore:indexing with dtype torch.uint8")
def test_it_gives_what_torch_gives(fn):
    assert check_function(fn, [numbered((2, 4, 4, 6))])


# One launch forward, and this many backward.
ONE_LAUNCH = {
    "join, then pad": (lambda a, b: F.pad(torch.cat([a, b], 1), (1, 1, 1, 1), "reflect"), 1),
    "join, then permute": (lambda a, b: torch.stack([a, b]).permute(1, 3, 0, 2).reshape(4, -1), 0),
    "interleave": (lambda a, b: torch.stack([a, b], -1).flatten(-2), 0),
    "slices in a grid": (lambda a, b: torch.cat([a[:, r::2, k::2] for k in range(2) for r in range(2)], 0), 1),
    "overlapping slices": (lambda a, b: torch.cat([a[:, :1]] * 2 + [a, a.flip(2)[:, 1:3]], 1), 1),
    "an unused part": (lambda a, b: torch.cat([a[:1], b.half(), a[3:]]), 1),
}


@pytest.mark.emulated
@pytest.mark.parametrize("name", ONE_LAUNCH)
def test_a_join_is_one_launch_each_way(gpu, name):
    (fn, backward), inputs = ONE_LAUNCH[name], [numbered((4, 6, 8)).requires_grad_() for _ in range(2)]
    with gpu.record() as launches:
        result = lucid.fuse(fn)(*inputs)
    assert len(launches) == 1
    expected, upstream = fn(*inputs), numbered(result.shape) % 7
    with gpu.record() as launches:
        gradients = torch.autograd.grad(result, inputs, upstream, allow_unused=True)
    assert len(launches) == backward
    torch.testing.assert_close(result, expected, rtol=0, atol=0)
    torch.testing.assert_close(
        gradients, torch.autograd.grad(expected, inputs, upstream, allow_unused=True), rtol=0, atol=0
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_terms_from_several_pieces_are_rounded_once(device, dtype):
    x = torch.ones(8, dtype=torch.bfloat16, device=device, requires_grad=True)
    terms = [256.0, 1.0, 1.0] if dtype == x.dtype else [257.0, 0.5, 0.0]
    upstream = torch.tensor(terms, dtype=dtype, device=device).repeat_interleave(8)
    fused = lucid.fuse(lambda x: torch.cat([x, x.flip(0), x.roll(1)]).to(dtype))
    (gradient,) = torch.autograd.grad(fused(x), x, upstream)
    assert gradient.tolist() == [258] * 8


def test_more_terms_than_a_kernel_adds_are_still_rounded_once():
    x = torch.ones(40, dtype=torch.bfloat16, requires_grad=True)
    result = lucid.fuse(lambda x: torch.stack([x.roll(shift) for shift in range(40)]))(x)
    upstream = torch.tensor([256.0] + [0.0] * 14 + [1.0, 1.0] + [0.0] * 23).bfloat16()[:, None].expand(40, 40)
    with plans.capture() as passes:
        assert torch.autograd.grad(result, x, upstream)[0].tolist() == [258] * 40
    assert len(passes) == 4


@pytest.mark.parametrize(
    ("fn", "given", "expected"),
    [
        (lambda x: x.half().float(), [2049.0, 7e4], [2048, float("inf")]),
        (lambda x: x.half().to(torch.float8_e5m2).float(), [float("inf")], [float("inf")]),
        (lambda x: F.pixel_shuffle(x.view(1, 8, 1, 1), 2).flatten(), list(range(8)), list(range(8))),
        (lambda x: F.pad(x.T, (1, 0), value=9).reshape(3, 2).T, [[1, 2], [3, 4]], [[9, 3, 2], [1, 9, 4]]),
    ],
    ids=["a narrowing cast is kept", "float8 infinity", "channel order", "a reshape across a fill"],
)
def test_known_answers(fn, given, expected):
    assert lucid.fuse(fn)(torch.tensor(given)).tolist() == expected


@pytest.mark.parametrize(
    "fn", [lambda x: x.squeeze()[..., 1:], lambda x: x.flip(0) if x.squeeze(0).dim() == 2 else x.roll(1)]
)
def test_a_rank_that_squeeze_makes_depend_on_sizes_is_not_taken_from_an_earlier_call(fn):
    fused = lucid.fuse(fn)
    for shape in (2, 4), (1, 4), (4, 1), (3, 5):
        assert torch.equal(fused(numbered(shape)), fn(numbered(shape)))


def test_unused_parts_of_a_split_get_zeros():
    x = torch.ones(5, requires_grad=True)
    lucid.fuse(lambda x: x.split([2, 0, 3])[2])(x).sum().backward()
    assert x.grad.tolist() == [0, 0, 1, 1, 1]


def test_only_inputs_that_need_a_gradient_get_one():
    cache, x = torch.ones(3, 4), torch.ones(1, 4, requires_grad=True)
    result = lucid.fuse(lambda cache, x: F.pad(torch.cat([cache, x]), (1, 1)))(cache, x)
    with plans.capture() as passes:
        result.sum().backward()
    assert [[each.shape for each in own.results] for own in passes] == [[(1, 4)]]
    assert x.grad.tolist() == [[1] * 4]


def test_a_gradient_or_an_out_that_cannot_be_viewed_as_the_pieces():
    def fn(a, b):
        return torch.cat([a, b.flip(0)], 1).view(5, 2)

    a, b, strided = numbered((2, 3)).requires_grad_(), numbered((2, 2)).requires_grad_(), numbered((2, 5)).T
    found = [torch.autograd.grad(each(a, b), [a, b], strided) for each in (lucid.fuse(fn), fn)]
    torch.testing.assert_close(*found, rtol=0, atol=0)
    assert torch.equal(lucid.fuse(fn)(a.detach(), b.detach(), out=strided), fn(a, b))


def test_explain_says_where_a_join_takes_another_pass():
    fused, x = lucid.fuse(lambda a, b: F.pad(torch.stack([a, b], -1).flatten(-2), (1, 0))), torch.ones(2, 50)
    explanation = lucid.explain(fused, x, x + 1)
    assert len(explanation.forward) == 2
    assert "after pass 1, whose result is [2, 100]: the joined tensor is then given a pad" in explanation.splits[0]


LAID_OUT = [
    lambda x: torch.cat([x.roll(1, 2), x.roll(1, 0)], 1),
    lambda x: x.roll(1),
    lambda x: x.roll(4, 1),
    lambda x: F.channel_shuffle(x, 2),
    lambda x: F.pixel_shuffle(x, 2),
    lambda x: F.pad(x.mT, (-1, 0)),
    lambda x: F.pad(x, (1, 1, 1, 1), "reflect"),
    lambda x: F.interpolate(x, scale_factor=2),
    lambda x: torch.stack([x, x], 1),
    lambda x: x.rot90(0, (2, 3)),
]


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_function_sees_the_strides_that_torch_gives(where):
    x, seen = torch.zeros(2, 4, 4, 6, device=where), []
    reading = lucid.fuse(lambda x, fn: (seen.append(fn(x).stride()), x[:0])[1])
    for fn in LAID_OUT:
        for given in x, x.contiguous(memory_format=torch.channels_last):
            reading(given, fn)
            assert seen.pop() == fn(given).stride(), LAID_OUT.index(fn)


def test_a_view_that_torch_refuses_is_refused_for_those_strides_alone():
    fused, x = lucid.fuse(lambda x: x.view(-1)), numbered((2, 3))
    assert fused(x).data_ptr() != x.data_ptr()
    with pytest.raises(ValueError, match=r"size \(3, 2\) and stride \(1, 3\), so torch would refuse"):
        fused(x.T)
    assert fused(x.T.contiguous()).tolist() == [1, 4, 2, 5, 3, 6]


@pytest.mark.parametrize(
    ("fn", "words"),
    [
        (lambda x: torch.cat([x * 2, x]), "__mul__ cannot be fused.* use torch.compile"),
        (lambda x: torch.ones(1) * x, "mul.* cannot be fused"),
        (lambda x: x.triu_(), "triu_ cannot be fused"),
        (lambda x: x.view(torch.int32), "another dtype cannot be fused"),
        (lambda x: x.to("meta"), "to meta cannot be fused"),
        (lambda x: x.repeat(2, axis=0), r"is torch's; call lucid_triton\.repeat"),
        (lambda x: x.contiguous(memory_format="channels_last"), "must be a torch.memory_format"),
        (lambda x: x.view(x.size(3), -1), "dim 3 is out of range"),
        (lambda x: x[x], "indexing by a tensor"),
        (lambda x: x[::-1], "step must be positive"),
        (lambda x: x[0, 3], "index 3 is out of range for axis 1"),
        (lambda x: x.reshape(5, -1), r"shape \(5, -1\) does not hold 42 elements"),
        (lambda x: torch.cat([x, 1.0]), r"only tensors can be joined|expected Tensor"),
        (lambda x: x.flatten().repeat(5000).unbind()[0], "at most 4,096 parts, not 210,000"),
        (lambda x: x.flatten().repeat(5000).split(2)[0], "at most 4,096 parts, not 105,000"),
        (lambda x: x[True, True], "several booleans"),
        (lambda x: x.rot90(0, (1, 1)), "names an axis twice"),
        (lambda x: torch.cat([x, x.mT]), r"cat: tensors\[1\] has shape \(1, 14, 3\)"),
        (lambda x: torch.cat([x.flip(0)] * 300), "at most 256"),
        (lambda x: F.interpolate(x, size=46), "whole factors .* from 14 to 46"),
        (lambda x: F.interpolate(x, scale_factor=41), "float32 indices"),
        (lambda x: F.interpolate(x, scale_factor=2, mode="linear"), "'linear' cannot be fused"),
        (lambda x: einops.reduce(x, "a b c -> a b", "sum"), "sum cannot be fused"),
    ],
)
def test_what_is_refused_is_named(fn, words):
    with pytest.raises((TypeError, ValueError), match=words):
        lucid.fuse(fn)(torch.ones(1, 3, 14))


def test_roll_and_flip_also_take_this_librarys_keywords():
    x = numbered((2, 3))
    assert torch.equal(lucid.fuse(lambda x: x.roll(shift=1, axis=1).flip(axis=0))(x), x.roll(1, 1).flip(0))


def test_the_factors_that_are_taken_read_what_torch_reads():
    x = numbered((1, 1, 300))
    for factor in range(1, 130):
        fn = functools.partial(F.interpolate, scale_factor=factor)
        if torch.equal(fn(x), x.repeat_interleave(factor, 2)):
            assert torch.equal(lucid.fuse(fn)(x), fn(x))
        else:
            with pytest.raises(ValueError, match="off by one"):
                lucid.fuse(fn)(x)


@pytest.mark.parametrize("pad", [F.pad, lucid.torch.pad])
def test_autocast_widens_what_torch_widens(pad):
    def fn(x):
        return pad(x, (1, 1), "reflect")

    fused, x = lucid.fuse(fn), torch.ones(1, 2, 3, dtype=torch.bfloat16)
    for enabled in (False, True, False):
        with torch.autocast("cpu", enabled=enabled):
            assert fused(x).dtype == fn(x).dtype


def test_a_lucid_tensor_keeps_lucids_meanings():
    def fn(a, b):
        return lucid.concatenate([a.tile(2), b.repeat(2, 0).T.reshape(2, -1).to("float64")], 1)[:, 1:]

    a, b = Tensor([[1.0, 2.0]]), Tensor([[3.0, 4.0]])
    result = lucid.fuse(fn)(a, b)
    assert isinstance(result, Tensor)
    assert (result.tolist(), result.dtype) == (fn(a, b).tolist(), torch.float64)


def test_a_function_that_reads_no_shape_takes_one_path_for_every_size():
    def causal(cache, x):
        return F.pad(torch.cat([cache[:, -2:], x], 1), (1, 0)).flatten().view(1, -1)

    remembered = []
    for length in range(1, 6):
        cache, x = numbered((2, length)), numbered((2, 2 * length))
        assert torch.equal(lucid.fuse(causal)(cache, x), causal(cache, x))
        remembered.append(tree.size)
    assert len(set(remembered[1:])) == 1


@pytest.mark.parametrize("memory_format", [torch.channels_last, torch.channels_last_3d])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x, f: x.to(memory_format=f),
        lambda x, f: x.flip(0).contiguous(memory_format=f).half(),
        lambda x, f: torch.cat([x, x.roll(1, 1)], 1).clone(memory_format=f),
        lambda x, f: x.double(memory_format=f).contiguous(),
        lambda x, f: lucid.fuse(lambda x: x.contiguous(memory_format=f))(x).detach(),
    ],
)
def test_the_result_has_the_format_that_was_asked_for(fn, memory_format):
    x = numbered((2, 3, 4, 5) if memory_format == torch.channels_last else (2, 3, 4, 5, 2))
    for given in x, x.contiguous(memory_format=memory_format):
        torch.testing.assert_close(lucid.fuse(fn)(given, memory_format), fn(given, memory_format), check_stride=True)


def test_caches_keep_nothing_that_a_function_closes_over():
    references = []
    for length in range(2, 8):
        x = torch.ones(length)
        references.append(weakref.ref(x))
        lucid.fuse(lambda t, x=x: torch.cat([t.pad(x.shape[0] % 3), t]))(x)
    del x
    gc.collect()
    assert [reference() for reference in references] == [None] * 6


def test_tracing_loads_no_compiler(python):
    script = """
        import sys, torch, lucid_triton as lucid
        x = torch.ones(2, 4, 4, 4).transpose(1, 2)
        lucid.fuse(lambda x: torch.cat([x.flip(0).reshape(2, -1).view(-1), x.flatten()]).half())(x)
        print([name for name in ("sympy", "torch._dynamo") if name in sys.modules])
    """
    assert python(script).strip() == "[]"
