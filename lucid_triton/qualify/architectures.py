"""Models from transformers, timm and diffusers, unmodified, built from their configs with random weights.

Each builder in `MODELS` gives the model at its published width for a GPU, or a tiny one that the emulator can run.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch


class Built(NamedTuple):
    description: str
    model: torch.nn.Module
    input: torch.Tensor
    autocast: bool = True  # on a GPU, as such a model is usually trained
    trains: bool = True  # otherwise its step is one forward pass, in bfloat16 on a GPU


class Architecture(NamedTuple):
    library: str
    build: Callable[[Any, bool], Built]  # takes the library, and whether to build the model in full


class _Calling(torch.nn.Module):
    """Gives the forward pass of one input to a model whose step is another method, or takes more."""

    def __init__(self, model: torch.nn.Module, call: Callable[[Any, torch.Tensor], Any]) -> None:
        super().__init__()
        self.model, self._call = model, call

    def forward(self, x: torch.Tensor) -> Any:
        return self._call(self.model, x)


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


def _timm_swin(library: Any, full: bool) -> Built:
    tiny = {"img_size": 56, "embed_dim": 16, "depths": (2, 1), "num_heads": (2, 2)}
    model = library.create_model("swin_tiny_patch4_window7_224", drop_path_rate=0.0, **{} if full else tiny)
    return Built("timm's Swin-T", model, torch.randn((128, 3, 224, 224) if full else (2, 3, 56, 56)))


def _timm_vit(library: Any, full: bool) -> Built:
    tiny = {"img_size": 48, "embed_dim": 32, "depth": 1, "num_heads": 2}
    model = library.create_model("vit_base_patch16_224", **{} if full else tiny)
    return Built("timm's ViT-B/16", model, torch.randn((128, 3, 224, 224) if full else (2, 3, 48, 48)))


def _wan(library: Any, full: bool) -> Built:
    vae = library.AutoencoderKLWan(**{} if full else {"base_dim": 4, "num_res_blocks": 1})
    latents = torch.randn((1, 16, 5, 60, 104) if full else (1, 16, 2, 2, 3))
    model = _Calling(vae, lambda vae, x: vae.decode(x).sample)
    return Built("Wan 2.1's VAE, decoding a video", model, latents, trains=False)


def _unet(library: Any, full: bool) -> Built:
    tiny = {"block_out_channels": (8,) * 4, "layers_per_block": 1, "norm_num_groups": 2, "attention_head_dim": 2}
    unet = library.UNet2DConditionModel(cross_attention_dim=768, **{} if full else tiny)
    model = _Calling(unet, lambda unet, x: unet(x, 500, x.new_ones(len(x), 77, 768)).sample)
    latents = torch.randn((16, 4, 64, 64) if full else (2, 4, 8, 8))
    return Built("Stable Diffusion 1.5's UNet, denoising once", model, latents, trains=False)


MODELS = {
    "encodec": Architecture("transformers", _encodec),
    "swin": Architecture("transformers", _swin),
    "sam": Architecture("transformers", _sam),
    "llama": Architecture("transformers", _llama),
    "timm_swin": Architecture("timm", _timm_swin),
    "timm_vit": Architecture("timm", _timm_vit),
    "wan": Architecture("diffusers", _wan),
    "unet": Architecture("diffusers", _unet),
}
