"""The rules that every op follows: what it accepts, what it refuses, and what it keeps."""

import math
import re
import weakref

import numpy as np
import pytest
import torch

import lucid_triton as lucid
from lucid_triton import tensorrt
from lucid_triton.api.functions import FUNCTIONS

WINDOW = {"start": [0, 0], "shape": [2, 2], "stride": [1, 1]}
WITH_OUT = {"pad": {"pad_width": 1}, "tile": {"reps": 2}, "repeat": {"repeats": 2, "axis": 0}, "triu": {}, "tril": {}}
WITH_OUT |= {"roll": {"shift": 1, "axis": 0}, "flip": {}, "pad_to": {"multiple": 4}}
WITH_OUT |= {"rearrange": {"pattern": "a b -> b (a 2)"}}
EVERY = WITH_OUT | {"slice": WINDOW}

# The first argument of each is the one at fault.
REFUSED = [
    ("pad", {"pad_width": (1, 2, 3)}),
    ("pad", {"pad_width": ((1, 2), (3, 4), (5, 6))}),
    ("pad", {"pad_width": ((1, 2, 3), 1)}),
    ("pad", {"pad_width": ()}),
    ("pad", {"pad_width": 1.5}),
    ("pad", {"pad_width": "12"}),
    ("pad", {"pad_width": None}),
    ("pad", {"pad_width": (-2, -2)}),
    ("pad", {"mode": "mirror", "pad_width": 1}),
    ("pad", {"mode": ("edge", "wrap", "edge"), "pad_width": 1}),
    ("pad", {"mode": 3, "pad_width": 1}),
    ("pad", {"axes": 7, "pad_width": 1}),
    ("pad", {"axes": (1, -1), "pad_width": 1}),
    ("pad", {"value": "seven", "pad_width": 1}),
    ("pad", {"value": 1j, "pad_width": 1}),
    ("pad", {"value": [1, 2, 3], "pad_width": 1}),
    ("pad", {"value": [[1, 2], [3, 4, 5]], "pad_width": 1}),
    ("pad", {"pad_width": {0: (1, 2, 3)}}),
    ("pad", {"pad_width": {0: 1}, "axes": 0}),
    ("pad", {"mode": "linear_ramp", "pad_width": 1}),
    ("copy", {"dtype": "float7"}),
    ("copy", {"dtype": 3}),
    ("copy", {"memory_format": "rows"}),
    ("rearrange", {"pattern": "a b c -> c b a"}),
    ("rearrange", {"pattern": "a b -> a"}),
    ("rearrange", {"pattern": "a b -> a b c"}),
    ("rearrange", {"pattern": "a b"}),
    ("rearrange", {"pattern": "a (b -> a b"}),
    ("rearrange", {"pattern": "a (b c) -> a b c"}),
    ("rearrange", {"pattern": "a (b c) -> a b c", "c": 2}),
    ("rearrange", {"pattern": "a (b c) -> a b c", "c": 0}),
    ("rearrange", {"pattern": "a b -> b a", "a": 4}),
    ("rearrange", {"pattern": "a b -> b a", "c": 4}),
    ("rearrange", {"pattern": "a 1 -> a"}),
    ("rearrange", {"pattern": None}),
    ("rearrange", {"copies": -1, "pattern": "a b -> a b copies"}),
    ("rearrange", {"copies": 1.5, "pattern": "a b -> a b copies"}),
    ("reshape", {"shape": (4, 4)}),
    ("tile", {"reps": (2, 3, 4)}),
    ("tile", {"reps": (2,)}),
    ("tile", {"reps": (2, -1)}),
    ("tile", {"reps": -1, "interleave": False}),
    ("tile", {"reps": 2.5}),
    ("repeat", {"repeats": -1}),
    ("repeat", {"repeats": 1.5}),
    ("repeat", {"axis": -3, "repeats": 2}),
    ("triu", {"diagonal": 0.5}),
    ("tril", {"diagonal": (1, 2)}),
    ("slice", {"start": [2, 0], "shape": [2, 2], "stride": [1, 1]}),
    ("slice", {"start": [-1, 0], "shape": [2, 2], "stride": [1, 1]}),
    ("slice", {"stride": [1], "start": [0, 0], "shape": [2, 2]}),
    ("slice", {"shape": [2, -1], "start": [0, 0], "stride": [1, 1]}),
    ("slice", {"mode": "mirror", **WINDOW}),
    ("slice", {"axes": [0, 0], **WINDOW}),
    ("roll", {"shift": (1, 2, 3), "axis": (0, 1)}),
    ("roll", {"shift": 0.5}),
    ("roll", {"axis": 2, "shift": 1}),
    ("flip", {"axis": (0, 0)}),
    ("flip", {"axis": 2}),
    ("pad_to", {"shape": (4, 4, 4)}),
    ("pad_to", {"shape": (4, -2)}),
    ("pad_to", {"multiple": 0}),
    ("pad_to", {"align": "middle", "multiple": 2}),
]


