"""Random functions that only move data, in torch's own spelling, and holding their fused form against torch."""

import math
import random

import torch
import torch.nn.functional as F

import lucid_triton as lucid

from ..torch.helpers import laid_out

FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
MOST_ELEMENTS = 3000


def _shape_of(rng, count):
    sizes = [1] * rng.randint(1, 4)
    for prime in (2, 3, 5, 7, 11, 13):
        while count and count % prime == 0:
            sizes[rng.randrange(len(sizes))] *= prime
            count //= prime
    sizes[0] *= count
    return tuple(sizes)


def _slice(rng, size):
    return slice(
        rng.choice((None, rng.randint(-size, size))),
        rng.choice((None, None, rng.randint(0, size))),
        rng.choice((1, 1, 2, 3)),
    )


def _stage(rng, x):
    """The text of a call on `{0}`, which torch may refuse."""
    shape, rank = tuple(x.shape), x.ndim
    axis = rng.randrange(max(rank, 1))
    size, widths = (
        shape[axis] if rank else 1,
        [rng.randint(-1, 3) for _ in range(2 * rng.randint(1, max(1, min(rank, 2))))],
    )
    index = tuple(rng.choice((slice(None), slice(None), _slice(rng, n), rng.randint(0, n), None)) for n in shape)
    return rng.choice(
        [
            f"{{0}}.{rng.choice(('view', 'reshape', 'reshape'))}({_shape_of(rng, x.numel())})",
            f"{{0}}.flatten({axis}, {min(axis + 1, rank - 1)})",
            f"{{0}}.unflatten({axis}, {(*_shape_of(rng, size)[:2], -1)})",
            f"{{0}}.permute({rng.sample(range(rank), rank)})",
            f"{{0}}.movedim({axis}, -1)",
            f"{{0}}.unsqueeze({axis}).expand({(*shape[:axis], rng.randint(1, 3), *shape[axis:])})",
            f"{{0}}[{index}]",
            f"{{0}}.chunk({rng.randint(1, 3)}, {axis})[-1]",
            f"{{0}}.{rng.choice(('contiguous', 'clone', 'squeeze'))}()",
            f"F.pad({{0}}, {widths}, value={rng.randint(0, 9)})",
            f"F.pad({{0}}, {[abs(width) for width in widths]}, {rng.choice(('reflect', 'replicate', 'circular'))!r})",
            f"torch.roll({{0}}, {rng.randint(-4, 4)}, {rng.choice((axis, axis, ()))})",
            f"{{0}}.flip({axis})",
            f"{{0}}.repeat({[rng.choice((1, 1, 2, 9)) for _ in shape]})",
            f"{{0}}.repeat_interleave({rng.randint(1, 3)}, {axis})",
            f"{{0}}.{rng.choice(('triu', 'tril'))}({rng.randint(-2, 2)})",
            f"F.{rng.choice(('pixel_shuffle', 'pixel_unshuffle', 'channel_shuffle'))}({{0}}, 2)",
            f"F.interpolate({{0}}, scale_factor={rng.randint(1, 3)})",
            f"{{0}}.to({rng.choice((*FLOATS, *FLOATS, torch.int32))})",
        ]
    )


def _join(rng, values):
    """Of the last value, and of others or slices of it that fit."""
    last, shape = f"v{len(values) - 1}", values[-1].shape
    axis, stacks = rng.randrange(max(len(shape), 1)), rng.random() < 0.3

    def fits(other):
        return len(other) == len(shape) and all(
            a == b or (i == axis and not stacks) for i, (a, b) in enumerate(zip(other, shape, strict=True))
        )

    if shape and rng.random() < 0.3:
        cut, lead = rng.randrange(len(shape)), "slice(None), " * rng.randrange(len(shape))
        parts = (
            [f"{last}[{lead}{i}::2]" for i in range(2)]
            if rng.random() < 0.5
            else [f"{last}.chunk(2, {cut})[{i}]" for i in range(2)]
        )
    else:
        options = [f"v{i}" for i, value in enumerate(values) if fits(value.shape)]
        options += [
            f"{last}[{'slice(None), ' * axis}{_slice(rng, shape[axis])}]" for _ in range(2) if shape and not stacks
        ]
        parts = [last, *rng.choices([*options, f"{last}.flip({axis})"], k=rng.randint(1, 3))]
    rng.shuffle(parts)
    return f"torch.{'stack' if stacks else 'cat'}([{', '.join(parts)}], {rng.choice((axis, axis, -1))})"


