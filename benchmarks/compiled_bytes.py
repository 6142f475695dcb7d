"""The bytes that a compiled function moves with our ops, over those that it moves in torch's own spelling.

    python benchmarks/compiled_bytes.py [--dynamic] [--device cpu] [NAME ...]
    lucid-triton emulate --dry -- python benchmarks/compiled_bytes.py       # without a GPU

The figures are counted by Inductor, for the forward and the backward pass together. Inductor's kernels are neither
built nor run. It exits 1 if a ratio is over the goal, or if a known miss has grown.
"""

import argparse
import sys
from collections.abc import Callable
from typing import NamedTuple
from unittest import mock

import torch
import torch.nn.functional as F
from torch._inductor import metrics
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.utils import run_and_get_code

import lucid_triton as lucid
import lucid_triton.torch as lt
from lucid_triton.profiling import dry_card

GOAL = 1.02
IMAGE, TOKENS, HEADS = (16, 96, 64, 64), (32, 56, 56, 96), (8, 16, 1024, 64)
CACHE, FRAMES = (1, 96, 2, 120, 208), (1, 96, 4, 120, 208)
TEXT, TO_THREE, SQUARE = (8, 1024, 512), (512, 1536), (512, 512)
ROTARY_LAYER = TEXT, TO_THREE, SQUARE, HEADS[2:], HEADS[2:]


class Case(NamedTuple):
    model: Callable  # takes the move, and then the tensors
    ours: Callable
    torchs: Callable
    shapes: tuple


def fused(model, function, *shapes):
    return Case(model, lucid.fuse(function), function, shapes)


def after_silu(move, *tensors):
    return move(*map(F.silu, tensors))


def between_activations(move, *tensors):
    return F.gelu(move(*map(F.silu, tensors)))


def alone(move, *tensors):
    return move(*tensors)


def after_layer_norm(move, x, weight):
    return move(F.layer_norm(x, weight.shape, weight))


def before_convolution(move, x, weight):
    return F.conv2d(move(F.silu(x)), weight)


def between_products(move, x, first, second):
    return move(x @ first) @ second


def rotary(rotate, x, cos, sin):
    return x * cos + rotate(x) * sin


def attention(split, x, weight, output):
    heads = F.scaled_dot_product_attention(*split(x @ weight))
    return heads.transpose(1, 2).flatten(2) @ output


def attention_of_each(split, output, *tensors):
    return F.scaled_dot_product_attention(*map(split, tensors)).transpose(1, 2).flatten(2) @ output


def rotary_attention(split, x, weight, output, cos, sin, rotate=None):
    query, key, value = split(x @ weight)
    heads = F.scaled_dot_product_attention(
        *(rotary(rotate or rotate_half, each, cos, sin) for each in (query, key)), value
    )
    return heads.transpose(1, 2).flatten(2) @ output


def attention_after_rotary(rotate, *tensors):
    return rotary_attention(chunks_as_heads, *tensors, rotate=rotate)


def attention_as_result(split, *tensors):
    return F.scaled_dot_product_attention(*map(split, tensors))


def normed_attention(split, x, weight, output):
    query, key, value = split(x @ weight)
    heads = F.scaled_dot_product_attention(F.rms_norm(query, (64,)), F.layer_norm(key, (64,)), value)
    return heads.transpose(1, 2).flatten(2) @ output


def before_group_norm(move, x, weight):
    return F.group_norm(move(x @ weight), 8)


def attention_by_products(split, x, weight):
    query, key, value = split(x @ weight)
    return (query @ key.mT).softmax(-1) @ value


def after_attention(merge, query, key, value, output):
    return merge(F.scaled_dot_product_attention(*(each.transpose(1, 2) for each in (query, key, value)))) @ output


def after_product(move, x, weight):
    return move(x @ weight)


def softmax_of_product(move, x, weight):
    return move(x @ weight).softmax(-1)