def bare(text):
    """Without the marks that tell a list from a tuple."""
    return re.sub(r"[][(),]", "", text)


@pytest.fixture
def launches(request, kernel_device):
    """The emulator's launches. On a GPU nothing records them."""
    if kernel_device == "cuda":
        yield []
    else:
        with request.getfixturevalue("gpu").record() as launches:
            yield launches


@pytest.mark.parametrize(("op", "args"), REFUSED, ids=str)
def test_an_error_names_the_argument_its_value_and_the_shape(kernel_device, launches, op, args):
    with pytest.raises((ValueError, TypeError)) as error:
        FUNCTIONS[op](torch.zeros(3, 5, device=kernel_device), **args)
    name, value = next(iter(args.items()))
    assert name in str(error.value)
    assert bare(repr(value)) in bare(str(error.value))
    assert "(3, 5)" in str(error.value)
    assert not launches


@pytest.mark.parametrize(
    ("op", "good", "bad"),
    [("pad", 1, 1.5), ("pad", (1, 2), (1.0, 2.5)), ("tile", 2, 2.0), ("triu", 1, 1.0), ("roll", 1, 1.0)],
)
def test_a_good_call_does_not_let_a_bad_one_through(op, good, bad):
    FUNCTIONS[op](torch.zeros(3, 5), good)
    with pytest.raises((ValueError, TypeError)):
        FUNCTIONS[op](torch.zeros(3, 5), bad)


def test_arguments_changed_between_calls_are_read_again():
    x, widths, array, scalar = torch.zeros(3), [1, 1], np.array([1, 1]), torch.tensor(1)
    for width in (1, 2):
        widths[1] = array[1] = width
        scalar.fill_(width)
        assert len(lucid.pad(x, widths)) == len(lucid.pad(x, array)) == len(lucid.pad(x, (1, scalar))) == 4 + width


def test_errors_point_the_way():
    with pytest.raises(ValueError, match="interleave=False"):
        lucid.tile(torch.zeros(3, 5), (2, 2, 2))
    with pytest.raises(ValueError, match=r"\(before, after\)"):
        lucid.pad(torch.zeros(3, 5), (1, 2, 3))


@pytest.mark.parametrize("op", [lucid.triu, lucid.tril])
@pytest.mark.parametrize("shape", [(), (4,)])
def test_a_triangle_needs_two_axes(op, shape):
    with pytest.raises(ValueError, match=r"two|2"):
        op(torch.zeros(shape))


@pytest.mark.parametrize(
    ("shape", "dtype", "before"),
    [
        ((2, 3, 4), torch.float32, 0),
        ((1, 1, 3, 4), torch.bfloat16, 0),
        ((1, 1, 3, 4), torch.int64, 0),
        ((1, 1, 2**16, 2**15), torch.int8, -1),
        ((1, 1, 2**16 - 1, 2**15), torch.int8, 1),
    ],
)
def test_padding_nd_keeps_the_rules_of_tensorrt_and_points_to_pad(shape, dtype, before):
    with pytest.raises((ValueError, TypeError), match=r"\bpad\b"):
        tensorrt.padding_nd(torch.empty(shape, dtype=dtype, device="meta"), (before, 0), (0, 0))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        *[(torch.int8, value) for value in (128, -129, 1.5, math.nan, math.inf)],
        (torch.uint8, -1),
        (torch.int64, 2**63),
        (torch.uint64, 2**64),
        (torch.float16, 1e5),
        (torch.float32, -1e39),
        (torch.float64, 10**400),
        (torch.float8_e4m3fn, 1000),
        (torch.complex64, 1e39j),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_fill_that_the_dtype_cannot_hold(dtype, value):
    x = torch.zeros(3, 5, dtype=dtype)
    for op, args in [("pad", {"pad_width": 1, "value": value}), ("triu", {"value": value})]:
        with pytest.raises(ValueError, match="value"):
            FUNCTIONS[op](x, **args)
    with pytest.raises(ValueError, match="fill"):
        tensorrt.slice(x, [-1, 0], [2, 2], [1, 1], mode="fill", fill=value)


def test_a_whole_float_fills_an_integer_dtype():
    assert lucid.pad(torch.tensor([1]), (0, 1), value=-3.0).tolist() == [1, -3]


