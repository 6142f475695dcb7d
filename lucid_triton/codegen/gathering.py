"""Windows of the source in shared memory, and how a block gathers its elements from them.

A block holds the windows of several parts of the transfer end to end, and an element has the same place in each.
Windows hold words: narrower values reach shared memory in many small stores, which ptxas can merge wrongly.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..maps import Axis, Transfer
from . import elements
from .config import Config
from .elements import VECTOR
from .expr import ZERO, Expr, arange, call, lift, minimum, where
from .indexing import Source
from .occupancy import power_below
from .writer import Writer, cdiv

Gather = Callable[[Expr], Expr]  # from the windows' words to a value for each cell of each part

MOST_TERMS = 16  # of one element; a thread keeps a place in the window for each, in registers
_SHARED_BYTES = 1 << 16  # what every supported GPU can give a block
_LOADED_BYTES = 128  # that a thread has in flight, which takes 32 registers
_GATHERED = 128  # terms that a thread gathers in one go; the compiler keeps many of them in registers at once


class Windows(NamedTuple):
    """Sizes are in elements."""

    transfer: Transfer
    size: int  # of one window
    batch: int  # windows that are loaded at once
    cells: int  # of the destination, that a block's threads hold for one window
    unit: int  # neighbouring cells that a thread holds, and stores at once
    pooled: int  # see `pooled_terms`

    @property
    def word(self) -> int:
        """In bytes."""
        return elements.word_size(self.transfer, VECTOR)

    @property
    def per_word(self) -> int:
        return self.word // self.transfer.itemsize

    @property
    def packs(self) -> bool:
        """Whether a thread's cells fill words of the source's elements, which it then picks in pairs."""
        return not self.transfer.casts and self.unit >= self.per_word


def store_width(transfer: Transfer) -> int:
    """The bytes of a store that covers a word on both sides. Neighbouring threads then read neighbouring banks."""
    narrower = min(transfer.itemsize, transfer.dst_itemsize)
    return min(VECTOR, cdiv(4, narrower) * transfer.dst_itemsize)


def room_for_windows(transfer: Transfer, config: Config) -> int:
    """The most elements that a block loads at once."""
    return min(_SHARED_BYTES, config.threads * _LOADED_BYTES) // transfer.itemsize


def most_batch(gathers: int) -> int:
    """For a thread that makes so many gathers from each window."""
    return power_below(_GATHERED // gathers)


def pooled_terms(row: Axis, unit: int) -> int:
    """The terms that only the ends of a row have, if a thread holds two elements and at most one is an end."""
    paired = unit == 2 and row.rules == ("unedge",) and row.size % 2 == 0 and row.size > 2
    return row.steps[0].most_terms - 1 if paired else 0


def gathers_of(terms: int, pooled: int) -> int:
    """From shared memory, for each element that has this many terms at most."""
    rows = terms // (pooled + 1)
    return rows + cdiv(rows * pooled, 2)


def moving(w: Writer, windows: Windows, source: Source) -> Gather:
    """Gives words of bits if the windows are `packs`, and otherwise the destination's elements.

    An element that takes the fill reads on in step with its neighbours: one place for all would share a bank with them.
    """
    transfer, batch, per_word = windows.transfer, windows.batch, windows.per_word
    (fill,) = elements.fill_words(w, transfer, windows.word if windows.packs else transfer.dst_itemsize)
    places, in_word = _in_words(w, windows, w.let("place", source.offset & windows.size - 1))

    def packed(words: Expr, which: Expr) -> Expr:
        return call("pack", words, which, per_word) if per_word > 1 and windows.packs else words

    if source.conditions:
        ones = w.let("ones", where(source.mask(), -1, 0))
        keep = w.let("keep", in_each_part(packed(ones, call("tl.zeros_like", ones)), batch))

    def gather(words: Expr) -> Expr:
        value = w.let("gathered", packed(call("tl.gather", words, places, 0), in_word))
        if windows.packs:
            return call("blend", keep, value, fill) if source.conditions else value
        value = w.let("element", elements.converted(transfer, _element(transfer, value, in_word)))
        return where(keep.differs(0), value, fill).to(f"{value}.dtype") if source.conditions else value

    return gather


def summing(w: Writer, windows: Windows, sources: Sequence[Source], live: Expr, column: Expr) -> Gather:
    """Gives unrounded totals. The terms that an element lacks read the zero that ends each window."""
    transfer, zero, pooled = windows.transfer, windows.size - 1, windows.pooled
    places = [w.let("place", where(source.mask(live), source.offset, zero)) for source in sources]
    own = len(places)
    if pooled:
        w.comment("Of two neighbours only one can be an end of the row, so they share the gathers that ends need.")
        extra = [w.let("either", minimum(*_halves(w, place))) for k, place in enumerate(places) if k % (pooled + 1)]
        places, own = places[:: pooled + 1], own - len(extra)
        extra += [call("tl.full", str((windows.cells // 2,)), zero, "tl.int32")] * (len(extra) % 2)
        places += [w.let("place", call("tl.interleave", *extra[k : k + 2])) for k in range(0, len(extra), 2)]
        at_end = column.equals(0) | column.equals(w.parameter("last_column", transfer.axes[-1].size - 1))
        at_end = w.let("at_end", in_each_part(at_end.to("tl.int32"), windows.batch).differs(0))
    found = [_in_words(w, windows, place) for place in places]

    def gather(words: Expr) -> Expr:
        gathered = zip(_gathered(w, words, [places for places, _ in found]), found, strict=True)
        terms = [w.let("term", _as_total(windows, word, which)) for word, (_, which) in gathered]
        total = w.let("total", sum(terms[:own], ZERO))
        if pooled:
            ends = w.let("ends", sum(_halves(w, sum(terms[own:], ZERO)), ZERO))
            total = w.let("total", where(at_end, total + call("tl.interleave", ends, ends), total))
        return total

    return gather


def _in_words(w: Writer, windows: Windows, place: Expr) -> tuple[Expr, Expr]:
    """For each part of a batch: the word of the windows that has this place in it, and which of its elements it is."""
    per_word = windows.per_word
    words = in_each_part(place >> per_word // 2, windows.batch, windows.size // per_word)
    return w.let("places", words), w.let("in_word", in_each_part(place & per_word - 1, windows.batch))


def _gathered(w: Writer, words: Expr, places: list[Expr]) -> list[Expr]:
    """One gather serves all terms, since each writes the windows to shared memory again."""
    if len(places) == 1:
        return [w.let("terms", call("tl.gather", words, places[0], 0))]
    even = [*places, *places[: len(places) % 2]]
    pairs = [w.let("places", call("tl.interleave", a, b)) for a, b in zip(even[::2], even[1::2], strict=True)]
    return [half for values in _gathered(w, words, pairs) for half in _halves(w, values)][: len(places)]


def _element(transfer: Transfer, words: Expr, in_word: Expr) -> Expr:
    """The bits of element number `in_word` of each word."""
    bits = 8 * transfer.itemsize
    return (words >> in_word * bits).to(f"tl.int{bits}") if bits < 32 else words


def _as_total(windows: Windows, words: Expr, in_word: Expr) -> Expr:
    """Element number `in_word` of each word, ready to be added."""
    transfer, kind = windows.transfer, f"tl.{windows.transfer.dtype}"
    if transfer.itemsize == 2 and windows.packs:
        return call("tl.ravel", call("unpack_halves", call("pack", words, in_word, 2), kind))
    bits = _element(transfer, words, in_word)
    is_bits = transfer.casts or transfer.itemsize == 1
    return elements.to_total(transfer, bits if is_bits else call("tl.cast", bits, kind, bitcast=True))


def _halves(w: Writer, values: Expr) -> tuple[Expr, Expr]:
    """The even and the odd ones."""
    pair = w.let("pair", call("pairs_of", values))
    return lift(f"{pair}[0]"), lift(f"{pair}[1]")


def in_each_part(values: Expr, batch: int, step: int = 0) -> Expr:
    """A value for each cell, repeated for each part of a batch, and greater by `step` each time."""
    parts = arange(batch).along(0, 2) * step if step else call("tl.zeros", str((batch, 1)), "tl.int32")
    return call("tl.ravel", parts + values)
