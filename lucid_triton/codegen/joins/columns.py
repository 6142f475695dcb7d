"""Pieces that lie side by side in narrow rows, such as RGB and alpha, as one kernel.

Moved one by one, each piece would store a part of nearly every sector. Dense pieces of a few columns are `regrouped` in
registers between wide accesses. For the others, a thread of `columns` finds the piece that its column is in once, and
keeps that column through several parts of the rows.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from ...base.gpus import SECTOR
from ...base.integers import gcd
from ...maps import Transfer
from .. import pairs
from ..config import Config
from ..elements import VECTOR
from ..expr import ZERO, Expr, arange, call, where
from ..program import Kernel
from ..writer import Writer, cdiv

MOST_PIECES = 8
_MOST_BYTES = 8 * VECTOR  # that a thread regroups in its registers
_MOST_WORDS = 128  # in a row; longer pieces share few sectors, and gain from the wider accesses of their own kernels


class _Piece(NamedTuple):
    """In elements."""

    rows: int
    columns: int
    src_stride: int  # from row to row
    dst_stride: int


def _piece(transfer: Transfer) -> _Piece | None:
    if transfer.sums or transfer.casts or not transfer.strided or any(axis.steps for axis in transfer.axes):
        return None
    rows, *inner = transfer.axes
    if [(axis.src_stride, axis.dst_stride) for axis in inner] not in ([], [(1, 1)]):
        return None
    return _Piece(rows.size, inner[0].size if inner else 1, rows.src_stride, rows.dst_stride)


def row_of(transfers: Sequence[Transfer]) -> int:
    """How many of these, from the first on, make up a narrow row of the destination. 0 if they do not."""
    first, filled = _piece(transfers[0]), 0
    for count, transfer in enumerate(transfers[:MOST_PIECES], 1):
        piece = _piece(transfer)
        if first is None or piece is None or first.dst_stride * transfer.itemsize > _MOST_WORDS * VECTOR // 2:
            return 0
        if (piece.rows, piece.dst_stride) != (first.rows, first.dst_stride):
            return 0
        if transfer.dst_offset != transfers[0].dst_offset + filled:
            return 0
        filled += piece.columns
        if filled == first.dst_stride:
            words = filled // _word(transfers[:count])
            return count if count > 1 and words <= _MOST_WORDS and word_bytes(transfers[:count]) < VECTOR else 0
    return 0


def _pieces(transfers: Sequence[Transfer]) -> list[_Piece]:
    return [piece for transfer in transfers if (piece := _piece(transfer))]


def _word(transfers: Sequence[Transfer]) -> int:
    """The elements in the widest word that lines up in every piece."""
    sizes = (n for piece in _pieces(transfers) for n in (piece.columns, piece.src_stride))
    offsets = (n for transfer in transfers for n in (transfer.src_offset, transfer.dst_offset))
    return int(gcd(VECTOR // transfers[0].itemsize, *sizes, *offsets))


def word_bytes(transfers: Sequence[Transfer]) -> int:
    return _word(transfers) * transfers[0].itemsize


def columns(transfers: Sequence[Transfer], config: Config) -> Kernel:
    """For transfers that make up a row. It takes `src0`, `src1` and so on, and `dst`."""
    pieces, word, size = _pieces(transfers), _word(transfers), word_bytes(transfers)
    rows, length = pieces[0].rows, pieces[0].dst_stride // word
    part = cdiv(rows, config.unroll * SECTOR) * SECTOR  # rows, so many that every part starts on a sector
    w = Writer(transfers[0], config, part * length * config.unroll)
    w.also_for(transfers[1:])
    index = w.let("index", w.block_id() * config.threads + arange(config.threads))
    row, column = w.divmod(index, "columns", length, ("row", "column"))
    whole, rest = divmod(rows, part)
    parts = w.parameter("whole_parts", whole) + (row < w.parameter("last_part", rest)).to("tl.int32")
    parts = w.let("parts", where(row < w.parameter("part", part), parts, 0))

    w.comment("Find the piece that has this column.")
    starts = accumulate((piece.columns // word for piece in pieces), initial=0)
    source = step = ZERO
    for n, (transfer, piece, start) in enumerate(zip(transfers, pieces, starts, strict=False)):
        stride = w.parameter(f"src_stride{n}", piece.src_stride // word)
        offset = w.parameter(f"src_offset{n}", transfer.src_offset // word - start) + w.scaled(row, stride) + column
        own = w.pointer(f"src{n}", f"i{8 * size}") + offset
        if n:
            is_past = w.let("is_past", column >= w.parameter(f"first_column{n}", start))
            own, stride = where(is_past, own, source), where(is_past, stride, step)
        source, step = w.let("source", own), w.let("step", stride)

    def in_parts(first: Expr, apart: Expr) -> Expr:
        return (first + number.to("tl.int64") * apart).by_lane()

    w.comment(f"Move this word of {config.unroll} parts.")
    number = w.let("number", arange(config.unroll).along(0, 2))
    live = w.let("live", (number < parts).by_lane())
    apart = w.let("apart", w.scaled(step, w.parameter("part", part)))
    value = w.let("value", w.load_steps(in_parts(source, apart), live))
    target = w.pointer("dst", f"i{8 * size}") + (
        w.parameter("dst_offset", transfers[0].dst_offset // word) + w.scaled(index, 1)
    )
    w.store_steps(in_parts(w.let("target", target), w.parameter("dst_part", part * length)), value, live)
    method = f"Moves {len(pieces)} pieces that lie side by side in each row. Offsets count words of {size} bytes."
    return w.finish("columns", method, cdiv(part * length, config.threads))


def rows_held(transfers: Sequence[Transfer]) -> int:
    """The rows that a thread of `regrouped` takes, which make whole vectors of every piece. 0 if it cannot run."""
    pieces, size = _pieces(transfers), transfers[0].itemsize
    count, length = VECTOR // size, pieces[0].dst_stride
    if length * VECTOR > _MOST_BYTES * _word(transfers) or any(piece.src_stride != piece.columns for piece in pieces):
        return 0
    held = int(count // _word(transfers))
    aligned = gcd(count, transfers[0].dst_offset, *(transfer.src_offset for transfer in transfers)) == count
    return held if aligned and pieces[0].rows % (2 * held) == 0 else 0


def regrouped(transfers: Sequence[Transfer], config: Config) -> Kernel:
    """For transfers with `rows_held`. It takes the pointers of `columns`, and has the pieces' widths compiled in."""
    pieces, held, size = _pieces(transfers), rows_held(transfers), transfers[0].itemsize
    count, places, positions = VECTOR // size, config.threads * config.unroll, pieces[0].rows // held
    w = Writer(transfers[0], config, positions)
    w.also_for(transfers[1:])
    index = w.let("index", w.block_id() * places + arange(places))
    live = w.let("live", index < w.parameter("positions", positions))

    rows: list[list[str]] = [[] for _ in range(held)]
    for n, (transfer, piece) in enumerate(zip(transfers, pieces, strict=True)):
        width = int(piece.columns)
        vectors, src = width * held // count, w.pointer(f"src{n}", f"i{8 * size}")
        first = w.let("first", w.parameter(f"src_offset{n}", transfer.src_offset // count) + w.scaled(index, vectors))
        for vector in range(vectors):
            address = src + first.along(0, 2) * count + (arange(count) + vector * count)
            loaded = w.let("loaded", call("columns_of", w.load(address, live.along(0, 2))))
            for k in range(count):
                rows[(vector * count + k) // width].append(f"{loaded}[{k}]")

    cells = [cell for row in rows for cell in row]
    listed = (", ".join(cells[k : k + count]) for k in range(0, len(cells), count))
    words = [w.let("word", call("side_by_side", f"({each},)")) for each in listed]
    run = w.let("run", w.parameter("dst_offset", transfers[0].dst_offset // count) + w.scaled(index, len(words)))
    dst, is_odd = w.pointer("dst", f"i{8 * size}"), w.let("is_odd", index & 1)
    pairs.store(w, dst, run, pairs.swapped(w, words, is_odd), VECTOR, size, is_odd, live)
    method = f"Loads {held} rows of each of {len(pieces)} pieces, and puts them side by side in registers."
    return w.finish("regrouped", method, cdiv(positions, places))
