"""The processes that share a sweep: one alone, or the ranks that torchrun started.

Ranks claim the next case as they come free, and send each result to rank 0, so they need no common disk. Ranks with
different GPUs, or Tritons, each get all the cases.
"""

import contextlib
import datetime
import itertools
import os
import time
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from ..configs.lookup import Target
from ..runner import Device

T = TypeVar("T")


class RankError(RuntimeError):
    """Another rank has gone."""


class Ranks:
    """The processes of a sweep, as one of them sees them. Here it works alone."""

    leads = True

    def __init__(self, target: Target) -> None:
        self.target, self.targets = target, [target]
        self.peers = 1  # processes with this target
        self._claims = itertools.count()
        self._mail: list[str] = []

    def share(self, value: T) -> T:
        """The leader's value."""
        return value

    def claim(self) -> int:
        """The next number that no process with this target has had."""
        return next(self._claims)

    def send(self, message: str) -> None:
        """To the leader."""
        self._mail.append(message)

    def receive(self) -> Iterator[str]:
        """What has been sent since last time."""
        while self._mail:
            yield self._mail.pop(0)

    def finish(self) -> Iterator[None]:
        """Yields now and then, until every process has sent all it will."""
        yield from ()


@contextlib.contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # gloo raises nothing more particular
        raise RankError(f"lost touch with another rank: {str(error).strip().splitlines()[0]}") from None


class TorchrunRanks(Ranks):
    @_talking()
    def __init__(self, target: Target) -> None:
        store, self._rank, size = next(dist.rendezvous("env://"))
        # torchrun's store outlives a restart of its workers.
        self._store = dist.PrefixStore(f"lucid_triton/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}", store)
        dist.init_process_group("gloo", store=self._store, rank=self._rank, world_size=size)
        targets: list[Any] = [None] * size
        dist.all_gather_object(targets, target)
        self.target, self.targets, self.leads = target, list(dict.fromkeys(targets)), self._rank == 0
        self.peers = targets.count(target)
        self._patient: Any = dist.new_group(timeout=datetime.timedelta(days=20))  # a slower GPU may finish far later
        self._sent, self._received = itertools.count(), [0] * size

    @_talking()
    def share(self, value: T) -> T:
        box = [value]
        dist.broadcast_object_list(box)
        return box[0]

    @_talking()
    def claim(self) -> int:
        return self._store.add(f"claims/{self.targets.index(self.target)}", 1) - 1

    @_talking()
    def send(self, message: str) -> None:
        key = f"mail/{self._rank}/{next(self._sent)}"
        self._store.set(key, message)
        # `set` does not wait for the server, and `finish` goes another way. The leader may have taken the key by now.
        self._store.check([key])

    def receive(self) -> Iterator[str]:
        for rank in range(len(self._received)):
            while message := self._take(f"mail/{rank}/{self._received[rank]}"):
                self._received[rank] += 1
                yield message

    @_talking()
    def _take(self, key: str) -> str | None:
        if not self._store.check([key]):
            return None
        message = self._store.get(key).decode()
        self._store.delete_key(key)
        return message

    def finish(self) -> Iterator[None]:
        with _talking():
            arrival: Any = dist.barrier(self._patient, async_op=True)
        while not arrival.is_completed():
            yield
            time.sleep(0.2)
        with _talking():
            arrival.wait()
            dist.destroy_process_group()


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def own_device(device: Device) -> Device:
    """Under torchrun each rank takes its own GPU, since two on one would spoil each other's timings."""
    if device.kind != "cuda" or not under_torchrun():
        return device
    index, count = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
    if index >= count:
        raise RankError(f"local rank {index} has no GPU of its own: this machine shows {count}")
    own = Device("cuda", index)
    own.activate()
    return own
