"""The table that stands for a list of counts, how kernels search it, and the kernel that builds it on the device.

It is one integer array: the `length + 1` offsets at which each element's copies begin, and then marks. Mark `m` is
the element that output `m << grain` copies, so a search has only the few elements between two marks to look at.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from ...base.gpus import H100, Gpu
from ..config import Config
from ..expr import ZERO, Expr, arange, call, maximum, minimum, where
from ..program import Kernel, Program
from ..writer import NARROW, cdiv
from .tiles import Numbers, TileWriter, Tiling, bound

_FREE_MARKS = 4096  # up to this many marks take no time worth counting
_BYTES_PER_MARK, _COPIES_PER_MARK = 1024, 16  # the bytes or the copies that hide the cost of finding one mark
_FEW = 16  # elements that it is quicker to pass one by one than to search
_ENTRIES = 512  # that a block builds


class Table(NamedTuple):
    """It is also the work of building the table on the device."""

    length: int  # counts
    total: int  # their sum
    grain: int

    @classmethod
    def plan(cls, length: int, total: int, copy_bytes: int) -> "Table":
        """Marks as close together as costs little beside the output, where each copy takes `copy_bytes`."""
        spacing = min(cdiv(_BYTES_PER_MARK, max(copy_bytes, 1)), _COPIES_PER_MARK) if total > _FREE_MARKS else 1
        spacing = max(spacing, cdiv(total, 4 * length + _FREE_MARKS))
        return cls(length, total, (spacing - 1).bit_length())

    @classmethod
    def unsearched(cls, length: int, total: int) -> "Table":
        """With a mark at each end alone, for kernels that follow the elements."""
        return cls(length, total, total.bit_length())

    @property
    def marks(self) -> int:
        return cdiv(self.total, 1 << self.grain) + 1

    @property
    def entries(self) -> int:
        return self.length + 1 + self.marks

    @property
    def wide(self) -> bool:
        """Whether the entries are int64, not int32."""
        return 2 * (self.length + self.total) > NARROW

    @property
    def numbers(self) -> Numbers:
        return {"length": self.length, "total": self.total, "grain": self.grain, "marks": self.marks}

    @property
    def sizes(self) -> tuple[int, ...]:
        return (self.entries,)

    def describe(self) -> str:
        return "[counts], their table"

    def key_fields(self) -> dict[str, Any]:
        return self._asdict()

    def configs(self, gpu: Gpu = H100) -> list[Config]:
        return [Config("index_counts", 4, _ENTRIES // 128)]

    def generate(self, config: Config) -> Program:
        """Takes the running sums of the counts, in int64, the table, and a byte that it clears if they are bad."""
        kernel = bound(_write(self.wide), cdiv(max(self.length + 1, self.marks), _ENTRIES), self.numbers)
        return Program((kernel,), pointers=("ends", "table", "good"))


class Lookup:
    """Writes a kernel's reads of the table. Whatever the counts were, what it finds is in bounds."""

    def __init__(self, w: TileWriter, wide: bool) -> None:
        self.w, self.wide = w, wide
        self.offsets = w.pointer("table", "i64" if wide else "i32")

    def _read(self, pointer: Expr, live: Expr | None = None) -> Expr:
        value = call("tl.load", pointer, mask=live, other=None if live is None else 0)
        return value if self.w.huge == self.wide else value.to(self.w.integer)

    def offset(self, element: Expr, live: Expr) -> Expr:
        return self._read(self.offsets + element, live)

    def _mark(self, output: Expr, searches: bool = True) -> Expr:
        w = self.w
        return self.offsets + (w.parameter("length") + 1) + (output >> w.parameter("grain") if searches else output)

    def element(self, output: Expr, live: Expr, searches: bool) -> Expr:
        """The element that each output copies. Without `searches`, every output has a mark."""
        w = self.w
        if not searches:
            return w.let("element", self._read(self._mark(output, False), live))
        mark = w.let("mark", self._mark(output))
        first, last = w.variable("element", self._read(mark, live)), w.let("last", self._read(mark + 1, live))
        return _search(w, self.offsets, output, first, last, call("tl.max", last - first))

    def run(self, output: Expr, least: Expr, most: Expr, read: Callable[[Expr], Expr]) -> Expr:
        """What `read` gives for each output's element, where the outputs lie from `least` to `most`."""
        w = self.w
        first = w.let("first", self._read(self._mark(least)))
        last = w.let("last", self._read(self._mark(most) + 1))
        value = w.variable("value", call("tl.broadcast_to", read(first), f"{output}.shape"))
        with w.block(f"if {last - first > _FEW}"):
            element = w.variable("element", call("tl.zeros_like", output) + first)
            w.update(value, read(_search(w, self.offsets, output, element, last, last - first)))
        with w.block("else"), w.loop("later", call("range", first + 1, last + 1)) as later:
            w.update(value, where(self._read(self.offsets + later) <= output, read(later), value))
        return value


def _search(w: TileWriter, offsets: Expr, output: Expr, element: Expr, last: Expr, span: Expr) -> Expr:
    """Moves `element` to the last one up to `last` that begins at or before `output`. It is at most `span` on."""
    span = w.variable("span", span)
    with w.block(f"while {span > 0}"):
        half = w.let("half", span + 1 >> 1)
        probe = w.let("probe", minimum(element + half, last))
        w.update(element, where(call("tl.load", offsets + probe) <= output, probe, element))
        w.update(span, span - half)
    return element


@functools.cache
def _write(wide: bool) -> Kernel:
    w = TileWriter("index_counts", "[counts]", Tiling(4, 4, 1, None, 1, _ENTRIES, 4, wide))
    ends, table = w.pointer("ends", "i64"), w.pointer("table", "i64" if wide else "i32")
    length, total = w.parameter("length"), w.parameter("total")
    index = w.let("index", w.block_id() * _ENTRIES + arange(_ENTRIES))

    w.comment("Offsets are clamped to the output, so that bad counts lead nowhere outside it.")
    begin = w.let("begin", call("tl.load", ends + index - 1, mask=(index > 0) & (index <= length), other=0))
    end = w.let("end", where(index < length, call("tl.load", ends + index, mask=index < length), begin))
    w.store(table + index, minimum(maximum(begin, 0), total), index <= length)

    w.comment("Find the element at each mark.")
    output = w.let("output", index.to("tl.int64") << w.parameter("grain"))
    span = where(w.block_id() * _ENTRIES < w.parameter("marks"), length - 1, 0)
    element = _search(w, ends - 1, output, w.variable("element", call("tl.zeros_like", index)), length - 1, span)
    w.store(table + (length + 1) + index, element, index < w.parameter("marks"))

    w.comment("Any thread that meets a negative count or a wrong sum clears the flag.")
    bad = w.let("bad", (end < begin) | (end < 0) | (index.equals(length) & end.differs(total)))
    w.store(w.pointer("good", "i8") + call("tl.zeros_like", index), ZERO, bad)
    return w.written("Turns the running sums of repeat counts into their table, and checks them.")
