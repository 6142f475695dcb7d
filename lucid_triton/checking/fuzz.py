"""A differential fuzzer: random cases against the oracle, with each failure shrunk."""

import functools
import itertools
import time
from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

import torch

from .case import Case
from .compare import Mismatch, caught, compare
from .generate import OPS, draw
from .shrink import shrink

_SHRINK_SECONDS = 60


class Failure(NamedTuple):
    seed: int  # draws the case as it was before shrinking
    case: Case
    mismatch: Mismatch


def fuzz(
    seconds: float, device: torch.device | str, seed: int = 0, ops: Sequence[str] = OPS, large: bool | None = None
) -> Iterator[Failure | None]:
    """The verdict on one case after another, at least one. Each has its own seed, counting up from `seed`."""
    deadline = time.monotonic() + seconds
    for case_seed in itertools.count(seed):
        case = draw(Random(case_seed), ops, large)
        mismatch = caught(functools.partial(case.check, device))
        if mismatch and caught(lambda: compare(torch.ones(1, device=device), torch.ones(1))):
            yield Failure(case_seed, case, mismatch)  # after a fault, CUDA refuses every call: nothing more can run
            return
        yield _shrunk(Failure(case_seed, case, mismatch), device) if mismatch else None
        if time.monotonic() >= deadline:
            return


def _shrunk(failure: Failure, device: torch.device | str) -> Failure:
    found = {failure.case: failure.mismatch}

    def fails_alike(case: Case) -> bool:
        mismatch = caught(functools.partial(case.check, device))
        if mismatch and mismatch.raised is failure.mismatch.raised:
            found[case] = mismatch
        return case in found

    case = shrink(failure.case, fails_alike, _SHRINK_SECONDS)
    return Failure(failure.seed, case, found[case])
