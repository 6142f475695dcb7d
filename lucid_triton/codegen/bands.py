"""Triangles at vector width: a vector is loaded if any of it is kept, and masked afterwards."""

from collections.abc import Callable
from dataclasses import dataclass

from .expr import Expr, all_of, call, maximum, minimum, where


@dataclass(frozen=True)
class Edge:
    """A band across a vector of `count` elements: element `n` is kept if `margin + n * slope >= 0`."""

    margin: Expr
    slope: int
    count: int

    def laid(self, place: Callable[[Expr], Expr]) -> "Edge":
        return Edge(place(self.margin), self.slope, self.count)

    @property
    def any_kept(self) -> Expr:
        return self.margin >= (1 - self.count if self.slope > 0 else 0)

    @property
    def all_kept(self) -> Expr:
        return self.margin >= (0 if self.slope > 0 else self.count - 1)


def masked(value: Expr, fill: Expr, edges: list[Edge], lane: Expr, per_lane: int) -> Expr:
    """`value` with the fill outside the bands. Each of its lanes holds `per_lane` elements."""
    if per_lane == 1:
        return where(all_of((e.margin + lane if e.slope > 0 else e.margin - lane) >= 0 for e in edges), value, fill)
    keep = all_of(_kept_bits(edge, lane, 32 // per_lane) for edge in edges)
    return call("blend", keep, value, fill)


def _kept_bits(edge: Edge, lane: Expr, bits: int) -> Expr:
    margin = minimum(maximum(edge.margin, -edge.count), edge.count).to("tl.int32")
    if edge.slope > 0:
        return call("ones_from", -margin * bits - lane * 32)
    return ~call("ones_from", (margin + 1) * bits - lane * 32)
