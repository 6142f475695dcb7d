"""`Tensor`: making one, its gradients, the torch kernels around the ops, and getting data out."""

import copy
import operator
import pickle
import weakref

import numpy as np
import pytest
import torch

import lucid_triton as lucid
from lucid_triton import Tensor


def leaf(data=(1.0, 2.0, 3.0)):
    return Tensor(data, requires_grad=True)


@pytest.mark.parametrize(
    ("data", "options", "dtype"),
    [
        ([1.5], {}, torch.float32),
        (1.5, {}, torch.float32),
        ([], {}, torch.float32),
        ([1, 2], {}, torch.int64),
        ([1, 2], {"requires_grad": True}, torch.float32),
        ([True], {}, torch.bool),
        ([1j], {}, torch.complex64),
        (np.zeros(2), {}, torch.float64),
        (np.zeros(2, ">i2"), {}, torch.int16),
        (np.zeros(2, np.ulonglong), {}, torch.uint64),
        (np.zeros(2, np.int8), {"requires_grad": True}, torch.float32),
        ([1], {"dtype": "bfloat16"}, torch.bfloat16),
        ([1], {"dtype": np.float16}, torch.float16),
        ([1], {"dtype": np.dtype("int32")}, torch.int32),
        ([1], {"dtype": float}, torch.float32),
        (torch.zeros(1), {"dtype": torch.float64, "requires_grad": True}, torch.float64),
    ],
)
def test_dtype(data, options, dtype):
    a = Tensor(data, **options)
    assert (a.dtype, a.requires_grad, a.is_leaf) == (dtype, "requires_grad" in options, True)


def test_values_do_not_pass_through_a_narrower_type():
    assert Tensor([0.1], dtype="float64").item() == 0.1
    assert Tensor([2**53 + 1]).item() == 2**53 + 1


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        ([[1], [2, 3]], {}, ValueError, "rectangular"),
        (["one"], {}, TypeError, "must be numbers"),
        (None, {}, TypeError, "must be numbers"),
        ([1], {"dtype": "sum"}, TypeError, "dtype must be.*'sum'"),
        ([1], {"device": "abacus"}, ValueError, "device must be.*'abacus'"),
        ([1], {"dtype": "int32", "requires_grad": True}, TypeError, "floating or complex dtype, not torch.int32"),
    ],
)
def test_bad_arguments(data, options, error, message):
    with pytest.raises(error, match=message):
        Tensor(data, **options)


def test_default_device_and_gpu():
    if torch.cuda.is_available():
        assert Tensor([1]).device.type == Tensor([1], device="gpu").device.type == "cuda"
    else:
        assert Tensor([1]).device.type == "cpu"
        with pytest.raises(ValueError, match="'gpu', but torch finds no CUDA device"):
            Tensor([1], device="gpu")


def test_a_torch_tensor_is_shared_and_left_as_it_was():
    x = torch.zeros(3)
    assert Tensor(x).torch() is Tensor(Tensor(x)).torch() is Tensor.wrap(x).torch() is x
    assert Tensor(x, requires_grad=True).data.data_ptr() == x.data_ptr()
    assert not x.requires_grad


def test_a_wrapped_torch_tensor_stays_in_its_graph():
    x = torch.ones(2, requires_grad=True)
    Tensor(3 * x).tile(2).backward()
    assert x.grad.tolist() == [6, 6]


def test_an_array_is_copied_whatever_its_layout():
    array = np.arange(3.0)
    a, b = Tensor(array[::-1]), Tensor(np.broadcast_to(array, (2, 3)))
    array[:] = 9
    assert (a.tolist(), b.tolist()) == ([2, 1, 0], [[0, 1, 2]] * 2)
    assert (b.shape, b.ndim, b.size, len(b)) == ((2, 3), 2, 6, 2)


def test_leaf_gradients_accumulate_until_zero_grad():
    a = leaf()
    (2 * a).backward()
    (2 * a).backward([1, 0, 10])
    assert a.grad.tolist() == [4, 2, 22]
    a.grad = a.grad / 2
    assert a.grad.tolist() == [2, 1, 11]
    a.zero_grad()
    assert a.grad is None


