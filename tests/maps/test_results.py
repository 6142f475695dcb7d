"""Maps with several results, run by the engine."""

import pytest
import torch
import torch.nn.functional as F

from lucid_triton.api.dispatch import call_of
from lucid_triton.engine import autograd, outputs, plans
from lucid_triton.maps import KEEP_CHANNELS_LAST, Join, Map, Permute, Read, channels_last


def heads(inputs):
    """q, k and v of one projection."""
    (x,) = inputs
    tokens, width = x.shape[0], x.shape[1] // 3
    parts = [x.resample(1, width, i * width).reshape((tokens, 2, width // 2)) for i in range(3)]
    return Map((x,), (), tuple([Read(0, m.then(Permute((1, 0, 2)))) for m in parts]))


def torch_heads(x):
    return [part.reshape(len(x), 2, -1).permute(1, 0, 2) for part in x.chunk(3, 1)]


def cached(inputs):
    """A causal convolution's padded input, and its next cache."""
    cache, x = inputs
    join = Join((Read(0, cache), Read(1, x)), 0)
    frames, width = join.result().shape
    padded, last = join.result().resample(1, width + 2, -1, fill=1.5), join.result().resample(0, 2, frames - 2)
    return Map((cache, x), (join,), (Read(2, padded), Read(2, last)))


def torch_cached(cache, x):
    joined = torch.cat([cache, x])
    return [F.pad(joined, (1, 1), value=1.5), joined[-2:]]


def apart(inputs):
    """Each input has results of its own. One is empty, and one takes a cast that is torch's."""
    a, b = inputs
    reads = Read(1, b.then(Permute((1, 0)))), Read(0, a.resample(0, 0)), Read(0, a.cast(a.dtype, "int32")), Read(0, a)
    return Map((a, b), (), reads)


def torch_apart(a, b):
    return [b.T, a[:0], a.int(), a.clone()]


CASES = {
    "heads": (heads, torch_heads, [(5, 24)]),
    "cached": (cached, torch_cached, [(2, 8), (3, 8)]),
    "cached, one frame": (cached, torch_cached, [(2, 8), (1, 8)]),
    "apart": (apart, torch_apart, [(3, 4), (2, 5)]),
}


def function_of(op):
    return lambda *tensors: tuple(autograd.apply(call_of(op, tensors, (), listed=True), tensors))


def whole(shapes, device="cpu", dtype=torch.float32):
    generator = torch.Generator().manual_seed(len(shapes))
    return [torch.randint(-8, 8, shape, generator=generator).to(device, dtype).requires_grad_() for shape in shapes]


def assert_acts_like(function, reference, tensors, used):
    ours, theirs = function(*tensors), reference(*tensors)
    torch.testing.assert_close(list(ours), list(theirs), rtol=0, atol=0)
    used = [number for number in range(len(ours))[used] if theirs[number].requires_grad]
    upstream = [each.detach() for each in whole([ours[number].shape for number in used], tensors[0].device)]
    found = [
        torch.autograd.grad([results[number] for number in used], tensors, upstream, allow_unused=True)
        for results in (ours, theirs)
    ]
    torch.testing.assert_close(*found, rtol=0, atol=0)


USED = pytest.mark.parametrize("used", [slice(None), slice(1), slice(-1, None)], ids=["all", "first", "last"])


@USED
@pytest.mark.parametrize("name", CASES)
def test_on_the_cpu(name, used):
    op, reference, shapes = CASES[name]
    assert_acts_like(function_of(op), reference, whole(shapes), used)


@USED
@pytest.mark.parametrize("name", ["heads", "cached"])
def test_each_way_is_one_launch_that_reads_only_the_gradients_in_use(kernel_device, name, used):
    op, reference, shapes = CASES[name]
    with plans.capture() as passes:
        assert_acts_like(function_of(op), reference, whole(shapes, kernel_device), used)
    forward, backward = passes
    assert len(forward.program.kernels) == len(backward.program.kernels) == 1
    assert [each.shape for each in backward.sources] == [each.shape for each in forward.results[used]]


def test_new_sizes_are_right_from_a_template(kernel_device):
    with plans.capture() as passes:
        for tokens in range(17, 23):
            assert_acts_like(function_of(heads), torch_heads, whole([(tokens, 24)], kernel_device), slice(None))
    assert type(passes[-2]).__name__ == "Bound"


@pytest.mark.parametrize("name", ["heads", "cached"])
def test_derivatives_of_every_kind(name):
    op, _, shapes = CASES[name]
    tensors = whole([(rows, 6) for rows, _ in shapes], dtype=torch.float64)
    options = {"check_batched_grad": True, "fast_mode": True}
    assert torch.autograd.gradcheck(function_of(op), tensors, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(function_of(op), tensors, check_fwd_over_rev=True, **options)


def test_a_result_of_constant_inputs_needs_no_gradient():
    a, b = whole(CASES["apart"][2])
    assert [result.requires_grad for result in function_of(apart)(a.detach(), b)] == [True, False, False, False]


@pytest.mark.parametrize("name", CASES)
def test_compiled_and_batched(name):
    op, reference, shapes = CASES[name]
    torch.compiler.reset()
    compiled = torch.compile(function_of(op), backend="aot_eager", fullgraph=True)
    assert_acts_like(compiled, reference, whole(shapes), slice(None))
    batch = whole([(2, *shape) for shape in shapes])
    assert_acts_like(torch.vmap(function_of(op)), torch.vmap(reference), batch, slice(1))


def test_each_result_has_its_own_format():
    def op(inputs):
        kept = [Read(number, m.resample(3, 7, -1).laid_out(KEEP_CHANNELS_LAST)) for number, m in enumerate(inputs)]
        join = Join((Read(0, inputs[0]), Read(1, inputs[1])), 3)
        across = join.result().reshape((2, 4, 10, 3)).laid_out(channels_last(4))  # strides cannot show its pieces
        return Map(tuple(inputs), (join,), (*kept, Read(2, across)))

    a, b = whole([(2, 3, 4, 5)] * 2)
    a = a.contiguous(memory_format=torch.channels_last)
    across = torch.cat([a, b], 3).reshape(2, 4, 10, 3).contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(function_of(op)(a, b), (F.pad(a, (1, 1)), F.pad(b, (1, 1)), across), check_stride=True)


def test_out_takes_one_result():
    x = torch.ones(5, 24)
    with pytest.raises(ValueError, match="out= takes one result, and there are 3"):
        outputs.write(call_of(heads, [x], (), listed=True), [x], torch.empty(2, 5, 4))
