"""A transfer with casts or junctions, as strided transfers with a temporary tensor between each and the next."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from ...maps import Axis, Junction, Step, Transfer
from ...maps.layouts import dense_strides
from ...maps.simplify import simplify
from .moves import CARRIERS, View, region

Executor = Callable[[torch.Tensor, torch.Tensor], None]


def in_passes(transfer: Transfer, prepare: Callable[[Transfer], Executor]) -> Executor:
    """`prepare` takes the transfers that are strided and do not convert."""
    if all(step.length for step in transfer.steps()):
        return _passes(transfer, prepare)
    # Every result is a fill, and the source may be empty. One element stands in for it, for the passes to copy.
    axes = (replace(axis, src_stride=0) if axis.junction is None else axis for axis in transfer.all_axes)
    run = _passes(replace(transfer.with_all_axes(axes), src_offset=0), prepare)
    return lambda src, dst: run(src.new_empty(1), dst)


def _passes(transfer: Transfer, prepare: Callable[[Transfer], Executor]) -> Executor:
    if transfer.sums and not transfer.casts and transfer.itemsize < 4:  # several passes must not each round
        name = str(transfer.dtype)
        transfer = replace(transfer, dtype="float32", casts=(name, name), summed_at=1)
    if transfer.casts:
        return _converting(transfer, prepare)
    if transfer.strided:
        return prepare(transfer)
    first, rest = _first_junction(transfer)
    finish = in_passes(rest, prepare)
    if first.size == 0:
        return finish
    fill_temporary = prepare(first)

    def run(src: torch.Tensor, dst: torch.Tensor) -> None:
        held = getattr(torch, transfer.dtype) if transfer.dtype else src.dtype
        temporary = src.new_empty(first.size, dtype=held)
        fill_temporary(src, temporary)
        finish(temporary, dst)

    return run


def _as_real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.detach()) if tensor.is_complex() else tensor.detach()


def _converting(transfer: Transfer, prepare: Callable[[Transfer], Executor]) -> Executor:
    """Converts what can be read, and then moves it. A sum is converted once more, on its way out."""
    names = (*transfer.casts[: transfer.summed_at], str(transfer.dtype)) if transfer.sums else transfer.casts
    dtypes = [getattr(torch, name) for name in names]
    if transfer.strided and all(axis.plain and axis.src_stride >= 0 for axis in transfer.axes):
        target, source = region(transfer), region(transfer, of_source=True)

        def directly(src: torch.Tensor, dst: torch.Tensor) -> None:
            _change(transfer, source.read(src.detach()), dtypes[:-1], target.read(dst.detach()))

        return directly

    axes = list(transfer.all_axes)
    read = _outermost_first(axes, [i for i, axis in enumerate(axes) if axis.junction is None and axis.src_stride])
    source = View.of(((axes[i].length, axes[i].src_stride) for i in read), transfer.src_offset)
    for i, stride in zip(read, dense_strides(source.shape), strict=True):
        axes[i] = replace(axes[i], src_stride=stride)
    rest = transfer.with_all_axes(axes)
    rest = replace(rest, itemsize=dtypes[-1].itemsize, casts=(), summed_at=0, negated=(), src_offset=0)
    results = [axis.size for axis in rest.axes]
    if transfer.sums:
        rest = replace(rest, axes=_packed(rest.axes), dst_offset=0)
    move, after = in_passes(rest, prepare), [getattr(torch, name) for name in transfer.casts[transfer.summed_at : -1]]

    def run(src: torch.Tensor, dst: torch.Tensor) -> None:
        converted = src.new_empty(source.shape, dtype=dtypes[-1])
        _change(transfer, source.read(_as_real(src) if transfer.sums else src.detach()), dtypes[:-1], converted)
        converted = torch.flip(converted, source.flips) if source.flips else converted
        if transfer.sums:
            totals = converted.new_empty(results)
            move(converted, totals)
            _convert(totals, after, region(transfer).read(_as_real(dst)))
        else:
            move(converted, dst)

    return run


def _change(transfer: Transfer, values: torch.Tensor, through: Sequence[torch.dtype], target: torch.Tensor) -> None:
    """Converts, and negates where the transfer does."""
    if len(transfer.casts) == 1:
        _negate(transfer, values, target)
        return
    _convert(-values if "integers" in transfer.negated else values, through, target)
    if transfer.negated[-1:] in (("floats",), ("gradients",)):
        _negate(transfer, target, target)


def _negate(transfer: Transfer, values: torch.Tensor, target: torch.Tensor) -> None:
    if not values.is_floating_point():
        torch.neg(values, out=target)
    elif transfer.sums or "gradients" in transfer.negated:
        torch.sub(values.new_zeros(()), values, out=target)
    else:  # by the sign bit, since what torch makes of a 16-bit NaN depends on the strides
        carrier = CARRIERS[values.itemsize]
        torch.bitwise_xor(values.view(carrier), torch.iinfo(carrier).min, out=target.view(carrier))


def _convert(values: torch.Tensor, through: Sequence[torch.dtype], target: torch.Tensor) -> None:
    for dtype in through:
        values = values.to(dtype)
    # torch would take the real part too, with a warning that its own gradients do not give.
    target.copy_(values.real if values.is_complex() and target.is_floating_point() else values)


def _outermost_first(axes: list[Axis], chosen: list[int]) -> list[int]:
    """A temporary keeps the source's order in memory, so that filling it transposes nothing."""
    return sorted(chosen, key=lambda i: -abs(axes[i].src_stride))


