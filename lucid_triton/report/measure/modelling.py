"""The modelled speed of a call's kernels, as a report records it."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from ...codegen import Config
from ...emulator import latency
from ...engine.tasks import Task
from ...runtime.launch import active_driver
from ...tuning.screening import screen_each
from ..records import ModelledSpeed

K = TypeVar("K")

_H100 = ("cuda", 90)


def speed(profiles: Sequence[latency.BlockProfile], floor: float) -> ModelledSpeed:
    found = latency.model(profiles, floor)
    share, trips, waves, passes = (float(f"{x:.4g}") for x in (found.share, found.trips, found.waves, found.passes))
    return ModelledSpeed(share, found.limit, trips, waves, passes)


def beside_a_gpu(calls: Mapping[K, tuple[Sequence[tuple[Task, Config]], float]]) -> dict[K, ModelledSpeed]:
    """For calls given by what they launch and their floor. Nothing, unless the card is of the H100's generation."""
    target = active_driver().get_current_target()
    if (target.backend, target.arch) != _H100:
        return {}
    distinct = list(dict.fromkeys(each for launched, _ in calls.values() for each in launched))
    profiles = {each: found.profiles for each, found in zip(distinct, screen_each(distinct, target), strict=True)}
    return {
        key: speed([profile for each in launched for profile in profiles[each]], floor)
        for key, (launched, floor) in calls.items()
        if all(profiles[each] for each in launched)
    }
