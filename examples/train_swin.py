"""Trains Swin-T from transformers on random images, as it comes or sped up. docs/example.md goes through it.

    python examples/train_swin.py --accelerate --fuse

Without a GPU, put `lucid-triton emulate --` before the command and add `--tiny`.
"""

import argparse
import contextlib

import torch
import transformers
from transformers.models.swin.modeling_swin import SwinLayer, window_partition, window_reverse

import lucid_triton as lucid

TINY = {"image_size": 56, "embed_dim": 16, "depths": [2], "num_heads": [2]}


class FusedSwinLayer(SwinLayer):
    """The same layer, with the moves before its attention in one function and those after it in another."""

    @lucid.fuse
    def to_windows(self, x, height, width):
        x, _ = self.maybe_pad(x.unflatten(1, (height, width)), height, width)
        return window_partition(self.cyclic_shift(x), self.window_size).flatten(1, 2)

    @lucid.fuse
    def from_windows(self, windows, height, width):
        x = window_reverse(windows, self.window_size, *self.padded(height, width))
        return self.cyclic_shift(x, reverse=True)[:, :height, :width].flatten(1, 2)

    def padded(self, height, width):
        return height + -height % self.window_size, width + -width % self.window_size

    def forward(self, x, size, always_partition=False, **options):
        if not always_partition:
            self.set_shift_and_window_size(size)
        mask = self.get_attn_mask(*self.padded(*size), dtype=x.dtype, device=x.device)
        windows, weights = self.attention(self.to_windows(self.layernorm_before(x), *size), mask, **options)
        x = x + self.drop_path(self.from_windows(self.dropout(windows), *size))
        return x + self.dropout(self.mlp(self.layernorm_after(x))), weights


def fuse_layers(model):
    for module in model.modules():
        if type(module) is SwinLayer:
            module.__class__ = FusedSwinLayer  # it keeps its weights, so checkpoints load as before


def train(model, batch, steps):
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    images = torch.randn(batch, 3, model.config.image_size, model.config.image_size, device="cuda")
    labels = torch.randint(model.config.num_labels, (batch,), device="cuda")
    for step in range(steps):
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(images, labels=labels).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: loss {loss.item():.4f}")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--accelerate", action="store_true", help="send torch's slow moves to our kernels")
    parser.add_argument("--fuse", action="store_true", help="fuse the moves around each layer's attention")
    parser.add_argument("--tiny", action="store_true", help="use a model that the emulated card can really run")
    parser.add_argument("--steps", type=int, default=1)
    options = parser.parse_args(argv)

    torch.manual_seed(0)
    config = transformers.SwinConfig(num_labels=10, **TINY if options.tiny else {})
    model = transformers.SwinForImageClassification(config).cuda()
    if options.fuse:
        fuse_layers(model)

    min_bytes = 8 << 10 if options.tiny else None  # by default, moves as small as the tiny model's stay with torch
    with lucid.torch.accelerate(min_bytes=min_bytes) if options.accelerate else contextlib.nullcontext() as calls:
        train(model, 2 if options.tiny else 64, options.steps)
    if options.accelerate:
        print(f"accelerate() took {dict(calls.moves)}")


if __name__ == "__main__":
    main()
