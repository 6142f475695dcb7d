"""An inner axis that is repeated, strided or spread by 2, 4 or 8: regrouped in registers between wide accesses."""

from dataclasses import replace

from ...maps import Axis, Transfer
from ..config import Config, Unsupported
from ..elements import VECTOR
from ..expr import Expr, arange, call, where
from ..fetch import Unit, summed_in_groups
from ..occupancy import unroll_for
from ..program import Program
from ..units import grouped, reach, regroup
from ..walk import walk, walk_estimate

_FACTORS = (2, 4, 8)
_Plan = tuple[Transfer, Unit, str]


def configs(transfer: Transfer) -> list[Config]:
    plan = _plan(transfer)
    if plan is None:
        return []
    return [Config("interleave", unroll=unroll) for unroll in (unroll_for(plan[0].size, 4), 1, 2, 4, 8)]


def estimate(transfer: Transfer, config: Config) -> float:
    plan = _plan(transfer)
    return walk_estimate(transfer, *plan[:2], config) if plan else 0.0


def generate(transfer: Transfer, config: Config) -> Program:
    plan = _plan(transfer)
    if plan is None:
        raise Unsupported("the inner axis is not an aligned repeat or stride of 2, 4 or 8")
    units, unit, method = plan
    return walk(transfer, units, unit, config, method)


def _plan(transfer: Transfer) -> _Plan | None:
    last, wide = transfer.axes[-1], VECTOR // transfer.itemsize
    if last.dst_stride != 1 or any(step.rule == "band" for axis in transfer.axes[-2:] for step in axis.steps):
        return None
    if last.src_stride == 0 and last.size in _FACTORS and last.size <= wide and len(transfer.axes) > 1:
        return _widening(transfer, wide)
    if last.src_stride == 0 and last.plain and last.size % wide == 0 and wide > 1:
        return _splatting(transfer, wide)
    if last.src_stride in _FACTORS and last.src_stride <= wide:
        return _narrowing(transfer, wide)
    return None


def _widening(transfer: Transfer, wide: int) -> _Plan | None:
    """Each source element fills a group of the destination, or one place in it."""
    outer, (axis, group) = transfer.axes[:-2], transfer.axes[-2:]
    factor, narrow = group.size, wide // group.size
    spreads = group.rules == ("fill",) and group.length == 1 and len(transfer.fills) == 1
    inner = grouped(axis, narrow) if (axis.dst_stride, axis.src_stride) == (factor, 1) else None
    units = regroup(transfer, inner, outer, narrow, wide) if inner else None
    if units is None or not (group.plain or spreads):
        return None

    def convert(value: Expr, lead: tuple[int, ...], fill: Expr) -> Expr:
        column = call("tl.expand_dims", value, -1)
        if spreads:
            groups = where(
                arange(factor).equals(-group.steps[0].start), column, call("tl.cast", fill, f"{value}.dtype")
            )
        else:
            groups = call("tl.broadcast_to", column, str((*lead, narrow, factor)))
        return call("tl.reshape", groups, str((*lead, wide)))

    action = "spreads them out" if spreads else "repeats each"
    return units, Unit(narrow, wide, convert), f"Loads {narrow} elements, {action} and stores {wide}."


def _narrowing(transfer: Transfer, wide: int) -> _Plan | None:
    """Each destination element is the sum of a group of the source, or one of the group."""
    outer, last = list(transfer.axes[:-1]), transfer.axes[-1]
    factor, narrow = last.src_stride, wide // last.src_stride
    inner = grouped(last, narrow)
    if inner is None:
        return None
    terms = next((a for a in outer if a.only_sums and (a.length, a.src_stride) == (factor, 1)), None)
    if terms is not None:
        outer.remove(terms)
        units = regroup(transfer, inner, tuple(outer), wide, narrow)
        method = f"Loads {wide} elements, sums them in groups of {factor} and stores {narrow}."
        return (units, summed_in_groups(wide, narrow), method) if units else None

    phase = transfer.src_offset % factor
    aligned = replace(transfer, src_offset=transfer.src_offset - phase)
    units = regroup(aligned, inner, tuple(outer), wide, narrow)
    # Whole groups include elements that the map skips, and those may lie outside the tensor.
    low, high = reach(aligned.src_offset, (*outer, Axis(last.length * factor, 0, 1)))
    if units is None or low < transfer.src_span[0] or high >= transfer.src_span[1]:
        return None

    def convert(value: Expr, lead: tuple[int, ...], fill: Expr) -> Expr:
        groups = call("tl.reshape", value, str((*lead, narrow, factor)))
        return call("tl.sum", where(arange(factor).equals(phase), groups, 0), len(lead) + 1)

    return units, Unit(wide, narrow, convert), f"Loads {wide} elements and stores one in {factor} of them."


def _splatting(transfer: Transfer, wide: int) -> _Plan | None:
    """Each source element fills whole vectors."""
    *outer, group = transfer.axes
    units = regroup(transfer, Axis(group.size // wide, 1, 0), tuple(outer), 1, wide)
    unit = Unit(1, wide, lambda value, lead, _: call("tl.broadcast_to", value, str((*lead, wide))))
    return (units, unit, f"Loads one element and stores {wide} copies of it.") if units else None
