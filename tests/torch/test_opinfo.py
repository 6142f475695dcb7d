"""torch's own samples for these ops, values and gradients."""

import pytest
import torch

import lucid_triton.torch as lt
from lucid_triton.base.card import is_emulated

from .helpers import FULL, assert_matches, assert_same, numbered

OURS = {
    "constant_pad_nd": lambda x, pad, value=0: lt.pad(x, pad, value=value),
    "nn.functional.pad.constant": lt.pad,
    "nn.functional.pad.reflect": lt.pad,
    "nn.functional.pad.replicate": lt.pad,
    "nn.functional.pad.replicate_negative": lt.pad,
    "nn.functional.pad.circular": lt.pad,
    "tile": lt.tile,
    "repeat": lt.repeat,
    "repeat_interleave": lt.repeat_interleave,
    "triu": lt.triu,
    "tril": lt.tril,
    "flip": lt.flip,
    "roll": lt.roll,
}
# For every operator that `accelerate` takes: an OpInfo whose samples or their gradients reach it.
TAKEN = dict.fromkeys(OURS, ()) | {
    "nn.functional.pad.replicate_negative": None,
    "clone": ("copy_",),
    "contiguous": ("copy_",),
    "to": ("copy_",),
    "cat": ("cat",),
    "stack": ("stack",),
    "slice": ("slice_backward",),
    "select": ("select_backward",),
    "unfold": ("unfold_backward",),
    "nn.functional.unfold": ("im2col", "col2im"),
    "nn.functional.pixel_shuffle": ("pixel_shuffle", "pixel_unshuffle"),
    "nn.functional.pixel_unshuffle": ("pixel_shuffle", "pixel_unshuffle"),
    "nn.functional.channel_shuffle": ("channel_shuffle",),
    "nn.functional.interpolate.nearest": ("upsample_nearest2d", "upsample_nearest2d_backward"),
    "nn.functional.interpolate.nearest-exact": ("_upsample_nearest_exact2d", "_upsample_nearest_exact2d_backward"),
}
EVERY = 1 if FULL else 26  # the share that the emulator compiles kernels for


@pytest.fixture(params=OURS)
def info(request):
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    return next(info for info in op_db if info.full_name == request.param)


def check(info, sample, function):
    def given(f):
        return lambda x: f(x, *sample.args, **sample.kwargs)

    assert_matches(given(function), given(info.op), sample.input)


def test_samples(info, device, request):
    samples = list(info.sample_inputs(device, torch.float32))
    emulated = is_emulated(torch.device(device)) or (device, request.node.callspec.params["device"]) == (
        "cpu",
        "kernels",
    )
    assert samples
    for sample in samples[:: -EVERY if emulated else 1]:
        check(info, sample, OURS[info.full_name])


@pytest.mark.parametrize("dtype", [torch.int16, torch.complex64])
def test_samples_in_other_dtypes_and_with_gaps(info, dtype):
    for sample in list(info.sample_inputs("cpu", dtype))[:: 1 if FULL else -2]:
        check(info, sample.noncontiguous(), OURS[info.full_name])


def results_of(info, sample):
    """The result and the gradients, from an upstream one of small integers."""
    result = info.op(sample.input, *sample.args, **sample.kwargs)
    inputs = sample.input if isinstance(sample.input, (list, tuple)) else [sample.input]
    if not result.requires_grad:
        return result, ()
    upstream = (numbered(result.shape, result.device, torch.int64) % 7).to(result.dtype)
    return result, torch.autograd.grad(result, inputs, upstream, allow_unused=True)


def samples_of(info, device):
    from torch.testing._internal.opinfo.core import SampleInput

    samples = list(info.sample_inputs(device, torch.float32, requires_grad=True))
    if "interpolate" in info.name:  # none of torch's own has a whole factor
        samples += [SampleInput(sample.input, scale_factor=3, mode=sample.kwargs["mode"]) for sample in samples[::4]]
    return samples + [sample.noncontiguous() for sample in samples[:: 1 if FULL else 3]]


def taken_by(info, samples, assert_alike):
    """The moves that `accelerate` takes of these samples, whose results and gradients are held against torch's."""
    with lt.accelerate(min_bytes=0) as calls:
        results = [results_of(info, sample) for sample in samples]
    for sample, result in zip(samples, results, strict=True):
        assert_alike(*result, *results_of(info, sample))
    return calls.moves


def assert_equal(result, gradients, expected, expected_gradients):
    assert_same(result, expected)
    torch.testing.assert_close(gradients, expected_gradients, rtol=0, atol=0)


def assert_laid_out_alike(result, gradients, expected, expected_gradients):
    assert layout_of(result) == layout_of(expected)
    assert [each is None or each.shape for each in gradients] == [
        each is None or each.shape for each in expected_gradients
    ]


def layout_of(tensor):
    return tensor.dtype, tensor.device, tensor.shape, tensor.numel() and tensor.stride()


def assert_takes(info, moves):
    if (operators := TAKEN[info.full_name]) is not None:
        assert moves and set(operators) <= moves.keys()


@pytest.mark.parametrize("info", TAKEN, indirect=True)
def test_samples_inside_accelerate(info):
    assert_takes(info, taken_by(info, samples_of(info, "cpu"), assert_equal))


@pytest.mark.gpu
@pytest.mark.parametrize("info", TAKEN, indirect=True)
def test_samples_inside_accelerate_have_torchs_layouts_on_a_gpu(info, without_launches):
    assert_takes(info, taken_by(info, samples_of(info, "cuda"), assert_laid_out_alike))


@pytest.mark.gpu
@pytest.mark.parametrize("info", [name for name, operators in TAKEN.items() if operators is not None], indirect=True)
def test_samples_inside_accelerate_have_torchs_values_on_a_gpu(info):
    """Nearly every sample that is taken compiles kernels, so a short run stops at the first."""
    taken = 0
    for sample in reversed(samples_of(info, "cuda")):
        taken += taken_by(info, [sample], assert_equal).total()
        if taken and not FULL:
            break
    assert taken