def _packed(axes: Sequence[Axis]) -> tuple[Axis, ...]:
    strides = dense_strides([axis.size for axis in axes])
    return tuple(replace(axis, dst_stride=stride) for axis, stride in zip(axes, strides, strict=True))


def _first_junction(transfer: Transfer) -> tuple[Transfer, Transfer]:
    """A strided transfer that lays junction 0 out in a temporary, and one that does the rest from there."""
    junction, rest = transfer.junctions[0], replace(transfer, junctions=transfer.junctions[1:])
    axes = list(rest.all_axes)
    waiting = _waiting_steps(junction, axes)
    early = {i: axes[i].steps[count:] for i, count in waiting.items()}
    carried = _outermost_first(axes, [i for i in early if axes[i].src_stride or early[i]])
    loops = [Axis(early[i][0].size if early[i] else axes[i].length, 0, axes[i].src_stride, early[i]) for i in carried]
    begin = sum(abs(loop.src_stride) > abs(junction.axes[-1].src_stride) for loop in loops)
    end, packed = begin + len(junction.axes), _packed([*loops[:begin], *junction.axes, *loops[begin:]])
    first, unit = replace(transfer, axes=packed, junctions=(), dst_offset=0), packed[end - 1].dst_stride

    for i, axis in enumerate(axes):
        if axis.junction == 0:
            axes[i] = replace(axis, src_stride=axis.src_stride * unit, junction=None)
        elif axis.junction is not None:
            axes[i] = replace(axis, junction=axis.junction - 1)
    for i, loop in zip(carried, packed[:begin] + packed[end:], strict=True):
        axes[i] = Axis(axes[i].size, axes[i].dst_stride, loop.dst_stride, axes[i].steps[: waiting[i]])
    rest = replace(rest.with_all_axes(axes), src_offset=junction.offset * unit)
    return simplify(first), simplify(rest)


def _waiting_steps(junction: Junction, axes: list[Axis]) -> dict[int, int]:
    """How many first steps of each axis that reads memory can wait for a later pass than the junction's.

    A fill that lies under one of the junction's cannot, and nor can the other half of a band.
    """
    waiting = {i: len(axis.steps) for i, axis in enumerate(axes) if axis.junction is None}
    pending = [step for axis in junction.axes for step in axis.steps]
    while pending:
        step = pending.pop()
        for i, count in waiting.items():
            waiting[i] = next((k for k in range(count) if _goes_with(axes[i].steps[k], step)), count)
            pending += axes[i].steps[waiting[i] : count]
    return waiting


def _goes_with(other: Step, step: Step) -> bool:
    same_band = other.rule == step.rule == "band" and other.pair == step.pair
    return same_band or (other.fills and step.fills and other.layer < step.layer)
