"""The modelled speed of a call's kernels, as a report records it."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import torch

from ...base.gpus import Gpu, nearest
from ...codegen import Config
from ...emulator import latency
from ...engine.tasks import Task
from ...runtime.launch import active_driver
from ...runtime.targets import target_named
from ...tuning.screening import screen_each
from ..records import ModelledSpeed

K = TypeVar("K")

_NEWEST_READ = 90  # the architecture whose code is rated for later GPUs too


def speed(profiles: Sequence[latency.BlockProfile], floor: float, gpu: Gpu) -> ModelledSpeed:
    """Like torch's, none of our launches is shorter than the GPU's shortest kernel."""
    found = latency.model(profiles, floor, gpu)
    share = min(found.share, floor / gpu.copy_speed / (len(profiles) * gpu.shortest_kernel))
    share, trips, waves, passes = (float(f"{x:.4g}") for x in (share, found.trips, found.waves, found.passes))
    return ModelledSpeed(share, found.limit, trips, waves, passes)


def beside_a_gpu(calls: Mapping[K, tuple[Sequence[tuple[Task, Config]], float]]) -> dict[K, ModelledSpeed]:
    """For calls given by what they launch and their floor. Nothing, unless the model knows a GPU like this one."""
    target, gpu = active_driver().get_current_target(), nearest(torch.cuda.get_device_name())
    if (target.backend, target.arch) != ("cuda", gpu.architecture):
        return {}
    if target.arch > _NEWEST_READ:
        target = target_named(str(_NEWEST_READ))
    distinct = list(dict.fromkeys(each for launched, _ in calls.values() for each in launched))
    profiles = {each: found.profiles for each, found in zip(distinct, screen_each(distinct, target), strict=True)}
    return {
        key: speed([profile for each in launched for profile in profiles[each]], floor, gpu)
        for key, (launched, floor) in calls.items()
        if all(profiles[each] for each in launched)
    }
