"""Rewrites nodes of the graphs that Inductor compiles. Checked on torch 2.11 and 2.16.

Importing this module imports Inductor, which is slow.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._inductor.fx_passes import reinplace
from torch._inductor.fx_passes.joint_graph import early_patterns
from torch._inductor.pattern_matcher import CallFunctionVarArgs, fwd_only, register_graph_pattern
from torch.fx import Node
from torch.fx.node import map_arg
from torch.fx.proxy import _COPY_META_FIELDS


def visit_calls(operator: Any, visit: Callable[[Node], None]) -> None:
    """From now on, Inductor hands `visit` each call of the operator, from the last to the first.

    The graph then holds the forward and the backward pass together, so what is saved between them is chosen later.
    """
    register = register_graph_pattern(CallFunctionVarArgs(operator), pass_dict=early_patterns)  # type: ignore[arg-type]
    register(lambda match, *_, **__: visit(match.output_node()))


def inserted(
    function: Callable[..., Sequence[torch.Tensor]], arguments: Sequence[Any], before: Node, like: Node | None = None
) -> list[Node]:
    """Traces `function` into the graph of `before`, and gives the nodes of its results.

    The arguments are nodes and plain values. The new nodes take the tags of `like` or else of `before`, such as
    checkpointing's.
    """
    nodes: dict[Node, None] = {}
    map_arg(tuple(arguments), nodes.setdefault)

    def of_nodes(*values: Any) -> Sequence[torch.Tensor]:
        return function(*map_arg(tuple(arguments), dict(zip(nodes, values, strict=True)).__getitem__))

    values = [node.meta["val"] for node in nodes]
    with detect_fake_mode(values):  # type: ignore[union-attr]
        traced = fwd_only(of_nodes, values).graph
    for node in traced.nodes:
        node.meta.update(_tags(like or before))
    with before.graph.inserting_before(before):
        given = dict(zip(traced.find_nodes(op="placeholder"), nodes, strict=True))
        return list(before.graph.graph_copy(traced, given))  # type: ignore[arg-type]


def added(target: Any, arguments: tuple[Any, ...], after: Node, **keywords: Any) -> Node:
    """A new call of one operator, which takes the tags of `after`."""
    with after.graph.inserting_after(after):
        node = after.graph.call_function(target, arguments, keywords)
    node.meta.update(_tags(after), val=evaluated(target, arguments, keywords))
    return node


def replace_node(node: Node, by: Node) -> None:
    node.replace_all_uses_with(by)
    node.graph.erase_node(node)


def _tags(node: Node) -> dict[str, Any]:
    return {key: node.meta[key] for key in (*_COPY_META_FIELDS, "stack_trace") if key in node.meta}


def evaluated(target: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any] | None = None) -> Any:
    """The fake tensors that a call on these nodes and plain values would give."""
    values, named = map_arg((arguments, keywords or {}), lambda node: node.meta["val"])
    with detect_fake_mode(values), enable_python_dispatcher(), torch._C._DisableAutocast(), torch.no_grad():  # type: ignore[union-attr]
        return target(*values, **named)


def may_overwrite(node: Node, is_ours: Callable[[Node], bool]) -> bool:
    """Whether Inductor may have this call write into an operand that `is_ours`, in place of a new tensor."""
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return "functional" in node.target.name()  # another library's operator or kernel, that works in place
    tables = reinplace.inplaceable_ops, reinplace.inplaceable_foreach_ops, reinplace._SCATTER_OP_TO_VIEW
    written: list[Node] = []
    map_arg(node.args[:1], written.append)
    return any(node.target in table for table in tables) and any(map(is_ours, written))


def store_at_once(node: Node) -> None:
    """Inductor gives its result a buffer before it lowers the readers. It may still fuse the kernel with others."""
    node.meta["inductor_realize_to_strides"] = True


def example(number: Any) -> Any:
    """The value that a size had when it was traced, which adds no guard. None if it depends on a tensor's data."""
    return number.node.hint if isinstance(number, torch.SymInt) else number


def first_with_size(size: Any, nodes: Iterable[Node]) -> Node | None:
    """The first of the nodes whose value is this very expression of the graph's symbols."""
    symbolic = (node for node in nodes if isinstance(node.meta.get("val"), torch.SymInt))
    wanted = size.node.expr if isinstance(size, torch.SymInt) else size
    return next((node for node in symbolic if node.meta["val"].node.expr == wanted), None)


def gathered(tensor: torch.Tensor, indices: Sequence[Any], mask: torch.Tensor | None = None) -> torch.Tensor:
    """`tensor[indices]` with no check of bounds. Where `mask` is false, nothing is loaded and the result is 0."""
    # torch takes whatever a gather reads directly to be in memory, and would save it in place of what it is made from.
    tensor = tensor.permute(*range(tensor.ndim))
    if mask is None:
        return torch.ops.aten._unsafe_index(tensor, list(indices))
    shape = torch.broadcast_shapes(*(index.shape for index in indices))
    return torch.ops.aten._unsafe_masked_index(tensor, mask.expand(shape), list(indices), 0)


def require_on_device(condition: torch.Tensor, message: str) -> None:
    """Fails where the condition lives, with no wait for the device."""
    torch._assert_async(condition, message)
