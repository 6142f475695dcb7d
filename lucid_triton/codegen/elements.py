"""How kernels hold values: as integer bits when they only move, and as wide floats while they are summed."""

from ..maps import Transfer
from .expr import ZERO, Expr, call
from .writer import Writer

VECTOR = 16  # bytes in the widest access

_FLOATS = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float64": "fp64"}
# Mantissa bits, exponent bias, largest finite code, and the code of infinity if there is one.
_FLOAT8 = {
    "float8_e4m3fn": (3, 7, 0x7E, -1),
    "float8_e5m2": (2, 15, 0x7B, 0x7C),
    "float8_e4m3fnuz": (3, 8, 0x7F, -1),
    "float8_e5m2fnuz": (2, 16, 0x7F, -1),
}
SUMMABLE = (*_FLOATS, *_FLOAT8)


def pointee(transfer: Transfer, size: int | None = None) -> str:
    """The signature's name for what a pointer points to: floats to sum, or else integers of `size` bytes."""
    return _FLOATS.get(transfer.dtype or "", f"i{8 * (size or transfer.itemsize)}")


def word_size(transfer: Transfer, unit: int) -> int:
    """Bytes in each of the integers that carry `unit` bytes of whole elements."""
    return 8 if transfer.itemsize >= 8 else min(unit, 4)


def total_type(transfer: Transfer) -> str:
    return "tl.float64" if transfer.dtype == "float64" else "tl.float32"


def to_total(transfer: Transfer, value: Expr) -> Expr:
    if transfer.dtype in _FLOAT8:
        return call("decode_float8", value, *_FLOAT8[transfer.dtype])
    return value.to("tl.float32") if transfer.itemsize == 2 else value


def from_total(transfer: Transfer, total: Expr) -> Expr:
    if transfer.dtype in _FLOAT8:
        return call("encode_float8", total, *_FLOAT8[transfer.dtype])
    return total.to(f"tl.{transfer.dtype}") if transfer.itemsize == 2 else total


def fill_words(w: Writer, transfer: Transfer, size: int, lane: Expr = ZERO) -> list[Expr]:
    """Each layer's fill, repeated through an integer of `size` bytes. `lane` picks the half of a 16-byte element."""
    if transfer.sums:
        return [ZERO]
    kind = "i64" if size == 8 else "i32"
    patterns = [bits.to_bytes(transfer.itemsize, "little") * VECTOR for bits in transfer.fills]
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
