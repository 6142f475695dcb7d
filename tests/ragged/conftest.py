import pytest

from lucid_triton.codegen.ragged import copies, tiles
from lucid_triton.engine import plans


@pytest.fixture
def as_if_large(kernel_device, monkeypatch):
    """Small tensors get the kernels of large ones."""
    for module in (tiles, copies):
        monkeypatch.setattr(module, "FULL_CARD", 1)
    plans.cache.clear()
    yield kernel_device
    plans.cache.clear()
