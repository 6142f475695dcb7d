"""Counts that live on the device, where the host cannot check them without waiting."""

import contextlib

import numpy as np
import pytest
import torch

from lucid_triton import ragged

from .helpers import check_repeat, names, noise


@contextlib.contextmanager
def never_waiting(device):
    """Reading a tensor on the host fails."""
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return
    with pytest.MonkeyPatch.context() as patch:
        for method in ("item", "tolist", "numpy", "__bool__", "__int__", "__index__"):
            patch.setattr(torch.Tensor, method, lambda *_, **__: pytest.fail("the host read a tensor"))
        yield


@pytest.mark.smoke
@pytest.mark.parametrize("sized", [True, False])
@pytest.mark.parametrize("shape", [(300,), (300, 64)])
def test_values_and_gradients(counts_on_device, shape, sized):
    counts = torch.from_numpy(np.random.default_rng(0).integers(0, 4, 600, np.int32)).to(counts_on_device)[::2]
    size = int(counts.sum()) if sized else None
    launches = check_repeat(noise(shape, device=counts_on_device), counts, 0, output_size=size)
    assert names(launches).count("index_counts") == 1


def test_one_count_serves_every_element(counts_on_device):
    check_repeat(noise(9, device=counts_on_device), torch.tensor([2], device=counts_on_device), output_size=18)


@pytest.mark.parametrize("on_host", [True, False])
def test_no_sync(counts_on_device, on_host):
    x = torch.ones(3, device=counts_on_device, requires_grad=True)
    counts = [2, 0, 1] if on_host else torch.tensor([2, 0, 1], device=counts_on_device)
    with never_waiting(counts_on_device):
        y = ragged.repeat(x, counts, output_size=None if on_host else 3)
        y.backward(y.detach())
    assert x.grad.tolist() == [2, 0, 1]


@pytest.mark.parametrize(("counts", "message"), [([3, -1, 2], "count 1 is -1"), ([2**62] * 3, "too large")])
def test_without_output_size_bad_counts_are_an_ordinary_error(counts_on_device, counts, message):
    with ragged.capture() as launches, pytest.raises(ValueError, match=message):
        ragged.repeat(torch.ones(3, device=counts_on_device), torch.tensor(counts, device=counts_on_device))
    assert not launches


BAD = [
    [1, 1, 1],
    [400, 400, 400],
    [700, -200, 100],
    [-(2**40), 2**40, 600],
    [2**63 - 1, 2**63 - 1, 602],
    [2**32, 0, 600],
]


@pytest.mark.emulated  # on a GPU, a failed assertion ends the process's use of it
@pytest.mark.parametrize("width", [0, 1])
@pytest.mark.parametrize("counts", BAD)
def test_with_output_size_bad_counts_fail_an_assertion(counts_on_device, counts, width):
    with pytest.raises(RuntimeError, match="at least 0 and add up to output_size"):
        ragged.repeat(torch.ones(3, width), torch.tensor(counts), 0, output_size=600)


@pytest.mark.emulated
@pytest.mark.parametrize(("shape", "total"), [((3,), 9003), ((3, 64), 600)])
@pytest.mark.parametrize("counts", BAD)
def test_bad_counts_reach_nothing_outside_the_tensors(counts_on_device, monkeypatch, counts, total, shape):
    """A GPU reports the assertion late. The emulator faults on any access outside a tensor's storage."""
    monkeypatch.setattr(torch, "_assert_async", lambda *_: None)
    x = torch.ones(shape, requires_grad=True)
    y = ragged.repeat(x, torch.tensor(counts), 0, output_size=total)
    assert len(y) == total and y.eq(1).all()
    assert torch.autograd.grad(y, x, torch.ones_like(y))[0].shape == shape