def draw(seed, device="cpu", scale=1):
    """The source of a function `fn`, and its inputs. With a `scale`, their last axis is that many times longer."""
    rng = random.Random(seed)
    shape, dtype = (
        [rng.choice((1, 2, 3, 4, 4, 6)) for _ in range(rng.randint(1, 4))],
        rng.choice((*FLOATS, torch.complex64)),
    )
    shape[-1] *= scale
    inputs = []
    for _ in range(rng.randint(1, 3)):
        own = rng.choice((*FLOATS, torch.int16)) if rng.random() < 0.2 else dtype
        data = torch.tensor(rng.choices(range(1, 100), k=math.prod(shape)), device=device).view(shape).to(own)
        inputs.append(laid_out(data, rng) if rng.random() < 0.5 else data)
    values, lines = list(inputs), [f"def fn({', '.join(f'v{i}' for i in range(len(inputs)))}):"]
    wanted = len(inputs) + rng.randint(1, 7)
    while len(values) < wanted:
        text = _join(rng, values) if rng.random() < 0.35 else _stage(rng, values[-1]).format(f"v{len(values) - 1}")
        if ".to(" in text and values[-1].is_complex():
            continue
        try:
            value = eval(text, {"torch": torch, "F": F}, {f"v{i}": each for i, each in enumerate(values)})
        except (RuntimeError, IndexError, ValueError, NotImplementedError) as error:
            if "view size is not compatible" in str(error):
                return "\n    ".join([*lines, f"return {text}"]), inputs
            continue
        if value.numel() <= MOST_ELEMENTS * scale and (value.numel() or rng.random() < 0.1):
            lines.append(f"v{len(values)} = {text}")
            values.append(value)
    return "\n    ".join([*lines, f"return v{len(values) - 1}"]), inputs


def check(source, inputs):
    scope = {"torch": torch, "F": F}
    exec(source, scope)
    return check_function(scope["fn"], inputs)


def check_function(fn, inputs):
    """Values, dtype, and the first and second gradients. Small whole numbers make every sum exact."""
    fused = lucid.fuse(fn)
    inputs = [x.detach().requires_grad_(x.is_floating_point() or x.is_complex()) for x in inputs]
    try:
        expected = fn(*inputs)
    except RuntimeError:
        try:
            fused(*inputs)
        except ValueError as error:
            return "torch would refuse" in str(error)
        return False
    result = fused(*inputs)
    torch.testing.assert_close(result, expected, rtol=0, atol=0, check_stride=False)
    assert result.requires_grad == expected.requires_grad
    if expected.requires_grad:
        leaves = [x for x in inputs if x.requires_grad]
        pattern = torch.arange(expected.numel(), device=expected.device).view(expected.shape) * 7 % 5 % 3 - 1
        found = [_gradients(y, leaves, pattern.to(expected.dtype)) for y in (result, expected)]
        torch.testing.assert_close(*found, rtol=0, atol=0)
    return True


def _gradients(y, leaves, upstream):
    def of(outputs, inputs, given, again=False):
        return torch.autograd.grad(
            outputs, inputs, given, retain_graph=True, create_graph=again, materialize_grads=True
        )

    first, tracked = of(y, leaves, upstream), upstream.clone().requires_grad_()
    pairs = [(g, x.detach()) for g, x in zip(of(y, leaves, tracked, True), leaves, strict=True) if g.requires_grad]
    second = of([g for g, _ in pairs], [tracked], [x for _, x in pairs])[0] if pairs else torch.zeros_like(upstream)
    return [*first, second]
