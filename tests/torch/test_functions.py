"""`lucid_triton.torch` takes what torch takes and returns what torch returns."""

import math
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import lucid_triton as lucid
import lucid_triton.torch as lt

from .helpers import assert_matches, assert_same, laid_out, numbered

THEIRS = {
    "pad": F.pad,
    "tile": torch.tile,
    "repeat": torch.Tensor.repeat,
    "repeat_interleave": torch.repeat_interleave,
    "triu": torch.triu,
    "tril": torch.tril,
    "roll": torch.roll,
    "flip": torch.flip,
}
# Without a GPU, the many layouts and dtypes here run on the CPU path: what they test comes before any kernel.
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def check(name, x, *args, **kwargs):
    assert_matches(lambda x: getattr(lt, name)(x, *args, **kwargs), lambda x: THEIRS[name](x, *args, **kwargs), x)


def random_call(rng, shape):
    """A call that torch accepts on a tensor of `shape`, which has 2 to 5 axes and is not empty."""
    rank, name = len(shape), rng.choice(["pad"] * 6 + list(THEIRS))
    if name == "pad":
        mode = rng.choice(["constant", "constant", "reflect", "replicate", "circular"])
        if mode == "constant":
            most = rng.choice([0, 2])
            sizes = shape[::-1][: rng.randint(0, rank)]
            return name, [w for size in sizes for w in (rng.randint(-(size // 2), most), rng.randint(0, most))], mode, 3
        sizes = shape[::-1][: rng.choice([n for n in (rank - 1, rank - 2) if 1 <= n <= 3])]
        return name, [rng.randint(0, size - 1) for size in sizes for _ in range(2)], mode
    if name in ("tile", "repeat"):
        return name, [rng.randint(1, 2) for _ in range(rng.randint(0 if name == "tile" else rank, rank + 1))]
    if name == "repeat_interleave":
        return name, rng.randint(1, 3), rng.choice([None, *range(-rank, rank)])
    axes = rng.sample(range(-rank, 0), rng.randint(0, 2))
    if name == "roll":
        return name, [rng.randint(-5, 5) for _ in axes or [0]], axes
    return name, axes if name == "flip" else rng.randint(-3, 3)


@pytest.mark.parametrize("where", DEVICES)
def test_results_and_their_strides_on_every_layout(where):
    rng = random.Random(0)
    for _ in range(150 if where == "cuda" else 800):
        shape = [rng.randint(1, 4) for _ in range(rng.randint(2, 5))]
        name, *args = random_call(rng, shape)
        check(name, laid_out(numbered(shape, where), rng), *args)


@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [
        ("pad", ([1, 2],), {}),
        ("pad", ((torch.tensor(1), torch.tensor([2])),), {}),
        ("pad", ((np.int64(1), np.int32(2)),), {}),
        ("pad", (torch.Size([1, 2]),), {"value": torch.tensor(2.5)}),
        ("pad", ((0, 0, 0, 0),), {}),
        ("pad", ((),), {}),
        ("pad", ((0, True),), {}),
        ("pad", ((1, 2),), {"mode": "reflect", "value": 0.0}),
        ("pad", ((1, 2),), {"value": True}),
        ("pad", ((1, 2),), {"value": np.float32(0.1)}),
        ("tile", ((2, 1, 1, 2),), {}),
        ("tile", (), {"dims": [2]}),
        ("tile", ((0, 2),), {}),
        ("repeat", (2, 1, 1, 2), {}),
        ("repeat", ((torch.tensor(2), 1, 1),), {}),
        ("repeat_interleave", (2,), {"dim": 1, "output_size": 6}),
        ("repeat_interleave", (torch.tensor(2),), {"dim": -1}),
        ("repeat_interleave", (torch.tensor([2]),), {}),
        ("repeat_interleave", (0, 0), {}),
        ("repeat_interleave", (torch.tensor([2, 0, 1]), 1), {"output_size": 3}),
        ("repeat_interleave", (torch.tensor([2, 0, 1]),), {"axis": 1, "output_size": torch.tensor([3])}),
        ("repeat", (), {"repeats": (1, 2, 1)}),
        ("triu", (), {"diagonal": torch.tensor(1)}),
        ("tril", (np.int64(-1),), {}),
        ("roll", (np.int64(5),), {}),
        ("roll", (), {"shifts": (1, 2), "dims": (2, -1)}),
        ("roll", (-1, 1), {}),
        ("flip", (), {"dims": (0, -1)}),
        ("flip", ([],), {}),
    ],
)
def test_what_model_code_passes(name, args, kwargs):
    check(name, numbered((2, 3, 4)), *args, **kwargs)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_roll_and_flip_of_next_to_nothing(shape):
    check("roll", numbered(shape), 1)
    check("flip", numbered(shape), [-1])


@pytest.mark.parametrize(
    ("name", "args", "error"),
    [
        ("roll", ((1, 2), 0), RuntimeError),
        ("roll", (1, (0, 1)), RuntimeError),
        ("roll", ((),), RuntimeError),
        ("roll", (1, 2), IndexError),
        ("roll", (1.5,), TypeError),
        ("flip", ([0, -2],), RuntimeError),
        ("flip", ([2],), IndexError),
    ],
)
def test_roll_and_flip_refuse_what_torch_does(name, args, error):
    for function in getattr(lt, name), THEIRS[name]:
        with pytest.raises(error):
            function(numbered((2, 3)), *args)


def test_repeat_interleave_of_counts_alone():
    for dtype in (torch.int32, torch.int64):
        counts = torch.tensor([2, 0, 3], dtype=dtype)
        assert_same(lt.repeat_interleave(counts), torch.repeat_interleave(counts))
        assert_same(lt.repeat_interleave(repeats=counts, output_size=5), torch.repeat_interleave(counts))
    with pytest.raises(RuntimeError, match=r"counts alone must be a vector \(input shape \(\)\)"):
        lt.repeat_interleave(torch.tensor(2))
    with pytest.raises(TypeError, match="dim=0 needs both an input and repeats"):
        lt.repeat_interleave(counts, dim=0)


FILLS = [0, -0.0, 1, True, -1, 1.5, -1.5, 0.1, 127.9, 300, 2**53 + 1, 1e-40, 1e30, math.inf, -math.inf, math.nan]
FILLS += [1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40, 1 + 2**-4 + 2**-40]  # rounded twice on the way to a narrow float


@pytest.mark.parametrize("where", DEVICES)
@pytest.mark.parametrize(
    "dtype",
    [
        "bool",
        "uint8",
        "int8",
        "int32",
        "int64",
        "float8_e4m3fn",
        "float16",
        "bfloat16",
        "float32",
        "float64",
        "complex64",
    ],
)
def test_fills_convert_as_in_torch(where, dtype):
    x = torch.ones(2, device=where).to(getattr(torch, dtype))
    for value in FILLS:
        try:
            expected = F.pad(x, (1, 1), value=value)
        except RuntimeError:
            continue
        assert lt.pad(x, (1, 1), value=value).view(torch.uint8).equal(expected.view(torch.uint8)), value


@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [
        ("pad", ((1, 2, 3),), {}),
        ("pad", ((1,) * 6,), {}),
        ("pad", ((-3, -2),), {}),
        ("pad", ((1, 1), "mirror"), {}),
        ("pad", ((1, 1), "reflect", 1.0), {}),
        ("pad", ((1, 1),), {"value": 300}),
        ("pad", ((1.0, 1),), {}),
        ("pad", ((1, 1),), {"value": "1"}),
        ("pad", ((1, 1),), {"value": torch.tensor(1.0, requires_grad=True)}),
        ("tile", ((-1,),), {}),
        ("repeat", ((2,),), {}),
        ("repeat_interleave", (-1,), {}),
        ("repeat_interleave", (2, 2), {}),
        ("repeat_interleave", (2, 0), {"output_size": 5}),
        ("repeat_interleave", (torch.tensor([1, 2]), 1), {}),
        ("repeat_interleave", (torch.tensor([1, 2]), -3), {}),
        ("repeat_interleave", (torch.tensor([3, -1]), 0), {}),
        ("triu", (0.5,), {}),
    ],
)
def test_errors_are_of_torchs_kind_and_name_the_shape(name, args, kwargs):
    x = numbered((2, 3), dtype=torch.int8)
    with pytest.raises((RuntimeError, TypeError, IndexError)) as theirs:
        THEIRS[name](x, *args, **kwargs)
    with pytest.raises(RuntimeError if theirs.type is NotImplementedError else theirs.type, match=r"\(2, 3\)"):
        getattr(lt, name)(x, *args, **kwargs)


def test_a_bad_argument_is_also_a_value_error_and_a_list_is_no_input():
    with pytest.raises(ValueError, match="at least 2 axes"):
        lt.triu(torch.ones(3))
    with pytest.raises(TypeError, match="input must be a tensor, not list"):
        lt.tile([1, 2], (2,))
    with pytest.raises(TypeError, match="axis is another name for dim"):
        lt.repeat_interleave(torch.ones(3), 2, 0, axis=0)
    with pytest.raises(ValueError, match=r"pad \(-3, -2\) gives axis 1 a negative size, -2"):
        lt.pad(torch.ones(2, 3), (-3, -2))


# The rows of the table in docs/pytorch.md that have no test of their own.
@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda x: lt.pad(x, (-4, 2)), [0]),
        (lambda x: lt.pad(x, (2, -2), "circular"), [1, 1, 1]),
        (lambda x: lt.pad(x.new_ones(0, 3), (1, 1), "reflect").shape, (0, 5)),
        (lambda x: lt.pad(x.half(), (1, 0), value=65519), [65504, 1, 2, 3]),
        (lambda x: lt.pad(x.cfloat(), (1, 0), value=1j), [1j, 1, 2, 3]),
        (lambda x: lt.pad(x, np.array([1, 0])), [0, 1, 2, 3]),
        (lambda x: lt.tile(x, 2), [1, 2, 3, 1, 2, 3]),
        (lambda x: lt.repeat_interleave(x, [2, 0, 1]), [1, 1, 3]),
        (lambda x: lt.repeat_interleave(x[0], 2, 0), [1, 1]),
    ],
)
def test_what_torch_refuses_or_gets_wrong(call, expected):
    result = call(numbered((3,)))
    assert (result.tolist() if isinstance(result, torch.Tensor) else result) == expected


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("which is empty", lambda x: lt.pad(x, (-3, 2), "circular")),
        (r"out has shape \(6,\)", lambda x: lt.triu(x, out=torch.zeros(6))),
        ("overlap in memory", lambda x: lt.triu(x, out=torch.zeros(1).expand(2, 3))),
        ("output_size is 2", lambda x: lt.repeat_interleave(x[:0], torch.tensor([], dtype=int), 0, output_size=2)),
    ],
)
def test_what_torch_lets_pass(message, call):
    with pytest.raises(RuntimeError, match=message):
        call(numbered((2, 3)))


