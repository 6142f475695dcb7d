"""Each operator that `accelerate` takes gives torch's values, strides, version counters and errors."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode

from lucid_triton.engine import plans
from lucid_triton.torch import accelerate

from .helpers import FULL, Described, assert_same, laid_out, numbered, outcome

aten = torch.ops.aten

# On a 2x4x6x8 input: a step, and the moves in it and its gradient.
STEPS = {
    "a reshape that copies": (lambda x: x.transpose(1, 2).reshape(12, 32), {"copy_": 1}),
    "a strided cast": (lambda x: x.mT.to(torch.float16, memory_format=torch.contiguous_format), {"copy_": 1}),
    "a strided cat": (lambda x: torch.cat([x.mT, x.mT], 1), {"cat": 1}),
    "a stack on the last axis": (lambda x: torch.stack([x, x], 4), {"stack": 1}),
    "a slice": (lambda x: x[..., 1:7:2] * 1, {"slice_backward": 1}),
    "a selection": (lambda x: x[:, 2] * 1, {"select_backward": 1}),
    "roll": (lambda x: x.roll((1, -3), (2, 3)), {"roll": 2}),
    "flip": (lambda x: x.flip(2), {"flip": 2}),
    "pixel_shuffle": (lambda x: F.pixel_shuffle(x, 2), {"pixel_shuffle": 1, "pixel_unshuffle": 1}),
    "channel_shuffle": (lambda x: F.channel_shuffle(x, 2), {"channel_shuffle": 2}),
    "F.unfold": (lambda x: F.unfold(x, 3, padding=1), {"im2col": 1, "col2im": 1}),
    "F.fold": (lambda x: F.fold(x.view(2, 24, 8), (3, 5), 2), {"col2im": 1, "im2col": 1}),
    "sliding windows": (lambda x: x.unfold(3, 4, 2) * 1, {"unfold_backward": 1}),
    "upsampling": (
        lambda x: F.interpolate(x, scale_factor=2),
        {"upsample_nearest2d": 1, "upsample_nearest2d_backward": 1},
    ),
}
# Steps in which torch is at copy speed, or we would not be exact.
KEPT = {
    "a dense copy": (lambda x: x.permute(2, 0, 3, 1).clone(), "dense copy"),
    "a tiny dense cast": (lambda x: x.double(), "dense copy"),
    "a dense cat": (lambda x: torch.cat([x, x], 3), "dense copy"),
    "a pad by nothing": (lambda x: F.pad(x, (0, 0, 0, 0)), "dense copy"),
    "a cast to integers": (lambda x: x[..., ::2].int(), "do not convert torch.float32 to torch.int32"),
    "upsampling by a fraction": (lambda x: F.interpolate(x[0], scale_factor=1.5), "whole factors"),
}


def with_gradient(step, x):
    x = x.detach().requires_grad_()
    y = step(x)
    return y, torch.autograd.grad(y, x, torch.ones_like(y))[0]


@pytest.mark.parametrize("name", STEPS)
def test_a_slow_move_is_taken_both_ways(device, name):
    (step, moves), x = STEPS[name], numbered((2, 4, 6, 8), device)
    with plans.capture() as ran, accelerate(min_bytes=0) as calls:
        results = with_gradient(step, x)
    assert (calls.moves, len(ran)) == (moves, sum(moves.values()))
    for result, expected in zip(results, with_gradient(step, x), strict=True):
        assert_same(result, expected)


@pytest.mark.parametrize("name", KEPT)
def test_the_rest_stays_with_torch_and_describe_says_why(name):
    (step, refusal), x = KEPT[name], numbered((2, 4, 6, 8))
    with accelerate(min_bytes=0) as calls, Described(min_bytes=0) as described:
        step(x)
    assert not calls.moves
    assert [refusal in move.refusal for move in described.moves] == [True]


@pytest.mark.parametrize("name", STEPS)
def test_describe_needs_no_data(name):
    (step, moves), found = STEPS[name], []
    with FakeTensorMode():
        fake = torch.empty(2, 4, 6, 8)
    for x in numbered((2, 4, 6, 8)), torch.empty(2, 4, 6, 8, device="meta"), fake:
        with Described(min_bytes=0) as described:
            with_gradient(step, x)
        found.append([(move.kind, move.nbytes) for move in described.moves if move.request])
    assert found[0] == found[1] == found[2] and len(found[0]) == sum(moves.values())
    with Described() as described:
        with_gradient(step, fake)
    assert all(move.request is None for move in described.moves)
    assert any("under min_bytes" in move.refusal for move in described.moves)


class Careless:
    """Random calls, often ones that torch refuses. Each method gives a function that makes its own tensors."""

    DTYPES = (torch.float32,) * 5 + (torch.float16, torch.bfloat16, torch.float64, torch.complex64)
    DTYPES += (torch.bool, torch.uint8, torch.int64)

    def __init__(self, seed, device):
        self.rng, self.device = random.Random(seed), device
        self.dtype = self.rng.choice(self.DTYPES)

    def shape(self, least=0, most=5):
        return [self.rng.choice((0, *[1, 1, 2, 2, 3, 4] * 5)) for _ in range(self.rng.randint(least, most))]

    def tensor(self, shape=None, dtype=None):
        values = numbered(self.shape() if shape is None else shape, self.device, torch.int64) % 5
        tensor = values.to(dtype or self.dtype)
        if self.rng.random() < 0.1 and tensor.ndim and tensor.numel():
            return tensor.narrow(self.rng.randrange(tensor.ndim), 0, 1).expand(tensor.shape)
        return tensor if self.rng.random() < 0.2 else laid_out(tensor, self.rng)

    def written(self, shape, dtype=None):
        return laid_out(numbered(shape, self.device, dtype or self.dtype), self.rng)

    def integer(self, least=0):
        return self.rng.choice([*range(least, 4)] * 12 + [-1, -5, 9])

    def integers(self, least, count):
        return [self.integer(least) for _ in range(count)]

    def axis(self, rank):
        return self.rng.choice([*range(-rank, rank)] * 8 + [0, rank])

    def nearly(self, shape):
        return [size + (self.rng.random() < 0.02) for size in shape]

    def pad(self):
        mode = self.rng.choice(["constant", "constant", "reflect", "replicate", "circular"] * 5 + ["symmetric"])
        x = self.tensor()
        count = self.rng.choice([2 * max(x.ndim - 1, 0), 2 * max(x.ndim - 2, 0)] * 4 + [0, 1, 2, 4, 8])
        value = self.rng.choice([None] * 12 + [0, 0.0, 1.5, -0.5, -1, 255.5, 65510, 1e40, float("nan"), True])
        return F.pad, x, self.integers(-2 if mode == "constant" or self.rng.random() < 0.1 else 0, count), mode, value

    def constant_pad(self):
        value = self.rng.choice([0, 3, -1, 300, 1.5, 2**53 + 1, 1j, True])
        return aten.constant_pad_nd, self.tensor(), self.integers(-2, self.rng.choice((2, 4))), value

    def border_pad(self):
        count = self.rng.randint(1, 3)
        name = f"{self.rng.choice(('reflection', 'replication'))}_pad{count}d"
        x, widths = self.tensor(self.shape(count + 1, count + 2)), [self.rng.randint(0, 1) for _ in range(2 * count)]
        if self.rng.random() < 0.5:
            return getattr(aten, name), x, widths
        widths = [width * (x.shape[-1 - i // 2] > 1) for i, width in enumerate(widths)]  # here torch does not check
        grown = F.pad(torch.empty(x.shape, device="meta"), widths).shape
        return getattr(aten, f"{name}_backward"), self.tensor([*grown[:-1], *self.nearly(grown[-1:])]), x, widths

    def repeat(self):
        return (
            self.rng.choice([torch.tile, torch.Tensor.repeat]),
            self.tensor(),
            self.integers(0, self.rng.randint(0, 5)),
        )

    def repeat_interleave(self):
        x, size = self.tensor(), self.rng.choice([None, None, None, self.integer()])
        counts = torch.tensor(self.integers(0, self.rng.randint(0, 3)), device=self.device).long()
        repeats = self.rng.choice([self.integer(), counts])
        if repeats is counts and self.device == "cuda":  # there a bad count or size is an assertion, which ends CUDA
            repeats, size = counts.abs(), None
        dim = self.rng.choice([None, self.axis(x.ndim)])
        return lambda x: x.repeat_interleave(repeats, dim, output_size=size), x

    def triangle(self):
        name, x, diagonal = self.rng.choice(("triu", "tril")), self.tensor(self.shape(1)), self.integer(-3)
        if self.rng.random() < 0.4 and x.ndim <= 3:  # torch overruns an `out` with permuted batch axes
            return lambda x, out: getattr(torch, name)(x, diagonal, out=out), x, self.written(x.shape)
        if self.rng.random() < 0.5:
            return getattr(torch.Tensor, f"{name}_"), self.written(x.shape), diagonal
        return getattr(torch, name), x, diagonal

    def copy(self):
        out, dtype = self.written(self.shape()), self.rng.choice([self.dtype, self.rng.choice(self.DTYPES)])
        shape = [self.rng.choice([size] * 5 + [1]) for size in out.shape][self.rng.choice((0, 0, 1)) :]
        source = self.rng.choice([self.tensor(self.nearly(shape), dtype)] * 8 + [2, out.T if out.ndim == 2 else out])
        return torch.Tensor.copy_, self.rng.choice([out] * 9 + [self.tensor(out.shape)]), source

    def conversion(self):
        options = {"dtype": self.rng.choice(self.DTYPES), "memory_format": torch.contiguous_format}
        steps = [torch.clone, torch.Tensor.contiguous, torch.flatten, torch.conj_physical, lambda x: x.to(**options)]
        return self.rng.choice([*steps, lambda x: x.conj().contiguous(), lambda x: x * 2.5]), self.tensor()

    def join(self):
        function, shape = self.rng.choice([torch.cat, torch.stack]), self.shape()
        dim, pieces = self.axis(len(shape) + (function is torch.stack)), []
        for _ in range(self.rng.choice([1, 2, 2, 3])):
            if function is torch.cat and -len(shape) <= dim < len(shape):
                shape[dim] = self.rng.randint(0, 3)
            dtype = self.rng.choice([self.dtype] * 5 + [self.rng.choice(self.DTYPES)])
            pieces.append(self.tensor([0] if self.rng.random() < 0.05 else self.nearly(shape), dtype))
        return lambda *pieces: function(pieces, dim), *pieces

    def roll(self):
        x, count = self.tensor(), self.rng.randint(0, 3)
        shifts = self.integers(-3, self.rng.choice([max(count, 1)] * 9 + [0, 2]))
        return torch.roll, x, shifts, [self.axis(x.ndim) for _ in range(count)]

    def flip(self):
        x = self.tensor()
        return torch.flip, x, [self.axis(x.ndim) for _ in range(self.rng.randint(0, 3))]

    def shuffle(self):
        factor, shape = self.rng.choice([1, 2, 2, 2, 2, 3, 0]), self.shape(3)
        function, axes = self.rng.choice(
            [(F.pixel_shuffle, (-3, -3)), (F.pixel_unshuffle, (-2, -1)), (F.channel_shuffle, (1,))]
        )
        for axis in axes:
            shape[axis] *= max(factor, 1)
        return function, self.tensor(self.nearly(shape)), factor

    def view_gradient(self):
        shape = self.shape(1)
        dim, start, end, step = self.axis(len(shape)), self.integer(-3), self.integer(-3), self.integer(1)
        name, arguments = self.rng.choice([("slice", (dim, start, end, step)), ("select", (dim, start))])
        view = outcome(lambda: getattr(aten, name)(torch.empty(shape), *arguments))
        gradient = self.tensor(self.nearly(view.shape) if isinstance(view, torch.Tensor) else shape)
        return getattr(aten, f"{name}_backward"), gradient, shape, *arguments

    def upsampling(self):
        shape, factors = self.shape(3), [self.rng.choice([1, 2, 2, 3, 3, 5, 1.5]) for _ in range(3)]
        name = f"{self.rng.choice(('upsample_nearest', '_upsample_nearest_exact'))}{len(shape) - 2}d"
        size = self.nearly([int(length * factor) for length, factor in zip(shape[2:], factors, strict=False)])
        scales = [self.rng.choice([None, None, float(factor), float(factor), 2.0]) for factor in factors[: len(size)]]
        # Only a GPU has the gradient for uint8, and the emulated card takes its values from the CPU.
        if self.rng.random() < 0.5 or (self.device, self.dtype) == ("cuda", torch.uint8):
            return getattr(aten, name).default, self.tensor(shape), size, *scales
        return getattr(aten, f"{name}_backward"), self.tensor(self.nearly(shape[:2] + size)), size, shape, *scales


KINDS = ["pad", "constant_pad", "border_pad", "repeat", "repeat_interleave", "triangle", "copy", "conversion"]
KINDS += ["join", "roll", "flip", "shuffle", "view_gradient", "upsampling"]


def observed(function, *arguments, values=True):
    """All that a caller can tell of a call: its result, its error, and what became of its arguments."""
    tensors = [argument for argument in arguments if isinstance(argument, torch.Tensor)]
    result = outcome(lambda: function(*arguments))
    if not isinstance(result, torch.Tensor):
        return result
    aliases = [(result is t, result.untyped_storage().data_ptr() == t.untyped_storage().data_ptr()) for t in tensors]
    facts = [(t.dtype, t.shape, t.stride(), values and repr(t.tolist())) for t in (result, *tensors)]
    return aliases, facts, [t._version for t in (result, *tensors)]


def assert_fare_alike(kind, device, seeds, **options):
    """Gives the number of moves that were taken."""
    theirs, ours = ([getattr(Careless(seed, device), kind)() for seed in seeds] for _ in range(2))
    with accelerate(min_bytes=0) as calls:
        results = [observed(*call, **options) for call in ours]
    for seed, call, result in zip(seeds, theirs, results, strict=True):
        assert result == observed(*call, **options), (seed, call)
    return calls.moves.total()


@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize("kind", KINDS)
def test_random_calls_fare_as_in_torch(kind):
    count = 3000 if FULL else 100
    assert assert_fare_alike(kind, "cpu", range(count)) > count // 6


def observed_gradient(function, x, *arguments):
    """The version and the strides that matter, from an upstream gradient in any layout."""
    y = function(x := x.detach().requires_grad_(), *arguments)
    (gradient,) = torch.autograd.grad(y, x, laid_out(torch.ones_like(y), random.Random(y.numel())))
    return gradient._version, [
        stride for stride, size in zip(gradient.stride(), x.shape, strict=True) if size > 1 and x.numel()
    ]


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("kind", ["pad", "repeat", "repeat_interleave", "triangle"])
def test_our_gradients_are_laid_out_as_torchs(kind, where, without_launches):
    def outcomes():
        calls = [getattr(Careless(seed, where), kind)() for seed in range(3000 if FULL else 100)]
        return [outcome(lambda call=call: observed_gradient(*call)) for call in calls]

    with accelerate(min_bytes=0) as calls:
        results = outcomes()
    assert results == outcomes() and any(name.endswith("_backward") for name in calls.moves)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize("kind", KINDS)
def test_random_calls_have_the_layouts_and_errors_of_torchs_cuda_code(kind, without_launches):
    count = 3000 if FULL else 150
    assert assert_fare_alike(kind, "cuda", range(count), values=False) > count // 8


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize("kind", KINDS)
def test_random_calls_have_torchs_values_on_a_gpu(kind):
    """Nearly every call that is taken compiles a kernel, so a short run stops at the second."""
    taken = 0
    for seed in range(300):
        taken += assert_fare_alike(kind, "cuda", [seed])
        if taken >= 2 and not FULL:
            break
    assert taken >= 2


@pytest.mark.gpu
def test_channel_shuffle_of_channels_last_is_contiguous_on_a_gpu():
    x = numbered((2, 4, 3, 3), "cuda").contiguous(memory_format=torch.channels_last)
    with accelerate(min_bytes=0) as calls:
        result = F.channel_shuffle(x, 2)
    assert calls.moves and result.is_contiguous()
    assert_same(result, F.channel_shuffle(x, 2))
