"""Index arithmetic: from destination coordinates to the source elements that they read. Every strategy uses it."""

import math
import string
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ..maps import Axis, Step, Transfer
from .bands import Edge
from .config import Config
from .expr import ONE, ZERO, Expr, Value, all_of, any_of, call, lift, maximum, minimum, where
from .writer import Writer, cdiv

Coordinates = Mapping[int, Expr]  # by axis number
_UNROLLED_TERMS = 8  # of a sum, written out so that their loads share a trip; more would take too many registers
_LONG_ROW = 96  # bytes; shorter rows that are stored apart from their neighbours share too many sectors with them
_MOST_LOADS = 128  # that a thread has in flight; each takes at least one of its 255 registers


@dataclass(frozen=True)
class Source:
    """One term of a destination element: where it lies, and what must hold for it to be read."""

    offset: Expr
    conditions: tuple[tuple[int, Expr], ...] = ()  # (the layer whose fill shows if it fails, the condition)
    margins: tuple[tuple[Step, Expr], ...] = ()  # bands met on one axis so far
    edges: tuple[Edge, ...] = ()  # bands that cross the unit, and so need masking after the load
    copies: int = 1  # how many times unrolling repeats the code from here on
    flats: tuple[tuple[int, Expr], ...] = ()  # (junction, a part of its flat index), until that junction is followed

    def given(self, condition: Expr, layer: int = 0) -> "Source":
        return replace(self, conditions=(*self.conditions, (layer, condition)))

    def crossed_by(self, edge: Edge, layer: int) -> "Source":
        return replace(self, edges=(*self.edges, edge)).given(edge.any_kept, layer)

    def partial_margin(self, step: Step) -> Expr | None:
        return next((margin for other, margin in self.margins if other.pair == step.pair), None)

    def mask(self, *others: Expr) -> Expr:
        return all_of([*others, *(condition for _, condition in self.conditions)])

    def fill(self, fills: Sequence[Expr], place: Callable[[Expr], Expr] = lambda e: e) -> Expr | None:
        """The value where the mask fails: that of the highest layer with a failing condition."""
        layers = sorted({layer for layer, _ in self.conditions})
        value = fills[layers[0]] if layers else None
        for layer in layers[1:]:
            assert value is not None
            value = where(place(all_of(c for own, c in self.conditions if own == layer)), value, fills[layer])
        return value


@dataclass(frozen=True)
class Terms:
    """The coordinates that a summing step reads: `at(k)` for `k < count`."""

    count: Expr
    at: Callable[[Expr], Expr]
    least: int = 0  # what `count` is known to reach


def decode(w: Writer, index: Expr, sizes: Mapping[int, int], prefix: str = "size") -> dict[int, Expr]:
    """The coordinates of a flat `index` over the axes of `sizes`, the last of which runs fastest."""
    coordinates = {}
    for axis in list(sizes)[:0:-1]:
        index, coordinates[axis] = w.divmod(index, f"{prefix}{axis}", sizes[axis], (f"above{axis}", f"i{axis}"))
    for axis in list(sizes)[:1]:
        coordinates[axis] = w.let(f"i{axis}", index)
    return dict(sorted(coordinates.items()))


def small_quotient(w: Writer, n: Expr, name: str, divisor: int) -> Expr:
    """`n // divisor` in one multiplication, which is exact for numbers as small as a tile's."""
    return call("divide_small", n, w.parameter(f"{name}_magic", cdiv(1 << 32, divisor), "u32")) if divisor > 1 else n


def small_divmod(w: Writer, n: Expr, name: str, divisor: int) -> tuple[Expr, Expr]:
    """The divisor is passed negated, which saves an instruction."""
    quotient = w.let("above", small_quotient(w, n, name, divisor))
    return quotient, w.let("rest", n + quotient * w.parameter(f"minus_{name}", -divisor))


def as_int32(value: Expr) -> Expr:
    """Compiled-in sizes have no `.to`."""
    return call("tl.cast", value, "tl.int32")


def loops_of(transfer: Transfer, axes: Sequence[int] | None = None) -> dict[int, int]:
    """The sizes of those axes that have a destination coordinate."""
    chosen = range(len(transfer.axes)) if axes is None else axes
    return {i: transfer.axes[i].size for i in chosen if not transfer.axes[i].only_sums}


