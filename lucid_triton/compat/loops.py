"""Gives Inductor's Triton kernels a loop whose length is read from the data. Checked on torch 2.11 and 2.16.

Inductor's own loops all have lengths that the host knows. This adds two scalar ops to its vocabulary, which begin and
end a loop. Its analyses take them for ordinary ops, and only the Triton printer tells them apart. So a sum that is
written with them fuses with its neighbours as an elementwise op does. Importing this module imports Inductor.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._inductor import config
from torch._inductor.codegen.triton import TritonKernelOverrides
from torch._inductor.dtype_propagation import DtypePropagationOpsHandler
from torch._inductor.ir import Pointwise
from torch._inductor.lowering import register_lowering
from torch._inductor.ops_handler import DefaultHandler
from torch._inductor.virtualized import V, ops


def has_loops(device: torch.device) -> bool:
    return device.type == "cuda" and config.cuda_backend == "triton"


def lower_as_sums_of_runs(operator: Any) -> None:
    """For the operator of `engine.compiling.runs`, which says what its arguments mean."""

    def lowering(x: Any, axis: int, starts: Any, counts: Any, heads: Any, gaps: Any, _digest: str) -> list[Any]:
        return [_sums(x, axis, runs) for runs in zip(starts, counts, heads, gaps, strict=True)]

    register_lowering(operator, type_promotion_kind=None)(lowering)


def _sums(x: Any, axis: int, runs: Sequence[Any]) -> Any:
    shape, dtype = list(x.get_size()), torch.promote_types(x.get_dtype(), torch.float32)
    load, loaders = x.make_loader(), [vector.make_loader() for vector in runs]

    def total(index: Sequence[Any]) -> Any:
        start, count, head, gap = [loader([index[axis]]) for loader in loaders]

        def term(turn: Any) -> Any:
            position = ops.where(ops.lt(turn, head), start + turn, start + turn + gap)
            row = ops.indirect_indexing(position, shape[axis], check=False, wrap_neg=False)
            place = [*index[:axis], row, *index[axis + 1 :]]
            return ops.masked(ops.lt(turn, count), lambda: ops.to_dtype(load(place), dtype), 0.0)

        first = term(ops.constant(0, torch.int64))  # outside the loop, where it gives the total its shape
        turn = ops.lucid_begin_loop(count, first)  # type: ignore[attr-defined]
        return ops.lucid_end_loop(turn, term(turn))  # type: ignore[attr-defined]

    ranges = [*shape[:axis], *runs[0].get_size(), *shape[axis + 1 :]]
    sums = Pointwise.create(device=x.get_device(), dtype=dtype, inner_fn=total, ranges=ranges)
    sums.realize()  # or each reader would run the loop again. It still fuses with them.
    return sums


def _begin_loop(count: Any, first: Any) -> Any:
    """Gives the number of the turn, which goes from 1 to the largest count in the block."""
    code, cse = V.kernel.compute, V.kernel.cse
    turn, total = cse.newvar(dtype=torch.int64, shape=()), cse.newvar(dtype=first.dtype, shape=first.shape)
    live = " & ".join(sorted(map(str, count.mask_vars)))
    counts = f"tl.where({live}, {count}, 0)" if live else count
    code.writeline(f"{total} = {first} + 0.0")  # so that the sign of a zero does not depend on the block's turns
    code.writeline(f"for {turn} in range(1, tl.max({counts} + tl.zeros([1], tl.int64))):")
    code.do_indent()
    turn.loop = total, dict(cse._cache)
    return turn


def _end_loop(turn: Any, term: Any) -> Any:
    """Gives the sum of the terms. What the loop has computed is out of scope after it."""
    total, V.kernel.cse._cache = turn.loop
    V.kernel.compute.writeline(f"{total} += {term}")
    V.kernel.compute.do_unindent()
    return total


def _add_op(name: str, write: Callable[..., Any], dtype: Callable[..., torch.dtype]) -> None:
    setattr(DefaultHandler, name, DefaultHandler._call_default(name))
    setattr(TritonKernelOverrides, name, staticmethod(write))
    setattr(DtypePropagationOpsHandler, name, staticmethod(dtype))


_add_op("lucid_begin_loop", _begin_loop, lambda count, first: torch.int64)
_add_op("lucid_end_loop", _end_loop, lambda turn, term: term.dtype)
