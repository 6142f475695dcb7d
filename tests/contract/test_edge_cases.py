"""Inputs that other libraries got wrong. Each test has one known answer, then others of its kind."""

import itertools
import math

import pytest
import torch

import lucid_triton as lucid
from lucid_triton import tensorrt
from lucid_triton.checking import Reference, compare, poisoned
from lucid_triton.checking.arguments import PAD_MODES
from lucid_triton.checking.case import Case
from lucid_triton.workloads import Workload
from lucid_triton.workloads.tensors import DTYPES

INF, NAN = math.inf, math.nan


@pytest.fixture(autouse=True)
def _poisoned_outputs():
    with poisoned():
        yield


@pytest.fixture
def tensor(device):
    return lambda data, dtype=torch.float32, **options: torch.tensor(data, dtype=dtype, device=device, **options)


@pytest.fixture
def agrees(device):
    """Asserts that a call gives the oracle's values and gradients."""

    def check(op, shape, dtype="float32", /, *, layout=None, upstream=None, **args):
        case = Case(Workload("edge", op, shape, dtype, args, **layout or {}), upstream=upstream)
        assert not (mismatch := case.check(device)), f"{mismatch}\n{case.line(device)}"

    return check


@pytest.fixture
def some(request):
    """All the values on the CPU path, and every `nth` on the kernels, where each may need a compile."""
    return lambda values, nth: list(values)[:: 1 if request.node.callspec.params["device"] == "cpu" else nth]


def gradient(op, x, *args, **kwargs):
    y = op(x.requires_grad_(), *args, **kwargs)
    return torch.autograd.grad(y, x, torch.ones_like(y))[0].tolist()


def test_a_diagonal_far_outside(device):
    x = torch.ones(2, 3, device=device)
    for far in (2**63 - 1, 2**64, 2**32, 2**31, 3):
        assert lucid.triu(x, far).sum() == lucid.tril(x, -far - 1).sum() == 0
        assert lucid.triu(x, -far - 1).sum() == lucid.tril(x, far).sum() == 6


def test_a_shift_or_a_start_far_outside(tensor):
    x = tensor([1, 2, 3])
    assert lucid.roll(x, 3 * 2**61 + 1, 0).tolist() == [3, 1, 2]
    assert tensorrt.slice(x, [3 * 2**40 + 1], [2], [3 * 2**33 + 1], mode="wrap").tolist() == [2, 3]
    assert tensorrt.slice(x, [-(2**32)], [3], [2**32], mode="fill", fill=9).tolist() == [9, 1, 9]
    assert lucid.pad(x, (-(2**32), 2**32 - 1), value=9).tolist() == [9, 9]


def test_more_batches_than_a_grid_axis_holds(device, agrees):
    assert lucid.triu(torch.ones(70_000, 2, 2, device=device)).sum() == 210_000
    agrees("pad", (70_000, 2), pad_width=(1, 0), axes=[1])
    agrees("tile", (1, 2), reps=(70_000, 1), interleave=False)


def test_masked_cells_are_not_multiplied(tensor):
    x = tensor([[1, INF], [NAN, -INF]], requires_grad=True)
    assert lucid.triu(x).tolist() == [[1, INF], [0, -INF]]
    assert lucid.tril(x.mT).tolist() == [[1, 0], [INF, -INF]]
    assert torch.autograd.grad(lucid.triu(x), x, tensor([[1, 2], [NAN, 3]]))[0].tolist() == [[1, 2], [0, 3]]
    x = tensor([1, 2, 3], requires_grad=True)
    assert torch.autograd.grad(lucid.pad(x, (1, -1)), x, tensor([NAN, 1, 2]))[0].tolist() == [1, 2, 0]
    y = lucid.pad(x, (1, 1), "reflect")
    assert torch.autograd.grad(y, x, tensor([INF, 1, 2, 3, 4]))[0].tolist() == [1, INF, 3]


