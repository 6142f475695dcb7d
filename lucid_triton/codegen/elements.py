"""How kernels hold values: as integer bits when they only move, and as wide floats while they are summed."""

from collections.abc import Sequence
from itertools import pairwise

from ..compat.rounding import ROUNDED_ONCE, SATURATED_AT
from ..maps import Transfer
from .expr import ZERO, Expr, call, where
from .writer import Writer

VECTOR = 16  # bytes in the widest access

_FLOATS = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float64": "fp64"}
_HALVES = ("float16", "bfloat16")
# Mantissa bits, exponent bias, largest finite code, and the code of infinity if there is one.
_FLOAT8 = {
    "float8_e4m3fn": (3, 7, 0x7E, -1),
    "float8_e5m2": (2, 15, 0x7B, 0x7C),
    "float8_e4m3fnuz": (3, 8, 0x7F, -1),
    "float8_e5m2fnuz": (2, 16, 0x7F, -1),
}
_DRIFTING = 1024  # terms added in series, beyond which a float32 total can be off by over 2^-15 of itself
SUMMABLE = (*_FLOATS, *_FLOAT8)


def pointee(transfer: Transfer, size: int | None = None) -> str:
    """The signature's name for what a pointer points to: floats to sum, or else integers of `size` bytes."""
    bits = f"i{8 * (size or transfer.itemsize)}"
    return bits if transfer.casts else _FLOATS.get(transfer.dtype or "", bits)


def widest_item(transfer: Transfer) -> int:
    """The bytes of an element on the side where it has more. A full vector there makes both sides coalesce."""
    return max(transfer.itemsize, transfer.dst_itemsize)


def word_size(transfer: Transfer, unit: int) -> int:
    """Bytes in each of the integers that carry `unit` bytes of whole elements."""
    return 8 if transfer.itemsize >= 8 else min(unit, 4)


def total_type(transfer: Transfer, sharers: int = 1) -> str:
    """For a thread that adds its share of a sum's terms one after another."""
    return "tl.float64" if transfer.dtype == "float64" or transfer.most_terms > _DRIFTING * sharers else "tl.float32"


def to_total(transfer: Transfer, value: Expr) -> Expr:
    if transfer.casts:
        terms = (*transfer.casts[: transfer.summed_at], str(transfer.dtype))
        term = _through(terms, _from_bits(terms[0], value))
        return 0 - term if transfer.negated else term
    if transfer.dtype in _FLOAT8:
        return call("decode_float8", value, *_FLOAT8[transfer.dtype])
    return value.to("tl.float32") if transfer.itemsize == 2 else value


def from_total(transfer: Transfer, total: Expr) -> Expr:
    if transfer.dtype != "float64" and transfer.most_terms > _DRIFTING:
        total = total.to("tl.float32")
    if transfer.casts:
        return _to_bits(transfer, _through((str(transfer.dtype), *transfer.casts[transfer.summed_at :]), total))
    if transfer.dtype in _FLOAT8:
        if transfer.dtype in SATURATED_AT:
            total = call("saturated", total, int(SATURATED_AT[transfer.dtype]))
        return call("encode_float8", total, *_FLOAT8[transfer.dtype])
    return total.to(f"tl.{transfer.dtype}") if transfer.itemsize == 2 else total


def converted(transfer: Transfer, bits: Expr) -> Expr:
    """The destination's bits for the source's, one element in each integer. Sums convert in `to_total` instead."""
    value = _cast(transfer, bits)
    return value ^ _sign_bit(transfer) if "floats" in transfer.negated else value


def converted_or_filled(transfer: Transfer, bits: Expr, loaded: Expr, fill: Expr | None) -> Expr:
    """A fill is the destination's bits already, so it goes in after the conversion. `bits` must be 0 if not `loaded`.

    Choosing between each value and the fill would keep the assembler from converting values in pairs.
    """
    if fill is None:
        return converted(transfer, bits)
    value, kind = _cast(transfer, bits), f"tl.int{8 * transfer.dst_itemsize}"
    if "floats" in transfer.negated:
        return value ^ where(loaded, _sign_bit(transfer), fill).to(kind)
    return value | where(loaded, 0, fill).to(kind)


def _cast(transfer: Transfer, bits: Expr) -> Expr:
    """All that happens to a value but for a flip of its sign bit. It takes 0 to 0."""
    if not transfer.casts:
        return bits
    bits = 0 - bits if "integers" in transfer.negated else bits
    value = _through(transfer.casts, _from_bits(transfer.casts[0], bits))
    return _to_bits(transfer, 0 - value if "gradients" in transfer.negated else value)


def _sign_bit(transfer: Transfer) -> int:
    """Flipping it negates zeros and NaNs too, which a subtraction would not."""
    return -1 << 8 * transfer.dst_itemsize - 1


def _from_bits(dtype: str, bits: Expr) -> Expr:
    if dtype == "bool":
        return bits.differs(0).to("tl.int32")
    return bits if dtype.startswith("int") else bits.to(f"tl.{dtype}, bitcast=True")


def _to_bits(transfer: Transfer, value: Expr) -> Expr:
    return value.to(f"tl.int{8 * transfer.dst_itemsize}, bitcast=True")


def _through(dtypes: Sequence[str], value: Expr) -> Expr:
    """torch makes a 16-bit float from a float32, which rounds an integer twice, and in some versions a float64."""
    for source, target in pairwise(dtypes):
        if source == "float64" and target in ROUNDED_ONCE:
            value = call("rounded_to_odd", value)
        elif "float32" not in (source, target) and (source in _HALVES or target in _HALVES):
            value = value.to("tl.float32")
        value = value if source == target else value.to(f"tl.{target}")
    return value


def fill_words(w: Writer, transfer: Transfer, size: int, lane: Expr = ZERO) -> list[Expr]:
    """Each layer's fill, repeated through an integer of `size` bytes. `lane` picks the half of a 16-byte element."""
    if transfer.sums:
        return [ZERO]
    kind = "i64" if size == 8 else "i32"
    patterns = [bits.to_bytes(transfer.dst_itemsize, "little") * VECTOR for bits in transfer.fills]
    halves = [[int.from_bytes(p[i : i + max(size, 4)], "little", signed=True) for i in (0, 8)] for p in patterns]
    base = w.parameter("fill", halves[0][0], kind)

    def word(name: str, value: int) -> Expr:
        """As a change to the first: a choice between two bare arguments compiles to an indexed load, which is slow."""
        return base ^ w.parameter(f"{name}_change", value ^ halves[0][0], kind)

    words = [base, *(word(f"fill{layer}", low) for layer, (low, _) in enumerate(halves[1:], 1))]
    if transfer.itemsize == VECTOR:
        highs = [word(f"fill{layer}_high", high) for layer, (_, high) in enumerate(halves)]
        return [call("tl.where", lane.equals(0), low, high) for low, high in zip(words, highs, strict=True)]
    return words