@pytest.mark.parametrize(
    ("mode", "numpy_mode"),
    [("reflect", "reflect"), ("symmetric", "symmetric"), ("replicate", "edge"), ("circular", "wrap")],
)
@pytest.mark.parametrize("shape", [(3,), (2, 3, 1, 2, 2, 3)])
def test_any_mode_rank_width_and_dtype(mode, numpy_mode, shape):
    x = numbered(shape) % 3 == 1
    widths = [(7, 1), (0, 2), (1, 1), (2, 0), (1, 0), (3, 4)][: len(shape)]
    result = lt.pad(x, [width for pair in widths for width in pair], mode)
    np.testing.assert_array_equal(result, np.pad(x.numpy(), widths[::-1], numpy_mode))


@pytest.mark.parametrize("where", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64, torch.int32])
def test_autocast_casts_as_in_torch(where, dtype):
    x = numbered((1, 2, 2, 3), where, dtype)
    with torch.autocast(where, torch.bfloat16):
        for mode in ("constant", "reflect", "replicate", "circular"):
            check("pad", x, (1, 1, 0, 1), mode)
            check("pad", x, (1, 1, 0, 1, 1, 0), mode)
            check("pad", x[0], (1, 1), mode)
        check("tile", x, (2,))
        check("repeat_interleave", x, 2, 1)
        check("tril", x)


