"""Random chains of every stage, what plain torch makes of them, and their passes run between any two layouts."""

import math

import torch

from lucid_triton.codegen import block_shapes, generate, heuristic
from lucid_triton.maps import Band, Cast, IndexMap, Layout, Lift, Permute, Repeat, Resample, Reshape, lower
from lucid_triton.runtime import cpu, launch

FLOATS = ("float16", "bfloat16", "float32", "float64")
RULES = ("fill", "fill", "edge", "wrap", "wrap", "reflect", "symmetric")


def refactored(random, shape):
    """Another shape with as many elements: some axes merged, some split, or all dealt out anew."""
    shape = list(shape) or [1]
    if random.random() < 0.25:
        shape = [math.prod(shape)]
    for _ in range(random.randint(1, 3)):
        i = random.randrange(len(shape))
        if random.random() < 0.4 or len(shape) > 4:
            shape[i : i + 2] = [math.prod(shape[i : i + 2])]
        else:
            inner = random.choice([d for d in range(1, shape[i] + 1) if shape[i] % d == 0] or [3])
            shape[i : i + 1] = [shape[i] // inner, inner]
    return tuple(shape)


def draw_stage(random, m, casts, grain):
    """Steps of the last axis are multiples of `grain`, so that it can line up in words."""
    kind, axis = random.random(), random.randrange(m.rank)
    length, unit, fill = m.shape[axis], grain if axis == m.rank - 1 else 1, random.choice((0, 0.1, 7))
    if casts and random.random() < 0.25:
        return Cast(m.dtype, random.choice([name for name in FLOATS if name != m.dtype]))
    if kind < 0.28:
        shape = refactored(random, (*m.shape[:-1], m.shape[-1] // grain) if m.shape[-1] % grain == 0 else m.shape)
        return Reshape((*shape[:-1], shape[-1] * grain) if m.shape[-1] % grain == 0 else shape)
    if kind < 0.46:
        moved = m.rank - (grain > 1)
        return Permute((*random.sample(range(moved), moved), *range(moved, m.rank)))
    if kind < 0.53:
        return Repeat(axis, random.choice((1, 2, 3)))
    if kind < 0.59 and m.rank > 1:
        return Band(random.random() < 0.5, random.randint(-2, 2), fill)
    if kind < 0.62:
        return Lift(1)
    rule = random.choice(RULES) if length and unit == 1 else random.choice(RULES[: 4 if length else 1 : 3])
    size, start, stride = random.choice(
        [(length + unit * random.randint(0, 3), unit * random.randint(-2, 1), 1)] * 3
        + [(length, unit * random.randint(-3, 3), 1), (2 * length, 0, 1), (length // 2, 0, 1)]
        + [(length, length - 1, -1), ((length + 1) // 2, 0, 2), (3, 0, 0)] * (unit == 1)
        + [(random.randint(0, 12), random.randint(-9, 9), random.randint(-20, 20))] * (unit == 1)
    )
    return Resample(axis, size, start, stride, rule, fill)


def draw(random, dtype, casts=False, grain=1):
    shape = [random.choice((1, 2, 2, 3, 4, 4, 6)) for _ in range(random.randint(1, 3))]
    m = IndexMap.identity((*shape[:-1], shape[-1] * grain), dtype)
    for _ in range(random.randint(2, 8)):
        longer = m.then(draw_stage(random, m, casts, grain))
        m = longer if math.prod(longer.shape) <= 4000 else m
    return m


def by_torch(index_map, x):
    for stage in index_map.stages:
        match stage:
            case Reshape(shape):
                x = x.reshape(shape)
            case Permute(order):
                x = x.permute(order)
            case Lift(count):
                x = x[(None,) * count]
            case Repeat(axis, count):
                x = x.repeat_interleave(count, axis)
            case Cast(_, target):
                x = x.to(getattr(torch, target))
            case Band(upper, diagonal, fill):
                ones = torch.ones(x.shape[-2:], dtype=torch.bool)
                x = torch.where(ones.triu(diagonal) if upper else ones.tril(diagonal), x, x.new_full((), fill))
            case Resample(axis, size, start, stride, rule, fill):
                length = x.shape[axis]
                places = [folded(rule, start + i * stride, length) for i in range(size)]
                filled = torch.cat([x, x.new_full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), fill)], axis)
                x = filled.index_select(axis, torch.tensor([length if p is None else p for p in places]).long())
    return x


def folded(rule, x, length):
    """Where position `x` lands on an axis, by bouncing; None for the fill."""
    while not 0 <= x < length:
        if rule == "fill":
            return None
        if rule == "edge" or length == 1:
            return 0 if x < 0 else length - 1
        gap = rule == "symmetric"
        x = x % length if rule == "wrap" else -x - gap if x < 0 else 2 * length - 2 + gap - x
    return x


def scattered(random, values, keep_last=False):
    """The same values, often with the axes in another order in memory and gaps between them."""
    if random.random() < 0.5:
        return values.contiguous()
    moved, strides, step = values.dim() - keep_last, [0] * values.dim(), 1
    for axis in reversed([*random.sample(range(moved), moved), *range(moved, values.dim())]):
        strides[axis], step = step, step * max(values.shape[axis], 1) * random.choice((1, 1, 2))
    return values.new_empty_strided(values.shape, strides).copy_(values)


def layout(tensor):
    return Layout(tuple(tensor.shape), tensor.stride())


def first_of(strategy):
    return lambda transfer: next(config for config in block_shapes(transfer) if config.strategy == strategy)


def run(index_map, x, place=lambda result: result, pick=heuristic):
    """Each pass writes into a poisoned tensor that `place` lays out."""
    for part, _ in index_map.sections:
        result = place(
            torch.full(part.result_shape, 99, device=x.device).to(
                getattr(torch, part.result.dtype) if part.dtype else x.dtype
            )
        )
        transfer = lower(part, layout(x), layout(result), x.dtype)
        if transfer.size and launch.runs_kernels(x.device) and not part.left_to_torch:
            launch.runner(generate(transfer, pick(transfer)), x.device)(x, result)
        elif transfer.size:
            cpu.prepare(transfer)(x, result)
        x = result
    return x


def check(random, index_map, dtype, device="cpu", keep_last=False):
    """Values are compared to the bit. The gradient's terms are 0 or 1 either way, so no order of sums changes it."""
    generator = torch.Generator().manual_seed(random.randrange(1 << 30))
    x = (100 * torch.randn(index_map.input_shape, generator=generator, dtype=torch.float64)).to(getattr(torch, dtype))
    expected = by_torch(index_map, x.requires_grad_())
    upstream = torch.randint(-1, 2, expected.shape, generator=generator).to(expected.dtype)
    if expected.dim() and random.random() < 0.2:
        upstream = upstream[:1].expand(expected.shape)
    (gradient,) = torch.autograd.grad(expected, x, upstream)

    def place(tensor):
        return scattered(random, tensor.to(device), keep_last) if all(tensor.stride()) else tensor.to(device)

    for m, source, wanted in ((index_map, x, expected), (index_map.transpose, upstream, gradient)):
        got = run(m, place(source.detach()), place).cpu()
        assert got.dtype == wanted.dtype and torch.equal(got, wanted), m
