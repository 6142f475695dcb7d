"""Whole aligned words, where the inner axis lines up on both sides."""

from ...maps import Transfer
from ..config import Config, Unsupported
from ..elements import VECTOR, widest_item
from ..fetch import Unit
from ..indexing import branches
from ..occupancy import FULL_CARD, Forecast
from ..program import Program
from ..units import widen
from ..walk import walk, walk_forecast


def widest(transfer: Transfer) -> int:
    """The bytes in the widest word that lines up; the element's own size if none does."""
    widths = (width for width in (VECTOR, 8, 4, 2) if width > widest_item(transfer))
    return next((width for width in widths if _in_words(transfer, width)), widest_item(transfer))


def _in_words(transfer: Transfer, width: int) -> Transfer | None:
    return widen(transfer, width // widest_item(transfer)) if width > widest_item(transfer) else None


def configs(transfer: Transfer) -> list[Config]:
    width = widest(transfer)
    if width == widest_item(transfer):
        return []
    reused = any(axis.plain and axis.src_stride == 0 and axis.size >= 8 for axis in transfer.axes)
    # To compile few kernels, the first choice is either one word a thread or as many as a thread can usefully take.
    small = transfer.size * widest_item(transfer) < 2 * FULL_CARD * width
    branching = branches(transfer, range(len(transfer.axes)))
    if transfer.most_terms > 2 and not branching:  # each word has all its terms in flight already
        unrolls: tuple[int, ...] = (1, 2) if small or transfer.most_terms > 8 else (2, 4)
    else:
        unrolls = (1 if small else 8 if width < VECTOR or reused else 4), 1, 4, 2, 8
    return [Config("words", 1 if branching else 4, unroll, width) for unroll in dict.fromkeys(unrolls)]


def forecast(transfer: Transfer, config: Config) -> Forecast:
    words, count = _in_words(transfer, config.width), config.width // widest_item(transfer)
    assert words is not None
    return walk_forecast(words, Unit(count, count), config)


def generate(transfer: Transfer, config: Config) -> Program:
    words = _in_words(transfer, config.width)
    if words is None:
        raise Unsupported(f"the inner axis does not line up in words of {config.width} bytes")
    count = config.width // widest_item(transfer)
    method = f"Moves aligned {config.width}-byte words. Offsets and the inner axis are counted in words."
    return walk(transfer, words, Unit(count, count), config, method)