def test_out_is_written_resized_if_empty_and_versioned(device):
    x = numbered((4, 4), device)
    out = torch.empty(0, device=device)
    assert lt.triu(x, 1, out=out) is out
    assert_same(out, x.triu(1))
    expected, version = x.tril(), x._version
    assert_same(lt.tril(x, out=x), expected)
    assert x._version > version


def test_a_refused_call_leaves_an_empty_out_empty():
    out = torch.empty(0)
    with pytest.raises(RuntimeError, match="at least 2 axes"):
        lt.triu(torch.ones(3), out=out)
    assert out.shape == (0,)


def test_a_default_device_changes_nothing():
    x, counts = numbered((2, 3)), torch.tensor([2, 1])

    def everything(pad, module):
        y = module.tile(module.triu(pad(pad(x, (1, 2), value=2.5), (2, 1), "reflect")), (1, 2))
        return module.repeat_interleave(pad(y, (0, -1)), counts, 0), module.repeat_interleave(counts)

    with torch.device("meta"):
        result = everything(lt.pad, lt)
    torch.testing.assert_close(result, everything(F.pad, torch), rtol=0, atol=0)


def test_fx_traces_them_as_torchs_own():
    def model(x):
        return lt.repeat_interleave(lt.tile(lt.triu(lt.pad(x, (1, 1))), (x.size(0), 1)), 2).repeat(2)

    assert_matches(torch.fx.symbolic_trace(model), model, numbered((2, 3)))


@pytest.mark.filterwarnings("ignore")
def test_tensors_without_plain_memory_stay_with_torch():
    from torch.testing._internal.two_tensor import TwoTensor

    quantized = torch.quantize_per_tensor(numbered((1, 2, 3)), 0.5, 0, torch.quint8)
    assert lt.pad(quantized, (1, 1), "reflect").equal(F.pad(quantized, (1, 1), "reflect"))
    pair = lt.triu(TwoTensor(numbered((3, 3)), -numbered((3, 3))))
    assert_same(pair.b, -numbered((3, 3)).triu())


def test_they_fuse_and_take_a_lucid_tensor():
    def chain(module, x):
        return module.tile(module.triu(x, 1), (2, 1))

    x = numbered((3, 3))
    assert_matches(
        lucid.fuse(lambda x: lt.pad(chain(lt, x), (1, 2), value=1.5)),
        lambda x: F.pad(chain(torch, x), (1, 2), value=1.5),
        x,
    )
    assert_same(lt.pad(lucid.Tensor(x), (1, 1), "reflect").torch(), F.pad(x, (1, 1), "reflect"))
