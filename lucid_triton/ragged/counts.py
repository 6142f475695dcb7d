"""Repeat counts: checked where they live, with no synchronisation that can be avoided, and turned into a table."""

import functools
import reprlib
from typing import Any

import numpy as np
import torch

from ..codegen.ragged import table as tables
from ..codegen.ragged.table import Table
from . import launching

_LARGEST = 2**63 - 1
_HOST_ENTRIES = 16384  # a larger table takes NumPy longer than a launch that builds it


def _as_array(repeats: Any) -> np.ndarray:
    """Counts given on the host, as a vector of integers."""
    try:
        array = np.asarray(repeats)
    except ValueError:  # nested unevenly
        array = np.asarray(None)
    listed = repeats if isinstance(repeats, (list, tuple)) else ()
    if array.dtype.kind in "Of" and listed and all(type(count) is int for count in listed):
        raise ValueError(f"repeats must fit in 64 bits, not {reprlib.repr(repeats)}")
    if array.ndim > 1 or (array.size and array.dtype.kind not in "iu") or bool in set(map(type, listed)):
        raise TypeError(f"repeats must be an integer or a sequence of integers, not {reprlib.repr(repeats)}")
    return array.reshape(-1) if array.size else np.zeros(0, np.int64)


def _check_tensor(repeats: torch.Tensor) -> None:
    if repeats.ndim > 1 or repeats.is_floating_point() or repeats.is_complex() or repeats.dtype == torch.bool:
        raise TypeError(f"repeats must be a vector of integers, not {repeats.dtype} of shape {tuple(repeats.shape)}")


def _check_length(given: int, length: int) -> None:
    if given != length and given != 1:
        raise ValueError(f"repeats must have one count, or one for each of the {length} elements, not {given} counts")


def stays_on_device(repeats: torch.Tensor, device: torch.device) -> bool:
    """Whether kernels, not the host, will read these counts."""
    return repeats.is_cuda and launching.home(device).type == "cuda"


def traceable(repeats: Any, length: int, output_size: int | None) -> tuple[torch.Tensor, int | None]:
    """The counts as a private vector for an operator to check when it runs, and their sum if it is known now."""
    if not isinstance(repeats, torch.Tensor):
        if not torch.compiler.is_dynamo_compiling() and not any(map(_is_symbolic, repeats)):
            counts = Counts(repeats, length, output_size, torch.device("meta"))
            return counts.as_tensor(), counts.total
        if isinstance(repeats, (list, tuple, range)) and output_size is None:
            output_size = sum(repeats)
        repeats = torch.as_tensor(repeats, dtype=None if len(repeats) else torch.int64, device="cpu")
    _check_tensor(repeats)
    _check_length(repeats.numel(), length)
    return repeats.to(torch.int64, copy=True).reshape(-1).expand(length), output_size


def _is_symbolic(count: object) -> bool:
    return isinstance(count, torch.SymInt)


class Counts:
    """Holds running sums of its own, so a later change to the caller's counts cannot reach the gradient."""

    def __init__(self, repeats: Any, length: int, output_size: int | None, device: torch.device) -> None:
        self.length, self.device = length, launching.home(device)
        self.total = self.longest = output_size or 0  # `longest` is a bound on any one count
        self._ends: np.ndarray | torch.Tensor = np.zeros(0, np.int64)
        self._table: tuple[Table, torch.Tensor] | None = None
        if not isinstance(repeats, torch.Tensor):
            self._from_host(_as_array(repeats))
        else:
            _check_tensor(repeats)
            _check_length(repeats.numel(), length)
            if repeats.is_meta and length:
                if output_size is None or device.type != "meta":
                    raise ValueError(
                        "repeats on the meta device have no values; they need a meta input and output_size"
                    )
                self._ends = repeats.expand(length)
            elif length and stays_on_device(repeats, device):
                self._from_device(repeats.to(self.device, torch.int64).expand(length), output_size is not None)
            else:
                self._from_host(repeats.numpy(force=True).reshape(-1) if length else np.zeros(0, np.int64))
        if output_size is not None and output_size != self.total:
            raise ValueError(f"output_size is {output_size}, and repeats add up to {self.total}")

    def _from_host(self, counts: np.ndarray) -> None:
        _check_length(len(counts), self.length)
        if counts.min(initial=0) < 0:
            raise ValueError(f"repeats must be at least 0, and count {counts.argmin()} is {counts.min()}")
        counts = counts if len(counts) == self.length else np.broadcast_to(counts, self.length)
        self.longest = int(counts.max(initial=0))
        if self.longest * self.length > _LARGEST and sum(counts.tolist()) > _LARGEST:
            raise ValueError(f"repeats add up to {sum(counts.tolist())}, which is too large to address")
        self._ends = counts.cumsum(dtype=np.int64)
        self.total = int(self._ends[-1]) if self.length else 0

    def _from_device(self, counts: torch.Tensor, trusted: bool) -> None:
        self._ends = counts.cumsum(0)
        if not trusted:
            least, self.longest, self.total = torch.stack([*counts.aminmax(), self._ends[-1]]).tolist()
            if least < 0 or self.longest * self.length > _LARGEST:
                self._from_host(counts.numpy(force=True))

    def table(self, copy_bytes: int) -> tuple[Table, torch.Tensor]:
        """The kernels' table, made once, for a result in which each copy takes `copy_bytes`."""
        if self._table is None:
            plan, ends = Table.plan(self.length, self.total, copy_bytes), self._ends
            if isinstance(ends, torch.Tensor):
                good = ends.new_ones((), dtype=torch.bool)
                entries = _device_table(plan, ends, good)
                torch._assert_async(good, "repeat: repeats must be at least 0 and add up to output_size")
            elif plan.entries > _HOST_ENTRIES:
                ends = launching.upload(ends, self.device)
                entries = _device_table(plan, ends, ends)  # counts from the host are good, so no flag is cleared
            else:
                entries = launching.upload(_host_table(plan, ends), self.device)
            self._table = plan, entries
        return self._table

    @property
    def unchecked(self) -> bool:
        """Whether only building the table can tell if the counts are good."""
        return isinstance(self._ends, torch.Tensor) and not self._ends.is_meta

    def as_tensor(self) -> torch.Tensor:
        """The counts again, where they came from."""
        if isinstance(self._ends, torch.Tensor):
            return self._ends.diff(prepend=self._ends.new_zeros(1))
        return torch.from_numpy(np.diff(self._ends, prepend=0))

    @functools.cached_property
    def elements(self) -> torch.Tensor:
        """For each output, the element that it copies."""
        return torch.repeat_interleave(self.as_tensor(), output_size=self.total).to(self.device)


def _device_table(plan: Table, ends: torch.Tensor, good: torch.Tensor) -> torch.Tensor:
    entries = ends.new_empty(plan.entries, dtype=torch.int64 if plan.wide else torch.int32)
    launching.run(tables.build(plan), {"ends": ends, "table": entries, "good": good})
    return entries


def _host_table(plan: Table, ends: np.ndarray) -> np.ndarray:
    entries: np.ndarray = np.empty(plan.entries, np.int64 if plan.wide else np.int32)
    offsets = entries[: plan.length + 1]
    offsets[0], offsets[1:], entries[-1] = 0, ends, plan.length - 1
    marks_before = (offsets - 1 >> plan.grain) + 1
    entries[plan.length + 1 : -1] = np.arange(plan.length).repeat(marks_before[1:] - marks_before[:-1])
    return entries
