"""Finds the torch storages behind a launch's pointers, which reach the driver as bare integers."""

import bisect
import ctypes
import gc
import inspect
import itertools
import sys
from collections.abc import Iterable, Iterator
from types import FrameType

import numpy as np
import torch

from ..compat.eager import without_torch_function

_LIBC = ctypes.CDLL(None)
_ROUNDING = 16  # a pointer may have been rounded down to this many bytes, to before its storage


class Storages:
    """The storages that a kernel's arguments point into, directly or through a table of pointers.

    The search is lazy. The launching function nearly always holds the tensors, so the outer frames, the tables
    and the whole heap are searched only when an access lies outside everything found so far.
    """

    host_offset = 0
    description = "every tensor passed to the kernel"

    def __init__(self, arguments: Iterable[int]) -> None:
        self.starts: list[int] = []  # ascending
        self.ends: list[int] = []  # the furthest end among the storages so far, since storages may overlap
        self._spans: set[tuple[int, int]] = set()
        self._tables: set[tuple[int, int]] = set()
        self._unowned = sorted({value for value in arguments if _could_be_address(value)})
        self._launcher = self._frame = sys._getframe(1).f_back  # frames nearer than that refer to this object
        self._tables_read: set[tuple[int, int]] = set()
        self._searched_heap = False

    def holds(self, start: int, end: int) -> bool:
        owner = bisect.bisect_right(self.starts, start) - 1
        return owner >= 0 and end <= self.ends[owner]

    def hold_each(self, addresses: np.ndarray, size: int) -> bool:
        while True:
            if self.starts:
                owners = np.searchsorted(self.starts, addresses, "right") - 1
                if owners.min() >= 0 and (addresses <= np.take(self.ends, owners) - size).all():
                    return True
            if not self._search_further():
                return False

    def _search_further(self) -> bool:
        while self._unowned and self._frame is not None:
            frame, self._frame = self._frame, self._frame.f_back
            if self._claim(_variables(frame)):
                return True
        if unread := self._tables - self._tables_read:
            self._tables_read |= unread
            self._unowned = sorted({*self._unowned, *(entry for table in unread for entry in _entries(*table))})
            self._frame, self._searched_heap = self._launcher, False
            return True
        self._unowned = [address for address in self._unowned if _is_mapped(address)]
        if self._unowned and not self._searched_heap:
            self._searched_heap = True
            return self._claim(gc.get_objects())
        return False

    def _claim(self, objects: Iterable[object]) -> bool:
        """Adopt the storages among `objects` that an unowned pointer leads to; say whether there were any."""
        owned: set[int] = set()
        for start, end, dtype in _storages(objects):
            first = bisect.bisect_left(self._unowned, start - start % _ROUNDING)
            if pointers := self._unowned[first : bisect.bisect_left(self._unowned, end)]:
                owned.update(pointers)
                self._spans.add((start, end))
                if dtype in (torch.int64, torch.uint64):
                    self._tables.add((start, end))
        if owned:
            self._unowned = [address for address in self._unowned if address not in owned]
            ordered = sorted(self._spans)
            self.starts = [start for start, _ in ordered]
            self.ends = list(itertools.accumulate((end for _, end in ordered), max))
        return bool(owned)


def _could_be_address(value: int) -> bool:
    return 1 << 16 <= value < 1 << 48


def _is_mapped(address: int) -> bool:
    return _LIBC.msync(ctypes.c_void_p(address & -_LIBC.getpagesize()), 1, 1) == 0


def _entries(start: int, end: int) -> list[int]:
    """What looks like a pointer in an int64 storage. Anything larger than a table could be is data."""
    if end - start > 1 << 24:
        return []
    values = np.frombuffer(ctypes.string_at(start, (end - start) // 8 * 8), np.int64)
    return [value for value in np.unique(values).tolist() if _could_be_address(value)]


def _variables(frame: FrameType) -> list[object]:
    """A frame's variables, and the items of its lists and tuples."""
    variables = frame.f_locals
    held = list(variables.values())
    if isinstance(variables, dict) and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        variables.clear()  # before Python 3.13 this is a snapshot, which would keep tensors alive
    return held + [item for group in held if type(group) in (tuple, list) for item in group[: 1 << 14]]


def _storages(objects: Iterable[object]) -> Iterator[tuple[int, int, torch.dtype]]:
    tensors: list[torch.Tensor] = [item for item in objects if issubclass(type(item), torch.Tensor)]  # type: ignore[misc]
    with without_torch_function():
        for tensor in tensors:
            try:
                storage = tensor.untyped_storage()
                if storage.device.type == "cpu" and storage.nbytes():
                    yield storage.data_ptr(), storage.data_ptr() + storage.nbytes(), tensor.dtype
            except RuntimeError:  # functional, batched and sparse tensors have no data
                continue
