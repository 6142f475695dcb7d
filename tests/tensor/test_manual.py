"""What a reader of lucid's manual reaches for first."""

import numpy as np
import pytest
import torch

import lucid_triton as lucid
from lucid_triton import Tensor


def test_the_manuals_keywords():
    m = Tensor([[1, 2], [3, 4]])
    assert lucid.pad(a=m[0], pad_width=(1, 0)).tolist() == [0, 1, 2]
    assert lucid.tile(a=m[0], reps=2).tolist() == lucid.repeat(a=m[0], repeats=2).tolist() == [1, 1, 2, 2]
    assert lucid.triu(input_=m, diagonal=1).tolist() == lucid.triu(a=m, diagonal=1).tolist() == [[0, 2], [0, 0]]
    assert lucid.tril(input_=m).tolist() == [[1, 0], [3, 4]]
    assert lucid.rearrange(m[0], "(a b) -> b a", a=2).tolist() == [[1, 2]]
    for call in lambda: lucid.triu(m, input_=m), lucid.triu:
        with pytest.raises(TypeError, match="give the input once"):
            call()


def test_new_tensors():
    assert lucid.zeros(1, 2).tolist() == Tensor.zeros((1, 2)).tolist() == [[0, 0]]
    assert (lucid.ones(np.int64(2), dtype="int8").dtype, lucid.ones().shape) == (torch.int8, ())
    assert (lucid.arange(1, 6, 2).tolist(), lucid.arange(2).dtype) == ([1, 3, 5], torch.int64)
    counted = lucid.arange(3, requires_grad=True)
    assert (counted.dtype, counted.is_leaf, counted.device) == (torch.float32, True, Tensor([0]).device)
    with pytest.raises(TypeError, match="floating"):
        lucid.ones(2, dtype="int8", requires_grad=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.max(),
        lambda x: x.min(axis=(0, 2), keepdims=True),
        lambda x: np.max(x, axis=-1),
        lambda x: x.squeeze(),
        lambda x: x.squeeze(1).astype(np.float32),
    ],
)
def test_methods_agree_with_numpy(function):
    x = np.arange(6.0).reshape(2, 1, 3)
    np.testing.assert_array_equal(function(Tensor(x)).numpy(), function(x), strict=True)


def test_gradients_flow_through_them():
    a = Tensor([4, 16], requires_grad=True)
    a.astype("float64").unsqueeze(0).sqrt().max().backward()
    assert a.grad.tolist() == [0, 0.125]