@pytest.mark.parametrize("op", [lucid.triu, lucid.tril])
def test_in_place_on_overlapping_memory(device, op):
    storage = torch.arange(1.0, 10, device=device)
    for x in (storage[0].expand(2, 2), storage[:3].expand(3, 3), storage.unfold(0, 3, 1)):
        with pytest.raises(ValueError, match="overlap"):
            op(x, 1, out=x)
    assert storage.tolist() == list(range(1, 10))


def test_an_integer_fill_is_exact(tensor):
    assert lucid.pad(tensor([1], torch.int64), (0, 1), value=2**53 + 1).tolist() == [1, 9007199254740993]
    for dtype, value in ((torch.int64, -(2**63)), (torch.int64, 2**63 - 1), (torch.uint64, 2**64 - 1)):
        x = tensor([[1, 2], [3, 4]], dtype)
        assert lucid.pad(x[0], (0, 1), value=value).tolist() == [1, 2, value]
        assert lucid.triu(x, value=value).tolist() == [[1, 2], [value, 4]]
        assert tensorrt.slice(x[0], [0], [3], [1], mode="fill", fill=value).tolist() == [1, 2, value]


def test_a_float_fill_keeps_all_its_bits(tensor):
    x = tensor([1], torch.float64)
    for value in (0.1, 5e-324, 0.0, -0.0, NAN, -INF):
        assert not compare(lucid.pad(x, (0, 1), value=value), tensor([1, value], torch.float64))


def test_several_periods(tensor):
    assert lucid.pad(tensor([1, 2, 3]), (1, 8), "reflect").tolist() == [2, 1, 2, 3, 2, 1, 2, 3, 2, 1, 2, 3]
    assert lucid.pad(tensor([1, 2, 3]), (7, 1), "wrap").tolist() == [3, 1, 2, 3, 1, 2, 3, 1, 2, 3, 1]
    assert lucid.pad(tensor([4]), (2, 2), "reflect").tolist() == [4] * 5
    assert lucid.pad(tensor([5]), (2, 2)).tolist() == [0, 0, 5, 0, 0]


def test_trims(tensor):
    assert lucid.pad(tensor([1, 2, 3, 4]), (-2, 3), "reflect").tolist() == [3, 4, 3, 2, 1]
    assert lucid.pad(tensor([1, 2, 3, 4]), (-1, 2), "wrap").tolist() == [2, 3, 4, 2, 3]
    assert lucid.pad(tensor([1, 2, 3]), (-4, 2)).tolist() == [0]
    with pytest.raises(ValueError, match="pad_width"):
        lucid.pad(tensor([1, 2, 3, 4]), (-4, 2), "wrap")


@pytest.mark.parametrize("mode", PAD_MODES)
def test_every_width_on_short_axes(agrees, some, mode):
    """Several periods, a negative modulo, axes of length 1, and trims up to and past the end."""
    for size, before, after in some(itertools.product((1, 2, 3, 4), range(-6, 10), range(-6, 10)), 199):
        if (size + min(before, 0) + min(after, 0) > 0) if mode == "wrap" else (size + before + after >= 0):
            agrees("pad", (size,), pad_width=(before, after), mode=mode)


@pytest.mark.parametrize("mode", ["fill", "clamp", "wrap", "reflect"])
def test_every_slice_of_short_axes(agrees, some, mode):
    for size, start, stride in some(itertools.product((1, 2, 3, 5), range(-7, 9), range(-3, 4)), 167):
        agrees("slice", (size,), start=[start], shape=[9], stride=[stride], mode=mode)


