"""Random functions with joins and casts give what torch gives, and so do their first and second gradients."""

import pytest

from ..torch.helpers import FULL
from .programs import check, draw


def hold(seed, device="cpu", scale=1):
    source, inputs = draw(seed, device, scale)
    try:
        assert check(source, inputs), "torch refuses a view that fuse takes"
    except Exception as error:
        error.add_note(f"seed {seed}, inputs {[(tuple(x.shape), x.stride(), x.dtype) for x in inputs]}:\n{source}")
        raise


@pytest.mark.filterwarnings("ignore:Casting complex", "ignore:ComplexHalf")
def test_on_the_cpu_path():
    for seed in range(5000 if FULL else 200):
        hold(seed)


@pytest.mark.filterwarnings("ignore:Casting complex", "ignore:ComplexHalf")
def test_through_the_kernels(kernel_device):
    joining = (seed for seed in range(1000) if "cat(" in draw(seed, scale=8)[0])
    for _ in range(100 if FULL else 2):
        hold(next(joining), kernel_device, scale=8)
