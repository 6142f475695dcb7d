"""Helpers that only move data, imported unmodified from the libraries that models are written with."""

import functools
import importlib

import pytest
import torch
from torch.utils._pytree import tree_leaves

import lucid_triton as lucid
from lucid_triton.engine import plans

from ..torch.helpers import numbered


class Of(tuple):
    """Stands for a tensor of this shape."""

    def __new__(cls, *shape):
        return super().__new__(cls, shape)


def model(name):
    return f"transformers.models.{name}.modeling_{name}"


TOKENS, WINDOWS, IMAGE, HEADS = Of(2, 8, 8, 3), Of(8, 4, 4, 3), Of(2, 4, 8, 8), Of(2, 2, 6, 8)
FLUX = "diffusers.pipelines.flux.pipeline_flux"
LTX = "diffusers.pipelines.ltx.pipeline_ltx"
WAN = "diffusers.models.autoencoders.autoencoder_kl_wan"
HELPERS = [  # the module, the name in it, and the arguments
    (model("llama"), "rotate_half", HEADS),
    (model("llama"), "repeat_kv", HEADS, 3),
    (model("gptj"), "rotate_every_two", HEADS),
    (model("cohere"), "rotate_half", HEADS),
    (model("glm"), "rotate_half", HEADS),
    (model("swin"), "window_partition", TOKENS, 4),
    (model("swin"), "window_reverse", WINDOWS, 4, 8, 8),
    (model("vitdet"), "window_partition", TOKENS, 3),
    (model("vitdet"), "window_unpartition", Of(18, 3, 3, 3), 3, (9, 9), (8, 8)),
    (model("mamba2"), "pad_tensor_by_size", HEADS, 2),
    (model("mamba2"), "reshape_into_chunks", Of(2, 6, 2, 4), 2, 4),
    (model("longt5"), "_split_into_blocks", Of(2, 7, 4), 3, 1),
    (model("longt5"), "_concatenate_3_blocks", Of(2, 3, 4, 5), 1, 2),
    ("timm.models.swin_transformer", "window_partition", TOKENS, (4, 4)),
    ("timm.models.swin_transformer", "window_reverse", WINDOWS, (4, 4), 8, 8),
    ("timm.models.maxxvit", "grid_partition", TOKENS, [4, 4]),
    ("timm.models.maxxvit", "grid_reverse", WINDOWS, [4, 4], [8, 8]),
    ("timm.models.maxxvit", "window_partition_nchw", IMAGE, [4, 4]),
    ("timm.models.maxxvit", "grid_reverse_nchw", Of(8, 3, 4, 4), [4, 4], [8, 8]),
    ("timm.models.nest", "blockify", TOKENS, 4),
    ("timm.models.nest", "deblockify", Of(2, 4, 16, 3), 4),
    ("timm.models.vision_transformer_sam", "window_partition", TOKENS, 3),
    ("timm.models.vision_transformer_sam", "window_unpartition", Of(18, 3, 3, 3), 3, (8, 8), (9, 9)),
    ("timm.layers.pos_embed_sincos", "rot", HEADS),
    ("timm.layers.padding", "pad_same", IMAGE, [3, 3], [2, 2]),
    ("timm.layers.format", "nchw_to", IMAGE, "NLC"),
    (FLUX, "FluxPipeline._pack_latents", IMAGE, 2, 4, 8, 8),
    (FLUX, "FluxPipeline._unpack_latents", Of(2, 16, 16), 64, 64, 8),
    (LTX, "LTXPipeline._pack_latents", Of(2, 3, 4, 4, 4), 2, 2),
    (LTX, "LTXPipeline._unpack_latents", Of(2, 8, 24), 2, 2, 2, 2, 2),
    (WAN, "patchify", Of(1, 3, 2, 4, 4), 2),
    (WAN, "unpatchify", Of(1, 12, 2, 2, 2), 2),
    ("torchvision.models.shufflenetv2", "channel_shuffle", IMAGE, 2),
    ("torchvision.models.swin_transformer", "_patch_merging_pad", Of(2, 7, 7, 3)),
    ("torchvision.transforms._functional_tensor", "hflip", IMAGE),
    ("torchvision.transforms._functional_tensor", "crop", IMAGE, -1, 2, 5, 8),
    ("torchvision.transforms._functional_tensor", "pad", IMAGE, [1, 2], 0, "reflect"),
    ("torchvision.transforms.functional", "center_crop", IMAGE, [4, 6]),
    ("torchvision.transforms.functional", "five_crop", IMAGE, [4, 4]),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("row", HELPERS, ids=lambda row: f"{row[0].rpartition('.')[2]}.{row[1]}")
def test_it_is_one_pass_with_the_helpers_values_and_gradient(row):
    module, name, *given = row
    pytest.importorskip(module.partition(".")[0])
    helper = functools.reduce(getattr, name.split("."), importlib.import_module(module))
    x, *others = [numbered(each).requires_grad_() if isinstance(each, Of) else each for each in given]
    with plans.capture() as passes:
        got = lucid.fuse(helper)(x, *others)
    assert len(passes) == 1

    def observed(results):
        tensors = [each for each in tree_leaves(results) if isinstance(each, torch.Tensor)]
        return results, torch.autograd.grad(tensors, x, [numbered(each.shape) for each in tensors])

    torch.testing.assert_close(observed(got), observed(helper(x, *others)), rtol=0, atol=0)