def overlapping(transfer: Transfer, junction: int) -> list[int]:
    """The loops that add to this junction, if they reach some of its places twice, as sliding windows do."""
    found = [i for i, axis in enumerate(transfer.axes) if axis.junction == junction and axis.plain]
    return found if math.prod(transfer.axes[i].size for i in found) > transfer.junctions[junction].size else []


def windows_together(transfer: Transfer, sizes: dict[int, int]) -> dict[int, int]:
    """The loops, with those over the places in a window moved inwards as far as the destination's rows allow.

    One block then makes several copies of a row of the source, and asks L2 for it once.
    """
    last, places = len(transfer.axes) - 1, list[int]()
    for junction in range(len(transfer.junctions)):
        places += sorted(overlapping(transfer, junction), key=lambda i: transfer.axes[i].size)[:-1]
    if not places or last in places or transfer.axes[last].size * transfer.dst_itemsize < _LONG_ROW:
        return sizes
    return {i: sizes[i] for i in sorted(sizes, key=lambda i: (i == last, i in places))}


def stride(w: Writer, name: str, value: int) -> Expr:
    """Strides of 0 and 1 are part of a kernel's structure."""
    return lift(value) if value in (0, 1) else w.parameter(name, value)


def _advance(w: Writer, offset: Expr, coordinate: Expr, step: Expr) -> Expr:
    return offset if ZERO in (coordinate, step) else offset + w.scaled(coordinate, step)


def destination(w: Writer, transfer: Transfer, coordinates: Coordinates, shape: tuple[int, ...]) -> Expr:
    offset = w.parameter("dst_offset", transfer.dst_offset) if transfer.dst_offset else ZERO
    for axis, coordinate in coordinates.items():
        offset = _advance(w, offset, coordinate, stride(w, f"dst_stride{axis}", transfer.axes[axis].dst_stride))
    if not any(transfer.axes[axis].dst_stride and i != ZERO for axis, i in coordinates.items()):
        offset += call("tl.zeros", str(shape), "tl.int32")
    return w.let("target", offset)


def origin(w: Writer, transfer: Transfer, coordinates: Coordinates, shape: tuple[int, ...]) -> Source:
    """Where reading starts. Offsets have the `shape` of the coordinates, even if none of them moves the source."""
    offset = w.parameter("src_offset", transfer.src_offset)
    moving = (transfer.axes[axis] for axis, i in coordinates.items() if i != ZERO)
    moves = any(axis.junction is None and axis.src_stride for axis in moving)
    return Source(offset if moves else offset + call("tl.zeros", str(shape), "tl.int32"))


