"""`Tensor` beside lists, NumPy, torch and pickle."""

import copy
import inspect
import pickle

import numpy as np
import pytest
import torch

import lucid_triton as lucid
from lucid_triton import Tensor


def test_a_list_of_tensors_is_stacked_in_the_graph():
    w = Tensor([1.0, 2.0], requires_grad=True)
    lucid.pad([[w, w.torch()], [w, [3, 4]]], 1).backward()
    assert w.grad.tolist() == [3, 3]
    with pytest.raises(ValueError, match="rectangular"):
        Tensor([w, w[0]])


def test_lists_lose_no_precision_that_the_dtype_has():
    z = Tensor(np.zeros(1))
    z[:] = [0.1]
    assert z.item() == 0.1
    assert (z + [1e40]).item() == 1e40  # noqa: RUF005
    assert Tensor([np.array([1 + 2**-40])]).item() == 1 + 2**-40
    assert Tensor([2**63 + 1, 1], dtype=torch.uint64).tolist() == [2**63 + 1, 1]


def test_padding_nd_narrows_only_integers_that_fit():
    assert lucid.tensorrt.padding_nd([[[[2**31 - 1]]]], (0, 0), (0, 1)).dtype == torch.int32
    with pytest.raises(TypeError, match=r"lucid_triton\.pad takes any dtype"):
        lucid.tensorrt.padding_nd([[[[2**31]]]], (0, 0), (0, 1))


def test_a_parameter_steps_through_its_data():
    w = Tensor([1.0, 2.0], requires_grad=True)
    w.tile(2).backward()
    w.data -= 0.25 * w.grad
    w.data = w.data - 0.25 * w.grad
    assert (repr(w), w.is_leaf, w.requires_grad) == ("Tensor([0. 1.], grad=[2. 2.])", True, True)


def test_to_takes_a_dtype_and_a_device_in_either_order():
    a = Tensor([3])
    for moved in (a.to(torch.float16, "meta"), a.to("meta", "float16"), a.to("float16", "meta")):
        assert (moved.dtype, moved.device.type) == (torch.float16, "meta")


def test_torch_and_numpy_functions():
    m = Tensor([[1.0, 4.0], [3.0, 2.0]])
    results = [*torch.split(m, 1), *torch.max(m, 0), torch.sort(m).values]
    assert {type(result) for result in results} == {Tensor}
    assert (np.sum(m).item(), np.mean(m, axis=0).tolist()) == (10, [2, 3])


def test_masks_combine_and_scalars_convert():
    m = Tensor([1, 2, 3, 4])
    assert (~((m > 1) & (m < 4)) | (m == 2)).tolist() == [True, True, False, True]
    assert (complex(Tensor(1j)), list(range(Tensor(2)))) == (1j, [0, 1])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda a: pickle.loads(pickle.dumps(a, 0))])
def test_a_copy_keeps_the_gradient(clone):
    w = Tensor([1.0], requires_grad=True)
    w.tile(3).backward()
    twin = clone(w)
    w.data += 1
    assert (twin.tolist(), twin.grad.tolist(), twin.requires_grad) == ([1], [3], True)


def test_methods_have_the_help_of_their_ops():
    assert "interleave=False" in Tensor.tile.__doc__
    assert "pad_width" in inspect.signature(Tensor([1]).pad).parameters


def test_arguments_that_are_no_small_constants():
    x = torch.ones(2)
    assert lucid.pad(x, (0, 1), value=np.clongdouble(3)).tolist() == [1, 1, 3]
    with pytest.raises(TypeError, match=r"not an array of shape \(100, 100\)"):
        lucid.pad(x, 1, value=torch.ones(100, 100))
    with pytest.raises(TypeError, match="requires a gradient"):
        lucid.pad(x, 1, value=torch.ones((), requires_grad=True))


def test_bare_lists_of_pad_stack_share_a_dtype():
    assert lucid.pad_stack([[], [1, 2]]).dtype == torch.int64
    assert lucid.pad_stack([[1.5], [1, 2]]).tolist() == [[1.5, 0], [1, 2]]
