"""Tells Inductor which tensors of a dissolved call to store, where its own choice would move more bytes."""

import torch
from torch.fx import Node

from ...compat.inductor import store_at_once
from .layouts import is_contiguous
from .neighbours import RESHAPES, is_dense_copy, is_elementwise, is_product, maker_of, readers_of
from .places import is_fixed

_aten = torch.ops.aten


def store_long_sum(gradient: Node) -> None:
    """Has Inductor store a sum of three terms or more.

    Left to itself, it stores some partial sums in float32, and each reader adds those up again.
    """
    total = maker_of(gradient)
    last = total.all_input_nodes[0] if total.target is torch.ops.prims.convert_element_type.default else total
    if last.target is _aten.add.Tensor and last.all_input_nodes[0].target is _aten.add.Tensor:
        store_at_once(total)


def store_before_reshape(value: Node, copy: Node) -> None:
    """Has Inductor store what `value` reshapes, if products or the graph's output will need that memory as it lies.

    Left to itself, it reshapes first, and copies again unless it can simplify the indices. It cannot where two
    symbolic sizes are equal only by a guard, as are `n` and `64 * (n // 64)`.
    """
    while value.target is _aten.view.dtype:
        value = value.all_input_nodes[0]
    if value.target not in RESHAPES or is_fixed(*value.meta["val"].shape):
        return
    source = value.all_input_nodes[0]
    is_needed = all(is_product(reader) or reader.op == "output" for reader in readers_of(copy))
    if is_needed and (is_dense_copy(source) or is_elementwise(source)) and all(map(is_contiguous, (source, copy))):
        store_at_once(source)
