"""The counts of compiled_bytes.py for functions that nobody chose: a move between two layers, all drawn at random.

    lucid-triton emulate --dry -- python benchmarks/compiled_layers.py [--dynamic] [NAME ...]

The draw is seeded. It exits 1 if a ratio is over the goal, as a few are.
"""

import functools
import itertools
import random
import sys

import torch
import torch.nn.functional as F
from compiled_bytes import GOAL, fused, main, rotate_every_two, rotate_half

DRAWS = 100
IMAGE = 8, 32, 48, 64


def windows(x):
    batch, channels, height, width = x.shape
    x = x.reshape(batch, channels, height // 8, 8, width // 8, 8)
    return x.permute(0, 2, 4, 1, 3, 5).reshape(-1, channels, 8, 8)


# Each takes an image, a convolution's filters for it, and a matrix for its last axis.
LAYERS = {
    "ReLU": lambda x, filters, matrix: x.relu(),
    "sigmoid": lambda x, filters, matrix: x.sigmoid(),
    "GELU": lambda x, filters, matrix: F.gelu(x),
    "softmax": lambda x, filters, matrix: x.softmax(-1),
    "layer norm": lambda x, filters, matrix: F.layer_norm(x, x.shape[-1:]),
    "group norm": lambda x, filters, matrix: F.silu(F.group_norm(x, 4)),
    "batch norm": lambda x, filters, matrix: F.batch_norm(x, None, None, training=True).relu(),
    "convolution": lambda x, filters, matrix: F.conv2d(x, filters, padding=1),
    "product": lambda x, filters, matrix: x @ matrix,
    "gate": lambda x, filters, matrix: x * (x @ matrix).sigmoid(),
    "residual": lambda x, filters, matrix: x + F.gelu(x @ matrix) @ matrix.T,
}
LAST_LAYERS = LAYERS | {
    "mean": lambda x, filters, matrix: x.mean((2, 3)),
    "pooling": lambda x, filters, matrix: F.max_pool2d(x, 2),
}
MOVES = {
    "zero pad": lambda x: F.pad(x, (1, 1, 1, 1)),
    "filled pad": lambda x: F.pad(x, (0, 8), value=-1.0),
    "reflect pad": lambda x: F.pad(x, (1, 1, 1, 1), "reflect"),
    "edge pad": lambda x: F.pad(x, (2, 2, 2, 2), "replicate"),
    "wrap pad": lambda x: F.pad(x, (1, 1, 1, 1), "circular"),
    "transposed pad": lambda x: F.pad(x.mT, (0, 16)),
    "shift": lambda x: F.pad(x, (0, 0, 1, -1)),
    "tiled channels": lambda x: x.repeat(1, 2, 1, 1),
    "tiled rows": lambda x: x.repeat(1, 1, 1, 2),
    "repeated channels": lambda x: x.repeat_interleave(4, 1),
    "upsampling": lambda x: x.repeat_interleave(2, 2).repeat_interleave(2, 3),
    "triangle": lambda x: x.triu(1),
    "roll": lambda x: x.roll((3, 3), (2, 3)),
    "flip": lambda x: x.flip(-1),
    "crop": lambda x: x[..., 4:-4, 4:-4].contiguous(),
    "strided slice": lambda x: x[..., ::2, ::2].contiguous(),
    "transpose": lambda x: x.transpose(1, 3).contiguous(),
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "rotated halves": rotate_half,
    "rotated pairs": rotate_every_two,
    "join with its flip": lambda x: torch.cat([x, x.flip(1)], 1),
    "pixel shuffle": lambda x: F.pixel_shuffle(x, 2),
    "pixel unshuffle": lambda x: F.pixel_unshuffle(x, 2),
    "windows": windows,
    "shifted windows": lambda x: windows(x.roll((4, 4), (2, 3))),
    "sliding windows": lambda x: x.flatten(2).unfold(2, 32, 16).contiguous(),
}


def between(first, last, move, x, *weights):
    return last(move(first(x, *weights[:2])), *weights[2:])


def weights_for(shape):
    return (IMAGE[1], shape[1], 3, 3), (shape[3], shape[3])


def drawn():
    for first, move, last in random.Random(0).sample(list(itertools.product(LAYERS, MOVES, LAST_LAYERS)), DRAWS):
        moved = MOVES[move](torch.empty(IMAGE, device="meta")).shape
        model = functools.partial(between, LAYERS[first], LAST_LAYERS[last])
        case = fused(model, MOVES[move], IMAGE, *weights_for(IMAGE), *weights_for(moved))
        yield f"{first}, {move}, {last}", (case, GOAL)


if __name__ == "__main__":
    sys.exit(main(dict(drawn()), __doc__))
