"""torch's own samples for these ops, values and gradients."""

import pytest
import torch

import lucid_triton as lucid
import lucid_triton.torch as lt

from .helpers import FULL, assert_matches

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
    "flip": lambda x, dims: lucid.flip(x, dims),
    "roll": lambda x, shifts, dims=None: lucid.roll(x, shifts, dims),
}
LEFT_TO_TORCH = ("constant_pad_nd", "nn.functional.pad.replicate_negative", "flip", "roll")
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
    emulated = device == "cpu" and request.node.callspec.params["device"] == "kernels"
    assert samples
    for sample in samples[:: -EVERY if emulated else 1]:
        check(info, sample, OURS[info.full_name])


@pytest.mark.parametrize("dtype", [torch.int16, torch.complex64])
def test_samples_in_other_dtypes_and_with_gaps(info, dtype):
    for sample in list(info.sample_inputs("cpu", dtype))[:: 1 if FULL else -2]:
        check(info, sample.noncontiguous(), OURS[info.full_name])


def test_samples_through_accelerate(info):
    def accelerated(x, *args, **kwargs):
        with lt.accelerate() as calls:
            op = getattr(torch, info.name) if info.op is getattr(torch._C._VariableFunctions, info.name, 0) else info.op
            result = op(x, *args, **kwargs)
        taken.append(calls.total())
        return result

    taken = []
    for sample in info.sample_inputs("cpu", torch.float32):
        check(info, sample, accelerated)
    assert any(taken) == (info.full_name not in LEFT_TO_TORCH)
