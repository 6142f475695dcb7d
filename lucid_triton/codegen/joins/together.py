"""Kernels that read through several transfers at each position: to add their values up, or to interleave them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...maps import Transfer
from .. import elements
from ..config import Config
from ..expr import Expr, arange, call
from ..fetch import Tile, Unit
from ..indexing import Reader, decode, destination, loops_of
from ..program import Kernel
from ..units import widen
from ..writer import Writer, cdiv


class _Terms(Writer):
    """The transfers write the same elements in the same order, so one flat index serves them all."""

    def __init__(self, transfers: Sequence[Transfer], config: Config, most: int) -> None:
        """A thread takes up to `most` neighbouring elements, as the layouts allow."""
        self.count = most
        while not all(widen(transfer, self.count) for transfer in transfers):
            self.count //= 2
        self.transfers, self.suffix = transfers, ""
        self.positions, self.per_block = transfers[0].size // self.count, config.threads * config.unroll
        super().__init__(transfers[0], config, self.positions)
        self.also_for(transfers[1:])
        self.index = self.let("index", self.block_id() * self.per_block + arange(self.per_block))
        self.live = self.let("live", self.index < self.parameter("positions", self.positions))

    def parameter(self, name: str, value: int, kind: str | None = None) -> Expr:
        return super().parameter(f"{name}{self.suffix}", value, kind)

    def values(self) -> Iterator[tuple[Tile, Expr]]:
        """Each transfer's elements, a lane for each. `target` is then where the last one puts them, in whole units."""
        for number, transfer in enumerate(self.transfers):
            units, self.suffix = widen(transfer, self.count), f"_term{number}"
            assert units is not None
            self.comment(f"Term {number}.")
            tile = Tile(self, transfer, Unit(self.count, self.count), self.per_block, packs=False)
            coordinates = decode(self, self.index, loops_of(units))
            src = self.pointer(f"src{number}", tile.pointee)
            yield tile, tile.fetch(Reader(self, units, self.live), coordinates, src)[0]
        assert units is not None
        self.target = destination(self, units, coordinates, (self.per_block,))

    def written(self, name: str, method: str) -> Kernel:
        return self.finish(name, method, cdiv(self.positions, self.per_block))


def summed(transfers: Sequence[Transfer], config: Config) -> Kernel:
    """Takes `src0`, `src1` and so on, and `dst`. Every transfer sums, and their total is rounded once."""
    w = _Terms(transfers, config, elements.VECTOR // max(map(elements.widest_item, transfers)))
    tiles, values = zip(*w.values(), strict=True)
    tile = max(tiles, key=lambda tile: (tile.transfer.dtype == "float64", tile.transfer.most_terms))  # the widest total
    casts = tile.transfer.casts
    ending = replace(tile.transfer, casts=casts and (*casts[: tile.transfer.summed_at], casts[-1]))
    total = w.let("sum", sum(values[1:], values[0]))
    address = tile.dst_address(w.pointer("dst", tile.dst_pointee), w.target)
    w.store(address, elements.from_total(ending, total), tile.per_position(w.live))
    return w.written("summed", "Adds up several terms, each with a map of its own.")


def interleavable(transfers: Sequence[Transfer]) -> bool:
    """Whether these take turns, element by element, along the destination's innermost axis."""
    first, count = transfers[0], len(transfers)
    widest = max(map(elements.widest_item, transfers))
    if count not in (2, 4, 8) or count * widest > elements.VECTOR or first.dst_offset % count:
        return False
    outline = _outline(first)
    return (
        all(stride % count == 0 for _, stride in outline)
        and all(
            not each.sums and each.dst_offset == first.dst_offset + i and each.axes[-1].dst_stride == count
            for i, each in enumerate(transfers)
        )
        and all(_outline(each) == outline for each in transfers)
    )


def _outline(transfer: Transfer) -> list[tuple[int, int]]:
    """The sizes and strides of what is written, with neighbours joined."""
    found: list[tuple[int, int]] = []
    for axis in transfer.axes:
        joins = bool(found) and found[-1][1] == axis.size * axis.dst_stride
        found.append((axis.size * (found.pop()[0] if joins else 1), axis.dst_stride))
    return found


def interleaved(transfers: Sequence[Transfer], config: Config) -> Kernel:
    """For transfers that are `interleavable`. It takes the pointers of `summed`."""
    count, itemsize = len(transfers), transfers[0].dst_itemsize
    groups = [
        replace(
            each,
            axes=tuple(replace(axis, dst_stride=axis.dst_stride // count) for axis in each.axes),
            dst_offset=each.dst_offset // count,
        )
        for each in transfers
    ]
    w = _Terms(groups, config, elements.VECTOR // (count * max(map(elements.widest_item, transfers))))
    w.far = w.far or Writer(transfers[-1], config, w.positions).far
    tiles, values = map(list, zip(*w.values(), strict=True))
    while half := len(values) // 2:
        values = [call("tl.join", values[i], values[i + half]) for i in range(half)]
    lanes = w.count * count
    value = w.let("interleaved", call("tl.reshape", values[0], str((w.per_block, lanes))))
    address = w.pointer("dst", f"i{8 * itemsize}") + tiles[0].per_position(w.target * lanes) + arange(lanes).along(1, 2)
    w.store(address, value, tiles[0].per_position(w.live))
    return w.written("interleaved", f"Interleaves {count} pieces in registers, and stores them together.")
