import pytest
import torch


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
