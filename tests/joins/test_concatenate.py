"""`concatenate` and `stack`, and torch's `cat` and `stack`."""

import random

import numpy as np
import pytest
import torch

import lucid_triton as lucid
from lucid_triton import Tensor
from lucid_triton.engine import plans
from lucid_triton.ops import joining
from lucid_triton.torch import joining as lt

from ..torch.helpers import assert_same, laid_out, numbered


def test_they_are_numpys():
    arrays = [np.arange(6).reshape(2, 3), np.arange(6, 12).reshape(2, 3)]
    for axis in (0, -1, np.int64(1), None):
        assert np.array_equal(lucid.concatenate(arrays, axis), np.concatenate(arrays, axis))
    for axis in (0, 1, -1):
        assert np.array_equal(lucid.stack(tuple(arrays), axis=axis), np.stack(arrays, axis))
    assert isinstance(lucid.stack([Tensor(1.0, device="cpu"), torch.tensor(2.0)]), Tensor)
    assert lucid.concatenate([torch.ones(0, 2), torch.ones(0, 3)], 1).shape == (0, 5)


@pytest.mark.parametrize("where", ["cpu", "meta", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("op", [lucid.concatenate, lucid.stack, lucid.pad_stack])
def test_lists_and_arrays_go_to_the_tensors_device(op, where):
    x = torch.ones(2, device=where)
    assert op([x, [1.0, 2.0]]).device == op([np.ones(2, np.float32), Tensor(x)]).device == x.device


def test_too_many_are_refused_before_any_is_looked_at():
    for op in lucid.concatenate, lucid.torch.stack:
        with pytest.raises(ValueError, match="at most 1,048,576 tensors"):
            op([None] * (2**20 + 1))


def test_one_tensor_gives_a_new_contiguous_one():
    x = numbered((2, 3, 4, 5)).contiguous(memory_format=torch.channels_last)
    result = lucid.concatenate([x])
    assert torch.equal(result, x)
    assert result.is_contiguous()


def test_mixed_dtypes_are_promoted(device):
    small = [torch.tensor([200], dtype=torch.uint8, device=device), torch.tensor([-3], dtype=torch.int8, device=device)]
    assert_same(lucid.concatenate(small), torch.tensor([200, -3], dtype=torch.int16, device=device))
    halves = [numbered((4,), device, dtype).requires_grad_() for dtype in (torch.float16, torch.bfloat16)]
    result = lucid.concatenate([*halves, small[1]])
    assert_same(result, torch.cat([*halves, small[1]]))
    first, second = torch.autograd.grad(result, halves, numbered((9,), device))
    assert (first.dtype, second.dtype, second.tolist()) == (torch.float16, torch.bfloat16, [5, 6, 7, 8])


@pytest.mark.parametrize("count", [3, 70])
def test_the_gradient_is_views_of_the_upstream_one(count):
    pieces = [torch.ones(2, 1 + i % 2, requires_grad=True) for i in range(count)]
    result = lucid.concatenate(pieces, 1)
    upstream = numbered(result.shape)
    with plans.capture() as passes:
        gradients = torch.autograd.grad(result, pieces, upstream)
    assert not passes
    assert all(g.untyped_storage().data_ptr() == upstream.data_ptr() for g in gradients)
    assert torch.equal(torch.cat(gradients, 1), upstream)
    assert [each.origin for each in lucid.explain("concatenate", pieces, 1).gradient] == ["views"]


def many(count, shape, axis, device, dtype=torch.float16, vary=(0, 1, 2), strided=True):
    """At most 100 distinct tensors, over and over."""
    rng, pieces = random.Random(count), []
    for i in range(min(count, 100)):
        own = [*shape[:axis], shape[axis] * vary[i % len(vary)], *shape[axis + 1 :]]
        piece = (numbered(own, device, torch.int64) % 97 + i).to(dtype)
        pieces.append(laid_out(piece, rng) if strided else piece)
    return pieces * (count // len(pieces))


@pytest.mark.parametrize(
    ("count", "shape", "axis", "strided"),
    [(5000, (2, 1), 1, True), (20, (3, 2, 8), 1, False), (100, (3, 2, 8), 1, False), (100, (6, 201), 1, False)],
    ids=["own strides", "in arguments", "vectors", "misaligned rows"],
)
def test_many_pieces_take_one_launch(device, count, shape, axis, strided):
    pieces = many(count, shape, axis, device, strided=strided)
    with plans.capture() as passes:
        assert_same(lucid.concatenate(pieces, axis), torch.cat(pieces, axis).contiguous())
    assert [len(each.program.kernels) for each in passes if each.program] in ([], [1])
    assert len(passes) == 1


def test_many_pieces_stack_convert_and_keep_a_format(device):
    pieces = many(65, (2, 3, 2, 2), 1, device, vary=(1,), strided=False)
    pieces[4] = pieces[4].to(torch.int8)
    assert_same(lucid.stack(pieces, 2), torch.stack(pieces, 2))
    last = [piece.contiguous(memory_format=torch.channels_last) for piece in pieces]
    assert_same(lt.cat(last, 1), torch.cat(last, 1))


def test_a_hundred_thousand_pieces_and_the_limit(monkeypatch):
    pieces = list(numbered((100_000,)).view(-1, 1).unbind())
    assert torch.equal(lucid.concatenate(pieces), numbered((100_000,)))
    monkeypatch.setattr(joining, "MOST_TENSORS", 99)
    with pytest.raises(ValueError, match="at most 99 tensors"):
        lucid.stack(pieces[:100])


@pytest.mark.emulated
def test_a_growing_list_needs_few_kernels(gpu):
    pieces = [torch.empty(4, 8 + 8 * (i % 3), 64, dtype=torch.float16) for i in range(60)]
    found = [plans.planned(lambda n=n: lucid.concatenate(pieces[:n], 1)).program.kernels for n in range(2, 61, 2)]
    assert all(len(kernels) == 1 for kernels in found)
    assert len({kernels[0].source for kernels in found}) <= 10


def test_out_takes_any_strides_and_no_overlap(device):
    a, b = numbered((2, 3), device), -numbered((2, 2), device)
    out = torch.zeros(5, 4, device=device).T[::2]
    assert lucid.concatenate([a, b], 1, out=out) is out
    assert torch.equal(out, torch.cat([a, b], 1))
    whole = numbered((4,), device)
    with pytest.raises(ValueError, match="overlaps"):
        lucid.concatenate([whole[2:], whole[:2]], out=whole)
    assert whole.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: lucid.concatenate([x, x[:1]], 1), ValueError, r"tensors\[1\] has shape \(1, 3\).*only on axis 1"),
        (lambda x: lucid.concatenate([x, x[0]]), ValueError, r"tensors\[1\] has shape \(3,\)"),
        (lambda x: lucid.concatenate([x, torch.ones(0)]), ValueError, r"tensors\[1\] has shape \(0,\)"),
        (lambda x: lucid.stack([x, x.T]), ValueError, "must be the same"),
        (lambda x: lucid.stack([x], 3), ValueError, "axis 3 is out of range"),
        (lambda x: lucid.concatenate([x[0, 0]]), ValueError, "rank 0"),
        (lambda x: lucid.concatenate([]), ValueError, "empty"),
        (lambda x: lucid.concatenate(x), TypeError, "list or a tuple"),
        (lambda x: lucid.concatenate([x, x.to("meta")]), ValueError, "device"),
        (lambda x: lucid.concatenate([x, x.to(torch.float8_e5m2)]), TypeError, "float32 and float8_e5m2"),
        (lambda x: lt.cat([x, x.T]), RuntimeError, "only on axis 0"),
        (lambda x: lt.cat([x, x], 2), IndexError, "out of range"),
        (lambda x: lt.cat([x, x], out=torch.empty(4, 3, dtype=torch.int32)), TypeError, "int32"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call(torch.ones(2, 3))


def test_torchs_empty_vector_fits_anywhere_and_promotes():
    empty, row = torch.ones(0, dtype=torch.float64, requires_grad=True), torch.ones(1, 2, requires_grad=True)
    result = lt.cat([empty, row], -2)
    assert_same(result, torch.cat([empty, row], -2))
    assert [g.shape for g in torch.autograd.grad(result.sum(), [empty, row])] == [(0,), (1, 2)]


@pytest.mark.parametrize("name", ["cat", "stack"])
def test_torchs_forms_have_its_memory_formats(name):
    ours, theirs, rng = getattr(lt, name), getattr(torch, name), random.Random(0)
    for _ in range(60):
        shape = [rng.randint(1, 3) for _ in range(rng.randint(3, 5))]
        first = laid_out(numbered(shape), rng)
        pieces, dim = [first, first.neg() if rng.random() < 0.7 else first.contiguous()], rng.randint(-3, 2)
        assert_same(ours(pieces, dim), theirs(pieces, dim))
        out = [torch.empty(0, dtype=torch.float64) for _ in range(2)]
        assert_same(ours(pieces, axis=dim, out=out[0]), theirs(pieces, dim, out=out[1]))


def test_an_entry_that_is_no_tensor_is_named():
    with pytest.raises(TypeError, match=r"concatenate: tensors\[1\], a NoneType, is not a tensor"):
        lucid.concatenate([torch.ones(2), None])


@pytest.mark.parametrize("name", ["concatenate", "stack"])
def test_a_dtype_is_given_to_each_tensor_as_in_numpy(name, device):
    pieces = [torch.tensor([1 + 2**-30, 3], dtype=torch.float64), torch.tensor([2049, 2**24 + 1])]
    on_device = [pieces[0].to(device, copy=True).requires_grad_(), pieces[1].to(device)]
    for dtype in np.float32, "float64":
        result = getattr(lucid, name)(on_device, -1, dtype=dtype)
        expected = getattr(np, name)([each.numpy() for each in pieces], -1, dtype=dtype)
        np.testing.assert_array_equal(result.numpy(force=True), expected, strict=True)
        assert torch.autograd.grad(result.sum(), on_device[0])[0].tolist() == [1, 1]
    narrow = getattr(lucid, name)([on_device[1].half(), on_device[1]], dtype=torch.float32)
    assert narrow.flatten().tolist()[::2] == [2048, 2049]  # and not by way of float16, to which they promote
    with pytest.raises(TypeError, match="dtype is int32, a lower kind than float64"):
        getattr(lucid, name)(on_device, dtype=torch.int32)
