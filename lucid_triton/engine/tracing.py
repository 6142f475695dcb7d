"""A map through torch's dispatcher, for tensors that something traces, batches or intercepts."""

from collections.abc import Sequence

import torch

from ..base.sources import digest
from ..compat.dynamo import runs_while_compiling
from ..compat.operators import constant
from ..maps import Map, encoding
from ..maps.ragged import RepeatEach
from .calls import Call
from .counts import traceable, with_counts
from .gradients import Gradients, gradients, split
from .operands import Tensors


@runs_while_compiling
def stamp() -> str:
    """A word for the operator's text. That is in the key of a cached graph, which so follows this library's code."""
    return digest()


def apply_traced(linear_map: Map, tensors: Tensors) -> Tensors:
    operator, counts, repeat = torch.ops.lucid_triton.map, None, linear_map.ragged
    if isinstance(repeat, RepeatEach):
        counts, total = traceable(repeat.counts, repeat.length(linear_map.inputs[0].shape))
        linear_map = with_counts(linear_map, counts, total)
        if not (counts.is_cuda and tensors[0].is_cuda and total is not None):
            operator = torch.ops.lucid_triton.map_uncaptured
    text, numbers = encoding.encode(linear_map, constant, [stamp()] if torch.compiler.is_dynamo_compiling() else [])
    return operator.default(list(tensors), counts, text, numbers)


def traced_gradients(linear_map: Map, given: Sequence[torch.Tensor | None], needed: Sequence[bool]) -> Gradients:
    views = split if not linear_map.transposed and linear_map.plain else None
    return gradients(
        Call.of(linear_map), given, needed, lambda call, tensors: apply_traced(call.built(), tensors), views
    )
