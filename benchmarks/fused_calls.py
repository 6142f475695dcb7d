"""The host's time for a warm fused call of five ops, over that of the same function in torch on tiny CPU tensors.

    CUDA_VISIBLE_DEVICES= python benchmarks/fused_calls.py

The fused call launches on the idle emulator. Both are timed on the CPU, in turns, by the thread's clock. It exits 1 if
the fused call of a pure function costs more.
"""

import collections
import os
import random
import statistics
import sys
import time

import torch
import torch.nn.functional as F

import lucid_triton as lucid
from lucid_triton import emulator

LOG = collections.deque(maxlen=8)
GOAL, ROUNDS, CALLS_IN_A_ROUND = 1, 41, 200


def shifted_windows(x):
    return torch.roll(x, (-1, -1), (1, 2)).view(-1, 2, 2, 2, 2, 8).transpose(2, 3).contiguous().view(-1, 4, 8)


def padded_windows(x, size):
    batch, height, width, channels = x.shape
    x = F.pad(x, (0, 0, 0, size, 0, size)).view(batch, height // size + 1, size, width // size + 1, size, channels)
    return x.permute(0, 1, 3, 2, 4, 5).contiguous().view(-1, size, size, channels)


def repeated_heads(x, count):
    batch, heads, length, width = x.shape
    x = x[:, :, None].expand(batch, heads, count, length, width)
    return x.reshape(batch, heads * count, length, width).transpose(1, 2).contiguous()


def joined_frames(cache, x):
    return F.pad(torch.cat([cache[:, -1:], x], 1), (1, 1)).flatten(2).half()


class Windows(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.shift, self.size = 1, 2

    def forward(self, x):
        x = torch.roll(x, (-self.shift, -self.shift), (1, 2)) if self.training else x
        x = x.view(-1, 2, self.size, 2, self.size, 8).transpose(2, 3)
        return x.contiguous().view(-1, self.size**2, 8)


class Block(Windows):
    def partition(self, x):
        return x.view(-1, 2, self.size, 2, self.size, 8).transpose(2, 3).contiguous().view(-1, self.size**2, 8)

    def forward(self, x):
        return self.partition(torch.roll(x, (self.shift, self.shift), (1, 2)))


def randomly_shifted(x):
    shift = random.randrange(2)
    return torch.roll(x, (shift, 1), (1, 2)).view(-1, 2, 2, 2, 2, 8).transpose(2, 3).contiguous().view(-1, 4, 8)


def logged(x):
    LOG.append(x.shape)
    return shifted_windows(x)


CASES = {  # each with the number of its tensors, and its other arguments
    shifted_windows: (1, ()),
    padded_windows: (1, (2,)),
    repeated_heads: (1, (2,)),
    joined_frames: (2, ()),
    Windows(): (1, ()),
    Block(): (1, ()),
}
IMPURE = {randomly_shifted: (1, ()), logged: (1, ())}  # these run on every call, and miss the goal


def seconds(function, arguments):
    start = time.thread_time()
    for _ in range(CALLS_IN_A_ROUND):
        function(*arguments)
    return (time.thread_time() - start) / CALLS_IN_A_ROUND


def main():
    os.environ["LUCID_TRITON_BACKEND"] = "triton"
    torch.set_num_threads(1)
    missed = False
    with emulator.install().idle():
        for function, (count, others) in (CASES | IMPURE).items():
            arguments, fused = (*(torch.ones(1, 4, 4, 8) for _ in range(count)), *others), lucid.fuse(function)
            fused(*arguments)
            rounds = [(seconds(fused, arguments), seconds(function, arguments)) for _ in range(ROUNDS)]
            ours, torchs = map(statistics.median, zip(*rounds, strict=True))
            ratio = statistics.median(a / b for a, b in rounds)
            name = getattr(function, "__name__", type(function).__name__)
            print(f"{name:16} fused {ours * 1e6:5.1f} µs, torch {torchs * 1e6:5.1f} µs: {ratio:.2f} times")
            missed |= ratio > GOAL and function not in IMPURE
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
