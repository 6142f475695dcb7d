"""Loading a tile of units, summed or filled, wherever the map says they are."""

from dataclasses import dataclass

from ..maps import Transfer
from . import elements
from .bands import masked
from .expr import ZERO, Expr, all_of, arange, call
from .indexing import Coordinates, Reader, origin
from .writer import Writer


@dataclass(frozen=True)
class Unit:
    """How many elements a thread reads and writes at one position.

    Where the two differ, each element that is written is the sum of neighbours among those read.
    """

    src: int = 1
    dst: int = 1


class Tile:
    """A block's values, shaped [steps, positions, lanes] so that each thread holds whole units."""

    def __init__(
        self, w: Writer, transfer: Transfer, unit: Unit, positions: int, steps: int = 1, packs: bool = True
    ) -> None:
        """Unless it `packs` small elements into words, each has a lane."""
        self.w, self.transfer, self.unit = w, transfer, unit
        self.lead = (steps, positions) if steps > 1 else (positions,)
        self.rank = len(self.lead) + 1
        packed = packs and not transfer.sums and not transfer.casts
        self.word = elements.word_size(transfer, unit.src * transfer.itemsize) if packed else transfer.itemsize
        self.src_lanes, self.dst_lanes = (count * transfer.itemsize // self.word for count in (unit.src, unit.dst))
        self.lane = w.let("lane", arange(self.src_lanes).along(self.rank - 1, self.rank))

    @property
    def pointee(self) -> str:
        return elements.pointee(self.transfer, self.word)

    @property
    def dst_pointee(self) -> str:
        return elements.pointee(self.transfer, self.transfer.dst_itemsize if self.transfer.casts else self.word)

    def stored(self, reader: Reader, value: Expr) -> Expr:
        """What `fetch` gave through this reader, as the destination holds it."""
        return elements.from_total(self.transfer, value) if self._totals(reader) else value

    def _totals(self, reader: Reader) -> bool:
        return self.transfer.sums and (reader.adds or bool(self.transfer.casts))

    def per_position(self, value: Expr) -> Expr:
        return value.along(self.rank - 2, self.rank)

    def per_step(self, value: Expr) -> Expr:
        return value.along(0, self.rank)

    def dst_address(self, dst: Expr, offset: Expr) -> Expr:
        lane = self.lane if self.src_lanes == self.dst_lanes else arange(self.dst_lanes).along(self.rank - 1, self.rank)
        return dst + self.per_position(offset * self.dst_lanes) + lane

    def fetch(
        self, reader: Reader, coordinates: Coordinates, src: Expr, valid: Expr | None = None
    ) -> tuple[Expr, Expr]:
        """The units at `coordinates`, sums still unrounded, and which positions need writing.

        `src` may differ by step, and then `valid` masks the steps.
        """
        w, transfer = self.w, reader.transfer
        converts = bool(transfer.casts) and not transfer.sums
        fills = elements.fill_words(w, transfer, transfer.dst_itemsize if converts else self.word, self.lane)
        changed = reader.live
        lead = self.lead if valid is not None else (1,) * (self.rank - 2) + self.lead[-1:]
        adds, load = transfer.sums and reader.adds, w.load_steps if self.rank == 3 else w.load
        if adds:
            kind = elements.total_type(transfer, reader.sharers)
            total = w.variable("total", call("tl.zeros", str((*lead, self.src_lanes)), kind))
        for source in reader.sources(coordinates, origin(w, transfer, coordinates, self.lead[-1:])):
            if transfer.in_place and source.conditions:
                whole = all_of([source.mask(), *(edge.all_kept for edge in source.edges)])
                changed = w.let("changed", reader.live & ~whole)
            flat = w.let("source", source.offset)
            address = src + self.per_position(flat * self.src_lanes) + self.lane
            mask = self.per_position(w.let("wanted", source.mask(changed)))
            fill = ZERO if transfer.sums else source.fill(fills, self.per_position)
            value = w.let("value", load(address, mask if valid is None else mask & valid, ZERO if converts else fill))
            if converts:
                value = w.let("converted", elements.converted_or_filled(transfer, value, mask, fill))
            if source.edges:
                edges = [edge.laid(self.per_position) for edge in source.edges]
                value = w.let("kept", masked(value, fills[0], edges, self.lane, self.unit.src // self.src_lanes))
            if adds:
                w.update(total, total + elements.to_total(transfer, value))
                value = total
        if self._totals(reader) and not adds:
            value = elements.to_total(transfer, value)
        if self.unit.src != self.unit.dst:
            groups = call("tl.reshape", value, str((*lead, self.unit.dst, self.unit.src // self.unit.dst)))
            value = w.let("grouped", call("tl.sum", groups, len(lead) + 1))
        return value, changed
