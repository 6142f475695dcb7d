"""What a type checker knows of the ops. `make lint` holds mypy to it."""

from typing import assert_type

import torch

import lucid_triton as lucid
from lucid_triton import Tensor

x, a = torch.ones(2, 2), Tensor([[1, 2], [3, 4]])

assert_type(lucid.pad(x, 1, "reflect"), torch.Tensor)
assert_type(lucid.pad(a, ((1, 0), (0, 1)), ("wrap", "edge")), Tensor)
assert_type(lucid.tile([1, 2], 2), Tensor)
assert_type(a.triu(1).roll(1, 0), Tensor)
assert_type(lucid.pad_stack([x, x[1:]]), torch.Tensor)
assert_type(lucid.tensorrt.slice(x, (0, 0), (1, 1), (1, 1), mode="clamp"), torch.Tensor)
assert_type(lucid.torch.pad(x, (1, 1)), torch.Tensor)
assert_type(lucid.fuse(torch.flipud)(x), torch.Tensor)
assert_type(lucid.fuse(torch.unbind)(x)[0], torch.Tensor)


@lucid.fuse
def mirrored(t: Tensor) -> Tensor:
    return lucid.flip(t, 0)


assert_type(mirrored(a), Tensor)
