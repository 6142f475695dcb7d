"""What `accelerate` saves of a whole run, as a range. Nothing here is timed."""

from collections.abc import Mapping
from typing import NamedTuple

from . import roofline
from .savings import Times, traffic
from .tally import Tally
from .watching import SeenMove

# An assumption: together, the operators whose code is not modelled reach at least this share of the card's limits.
LEAST_EFFICIENCY = 0.5
# Of a call's traffic. The latency model has met no published timing of a smaller call that it got right.
TRUSTED_BYTES = 16e6


class Estimate(NamedTuple):
    """In seconds. The totals are those of the run without `accelerate`."""

    least_saving: float
    most_saving: float
    least_total: float
    most_total: float

    @property
    def shares(self) -> tuple[float, float]:
        totals = self.least_total, self.most_total
        return min(self.least_saving / total for total in totals), max(self.most_saving / total for total in totals)


def estimate(tally: Tally, times: Mapping[SeenMove, Times]) -> Estimate:
    """A call whose time is not known saves nothing, and counts towards the total as any other operator does."""
    least_saving = most_saving = modelled = 0.0
    at_limits = tally.other_seconds
    for site, calls in tally.sites.items():
        for seen, count in calls.items() if site.is_gpu_work else ():
            found, nbytes = times[seen], traffic(seen)
            if found.torch is None:
                at_limits += count * roofline.copying_seconds(nbytes)
                continue
            modelled += count * found.torch
            if site.refusal is None and found.saving is not None:
                most_saving += count * found.saving
                least_saving += count * (found.saving if nbytes >= TRUSTED_BYTES else min(found.saving, 0))
    return Estimate(least_saving, most_saving, modelled + at_limits, modelled + at_limits / LEAST_EFFICIENCY)
