"""The window of shared memory that holds a tile of the permute strategy: how it is loaded, and gathered from.

A place counts elements along the window's rows, as `TilePlan.pitches` lays them out. The lanes of a transposition read
the same element of different vectors, and whole vectors would offer them only 8 banks. So the window has four sections,
and neighbouring elements go to different ones: a vector takes one word of each. For elements of 2 or 8 bytes it has two
sections, which saves a shift for each element.

The window holds words: ptxas 12.9 merges 16-bit stores to shared memory wrongly.
"""

from itertools import pairwise

from ..maps import Transfer
from . import elements
from .elements import VECTOR
from .expr import ZERO, Expr, all_of, arange, call, maximum, minimum, where
from .indexing import Reader, Source, as_int32, small_divmod, small_quotient, stride
from .tiling import TilePlan
from .writer import Writer, cdiv

_BANKS = 32  # of shared memory, each a word wide


def even_pitch(units: Transfer, tiling: TilePlan) -> int:
    """The largest power of two that divides the number of vectors between the reads of neighbouring lanes."""
    along = tiling.dst.run[0]
    if tiling.extents[along] < 2 * tiling.dst.per_vector:
        return 1
    pitch = tiling.pitches(units)[along] * tiling.dst.per_vector // tiling.src.per_vector
    return max(1, pitch & -pitch)


