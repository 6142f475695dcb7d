"""A differential fuzzer: random cases and configs against the oracle, with each failure shrunk."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple

import torch

from ..codegen import Config
from ..runtime.faults import context_error
from .case import Case
from .compare import Mismatch, caught
from .configs import drawing
from .generate import OPS, draw
from .shrink import shrink

_SHRINK_SECONDS = 30


class Failure(NamedTuple):
    seed: int  # draws the case as it was before shrinking
    case: Case
    mismatch: Mismatch


def fuzz(seed: int, device: torch.device | str, ops: Sequence[str] = OPS, large: bool | None = None) -> Failure | None:
    """Checks the case that this seed draws."""
    rng = Random(seed)
    case = draw(rng, ops, large)
    with contextlib.ExitStack() as stack:
        configs = stack.enter_context(drawing(rng)) if rng.random() < 0.75 else []
        mismatch = caught(functools.partial(case.check, device))
    if not mismatch:
        return None
    if context_error(torch.device(device)):  # after a fault CUDA refuses every call, so nothing can be shrunk
        return Failure(seed, replace(case, config=configs[-1] if configs else None), mismatch)
    return _shrunk(Failure(seed, case, mismatch), configs, device)


def _shrunk(failure: Failure, configs: Sequence[Config], device: torch.device | str) -> Failure:
    found: dict[Case, Mismatch] = {}

    def fails_alike(case: Case) -> bool:
        mismatch = caught(functools.partial(case.check, device))
        if mismatch and mismatch.raised is failure.mismatch.raised:
            found[case] = mismatch
        return case in found

    suspects = (replace(failure.case, config=config) for config in (*configs, None))
    if not (case := next(filter(fails_alike, suspects), None)):
        return failure
    case = shrink(case, fails_alike, _SHRINK_SECONDS)
    return Failure(failure.seed, case, found[case])
