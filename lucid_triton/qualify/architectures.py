"""Models from transformers, unmodified, built from their configs with random weights. Add one to `MODELS`.

Each builder gives the model at its published width for a GPU, or a tiny one that the emulator can run.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch


class Built(NamedTuple):
    description: str
    model: torch.nn.Module
    input: torch.Tensor
    autocast: bool = True  # on a GPU, as such a model is usually trained


def _encodec(library: Any, full: bool) -> Built:
    tiny = {"num_filters": 4, "hidden_size": 8, "upsampling_ratios": [4, 2], "num_lstm_layers": 1, "codebook_size": 4}
    codec = library.EncodecModel(library.EncodecConfig(**{} if full else tiny))
    model = torch.nn.Sequential(codec.encoder, codec.decoder)  # the quantizer between them has no gradient
    x = torch.randn((8, 1, 72_000) if full else (2, 1, 301))
    return Built("EnCodec 24 kHz, encoder and decoder", model, x, autocast=False)


def _swin(library: Any, full: bool) -> Built:
    tiny = {"image_size": 56, "embed_dim": 16, "depths": [2, 1], "num_heads": [2, 2]}
    config = library.SwinConfig(drop_path_rate=0.0, **{} if full else tiny)
    return Built("Swin-T", library.SwinModel(config), torch.randn(64 if full else 2, 3, *[config.image_size] * 2))


def _sam(library: Any, full: bool) -> Built:
    tiny = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 128, "mlp_dim": 32}
    tiny_windows = {"output_channels": 16, "window_size": 3, "global_attn_indexes": []}
    config = library.SamVisionConfig(initializer_range=0.02, **{} if full else tiny | tiny_windows)
    x = torch.randn(2, 3, config.image_size, config.image_size)
    return Built("SAM's ViT-B image encoder", library.SamVisionModel(config), x)


def _llama(library: Any, full: bool) -> Built:
    width, heads, shared_heads, layers = (2048, 32, 8, 4) if full else (32, 4, 2, 1)
    config = library.LlamaConfig(
        hidden_size=width,
        intermediate_size=4 * width,
        num_attention_heads=heads,
        num_key_value_heads=shared_heads,
        num_hidden_layers=layers,
        vocab_size=16 * width,
        use_cache=False,
    )
    tokens = torch.randint(config.vocab_size, (4, 2048) if full else (2, 48))
    return Built("Llama, 4 layers of the 1B model's width", library.LlamaModel(config), tokens)


MODELS: dict[str, Callable[[Any, bool], Built]] = {"encodec": _encodec, "swin": _swin, "sam": _sam, "llama": _llama}