class Reader:
    """Writes the code that follows each axis's steps. It opens a loop for every step that sums."""

    adds = True  # whether a summing transfer's terms have to be added up
    sharers = 1  # threads that share the terms of one sum

    def __init__(self, w: Writer, transfer: Transfer, live: Expr) -> None:
        self.w, self.transfer, self.live = w, transfer, live

    def sources(self, coordinates: Coordinates, source: Source, axes: Sequence[int] | None = None) -> Iterator[Source]:
        """Yields inside the innermost loop, once for each copy of its body.

        If one of `axes` adds to a junction, they must include all the loops that do.
        """
        axes = range(len(self.transfer.axes)) if axes is None else axes
        if not axes:
            yield from self._through_junction(source) if source.flats else [source]
            return
        for inner in self._follow(axes[0], 0, coordinates.get(axes[0], ZERO), source):
            yield from self.sources(coordinates, inner, axes[1:])

    def counters(self, step: Step, tag: str, terms: Terms, source: Source) -> Iterator[tuple[Expr, Source]]:
        """Enumerate a summing step's terms. Threads with fewer than the block's most are masked."""
        w, most, count = self.w, step.most_terms, terms.count
        if written_out(step, source.copies, w.config):
            over, source = call("tl.static_range", most), replace(source, copies=most * source.copies)
        elif step.steady:
            turns = count if step.uniform else w.parameter(f"most{tag}", most)
            over = call(
                "tl.range", turns, loop_unroll_factor=max(1, _UNROLLED_TERMS // w.config.unroll // source.copies)
            )
            source = replace(source, copies=_UNROLLED_TERMS)
        else:
            over = call("range", call("tl.max", where(source.mask(self.live), count, 0)))
        with w.loop(f"k{tag}", over) as k:
            yield k, source if step.uniform else source.given(k < count)

    def _through_junction(self, source: Source) -> Iterator[Source]:
        """Follows the latest junction, to which nothing is left to add."""
        w, transfer, number = self.w, self.transfer, max(junction for junction, _ in source.flats)
        junction = transfer.junctions[number]
        first = len(transfer.axes) + sum(len(earlier.axes) for earlier in transfer.junctions[:number])
        parts = (part for own, part in source.flats if own == number)
        flat = w.let(f"flat{number}", sum(parts, w.parameter(f"flat{number}_offset", junction.offset)))
        coordinates = decode(w, flat, {first + i: axis.size for i, axis in enumerate(junction.axes)})
        others = tuple(pair for pair in source.flats if pair[0] != number)
        yield from self.sources(coordinates, replace(source, flats=others), list(coordinates))

    def _follow(self, number: int, depth: int, i: Expr, source: Source) -> Iterator[Source]:
        w, axis = self.w, self.transfer.all_axes[number]
        if depth == len(axis.steps):
            apart = stride(w, f"src_stride{number}", axis.src_stride)
            if axis.only_sums and (w.far if axis.junction is None else w.huge):  # a loop counter has no `.to`
                i = call("tl.cast", i, "tl.int64")
            if axis.junction is None:
                yield replace(source, offset=_advance(w, source.offset, i, apart))
            else:
                yield replace(source, flats=(*source.flats, (axis.junction, i * apart)))
            return
        step, tag = axis.steps[depth], _tag(number, depth)
        if step.sums:
            terms = _terms(w, step, tag, i)
            for k, inner in self.counters(step, tag, terms, source):
                yield from self._follow(number, depth + 1, w.let(f"j{tag}", terms.at(k)), inner)
        else:
            j, source = _single(w, step, tag, i, source)
            yield from self._follow(number, depth + 1, w.let(f"j{tag}", j), source)


def _tag(axis: int, depth: int) -> str:
    """What sets the names of one step apart: `0`, `0b`, ... `0z`, `0aa`, `0bb`."""
    rounds, letter = divmod(depth, len(string.ascii_lowercase))
    return f"{axis}{string.ascii_lowercase[letter] * (rounds + 1) if depth else ''}"


class UnrolledReader(Reader):
    """Writes out every term that a thread could have, with no loops and no look at the other threads."""

    def counters(self, step: Step, tag: str, terms: Terms, source: Source) -> Iterator[tuple[Expr, Source]]:
        for k in range(step.most_terms):
            yield lift(k), source if step.uniform or k < terms.least else source.given(terms.count > k)


class FirstTermReader(Reader):
    """Reads one term, which is right for every thread that is not `crowded`."""

    adds = False

    def __init__(self, w: Writer, transfer: Transfer, live: Expr) -> None:
        super().__init__(w, transfer, live)
        self.crowded: list[Expr] = []

    def counters(self, step: Step, tag: str, terms: Terms, source: Source) -> Iterator[tuple[Expr, Source]]:
        self.crowded.append(terms.count > 1)
        yield ZERO, source if terms.least else source.given(terms.count > 0)


def paths(w: Writer, transfer: Transfer, live: Expr, coordinates: Coordinates, axes: Sequence[int]) -> Iterator[Reader]:
    """Yields a reader of `axes` inside each branch of the kernel.

    Away from the borders, a padding's gradient has one term. Blocks that lie wholly there take a branch that copies.
    """
    steps = [step for step in _steps_after(transfer, axes) if step.most_terms > 1]
    if not steps:
        yield FirstTermReader(w, transfer, live)
    elif any(step.steady or step.length > 2 * step.size for step in steps):
        yield Reader(w, transfer, live)
    else:
        probe = FirstTermReader(w, transfer, live)
        list(probe.sources(coordinates, Source(ZERO), axes))
        crowded = w.let("crowded", live & any_of(probe.crowded))
        with w.block(f"if {call('tl.max', crowded.to('tl.int32')).equals(0)}"):
            w.comment("One term each: copy.")
            yield FirstTermReader(w, transfer, live)
        with w.block("else"):
            w.comment("A border: sum the terms.")
            yield Reader(w, transfer, live)


def _steps_after(transfer: Transfer, axes: Sequence[int]) -> Iterator[Step]:
    """The steps of these loops, and those beyond the junctions if they lead there."""
    chosen: list[Axis] = [transfer.axes[axis] for axis in axes]
    if any(axis.junction is not None for axis in chosen):
        chosen += transfer.all_axes[len(transfer.axes) :]
    return (step for axis in chosen for step in axis.steps)


def written_out(step: Step, copies: int, config: Config) -> bool:
    """Whether a sum takes no loop, so that all its loads are in flight at once. Its code is there `copies` times."""
    room = min(4 * _UNROLLED_TERMS, max(_UNROLLED_TERMS, _MOST_LOADS // config.unroll))
    return step.steady and step.most_terms <= _UNROLLED_TERMS and step.most_terms * copies <= room


def terms_at_once(axes: Sequence[Axis], config: Config) -> int:
    """How many of a sum's loads are in flight together: those of the innermost loop, which ptxas unrolls four times."""
    copies = together = 1
    for step in (step for axis in axes for step in axis.steps if step.most_terms > 1):
        if written_out(step, copies, config):
            copies, together = copies * step.most_terms, together * step.most_terms
        else:
            copies, together = (_UNROLLED_TERMS, 4 if step.most_terms >= 8 else 1) if step.steady else (copies, 1)
    return together


def branches(transfer: Transfer, axes: Sequence[int]) -> bool:
    """Whether the number of terms differs from place to place, so that small blocks branch less often."""
    return not all(step.steady for step in _steps_after(transfer, axes))


def most_terms(transfer: Transfer, axes: Sequence[int]) -> int:
    return math.prod(step.most_terms for step in _steps_after(transfer, axes))


def band_margin(w: Writer, step: Step, i: Expr, tag: str, partial: Value = 0) -> Expr:
    """One axis's share of a band's margin, added to `partial`. The band keeps margins of 0 and more."""
    base = partial + w.parameter(f"diagonal{tag}", step.start)
    return base + i * step.stride if step.stride > 0 else base - i * -step.stride


def _single(w: Writer, step: Step, tag: str, i: Expr, source: Source) -> tuple[Expr, Source]:
    """The coordinate that a step without sums reads."""
    if step.rule == "band":
        partial = source.partial_margin(step)
        if partial is None:
            return i, replace(source, margins=(*source.margins, (step, band_margin(w, step, i, tag))))
        margin = w.let(f"margin{tag}", band_margin(w, step, i, tag, partial))
        across = max([step.stride, *(other.stride for other, _ in source.margins if other.pair == step.pair)], key=abs)
        if abs(across) == 1:
            return i, source.given(margin >= 0, step.layer)
        return i, source.crossed_by(Edge(margin, 1 if across > 0 else -1, abs(across)), step.layer)
    start, length = w.parameter(f"start{tag}", step.start), w.parameter(f"length{tag}", step.length)
    match step.rule:
        case "affine":
            return start + i * w.parameter(f"step{tag}", step.stride), source
        case "repeat":
            return w.quotient(i, f"repeats{tag}", step.stride), source
        case "scale":
            return _product_modulo(w, i, step.stride, length, tag), source
        case "edge":
            return minimum(maximum(i + start, 0), length - 1), source
        case "fill":
            j = w.let(f"j{tag}", i + start)
            return j, source.given(w.let(f"inside{tag}", _below(w, j, length)), step.layer)
        case "spread":
            ahead = w.let(f"ahead{tag}", i - start)
            j, rest = w.divmod(maximum(ahead, 0), f"step{tag}", step.stride, (f"j{tag}", f"rest{tag}"))
            return j, source.given(w.let(f"inside{tag}", (ahead >= 0) & rest.equals(0) & (j < length)), step.layer)
    shifted = w.let(f"shifted{tag}", i + start)
    _, phase = w.divmod(shifted, f"period{tag}", step.period, (f"turns{tag}", f"phase{tag}"))
    if step.rule == "wrap":
        return phase, source
    return minimum(phase, w.parameter(f"period{tag}", step.period) - int(step.rule == "symmetric") - phase), source


def _product_modulo(w: Writer, i: Expr, factor: int, modulus: Expr, tag: str) -> Expr:
    """`i * factor % modulus`. A product that may pass 64 bits is made in two parts, which is exact up to 2**41."""
    if not w.huge:
        return (i.to("tl.int64") * w.parameter(f"factor{tag}", factor) % modulus).to("tl.int32")
    high, low = w.parameter(f"factor{tag}_high", factor >> 20), w.parameter(f"factor{tag}_low", factor % (1 << 20))
    return ((i * high % modulus << 20) + i * low) % modulus


def _below(w: Writer, j: Expr, length: Expr) -> Expr:
    """`0 <= j < length` in one comparison."""
    return j.to("tl.uint64" if w.huge else "tl.uint32") < length


def _terms(w: Writer, step: Step, tag: str, i: Expr) -> Terms:
    if step.rule == "unrepeat":
        count = w.parameter(f"count{tag}", step.stride)
        return Terms(count, lambda k: i * count + k)
    if step.rule == "unwindow":
        return _windows_holding(w, step, tag, i)
    start = w.parameter(f"start{tag}", step.start)
    if step.rule == "unedge":
        length, last = w.parameter(f"length{tag}", step.length), w.parameter(f"last{tag}", step.size - 1)
        first = w.let(f"first{tag}", where(i.equals(0), 0, maximum(i - start, 0)))
        end = where(i.equals(last), length, minimum(i - start + 1, length))
        covers = step.start <= 0 and step.start + step.length >= step.size
        return Terms(w.let(f"count{tag}", end - first), lambda k: first + k, int(covers))
    if step.rule != "unwrap" and (terms := _one_mirror(w, step, tag, i)):
        return terms

    period = w.parameter(f"period{tag}", step.period)
    whole, rest = divmod(step.length, step.period)
    turns, extra = w.parameter(f"turns{tag}", whole), w.parameter(f"extra{tag}", rest)

    def progression(name: str, phase: Expr) -> tuple[Expr, Expr]:
        """The first reader at this phase of the period, and how many there are."""
        first = w.let(f"{name}{tag}", where(phase < start, phase - start + period, phase - start))
        return first, turns if step.uniform else w.let(f"{name}s{tag}", turns + (first < extra).to("tl.int32"))

    rising, risings = progression("rising", i)
    if step.rule == "unwrap":
        return Terms(risings, lambda k: rising + k * period, min(whole, 1))
    falling, fallings = progression("falling", w.let(f"mirror{tag}", period - int(step.rule == "unsymmetric") - i))
    if step.rule == "unreflect":  # the two ends are their own mirror images
        fallings = where(i.equals(0) | falling.equals(rising), 0, fallings)
    count = w.let(f"count{tag}", risings + fallings)
    return Terms(count, lambda k: where(risings > k, rising, falling - risings * period) + k * period)


def _windows_holding(w: Writer, step: Step, tag: str, i: Expr) -> Terms:
    """From the last window that starts at or before `i`, back to the first that reaches it."""
    overlap = w.parameter(f"overlap{tag}", step.window - step.stride)
    final = w.parameter(f"final{tag}", step.length // step.window - 1)
    last = w.let(f"latest{tag}", minimum(w.quotient(i, f"hop{tag}", step.stride), final))
    first = w.let(f"first{tag}", w.quotient(maximum(i - overlap, 0), f"hop{tag}", step.stride))
    return Terms(w.let(f"count{tag}", last - first + 1), lambda k: i + (last - k) * overlap)


def _one_mirror(w: Writer, step: Step, tag: str, i: Expr) -> Terms | None:
    """The usual mirrored pad: no trimming, and narrow enough that each coordinate shows in one border at most."""
    before, repeats_edge = -step.start % step.period, step.rule == "unsymmetric"
    if not before + step.size <= step.length <= step.period:
        return None
    width, length = w.parameter(f"before{tag}", before), w.parameter(f"length{tag}", step.length)
    left = w.let(f"left{tag}", width - int(repeats_edge) - i)
    image = w.let(f"image{tag}", where(left >= 0, left, left + w.parameter(f"period{tag}", step.period)))
    own = w.let(f"own{tag}", i + width)
    count = w.let(f"count{tag}", where((image < length) & image.differs(own), 2, 1))
    return Terms(count, lambda k: own if k == ZERO else image if k == ONE else where(k.equals(0), own, image), 1)
