import pytest

from lucid_triton.codegen.ragged import copies, tiles
from lucid_triton.engine import counts, plans


@pytest.fixture
def counts_on_device(kernel_device, monkeypatch):
    """Tensors of counts are read by kernels. The emulator's tensors would otherwise pass for the host's."""
    if kernel_device == "cpu":
        monkeypatch.setattr(counts, "stays_on_device", lambda repeats, device: True)
    return kernel_device


@pytest.fixture
def as_if_large(kernel_device, monkeypatch):
    """Small tensors get the kernels of large ones."""
    for module in (tiles, copies):
        monkeypatch.setattr(module, "FULL_CARD", 1)
    plans.cache.clear()
    yield kernel_device
    plans.cache.clear()