class TileWindow:
    """Writes the loads of the tile whose first coordinates in the destination are `corner`."""

    def __init__(self, w: Writer, src: Expr, units: Transfer, tiling: TilePlan, corner: list[Expr]) -> None:
        self.w, self.units, self.tiling = w, units, tiling
        self.fills = fills = elements.fill_words(w, units, units.dst_itemsize)
        self.count, self.pitches = tiling.src.per_vector, tiling.pitches(units)
        self.sections = 4 if units.itemsize in (1, 4) else 2
        self.per_word = cdiv(4, units.itemsize)
        self.first, last = list(corner), tiling.dst.run[-1]
        if tiling.overlap:
            self.first[last] = w.let(f"first{last}", corner[last] - w.parameter("overlap", tiling.overlap))
        # A row that lies wholly in the padding is filled by its loads. Any other fill is put in after the gather.
        self.masking = [
            i
            for i, axis in enumerate(units.axes)
            if axis.steps and (axis.rules != ("fill",) or i not in tiling.src.rows or units.casts or len(fills) > 1)
        ]
        self.starts, origin = list(self.first), w.parameter("src_offset", units.src_offset)
        for i, axis in enumerate(units.axes):
            if axis.rules == ("fill",):
                self.starts[i] = w.let(f"from{i}", self.first[i] + w.parameter(f"start{i}", axis.steps[0].start))
            if self.starts[i] != ZERO:
                start = call("tl.cast", self.starts[i], "tl.int64") if w.far else self.starts[i]
                origin += start * stride(w, f"src_stride{i}", axis.src_stride)
        self.origin = w.let("origin", origin)
        self.phase = w.let("phase", as_int32(self.origin & self.count - 1))
        words = call("tl.reshape", self._read(src, *self._vectors()), f"({tiling.cells // self.per_word},)")
        for _ in range(self.sections // 2):
            words = call("evens_first", words, self.per_word)
        self.words = w.let("window", words)

    def _spread(self, index: Expr, unit: int) -> Expr:
        """Swaps vectors so that an even pitch uses every bank too. `unit` is one vector. The swap undoes itself.

        Each factor of two in the pitch idles a bit of the bank's number, which then takes a bit that does differ.
        """
        even = even_pitch(self.units, self.tiling)
        if even == 1:
            return index
        banks = _BANKS * self.sections // 4
        shift = max(banks, even).bit_length() - 1
        bits = min(banks, even) - 1 & self.tiling.cells // self.count - 1 >> shift
        moved = index >> self.w.parameter("bank_shift", shift)
        return index ^ moved & self.w.parameter(f"bank_bits{unit}", bits * unit)

    def _vectors(self) -> tuple[Expr, Expr]:
        """Which vector of the source each slot of the window takes, and whether the tile needs it."""
        w, axes, tiling, count = self.w, self.units.axes, self.tiling, self.count
        w.comment("Each slot of the window takes an aligned vector, and its last element says which row that is in.")
        slot = w.let("slot", self._spread(w.let("slot", arange(tiling.cells // count)), 1))
        column = w.let("column", slot * count + (count - 1 - self.phase))
        vector, coordinates = (self.origin >> count.bit_length() - 1) + slot, dict(enumerate(self.first))
        needed = []
        for i in reversed(tiling.src.rows):
            row, column = small_divmod(w, column, f"pitch{i}", self.pitches[i])
            vector += w.scaled(row, w.parameter(f"gap{i}", (axes[i].src_stride - self.pitches[i]) // count))
            coordinates[i] += row
            low, high = self._bounds(i)
            needed += [row < high, *([] if low == ZERO else [row >= low])]
        last = tiling.src.run[-1]
        low, high = (bound * stride(w, f"src_stride{last}", axes[last].src_stride) for bound in self._bounds(last))
        needed += [column < high + (count - 1), *([] if low == ZERO else [column >= low])]
        for i in self.masking:
            if axes[i].rules == ("fill",) and axes[i].src_stride and i not in (last, *tiling.src.rows):
                needed.append((self.starts[i] >= 0) & (self.starts[i] < w.parameter(f"length{i}", axes[i].length)))
        return w.let("vector", vector), w.let("wanted", all_of([*needed, *self._in_bands(coordinates, column)]))

    def _bounds(self, i: int) -> tuple[Expr, Expr]:
        """Which of the window's coordinates on axis `i` the source has."""
        w, axis, start = self.w, self.units.axes[i], self.starts[i]
        length, held = w.parameter(f"length{i}", axis.length), w.parameter(f"held{i}", self.tiling.held(i))
        starts_early = axis.rules == ("fill",) or (self.tiling.overlap and i == self.tiling.dst.run[-1])
        low = w.let(f"low{i}", maximum(-start, 0)) if starts_early else ZERO
        return low, length if start == ZERO else w.let(f"high{i}", minimum(length - start, held))

    def _in_bands(self, coordinates: dict[int, Expr], column: Expr) -> list[Expr]:
        """Whether the triangles keep any of a vector, where that is easy to tell."""
        axes, (across, *others) = self.units.axes, self.tiling.src.run
        bands = [i for i, axis in enumerate(axes) if axis.rules == ("band",)]
        if len(bands) != 2 or any(i in others or not axes[i].src_stride for i in bands) or (others and across in bands):
            return []
        if across in bands:
            coordinates[across] += column if axes[across].steps[0].stride > 0 else column - (self.count - 1)
        (source,) = Reader(self.w, self.units, ZERO).sources(coordinates, Source(ZERO), bands)
        return [source.mask()]

    def _read(self, src: Expr, vector: Expr, wanted: Expr) -> Expr:
        """A row of words for each vector."""
        w, units, count = self.w, self.units, self.count
        word, (begin, end) = max(4, units.itemsize), units.src_span
        is_cut = begin % count != 0 or end % count != 0
        whole = wanted
        if is_cut:
            limits = w.parameter("first_vector", cdiv(begin, count)), w.parameter("end_vector", end // count)
            whole = w.let("whole", wanted & (vector >= limits[0]) & (vector < limits[1]))
        fills_rows = any(axis.steps and i not in self.masking for i, axis in enumerate(units.axes))
        address = src.to(f"tl.pointer_type(tl.int{8 * word})") + vector.to("tl.int64").along(0, 2) * (VECTOR // word)
        loaded = w.load(address + arange(VECTOR // word), whole.along(0, 2), self.fills[0] if fills_rows else None)
        words = w.variable("words", loaded)
        if is_cut:
            w.comment("A vector that is only partly inside the tensor is read by element.")
            reaches = [(self.tiling.held(i) - 1) * axis.src_stride for i, axis in enumerate(units.axes)]
            lowest = w.parameter("lowest_origin", begin + count - sum(min(0, reach) for reach in reaches))
            highest = w.parameter("highest_origin", end - count - sum(max(0, reach) for reach in reaches))
            with w.block(f"if {(self.origin < lowest) | (self.origin >= highest)}"):
                cut = w.let("cut", wanted & ~whole)
                with w.loop("n", call("range", count)) as n:
                    at = w.let("at", vector * count + n)
                    inside = cut & (at >= w.parameter("src_begin", begin)) & (at < w.parameter("src_end", end))
                    inside = w.let("inside", inside)
                    w.update(words, call("with_element", words, w.load(src + at, inside), n, inside))
        return words

    def gathered(self, rows: dict[int, Expr], column: Expr, live: Expr) -> Expr:
        """The destination's vectors that start at `column` of these of the tile's `rows`, converted and filled."""
        w, units, tiling, run = self.w, self.units, self.tiling, self.tiling.dst.run
        coordinates = dict(enumerate(self.first)) | {i: (self.first[i] + row).along(0, 2) for i, row in rows.items()}

        def twice(name: str, places: int) -> Expr:
            """A step in places, with a copy of its low bits above it, so that one shift turns a place into an index."""
            return w.parameter(name, places * (tiling.cells + 1) % (tiling.cells * self.sections))

        w.comment("The place grows steadily along a row, and jumps wherever one of the row's axes starts again.")
        if tiling.overlap:
            column = w.let("column", column + w.parameter("lead", tiling.overlap * units.axes[run[-1]].dst_stride))
        step, lane = twice("step", self.pitches[run[0]]), arange(tiling.dst.per_vector)
        start = sum((row * twice(f"row_step{i}", self.pitches[i]) for i, row in rows.items()), column * step)
        start = w.let("start", where(live, start + self.phase * (tiling.cells + 1), 0)).along(0, 2)
        place = start + lane * step
        index = columns = w.let("columns", column.along(0, 2) + lane)
        for inner, outer in pairwise(run):
            above = small_quotient(w, columns, f"dst_stride{outer}", units.axes[outer].dst_stride)
            above = w.let(f"along{outer}", above)
            place += above * twice(f"jump{outer}", self.pitches[outer] - tiling.extents[inner] * self.pitches[inner])
            coordinates[inner], index = index - above * w.parameter(f"extent{inner}", tiling.extents[inner]), above
        coordinates[run[-1]] += index
        place = w.let("place", self._spread(w.let("place", place), self.count))
        index = call("tl.reshape", place >> self.sections.bit_length() - 1 & tiling.cells - 1, f"({tiling.cells},)")
        index = w.let("in_sections", index)
        found = call("tl.gather", self.words, index >> self.per_word // 2, 0)
        if self.per_word == 2:
            byte = place if run[1:] else start + (lane & 3) * step  # along one axis, the halves recur after four
            found = call("pack_halves", found, call("tl.reshape", byte, f"({tiling.cells},)"))
        elif self.per_word == 4:
            found = call("pack", found, index & 3, 4)
        found = call("elements_of", w.let("found", found).along(0, 2), f"tl.int{8 * units.itemsize}")
        value = w.let("value", elements.converted(units, call("tl.reshape", found, f"{place}.shape")))
        if not self.masking:
            return value
        (source,) = Reader(w, units, ZERO).sources(coordinates, Source(ZERO), self.masking)
        fill = call("tl.cast", source.fill(self.fills) or ZERO, f"{value}.dtype")
        return w.let("kept", where(source.mask(), value, fill))
