"""The operator under torch's transforms and modes."""

import pytest
import torch
import torch.nn.functional as F
from torch import func
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

import lucid_triton as lucid
import lucid_triton.torch as lt
from lucid_triton import ops
from lucid_triton.maps import IndexMap, Map, encoding

from .helpers import assert_matches, assert_same, numbered

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit")
COUNTS = torch.tensor([2, 0, 1])


@lucid.fuse
def chain(x):
    return lucid.roll(lucid.pad(x, (1, 0), value=2.5).T, 3).pad((0, 1), "edge")


def torch_chain(x):
    return F.pad(F.pad(x, (1, 0, 1, 0), value=2.5).T.roll(3)[None], (0, 1, 0, 1), "replicate")[0]


# Between them, these use every kind of stage.
PAIRS = {
    "fill": (lambda x: lt.pad(x, (1, 2), value=7), lambda x: F.pad(x, (1, 2), value=7)),
    "reflect": (lambda x: lt.pad(x, (2, 1), "reflect"), lambda x: F.pad(x, (2, 1), "reflect")),
    "tile": (lambda x: lt.tile(x, (2, 1, 2)), lambda x: x.tile(2, 1, 2)),
    "flat": (lambda x: lucid.repeat(x, 2), lambda x: x.repeat_interleave(2)),
    "counts": (lambda x: lt.repeat_interleave(x, COUNTS, 0), lambda x: x[[0, 0, 2]]),
    "band": (lambda x: lucid.triu(x, 1, value=-3), lambda x: x.triu(1) - 3 * torch.ones_like(x).tril()),
    "chain": (chain, torch_chain),
}
TRANSFORMS = {
    "vmap": lambda f, x: func.vmap(f, 1)(torch.stack([x, -x], 1)),
    "vmap of vmap": lambda f, x: func.vmap(func.vmap(f), 3)(torch.stack([x, -x])[..., None].expand(2, 3, 4, 2)),
    "jvp": lambda f, x: func.jvp(f, (x,), (x + 1,)),
    "jacrev": lambda f, x: func.jacrev(f)(x),
    "jacfwd": lambda f, x: func.jacfwd(f)(x),
    "hessian": lambda f, x: func.hessian(lambda x: (f(x * x) ** 2).sum())(x),
    "jacrev of jacrev": lambda f, x: func.jacrev(func.jacrev(lambda x: f(x) ** 3))(x),
    "jacfwd of jacfwd": lambda f, x: func.jacfwd(func.jacfwd(lambda x: f(x) ** 3))(x),
    "grad of vmap": lambda f, x: func.grad(lambda x: (func.vmap(f)(x) ** 2).sum())(torch.stack([x, -x])),
    "vmap of grad": lambda f, x: func.vmap(func.grad(lambda x: (f(x) ** 2).sum()))(torch.stack([x, -x])),
    "functionalize": lambda f, x: func.functionalize(f)(x),
    "no_grad inside grad": lambda f, x: func.grad(lambda x: (torch.no_grad()(f)(x) * f(x)).sum())(x),
}


@pytest.fixture(params=PAIRS)
def pair(request):
    return PAIRS[request.param]


@pytest.mark.parametrize("name", TRANSFORMS)
def test_function_transforms(pair, name):
    ours, theirs = (TRANSFORMS[name](f, numbered((3, 4), dtype=torch.float64)) for f in pair)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["vmap", "jvp", "grad of vmap"])
def test_function_transforms_on_the_kernels(kernel_device, name):
    ours, theirs = (TRANSFORMS[name](f, numbered((3, 4), kernel_device)) for f in PAIRS["reflect"])
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_forward_mode_has_tangents_without_the_fill():
    with forward_ad.dual_level():
        result = lucid.pad(forward_ad.make_dual(torch.ones(2), torch.tensor([2.0, 3.0])), (1, 0), value=9)
        assert [part.tolist() for part in forward_ad.unpack_dual(result)] == [[9, 1, 1], [0, 2, 3]]


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_gradcheck_with_batched_gradients_and_double_backward(pair, dtype):
    x = numbered((3, 4), dtype=dtype).requires_grad_()
    options = {"fast_mode": True, "check_batched_grad": True}
    assert torch.autograd.gradcheck(pair[0], x, check_forward_ad=True, check_batched_forward_grad=True, **options)
    assert torch.autograd.gradgradcheck(pair[0], x, check_fwd_over_rev=True, **options)


MAPS = {
    "fill": ops.padding.pad(IndexMap.identity((2, 3, 4, 5), "float32"), 1, value=-0.5),
    "reflect gradient": ops.padding.pad(
        IndexMap.identity((2, 3, 2, 3), "float32"), 1, "reflect", axes=(2, 3)
    ).transpose,
    "tile": ops.repetition.tile(IndexMap.identity((2, 3, 4, 5), "float32"), (2, 1, 1, 1, 2), interleave=False),
    "two kernels": ops.triangles.triu(
        ops.reordering.roll(ops.repetition.tile(IndexMap.identity((2, 3, 4, 5), "float32"), 2), 1)
    ),
}


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", MAPS)
def test_opcheck(where, name):
    x = numbered((2, 3, 4, 5), where).contiguous(memory_format=torch.channels_last).requires_grad_()
    results = torch.library.opcheck(
        torch.ops.lucid_triton.map.default, ([x], None, *encoding.encode(Map.along(MAPS[name])))
    )
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("fill", [True, -(2**63), 2**64 - 1, -0.0, 1e-300, float("-inf"), float("nan"), -1.5j, 1 - 2j])
def test_a_map_survives_its_encoding(fill):
    index_map = ops.triangles.triu(
        ops.reordering.transpose(ops.padding.pad(MAPS["tile"], 1, value=fill)), 2, value=fill
    ).flatten()
    assert repr(encoding.decode(*encoding.encode(Map.along(index_map))).path) == repr(index_map)


