"""Finishes the card's set-up in a process, as torch starts CUDA."""

import ctypes
import os

import torch

from ...base.card import is_dry
from . import build, cells, kernels, library


def attach() -> None:
    if not is_dry():
        library.hooks.load, library.hooks.run = kernels.load, kernels.run
    if os.environ.get("LUCID_TRITON_CARD_VALUES") != "0":
        cells.register()
        ctypes.CDLL(str(build.operators())).card_wrap_operators()
    # The card stands in for none of these libraries.
    torch.backends.cudnn.set_flags(False, _fp32_precision=None)  # torch's test tools forbid setting `enabled`
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_mem_efficient_sdp(False)