UNCHANGED = {
    "pad": lambda x: lucid.pad(x, 0),
    "pad_to": lambda x: lucid.pad_to(x, multiple=1),
    "padding_nd": lambda x: tensorrt.padding_nd(x, (0, 0), (0, 0)),
    "tile": lambda x: lucid.tile(x, 1),
    "repeat": lambda x: lucid.repeat(x, 1, 0),
    "triu": lambda x: lucid.triu(x, -9),
    "slice": lambda x: tensorrt.slice(x, [0], [1], [1], axes=[0]),
    "roll": lambda x: lucid.roll(x, 0),
    "flip": lambda x: lucid.flip(x, 0),
    "fuse": lucid.fuse(lambda x: lucid.pad(lucid.pad(x, 1), -1)),
    "pad_stack": lambda x: lucid.pad_stack([x[0]]),
}


@pytest.mark.parametrize("name", UNCHANGED)
def test_a_call_that_changes_nothing_still_copies(device, name):
    x = torch.ones(1, 2, 3, 4, device=device)
    y = UNCHANGED[name](x)
    x.zero_()
    assert torch.equal(y, torch.ones_like(x))


def test_empty_inputs(device, agrees):
    x = torch.empty(0, 3, device=device)
    for mode in PAD_MODES[1:]:
        with pytest.raises(ValueError, match="empty"):
            lucid.pad(x, (1, 1), mode, axes=[0])
        assert lucid.pad(x, (1, 1), mode, axes=[1]).shape == (0, 5)
    assert lucid.pad(x, ((1, 0), (0, 0)), value=7).tolist() == [[7, 7, 7]]
    for shape in ((0, 3), (3, 0)):
        agrees("tile", shape, reps=2)
        agrees("repeat", shape, repeats=2)
        agrees("triu", shape)
        agrees("roll", shape, shift=1, axis=(0, 1))
        agrees("flip", shape)
        agrees("pad_to", shape, multiple=2)


@pytest.mark.parametrize("where", ["device", "meta"])
def test_padding_keeps_channels_last(device, some, where):
    x = torch.zeros(2, 3, 4, 5, device=device if where == "device" else where).to(memory_format=torch.channels_last)
    for mode in some(PAD_MODES, 3):
        assert lucid.pad(x, 1, mode, axes=(2, 3)).stride() == (126, 1, 21, 3)
    assert tensorrt.padding_nd(x, (1, 1), (1, 1)).stride() == (126, 1, 21, 3)
    assert lucid.pad_to(x, (6, 7), axes=(2, 3), align="center").stride() == (126, 1, 21, 3)
    volume = x[:, :, None].expand(2, 3, 2, 4, 5).contiguous(memory_format=torch.channels_last_3d)
    assert lucid.pad(volume, 1, axes=(3, 4)).stride() == (252, 1, 126, 21, 3)
    assert lucid.triu(x).is_contiguous()
    assert lucid.pad(x.contiguous().mT, 1, axes=(2, 3)).is_contiguous()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sums_are_wider_than_the_dtype(tensor, dtype):
    assert gradient(lucid.pad, tensor([1, 2], dtype), (0, 999), "edge") == [1, 1000]
    assert gradient(lucid.pad, tensor([1, 2], dtype), (0, 8190), "wrap") == [4096, 4096]
    assert gradient(lucid.tile, tensor([1, 2], dtype), 4096) == [4096, 4096]
    assert gradient(lucid.tile, tensor([1, 2], dtype), 4096, interleave=False) == [4096, 4096]


def test_a_sum_rounds_once(tensor):
    x = tensor([[0, 0], [0, 0]], torch.bfloat16, requires_grad=True)
    upstream = tensor([[256, 1, 0], [1, 0, 0], [0, 0, 0]], torch.bfloat16)  # 256 + 1 rounds back to 256
    assert torch.autograd.grad(lucid.pad(x, (1, 0), "edge"), x, upstream)[0].tolist() == [[258, 0], [0, 0]]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(agrees, dtype):
    agrees("pad", (3, 5), dtype, pad_width=[[1, 0], [2, 1]], mode=["constant", "reflect"], value=1)


