"""Calls come down to few, plain axes, so that many of them share a kernel."""

import pytest
import torch

import lucid_triton as lucid
from lucid_triton.engine import plans

X = torch.ones(2, 3, 4, 5)
LAST = X.contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    ("call", "structure"),
    [
        (lambda: lucid.pad(X, 0), "[copy]"),
        (lambda: lucid.pad(X, 1, axes=0), "[fill]"),
        (lambda: lucid.pad(X, 1, axes=2), "[copy, fill]"),
        (lambda: lucid.pad(X, -1, axes=3), "[copy, copy]"),
        (lambda: lucid.pad(LAST, 1, "reflect", axes=(2, 3)), "[copy, reflect, reflect, copy]"),
        (lambda: lucid.pad(LAST, 1, axes=(2, 3)), "[copy, fill, fill]"),
        (lambda: lucid.tile(X, (2, 1, 1, 1), interleave=False), "[broadcast, copy]"),
        (lambda: lucid.repeat(X, 2), "[copy, broadcast]"),
        (lambda: lucid.triu(X), "[copy, band, band]"),
        (lambda: lucid.flip(X), "[copy]"),
    ],
)
def test_structure(call, structure):
    with plans.capture() as used:
        call()
    assert [plan.transfer.describe() for plan in used] == [f"{structure}, 4-byte elements"]