def convolution_of_tokens(move, x, first, weight, second):
    image = move(x @ first)
    image = F.conv2d(image, weight, padding=1, groups=image.shape[1] // weight.shape[1])
    return F.gelu(image.flatten(2).mT) @ second


def between_convolutions(move, x, first, second):
    convolve = (F.conv1d, F.conv2d, F.conv3d)[x.ndim - 3]
    return convolve(move(convolve(x, first)), second)


def gated(split, x, first, second):
    value, gate = split(x @ first)
    return (value * F.gelu(gate)) @ second


def before_layer_norm(move, token, x, scale, weight):
    return F.layer_norm(move(token, F.silu(x)), scale.shape, scale) @ weight


def before_softmax(move, query, key, value):
    return move(query @ key.mT).softmax(-1) @ value


def each_between_activations(move, *tensors):
    return tuple(map(F.gelu, move(*map(F.silu, tensors))))


def shifted_windows(x):
    batch, height, width, channels = x.shape
    x = torch.roll(x, (-3, -3), (1, 2)).view(batch, height // 7, 7, width // 7, 7, channels)
    return x.transpose(2, 3).reshape(-1, 49, channels)


def merged_patches(x):
    return torch.cat([x[:, 0::2, 0::2], x[:, 1::2, 0::2], x[:, 0::2, 1::2], x[:, 1::2, 1::2]], -1)


def repeated_heads(x):
    batch, heads, length, width = x.shape
    return x[:, :, None].expand(batch, heads, 4, length, width).reshape(batch, 4 * heads, length, width)


def rotate_half(x, cat=torch.cat):
    half = x.shape[-1] // 2
    return cat((-x[..., half:], x[..., :half]), -1)


def rotate_every_two(x):
    return torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2)


def causal_frames(cache, x):
    return F.pad(torch.cat([cache, x], 2), (1, 1, 1, 1))


def with_next_cache(cache, x):
    frames = torch.cat([cache, x], 2)
    return F.pad(frames, (1, 1, 1, 1)), frames[:, :, -2:].clone()


def with_class_token(token, x):
    return torch.cat([token.expand(x.shape[0], -1, -1), x], 1)


def relative_shift(x):
    batch, heads, rows, columns = x.shape
    return F.pad(x, (1, 0)).view(batch, heads, columns + 1, rows)[:, :, 1:].reshape(x.shape)


def padded_and_doubled(x):
    return F.pad(x, (1, 1, 1, 1), "reflect").repeat_interleave(2, 2).repeat_interleave(2, 3)


def split_heads(x):
    return x.unflatten(-1, (3, 4, -1)).permute(3, 0, 4, 1, 2, 5).contiguous().unbind()


def as_heads(x):
    return x.view(*x.shape[:2], -1, 64).transpose(1, 2)


def query_key_value(x):
    return x.reshape(*x.shape[:2], 3, -1, 64).permute(2, 0, 3, 1, 4).unbind()


def chunks_as_heads(x):
    return tuple(as_heads(part) for part in x.chunk(3, -1))


def as_image(x):
    return x.transpose(1, 2).unflatten(2, (56, 56))


def with_shared_keys(own, shared):
    return torch.cat([own, shared.expand(-1, own.shape[1], -1, -1)], -1)


def four_scans(x):
    both = torch.stack([x.flatten(2), x.mT.flatten(2)], 1)
    return torch.cat([both, both.flip(-1)], 1)


def with_neighbours(blocks):
    padded = F.pad(blocks, (0, 0, 0, 0, 1, 1))
    return torch.cat([padded[:, :-2], padded[:, 1:-1], padded[:, 2:]], 2)


def padded_stack(*pieces):
    longest = max(piece.shape[0] for piece in pieces)
    return torch.stack([F.pad(piece, (0, 0, 0, longest - piece.shape[0])) for piece in pieces])


def counting(mean):
    """Our move and torch's, with counts of one more and one less in turn."""

    def move(repeat, x):
        counts = torch.arange(x.shape[0], device=x.device) % 2 * 2 + mean - 1
        return repeat(x, counts, 0, output_size=mean * x.shape[0])

    return (lambda x: move(lt.repeat_interleave, x)), (lambda x: move(torch.repeat_interleave, x))


def padding(model, widths, mode, *shapes):
    return Case(model, lambda x: lt.pad(x, widths, mode), lambda x: F.pad(x, widths, mode), shapes)


def op(ours, torchs, *shapes):
    return Case(between_activations, ours, torchs, shapes)


CASES = {
    "layer norm, shifted windows": fused(after_layer_norm, shifted_windows, TOKENS, (96,)),
    "SiLU, reflect pad": padding(after_silu, (1, 1, 1, 1), "reflect", IMAGE),
    "rotary with cat": Case(rotary, lambda x: rotate_half(x, lt.cat), rotate_half, (HEADS, HEADS[2:], HEADS[2:])),
    "rotary, fused halves": fused(rotary, rotate_half, HEADS, HEADS[2:], HEADS[2:]),
    "rotary, fused pairs": fused(rotary, rotate_every_two, HEADS, HEADS[2:], HEADS[2:]),
    "rotary halves, then attention": fused(attention_after_rotary, rotate_half, *ROTARY_LAYER),
    "constant pad": padding(between_activations, (1, 2, 3, 0), "constant", IMAGE),
    "reflect pad of 3": padding(between_activations, (3, 3, 3, 3), "reflect", IMAGE),
    "edge pad": padding(between_activations, (1, 1, 1, 1), "replicate", IMAGE),
    "wide edge pad": padding(between_activations, (8, 8, 8, 8), "replicate", IMAGE),
    "edge pad of three axes": padding(between_activations, (1, 1, 1, 1, 2, 0), "replicate", (2, 64, 8, 64, 64)),
    "wrap pad": padding(between_activations, (2, 2, 2, 2), "circular", IMAGE),
    "reflect pad, convolution": padding(before_convolution, (1, 1, 1, 1), "reflect", IMAGE, (96, 96, 3, 3)),
    "pad with a fill": op(lambda x: lt.pad(x, (0, 3), value=-1.5), lambda x: F.pad(x, (0, 3), value=-1.5), IMAGE),
    "tile": op(lambda x: lt.tile(x, (2, 3)), lambda x: torch.tile(x, (2, 3)), IMAGE),
    "long repeat": op(lambda x: lt.repeat(x, 64, 1, 1), lambda x: x.repeat(64, 1, 1), (1, 900, 256)),
    "repeat_interleave": op(lambda x: lucid.repeat(x, 4, 1), lambda x: x.repeat_interleave(4, 1), HEADS),
    "a count for each row": op(*counting(2), (8192, 1024)),
    "a count for each row of 2": op(*counting(2), (1 << 19, 2)),
    "a count for each row of 4": op(*counting(2), (1 << 18, 4)),
    "counts of 64": Case(after_silu, *counting(64), ((1024, 1024),)),
    "triu": op(lucid.triu, torch.triu, (32, 512, 512)),
    "roll": op(lambda x: lt.roll(x, (3, 3), (1, 2)), lambda x: x.roll((3, 3), (1, 2)), TOKENS),
    "flip": op(lambda x: lt.flip(x, (1, 3)), lambda x: x.flip(1, 3), IMAGE),
    "transpose": fused(between_activations, lambda x: x.permute(0, 2, 3, 1).contiguous(), IMAGE),
    "cast": op(lambda x: lucid.copy(x, dtype=torch.float16), lambda x: x.half(), IMAGE),
    "stack": op(lambda *x: lt.stack(x, 1), lambda *x: torch.stack(x, 1), IMAGE, IMAGE),
    "pad_stack": op(lambda *x: lucid.pad_stack(x), padded_stack, (3000, 1024), (4096, 1024), (1000, 1024)),
    "strided slice": fused(between_activations, lambda x: x[:, :, 1::2, ::2].contiguous(), IMAGE),
    "pixel shuffle": fused(between_activations, lambda x: F.pixel_shuffle(x, 2), IMAGE),
    "merged patches": fused(between_activations, merged_patches, TOKENS),
    "merged patches, layer norm": fused(
        lambda move, x, weight: F.layer_norm(move(F.gelu(x)), weight.shape, weight), merged_patches, TOKENS, (384,)
    ),
    "repeated heads": fused(between_activations, repeated_heads, HEADS),
    "causal frames": fused(between_activations, causal_frames, CACHE, FRAMES),
    "causal frames and cache": fused(each_between_activations, with_next_cache, CACHE, FRAMES),
    "class token": fused(before_layer_norm, with_class_token, (1, 1, 512), TEXT, (512,), SQUARE),
    "relative shift": fused(before_softmax, relative_shift, *[(8, 4, 256, 64)] * 3),
    "reflect pad, upsampling": fused(between_activations, padded_and_doubled, IMAGE),
    "split heads": fused(after_silu, split_heads, TOKENS),
    "sliding windows": fused(between_activations, lambda x: x.unfold(1, 400, 160).contiguous(), (64, 48000)),
    "image patches": fused(between_activations, lambda x: F.unfold(x, 3, padding=1), IMAGE),
    "image patches of 5": fused(between_activations, lambda x: F.unfold(x, 5, padding=2), (4, 32, 64, 64)),
    "dilated patches": fused(between_activations, lambda x: F.unfold(x, 3, dilation=2, padding=2, stride=2), IMAGE),
    "windows between products": fused(between_products, shifted_windows, TOKENS, (96, 96), (96, 96)),
    "transpose between products": fused(between_products, lambda x: x.T, (4096, 512), (512, 4096), (4096, 512)),
    "views: heads, attention": fused(attention_of_each, as_heads, SQUARE, TEXT, TEXT, TEXT),
    "views: q, k and v, attention": fused(attention, query_key_value, TEXT, TO_THREE, SQUARE),
    "views: chunks, attention": fused(attention, chunks_as_heads, TEXT, TO_THREE, SQUARE),
    "views: rotary attention": fused(rotary_attention, chunks_as_heads, *ROTARY_LAYER),
    "views: normed heads, attention": fused(normed_attention, query_key_value, TEXT, TO_THREE, SQUARE),
    "views: attention by products": fused(attention_by_products, query_key_value, (8, 256, 512), TO_THREE),
    "views: chunks, attention by products": fused(attention_by_products, chunks_as_heads, (8, 256, 512), TO_THREE),
    "heads and a cast, softmax": fused(softmax_of_product, lambda x: as_heads(x).float(), TEXT, SQUARE),
    "groups and a cast, softmax": fused(softmax_of_product, lambda x: x.unflatten(-1, (-1, 64)).float(), TEXT, SQUARE),
    "views: merged heads": fused(
        after_attention, lambda x: x.transpose(1, 2).flatten(2), *[(8, 1024, 8, 64)] * 3, SQUARE
    ),
    "views: after a product": fused(after_product, lambda x: x.unflatten(-1, (-1, 64)), TEXT, SQUARE),
    "views: tokens, convolution": fused(
        convolution_of_tokens, as_image, (8, 3136, 96), (96, 96), (96, 96, 3, 3), (96, 96)
    ),
    "views: tokens, depthwise": fused(
        convolution_of_tokens, as_image, (8, 3136, 96), (96, 96), (96, 1, 3, 3), (96, 96)
    ),
    "views: folded batch": fused(
        between_convolutions, lambda x: x.view(-1, 48, 4096), (8, 96, 4096), (96, 96, 1), (48, 48, 3)
    ),
    "views: gated halves": fused(gated, lambda x: x.chunk(2, -1), TEXT, (512, 1024), SQUARE),
    "views: expanded weight": fused(
        lambda move, x, weight: x @ move(weight), lambda x: x.expand(16, -1, -1), (16, 1024, 512), (1, 512, 512)
    ),
    "reflect pad alone": padding(alone, (1, 1, 1, 1), "reflect", (64, 96, 64, 64)),
    "slice alone": fused(alone, lambda x: x[:, :48].contiguous(), (64, 96, 64, 64)),
}

# These miss the goal, each by at most its number. docs/compile.md says why.
MISSES = {
    "rotary pairs, then attention": (fused(attention_after_rotary, rotate_every_two, *ROTARY_LAYER), 1.11),
    "views: tokens, group norm": (fused(before_group_norm, as_image, (8, 3136, 96), (96, 96)), 1.07),
    "views: crop, convolution": (
        fused(between_convolutions, lambda x: x[..., :-2], (8, 96, 4096), (96, 96, 3), (96, 96, 3)),
        1.17,
    ),
    "views: attention is the result": (fused(attention_as_result, as_heads, TEXT, TEXT, TEXT), 1.17),
    "views: heads are the result": (fused(after_product, as_heads, TEXT, SQUARE), 1.66),
    "a gradient that is a view": (
        fused(
            lambda move, query, own, shared: F.scaled_dot_product_attention(query, move(own, 2 * shared), query),
            with_shared_keys,
            *[(8, 16, 1024, 96), HEADS, (8, 1, 1024, 32)],
        ),
        1.09,
    ),
    "four scans": (fused(lambda move, x: (y := move(x.tanh())) * y.mean(-1, True), four_scans, IMAGE), 1.15),
    "blocks with neighbours": (
        fused(
            lambda move, query, key: (query @ move(2 * key).mT).softmax(-1), with_neighbours, *[(32, 16, 64, 64)] * 2
        ),
        1.1,
    ),
    "a count for each number": (op(*counting(2), (1 << 20,)), 1.03),
}


def counted(case, move, device, dynamic):
    """The bytes, and how many calls of our operator the two passes keep."""
    tensors = [torch.empty(shape, dtype=torch.bfloat16, device=device, requires_grad=True) for shape in case.shapes]

    def both_passes():
        results = torch.compile(lambda *x: case.model(move, *x), fullgraph=True, dynamic=dynamic)(*tensors)
        results = results if isinstance(results, tuple) else (results,)
        torch.autograd.backward(results, [torch.empty_like(result) for result in results])

    torch.compiler.reset()
    metrics.reset()
    _, sources = run_and_get_code(both_passes)
    lines = [line for source in sources for line in source.splitlines()]
    return metrics.num_bytes_accessed, sum("= torch.ops.lucid_triton." in line and "#" not in line for line in lines)


def main(cases, summary):
    """Takes each case by its name, with the ratio that it may reach."""
    parser = argparse.ArgumentParser(description=summary.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="count only the cases whose names hold one of these")
    parser.add_argument("--dynamic", action="store_true", help="compile one graph for all sizes")
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    torch._inductor.config.fx_graph_cache = torch._functorch.config.enable_autograd_cache = False
    torch._logging.set_logs(inductor_metrics=True)  # without which Inductor does not count
    torch._logging.getArtifactLogger("torch._inductor.compile_fx", "inductor_metrics").handle = lambda record: None
    if dry_card.is_in_use():
        dry_card.use_fused_attention()
    print(f"Counted by Inductor of torch {torch.__version__}, in bfloat16 on {options.device}\n")
    print("| Function | torch, MB | Ours, MB | Ratio | Calls of our kernels |\n|---|---|---|---|---|")
    failed = False
    with mock.patch.multiple(AsyncCompile, triton=mock.DEFAULT, cpp_pybinding=mock.DEFAULT):
        for name, (case, limit) in cases.items():
            if not options.names or any(part in name for part in options.names):
                torchs, _ = counted(case, case.torchs, options.device, options.dynamic)
                ours, kept = counted(case, case.ours, options.device, options.dynamic)
                failed |= ours / torchs > limit
                print(f"| {name} | {torchs / 1e6:.1f} | {ours / 1e6:.1f} | {ours / torchs:.3f} | {kept} |", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main({name: (case, GOAL) for name, case in CASES.items()} | MISSES, __doc__))
