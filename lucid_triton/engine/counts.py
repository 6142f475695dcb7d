"""Repeat counts: checked where they live, with no synchronisation that can be avoided."""

import reprlib
from typing import Any

import numpy as np
import torch

from ..codegen.ragged import Table
from ..maps import Map, Read
from ..maps.ragged import PerElement, RepeatEach
from ..runtime import launch
from .calls import Call
from .operands import require_storage

_LARGEST = 2**63 - 1
_LONGEST_EVEN = 4096  # with longer counts, a few elements could be a large call that only a few warps work on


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
    return repeats.is_cuda and launch.home(device).type == "cuda"


def traceable(given: PerElement, length: int) -> tuple[torch.Tensor, int | None]:
    """The counts as a private vector for an operator to check when it runs, and their sum if it is known now."""
    repeats, output_size = given.given, given.total
    if isinstance(repeats, Counts):
        return repeats.as_tensor(), repeats.total
    if not isinstance(repeats, torch.Tensor):
        if not torch.compiler.is_dynamo_compiling() and not any(map(_is_symbolic, repeats)):
            counts = Counts(repeats, length, output_size, torch.device("meta"))
            return counts.as_tensor(), counts.total
        if isinstance(repeats, (list, tuple, range)) and output_size is None:
            output_size = sum(repeats)
        repeats = torch.as_tensor(repeats, dtype=None if len(repeats) else torch.int64, device="cpu")
    _check_tensor(repeats)
    _check_length(repeats.numel(), length)
    own = repeats.to(torch.int64, copy=True).reshape(-1)
    # Inductor would keep an idle `expand`, and then not see that both passes have the same counts.
    return own if own.shape[0] == length else own.expand(length), output_size


def _is_symbolic(count: object) -> bool:
    return isinstance(count, torch.SymInt)


class Counts:
    """Holds running sums of its own, so a later change to the caller's counts cannot reach the gradient."""

    def __init__(self, repeats: Any, length: int, output_size: int | None, device: torch.device) -> None:
        self.length, self._known = length, True  # whether the host has seen the counts, or their extremes
        self.total = self.longest = output_size or 0  # `longest` is a bound on any one count
        self.ends: np.ndarray | torch.Tensor = np.zeros(0, np.int64)
        self.tables: dict[tuple[Table, torch.device], torch.Tensor] = {}
        if not isinstance(repeats, torch.Tensor):
            self._from_host(_as_array(repeats))
        else:
            _check_tensor(repeats)
            _check_length(repeats.numel(), length)
            require_storage(repeats)
            if repeats.is_meta and length:
                if output_size is None or device.type != "meta":
                    raise ValueError(
                        "repeats on the meta device have no values; they need a meta input and output_size"
                    )
                self.ends = repeats.expand(length)
            elif length and stays_on_device(repeats, device):
                self._from_device(repeats.to(launch.home(device), torch.int64).expand(length), output_size is not None)
            else:
                self._from_host(repeats.numpy(force=True).reshape(-1) if length else np.zeros(0, np.int64))
        if output_size is not None and output_size != self.total:
            raise ValueError(f"output_size is {output_size}, and repeats add up to {self.total}")

    def __getstate__(self) -> dict[str, Any]:
        """Without tensors on the GPU, which the forked processes that compile a task's kernels cannot use."""
        ends = self.ends.numpy(force=True) if self.unchecked else self.ends  # type: ignore[union-attr]
        return vars(self) | {"ends": ends, "tables": {}}

    def _from_host(self, counts: np.ndarray) -> None:
        _check_length(len(counts), self.length)
        if counts.min(initial=0) < 0:
            raise ValueError(f"repeats must be at least 0, and count {counts.argmin()} is {counts.min()}")
        counts = counts if len(counts) == self.length else np.broadcast_to(counts, self.length)
        self.longest = int(counts.max(initial=0))
        if self.longest * self.length > _LARGEST and sum(counts.tolist()) > _LARGEST:
            raise ValueError(f"repeats add up to {sum(counts.tolist())}, which is too large to address")
        self.ends = counts.cumsum(dtype=np.int64)
        self.total = int(self.ends[-1]) if self.length else 0

    def _from_device(self, counts: torch.Tensor, trusted: bool) -> None:
        self.ends, self._known = counts.cumsum(0), not trusted
        if not trusted:
            least, self.longest, self.total = torch.stack([*counts.aminmax(), self.ends[-1]]).tolist()
            if least < 0 or self.longest * self.length > _LARGEST:
                self._from_host(counts.numpy(force=True))

    def host_entries(self, table: Table) -> np.ndarray:
        ends = self.ends if isinstance(self.ends, np.ndarray) else self.ends.numpy(force=True)
        entries: np.ndarray = np.empty(table.entries, np.int64 if table.wide else np.int32)
        entries[0], entries[1 : table.length + 1], entries[-1] = 0, ends, table.length - 1
        entries[table.length + 1 : -1] = ends.searchsorted(np.arange(table.marks - 1) << table.grain, "right")
        return entries

    @property
    def even(self) -> bool:
        """Whether a warp that loops to the largest count soon ends, and does useful work in one turn of eight."""
        mean = self.total // self.length
        return self._known and mean > 0 and self.longest <= min(8 * (mean + 1), _LONGEST_EVEN)

    @property
    def unchecked(self) -> bool:
        """Whether only building the table can tell if the counts are good."""
        return isinstance(self.ends, torch.Tensor) and not self.ends.is_meta

    def as_tensor(self) -> torch.Tensor:
        """The counts again, where they came from."""
        if isinstance(self.ends, torch.Tensor):
            return self.ends.diff(prepend=self.ends.new_zeros(1))
        return torch.from_numpy(np.diff(self.ends, prepend=0))

    def elements(self, device: torch.device) -> torch.Tensor:
        """For each output, the element that it copies."""
        return torch.repeat_interleave(self.as_tensor(), output_size=self.total).to(device)


def with_counts(repeat: Map, counts: Any, total: int | None) -> Map:
    """The map of a `RepeatEach`, with these counts and their sum."""
    join = RepeatEach(repeat.ragged.axis, PerElement(counts, total))
    return Map(repeat.inputs, (join,), (Read(1, join.result(repeat.inputs)),), repeat.transposed)


def checked(call: Call, device: torch.device) -> Call:
    """The call with its own copy of the caller's counts, if it has any. Its result's shape is then known."""
    repeat = call.map.ragged
    if not isinstance(repeat, RepeatEach) or isinstance(repeat.counts.given, Counts):
        return call
    counts = Counts(repeat.counts.given, repeat.length(call.map.inputs[0].shape), repeat.counts.total, device)
    return Call.of(with_counts(call.map, counts, counts.total))
