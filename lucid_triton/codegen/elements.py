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
    words = []
    for layer, bits in enumerate(transfer.fills):
        name, kind = f"fill{layer if len(transfer.fills) > 1 else ''}", "i64" if size == 8 else "i32"
        pattern = bits.to_bytes(transfer.itemsize, "little") * VECTOR
        low, high = (int.from_bytes(pattern[i : i + max(size, 4)], "little", signed=True) for i in (0, 8))
        word = w.parameter(name, low, kind)
        if transfer.itemsize == VECTOR:
            word = call("tl.where", lane.equals(0), word, w.parameter(f"{name}_high", high, kind))
        words.append(word)
    return words