def test_a_stored_map_keeps_its_meaning():
    """Saved exports hold this text, so a change to it needs a new version."""
    text = "v1 1; lift 1; repeat 1; resample 0 wrap 0; band upper -1.5; permute 1 0; reshape 1"
    result = torch.ops.lucid_triton.move(torch.tensor([1.0, 2.0]), text, [2, 2, 2, 0, 1, 0, 8])
    assert result.tolist() == [1, -1.5, 1, 1, 2, 2, 2, 2]


def test_the_operator_refuses_another_shape_or_format():
    text, numbers = encoding.encode(Map.along(MAPS["fill"]))
    with pytest.raises(ValueError, match=r"traced for the shape \(2, 3, 4, 5\), and the input's is \(2, 3\)"):
        torch.ops.lucid_triton.map([torch.ones(2, 3)], None, text, numbers)
    with pytest.raises(ValueError, match="in format map1, not 'map2"):
        torch.ops.lucid_triton.map([torch.ones(2, 3, 4, 5)], None, text.replace("map1", "map2"), numbers)


def test_inference_mode(device):
    ours, theirs = PAIRS["reflect"]
    with torch.inference_mode():
        x = numbered((3, 4), device)
        assert ours(x).is_inference()
        assert_same(ours(x), theirs(x))
    assert_same(ours(x), theirs(x))
    assert_matches(ours, theirs, x.clone())  # a plan made in inference mode serves training


def test_deterministic_mode(device):
    x = numbered((3, 4), device).requires_grad_()
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        lt.pad(x, (2, 1), "reflect").sum().backward()
    finally:
        torch.use_deterministic_algorithms(before)
    assert x.grad.tolist() == [[1, 2, 3, 1]] * 3


def test_double_backward_on_the_kernels(kernel_device):
    def curvature(f):
        x = numbered((3, 4), kernel_device).requires_grad_()
        (slope,) = torch.autograd.grad((f(x) ** 3).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.sum(), x)[0]

    assert_same(*map(curvature, PAIRS["reflect"]))


def test_autocast_changes_neither_a_move_nor_its_gradient():
    x = torch.ones(2, dtype=torch.float16, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        result = lucid.pad(x, (0, 999), "edge")
        result.sum().backward()
    assert (result.dtype, x.grad.dtype, x.grad.tolist()) == (x.dtype, x.dtype, [1, 1000])


def test_an_eager_call_skips_the_dispatcher(pair):
    """Going through the operator would multiply a call's host time."""

    def operators(f):
        with torch.autograd.profiler.profile() as profile:
            f(numbered((3, 4)).requires_grad_())
        return [event.name for event in profile.function_events if event.name.startswith("lucid_triton::")]

    assert not operators(lambda x: pair[0](x).sum().backward())
    assert operators(func.functionalize(pair[0]))


def test_meta_tensors(pair):
    expected = pair[0](numbered((3, 4)))
    x = torch.empty(3, 4, device="meta", requires_grad=True)
    result = pair[0](x)
    assert (result.shape, result.stride(), result.is_meta) == (expected.shape, expected.stride(), True)
    assert torch.autograd.grad(result.sum(), x)[0].shape == x.shape


@pytest.mark.parametrize(("mode", "strides"), [("constant", (126, 1, 21, 3)), ("reflect", (126, 42, 7, 1))])
def test_fake_cuda_tensors_get_the_strides_of_torchs_cuda_kernels(mode, strides):
    with FakeTensorMode():
        x = torch.empty(2, 3, 4, 5, device="cuda", memory_format=torch.channels_last)
        result = lt.pad(x, (1, 1, 1, 1), mode)
    assert (result.stride(), result.device) == (strides, x.device)


def test_conjugate_and_negative_views(device):
    ours, theirs = PAIRS["reflect"]
    z = numbered((3, 4), device) * (1 + 2j)
    assert z.conj().imag.is_neg()
    for view in (z, z.conj(), z.conj().imag):
        assert_same(ours(view), theirs(view))
    assert_matches(lambda x: ours(x.conj()).conj(), lambda x: theirs(x.conj()).conj(), z)


def test_out_bumps_the_version_so_autograd_notices(device):
    weight, mask = numbered((4, 4), device).requires_grad_(), numbered((4, 4), device)
    loss = (weight * mask).sum()
    lucid.tril(mask, out=mask)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_subclass_and_a_dispatch_mode_see_one_operator():
    class Marked(torch.Tensor):
        pass

    class Log(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(str(op))
            return op(*args, **(kwargs or {}))

    seen, x = [], numbered((3, 4))
    assert_matches(*PAIRS["fill"], x.as_subclass(Marked))
    with Log():
        result = chain(x)
    assert seen == ["lucid_triton.map.default"]
    assert_same(result, torch_chain(x))
