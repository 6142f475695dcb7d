import pytest
import torch
from torch._inductor import config


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.fixture(autouse=True)
def _quick_compiles():
    with config.patch({"compile_threads": 1, "triton.autotune_pointwise": False}):
        yield
