"""Ops that copy each element, or the whole tensor, several times."""

from typing import Any

from ..maps import IndexMap, Lift, Repeat, Resample
from .arguments import axis_index, integers, is_sequence


def tile(m: IndexMap, reps: Any, interleave: Any = True) -> IndexMap:
    counts = integers("reps", reps, least=0)
    if not isinstance(interleave, bool):
        raise TypeError(f"interleave must be True or False, not {interleave!r}")
    if interleave:
        if is_sequence(reps) and len(counts) != m.rank:
            raise ValueError(
                f"reps must be an integer or have {m.rank} entries, one per axis, not {reps!r}; "
                "for numpy.tile's meaning, which takes any length, pass interleave=False"
            )
        for axis, count in enumerate(counts if is_sequence(reps) else counts * m.rank):
            m = m.then(Repeat(axis, count))
        return m
    m = m.then(Lift(max(0, len(counts) - m.rank)))
    for axis, count in enumerate(counts, m.rank - len(counts)):
        m = m.then(Resample(axis, m.shape[axis] * count, 0, 1, "wrap", 0))
    return m


def repeat(m: IndexMap, repeats: Any, axis: Any = None) -> IndexMap:
    counts = integers("repeats", repeats, least=0)
    if len(counts) != 1:
        raise ValueError(f"only one count for all elements is an index map that can be fused, not repeats={repeats!r}")
    if m.rank == 0:
        m = m.then(Lift(1))
    if axis is None:
        m = m.flatten() if m.unflattened else m
        return m.then(Repeat(m.rank - 1, counts[0])).flatten()
    return m.then(Repeat(axis_index("axis", axis, m.rank), counts[0]))
