"""Tuning on first use, for those who ask for it."""

import contextlib
import warnings
from collections.abc import Hashable, Iterator

import torch

from ..base import settings
from ..base.dtypes import name_of
from ..base.locks import Lock
from ..compat.capture import relaxed_capture
from ..configs import lookup, store
from ..configs.entries import Entry
from ..configs.lookup import Choice
from ..engine import plans
from ..engine.tasks import Task
from ..runtime.faults import one_line

_tuning = Lock()  # two searches at once would spoil each other's timings
_tried: set[Hashable] = set()  # so that a bucket stalls a process once, whatever comes of it


@contextlib.contextmanager
def autotune() -> Iterator[None]:
    """Inside, the first call of each kind and rough size is tuned before it runs, gradients too, and the result stored.

    That takes seconds. A call made during CUDA graph capture is never tuned: it uses what is known already.
    """
    with plans.choosing(_choose):
        yield


def _choose(task: Task) -> Choice:
    transfer, device = task.transfer, task.results[0].device
    choice = lookup.choose(transfer, device)
    covered = choice.origin in ("tuned", "shipped") or (choice.entry and lookup.bucket_is_tuned(transfer, device))
    if covered and not choice.outdated:
        return choice
    if settings.tuning_enabled() and not _capturing(device) and (target := lookup.target_of(device)):
        with _tuning:
            if (bucket := (store.root(), target, lookup.bucket_of(transfer, target.model))) not in _tried:
                _tune(task, device, target, [choice.entry] if choice.entry else [])
                _tried.add(bucket)
    return lookup.choose(transfer, device)


def _capturing(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


def _tune(task: Task, device: torch.device, target: lookup.Target, superseded: list[Entry]) -> None:
    from .tuner import tune

    given, made = (task.results, task.sources) if task.part.transposed else (task.sources, task.results)
    name = f"{name_of(given[0].dtype)}{list(given[0].shape)} to {list(made[0].shape)} {task.direction}"
    try:
        # Another thread may be capturing a graph, which would otherwise forbid this one to wait for its stream.
        with relaxed_capture() if device.type == "cuda" else contextlib.nullcontext():
            store.keep(tune(name, task, device, target, "first use"), superseded)
    except Exception as error:  # a model that fills the card must still run
        warnings.warn(f"could not tune {name}: {one_line(error)}", store.TuningWarning, stacklevel=1)