def test_zero_repetitions(tensor, agrees):
    for interleave in (True, False):
        assert lucid.tile(tensor([1, 2, 3]), 0, interleave=interleave).shape == (0,)
        assert gradient(lucid.tile, tensor([1, 2, 3]), 0, interleave=interleave) == [0, 0, 0]
    agrees("repeat", (2, 3), repeats=0, axis=1)
    agrees("pad", (3,), pad_width=(-1, -2))
    agrees("slice", (3,), start=[0], shape=[0], stride=[1])


@pytest.mark.parametrize(
    "call",
    [
        lambda x: lucid.tile(x, 2**22),
        lambda x: lucid.tile(x, (2**22,) * 3, interleave=False),
        lambda x: lucid.tile(x, (2**21, 2**21, 2**20)),
        lambda x: lucid.repeat(x, 2**64),
        lambda x: lucid.pad(x, 2**22, "wrap"),
        lambda x: lucid.pad(x, 2**62, "edge", axes=[0]),
        lambda x: tensorrt.slice(x, [0] * 3, [2**22] * 3, [0] * 3),
    ],
)
def test_an_output_size_that_overflows(device, call):
    with pytest.raises(ValueError, match=r"\(1, 1, 1\)"):
        call(torch.ones(1, 1, 1, device=device))


def test_a_strided_upstream_gradient(device, agrees, some):
    x = torch.zeros(2, 3, device=device, requires_grad=True)
    lucid.pad(x, (1, 0), "edge").sum().backward()
    assert x.grad.tolist() == [[4, 2, 2], [2, 1, 1]]
    joined = torch.cat([lucid.tile(x, (1, 2)), x.detach()], 1)
    weights = torch.arange(18.0, device=device).view(2, 9)
    assert torch.autograd.grad(joined, x, weights)[0].tolist() == [[1, 5, 9], [19, 23, 27]]
    ops = [("pad", {"pad_width": 2, "mode": "reflect"}), ("repeat", {"repeats": 2, "axis": 1}), ("tril", {})]
    for (op, args), upstream in some(itertools.product(ops, ("offset", "reversed", "gaps", "expanded")), 3):
        agrees(op, (6, 208), "float16", upstream=upstream, **args)


def test_alignment_is_not_remembered(device, agrees):
    for offset in (0, 1, 8, 4, 3, 0):
        agrees("pad", (1024,), "float16", layout={"offset": offset}, pad_width=8)
    workload = Workload("edge", "pad", (1024,), "float16", {"pad_width": 8})
    reference, storage = Reference(workload, device), torch.zeros(1100, dtype=torch.float16, device=device)
    for offset in (0, 1, 8):
        assert not compare(workload.call()(reference.input, out=storage[offset : offset + 1040]), reference.output)


def test_a_pointer_is_misaligned_without_an_offset(device):
    storage = torch.arange(1025, dtype=torch.float16, device=device)
    for x in (storage[:-1], torch.from_dlpack(storage[1:])):
        assert x.storage_offset() == 0
        assert torch.equal(lucid.pad(x, 8)[8:-8], x)


def test_sizes_of_1_and_multiples_of_16_are_not_remembered(agrees, some):
    for n in some((1, 3, 2, 15, 16, 32, 17), 2):
        agrees("pad", (n, n), "int32", pad_width=(n, 1), mode="edge")
        agrees("tile", (3, 2), "int32", reps=(n, 2))
        agrees("triu", (n, 4), "int32", diagonal=n - 15)


@pytest.mark.parametrize(
    ("dtypes", "count"),
    [("float32 int64", 4), ("int64 float32", 2), ("float16 int64", 8), ("bfloat16 uint8 int32 bool", 8)],
)
def test_pieces_that_take_turns_may_be_wider_than_the_result(device, dtypes, count):
    names = itertools.islice(itertools.cycle(dtypes.split()), count)
    pieces = [torch.arange(i, i + 8, device=device).to(getattr(torch, name)) for i, name in enumerate(names)]
    assert not compare(lucid.stack(pieces, -1).cpu(), torch.stack(pieces, -1).cpu())
