"""Where a job's kernels run, and under which settings."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import torch

from ..base import card
from ..base.caches import cached
from ..runtime.faults import context_error

DeviceName = Literal["cuda", "cpu", "emulated"]


@dataclass(frozen=True)
class Device:
    kind: DeviceName
    index: int | None = None  # of a CUDA device other than the current one

    def activate(self) -> None:
        """Makes the library's calls run here, for the rest of the process."""
        if self.kind == "emulated":
            from .. import emulator  # needs Triton

            emulator.install()
        os.environ["LUCID_TRITON_BACKEND"] = "triton" if self.kind == "emulated" else "auto"
        if self.index is not None:
            torch.cuda.set_device(self.index)

    def fault(self) -> str:
        """The error after which this process can run nothing more here, if there has been one."""
        return context_error(self.torch)

    @cached
    def is_emulated_card(self) -> bool:
        """Kept once it is known, since CUDA may answer nothing after a fault."""
        return card.is_emulated(self.torch)

    @property
    def emulates_kernels(self) -> bool:
        """Whether kernels run on the emulator, which is too slow for real sizes and gives no times."""
        return self.kind == "emulated" or self.is_emulated_card

    @property
    def torch(self) -> torch.device:
        """Where tensors go."""
        name = "cuda" if self.kind == "cuda" else "cpu"
        return torch.device(name) if self.index is None else torch.device(name, self.index)


@contextlib.contextmanager
def changed_environment(variables: Mapping[str, str | None]) -> Iterator[None]:
    """Inside, the variables have these values, or are unset for None."""

    def apply(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in variables}
    apply(variables)
    try:
        yield
    finally:
        apply(before)