@pytest.mark.filterwarnings("error")
def test_only_an_intermediate_with_keep_grad_keeps_its_gradient():
    plain = 2 * leaf()
    marked = 3 * plain
    marked.keep_grad = True
    built = Tensor(5 * marked, keep_grad=True)
    built.sum().backward()
    assert (plain.grad, marked.grad.tolist(), built.grad.tolist()) == (None, [5, 5, 5], [1, 1, 1])
    with pytest.raises(ValueError, match="cannot be turned off"):
        marked.keep_grad = False


def test_backward_refuses_a_wrong_seed_and_a_constant():
    with pytest.raises(ValueError, match=r"gradient has shape \(2,\), but the tensor has shape \(3,\)"):
        leaf().backward([1, 2])
    with lucid.no_grad():
        constant = leaf().pad(1)
    for tensor in (constant, leaf().detach()):
        with pytest.raises(RuntimeError, match="requires_grad=True"):
            tensor.backward()


@pytest.mark.filterwarnings("ignore:Using backward")
def test_second_derivative():
    a = leaf()
    (a.tile(2) ** 3).backward(create_graph=True)
    first = a.grad
    a.zero_grad()
    first.backward()
    assert a.grad.tolist() == [12, 24, 36]


def test_hooks():
    a, seen = leaf(), []
    a.register_hook(lambda tensor, grad: seen.append((tensor is a, str(grad))))
    doubling = a.register_hook(lambda grad: 2 * grad)
    a.tile(3).backward()
    doubling.remove()
    a.backward()
    assert seen == [(True, "[3. 3. 3.]"), (True, "[1. 1. 1.]")]
    assert a.grad.tolist() == [7, 7, 7]


def test_a_hook_outlives_its_intermediate_and_does_not_keep_it():
    middle, seen = 2 * leaf(), []
    middle.register_hook(lambda tensor, grad: seen.append(tensor.tolist()))
    out, reference = middle.sum(), weakref.ref(middle)
    del middle
    assert reference() is None
    out.backward()
    assert seen == [[2, 4, 6]]


BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "lt", "le", "gt", "ge", "eq", "ne"]


@pytest.mark.parametrize("kind", [Tensor, torch.tensor, np.array, np.ndarray.tolist])
@pytest.mark.parametrize("name", BINARY)
def test_operators_from_either_side(name, kind):
    apply, x, y = getattr(operator, name), np.float32([[1, 2], [3, 4]]), np.float32([[4, 2], [1, 2]])
    a, b = Tensor(x), kind(y)
    b = b.to(a.device) if isinstance(b, torch.Tensor) else b
    for result, expected in [(apply(a, b), apply(x, y)), (apply(b, a), apply(y, x))]:
        assert type(result) is Tensor
        np.testing.assert_allclose(result, expected)


def test_scalars_and_strangers():
    a = Tensor([1.0, 2.0])
    assert (np.float64(2) * -a + 1).tolist() == [-1, -3]
    assert (abs(1 - 4 / a) * np.int64(2)).dtype == torch.float32
    assert (a == "text") is False
    assert a in {a}
    with pytest.raises(TypeError):
        a + None


def test_updates_in_place_keep_the_leaf():
    a = same = leaf()
    a.backward()
    with lucid.no_grad():
        a -= 0.5 * a.grad
        a.data -= 0.5 * a.grad
        a *= 4
        a /= 2
        a += 1
    assert a is same
    assert (type(a.data), a.is_leaf, a.requires_grad, a.tolist()) == (torch.Tensor, True, True, [1, 3, 5])


def test_reductions_and_functions():
    x = np.arange(1, 25).reshape(2, 3, 4)
    a = Tensor(x)
    assert a.sum().item() == x.sum()
    assert a.sum((0, 2), keepdims=True).tolist() == x.sum((0, 2), keepdims=True).tolist()
    assert a.mean(axis=1).tolist() == x.mean(axis=1).tolist()
    assert a.reshape(4, -1).tolist() == a.reshape((4, 6)).tolist() == x.reshape(4, 6).tolist()
    np.testing.assert_allclose(a.log().exp(), x, rtol=1e-6)


