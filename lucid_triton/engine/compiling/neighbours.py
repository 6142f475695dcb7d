"""What lies next to a node of Inductor's graph, looking through views."""

import operator
from collections.abc import Iterator

import torch
from torch.fx import Node

_aten = torch.ops.aten
RESHAPES = (_aten.view.default, _aten._unsafe_view.default, _aten.reshape.default)
_PRODUCTS = (_aten.mm.default, _aten.bmm.default, _aten.addmm.default, _aten.baddbmm.default)
_SIZES = (_aten.sym_size.int, _aten.sym_stride.int, _aten.sym_numel.default, _aten.sym_storage_offset.default)


def passes_on(node: Node) -> bool:
    """Whether it is a view, or takes one tensor out of a list."""
    return node.target in (operator.getitem, _aten._unsafe_view.default) or getattr(node.target, "is_view", False)


def maker_of(node: Node) -> Node:
    """The input or the call whose memory this tensor is in."""
    while passes_on(node):
        node = node.all_input_nodes[0]
    return node


def views_of(node: Node) -> Iterator[Node]:
    """It, and the tensors that are in its memory."""
    yield node
    for user in filter(passes_on, node.users):
        yield from views_of(user)


def readers_of(node: Node) -> Iterator[Node]:
    """The calls that take this tensor or a view of it, and the graph's output if it has one of those."""
    return (user for view in views_of(node) for user in view.users if not (passes_on(user) or user.target in _SIZES))


def is_dense_copy(node: Node) -> bool:
    return node.target is _aten.clone.default and node.kwargs.get("memory_format") is torch.contiguous_format


def is_elementwise(node: Node) -> bool:
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
    return node.target is torch.ops.prims.convert_element_type.default or (is_pointwise and not node.is_impure())


def is_product(node: Node) -> bool:
    """A matrix product is a library's kernel, which takes its operands with the strides that they have."""
    return node.target in _PRODUCTS


def is_convolution(node: Node) -> bool:
    return node.target in (_aten.convolution.default, _aten.convolution_backward.default)


def is_attention(node: Node) -> bool:
    """Any of the kernels of `scaled_dot_product_attention`, or of its gradient."""
    return str(node.target).startswith("aten._scaled_dot_product")


def is_boundary(node: Node) -> bool:
    """Whether it is an end of the graph or another library's operator. Nothing fuses with those."""
    namespace = getattr(node.target, "namespace", "aten")
    foreign = namespace not in ("aten", "prims", "inductor", "higher_order", "lucid_triton")
    return foreign or node.op in ("placeholder", "output")


def reads_overwritten(node: Node) -> bool:
    """Whether it is computed from an input that the graph overwrites, with no matrix product on the way."""
    writes = node.graph.find_nodes(op="call_function", target=_aten.copy_.default)
    pending, seen = [maker_of(write.args[0]) for write in writes], set[Node]()
    while pending:
        users = {user for user in pending.pop().users if user not in seen and not is_product(user)}
        seen |= users
        pending += users
    return node in seen