@pytest.mark.parametrize("integer", [np.int8, np.uint64, np.array, torch.tensor])
def test_integers_of_numpy_and_torch(integer):
    x, one, two = torch.arange(12).view(3, 4), integer(1), integer(2)
    assert torch.equal(lucid.pad(x, (one, two), value=two, axes=[one]), lucid.pad(x, (1, 2), value=2, axes=[1]))
    assert torch.equal(lucid.pad(x, two), lucid.pad(x, np.array([[2, 2], [2, 2]])))
    assert torch.equal(lucid.tile(x, (one, two)), lucid.tile(x, torch.tensor([1, 2])))
    assert torch.equal(lucid.repeat(x, two, one), x.repeat_interleave(2, 1))
    assert torch.equal(lucid.triu(x, one), x.triu(1))
    assert torch.equal(lucid.roll(lucid.flip(x, one), two, one), x.flip(1).roll(2, 1))
    assert torch.equal(tensorrt.slice(x, [one], [two], [two], axes=[one]), x[:, 1::2])
    assert lucid.pad(torch.zeros(100), integer(100)).shape == (300,)


@pytest.mark.parametrize("op", WITH_OUT)
def test_a_bad_out_is_refused_before_anything_is_written(kernel_device, launches, op):
    storage = torch.ones(100, device=kernel_device)
    x = storage[:9].view(3, 3)
    shape = FUNCTIONS[op](x.to("meta"), **WITH_OUT[op]).shape
    good = storage[40 : 40 + shape.numel()].view(shape)
    refused = [
        (x, good[1:], "shape"),
        (x, good.flatten(), "shape"),
        (x, good.view(torch.int32), "dtype"),
        (x, good.to("meta"), "device"),
        (x, storage[8 : 8 + shape.numel()].view(shape), "overlap"),
        (x, storage[: shape.numel()].view(shape[::-1]).mT, "overlap"),
        (x, good[:1].expand(shape), "overlap"),
        (x, good.as_strided(shape, (1, 1)), "overlap"),
        (x.detach().requires_grad_(), good, "grad"),
        (x, good.detach().requires_grad_(), "grad"),
        (x, good.tolist(), "out"),
    ]
    for source, out, reason in refused:
        with pytest.raises((ValueError, TypeError), match=reason):
            FUNCTIONS[op](source, **WITH_OUT[op], out=out)
    assert not launches
    assert storage.tolist() == [1] * 100


@pytest.mark.parametrize("op", WITH_OUT)
def test_out_may_lie_beside_the_input_and_needs_no_gradient_under_no_grad(op):
    storage = torch.arange(100.0)
    x = storage[:9].view(3, 3).requires_grad_()
    expected = FUNCTIONS[op](x, **WITH_OUT[op])
    out = storage[9 : 9 + expected.numel()].view(expected.shape)
    with torch.no_grad():
        assert FUNCTIONS[op](x, **WITH_OUT[op], out=out) is out
    assert torch.equal(out, expected)


@pytest.mark.parametrize("op", EVERY)
def test_an_op_returns_the_kind_that_it_was_given(op):
    data = [[1.0, 2.0], [3.0, 4.0]]
    expected = FUNCTIONS[op](torch.tensor(data), **EVERY[op])
    assert type(expected) is torch.Tensor
    for x in (lucid.Tensor(data), data, np.array(data), np.array(data[::-1])[::-1]):
        result = FUNCTIONS[op](x, **EVERY[op])
        assert type(result) is lucid.Tensor
        assert result.tolist() == expected.tolist()


@pytest.mark.parametrize("op", EVERY)
def test_no_input_is_kept_for_the_backward_pass(op):
    leaf = torch.ones(3, 3, requires_grad=True)
    x = leaf + 1
    storage, y = weakref.ref(x.untyped_storage()), FUNCTIONS[op](x, **EVERY[op])
    del x
    assert storage() is None
    y.sum().backward()
    assert leaf.grad.sum() == (y == 2).sum()


@pytest.mark.parametrize(("op", "args"), [("pad", {"pad_width": 40, "mode": "edge"}), ("tile", {"reps": (300, 1)})])
def test_gradients_have_the_same_bits_on_every_run(device, op, args):
    x = torch.zeros(3, 48, device=device, requires_grad=True)
    y = FUNCTIONS[op](x, **args)
    upstream = torch.randn_like(y)
    first, *others = (torch.autograd.grad(y, x, upstream, retain_graph=True)[0] for _ in range(3))
    assert all(torch.equal(first, other) for other in others)