def test_transpose():
    x = np.arange(24).reshape(2, 3, 4)
    a = Tensor(x)
    assert a.T.tolist() == a.transpose().tolist() == x.T.tolist()
    for result in (a.transpose(1, 2, 0), a.transpose((1, -1, 0)), a.transpose(axes=np.array([1, 2, 0]))):
        assert result.tolist() == x.transpose(1, 2, 0).tolist()
    assert a.transpose(-2, -1).tolist() == a.mT.tolist() == x.swapaxes(1, 2).tolist()
    assert a[0].transpose(0, 1).shape == a[0].transpose(-2, -1).shape == a[0].transpose(1, 0).shape == (4, 3)
    assert a[0].transpose((0, 1)).shape == (3, 4)
    with pytest.raises(ValueError, match="twice"):
        a.transpose(0, 0, 1)
    with pytest.raises(TypeError, match="once"):
        a.transpose(0, axes=(0, 1, 2))


def test_indexing():
    a = leaf([[1, 2], [3, 4]])
    (a[a > 2].sum() + a[Tensor([0, 0]), 1].sum() + a[..., 0].sum()).backward()
    assert a.grad.tolist() == [[1, 2], [2, 1]]
    b = Tensor([[1, 2], [3, 4]])
    b[0], b[b == 4] = [7.0, 8.0], 0
    assert [row.tolist() for row in b] == [[7, 8], [3, 0]]


def test_to():
    a = leaf()
    assert a.to(torch.float64).dtype == a.to(np.float64).dtype == a.to("cpu", "float64").dtype == torch.float64
    assert a.to("meta").device.type == "meta"
    a.to(dtype="float16").backward()
    assert a.grad.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("op", "arguments", "expected"),
    [
        ("repeat", (2,), [1, 1, 2, 2, 3, 3, 4, 4]),
        ("tril", (), [[1, 0], [3, 4]]),
        ("roll", (1,), [[4, 1], [2, 3]]),
        ("flip", (0,), [[3, 4], [1, 2]]),
        ("pad_to", ((1, 3),), [[1, 2, 0]]),
    ],
)
def test_the_other_ops_are_methods_too(op, arguments, expected):
    assert getattr(Tensor([[1, 2], [3, 4]], device="cpu"), op)(*arguments).tolist() == expected


def test_torch_functions_take_tensors():
    a = leaf()
    joined = torch.cat([a, torch.relu(input=a - 2)])
    joined.backward()
    assert (type(joined), a.grad.tolist()) == (Tensor, [1, 1, 2])


def test_getting_data_out():
    a = Tensor([1, 2], requires_grad=True, device="cpu")
    for array in (a.numpy(), np.asarray(a), np.from_dlpack(a), torch.from_dlpack(a).numpy()):
        assert (array.tolist(), array.ctypes.data) == ([1, 2], a.data.data_ptr())
    assert np.array(a).ctypes.data != a.data.data_ptr()
    assert np.asarray(a, np.int8).dtype == np.int8
    assert (float(a[1]), int(a[1]), bool(a[1]), f"{a[1]:.2f}") == (2.0, 2, True, "2.00")
    assert Tensor(torch.tensor([1j]).conj()).numpy().tolist() == [-1j]


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_floats_that_numpy_lacks_widen(dtype):
    array = Tensor([1.5], dtype=dtype).numpy()
    assert (array.dtype, array.tolist()) == (np.float32, [1.5])


def test_printing():
    a = leaf([[1, 2], [3, 4]])
    assert repr(a) == f"{a}" == "Tensor([[1. 2.]\n        [3. 4.]], grad=None)"
    a.backward()
    assert repr(a) == "Tensor([[1. 2.]\n        [3. 4.]],\n  grad=[[1. 1.]\n        [1. 1.]])"
    assert str(a.grad) == "[[1. 1.]\n [1. 1.]]"
    assert repr(Tensor(3)) == "Tensor(3, grad=None)"
    assert "meta" in repr(a.to("meta"))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda a: pickle.loads(pickle.dumps(a))])
def test_copies_are_independent(duplicate):
    a = leaf()
    b = duplicate(a)
    b.backward()
    assert (b.tolist(), a.grad) == (a.tolist(), None)
