"""Stores for threads that each hold a run of several words, where the next thread's run follows on.

Stored as they are, the words of one request would each fill half a sector at most, and L2 would carry every sector
twice. So an even thread and the next swap some words. Of their two runs, one then stores the even words and the other
the odd ones.
"""

from collections.abc import Sequence

from .expr import Expr, arange, call, where
from .writer import Writer


def swapped(w: Writer, words: Sequence[Expr], is_odd: Expr) -> list[Expr]:
    """What each thread stores. A word is a row of elements that make up 4 bytes or more."""
    w.comment("Neighbouring threads swap words, so that each store fills whole sectors.")
    words, odd = [w.let("bits", call("words_from", word)) for word in words], is_odd.along(0, 2).differs(0)
    half, middle = divmod(len(words), 2)
    sent = (words[2 * n + 1] if middle else where(odd, words[2 * n], words[2 * n + 1]) for n in range(half))
    received = [w.let("received", call("from_neighbour", word)) for word in sent]
    evens, odds = [*words[::2], *received], [*received, *words[1 - middle :: 2]]
    return [w.let("word", where(odd, second, first)) for first, second in zip(evens, odds, strict=True)]


def store(
    w: Writer, dst: Expr, run: Expr, words: Sequence[Expr], width: int, itemsize: int, is_odd: Expr, live: Expr
) -> None:
    """Stores what `swapped` gave. `run` is where the thread's own run starts, in words of `width` bytes."""
    lanes = width // max(4, itemsize)
    first = (run - is_odd * (len(words) - 1)).along(0, 2) * lanes + arange(lanes)
    address = w.let("address", dst.to(f"tl.pointer_type(tl.int{8 * max(4, itemsize)})") + first)
    for n, word in enumerate(words):
        w.store(address + 2 * n * lanes, word, live.along(0, 2))
