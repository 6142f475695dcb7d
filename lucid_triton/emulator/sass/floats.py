"""The floating-point SASS that sums and casts become, and with which torch's upsampling finds its indices."""

import re
from collections.abc import Sequence

import numpy as np

from ..numbers import decode, encode, join, split
from .instructions import SassInstruction
from .registers import SassRegisters

_LITERAL = re.compile(r"[-+]?(\d[\d.e+-]*|INF|QNAN)")
_TYPE = re.compile(r"B?F\d+|[SU]\d+")
_TO_INTEGER = {"FLOOR": np.floor, "CEIL": np.ceil, "TRUNC": np.trunc}


def compute(op: SassInstruction, r: SassRegisters) -> Sequence[np.ndarray]:
    """Raises `NotImplementedError` for any other instruction, or way of rounding."""
    kinds = [modifier.lower() for modifier in op.modifiers if _TYPE.fullmatch(modifier)]
    match op.name, *(modifier for modifier in op.modifiers if not _TYPE.fullmatch(modifier) and modifier != "MMA"):
        case (("FADD" | "FMUL" | "DADD" | "DMUL"),):
            kind = "f32" if op.name[0] == "F" else "f64"
            a, b = (_number(r, source, kind) for source in op.sources)
            return _words(a + b if "ADD" in op.name else a * b, kind)
        case ("FSEL",):
            a, b = (encode(_number(r, source, "f32"), "f32") for source in op.sources[:2])
            return [np.where(r[op.sources[2]], a, b)]
        case ("HADD2",) if kinds == ["f32"]:
            a, b = (halves[0].astype(np.float32) for halves in _pairs(r, op.sources, "f16"))
            return _words(a + b, "f32")
        case (("HADD2" | "HFMA2"),) | ("HADD2" | "HFMA2", "BF16_V2"):
            kind = "bf16" if "BF16_V2" in op.modifiers else "f16"
            *factors, addend = ([half.astype(np.float32) for half in pair] for pair in _pairs(r, op.sources, kind))
            sums = (factors[0][i] * (factors[1][i] if factors[1:] else 1) + addend[i] for i in range(2))
            return [join(*(encode(total, kind) for total in sums))]
        case ("F2FP", "PACK_AB") if kinds[0] in ("f16", "bf16"):
            return [join(*(encode(_number(r, source, "f32"), kinds[0]) for source in reversed(op.sources)))]
        case ("F2F",):
            return _words(_number(r, op.sources[0], kinds[1]), kinds[0])
        case ("F2I", *how) if kinds in ([], ["u32"]) and (rounding := _TO_INTEGER.keys() & how):
            limits = np.iinfo(np.uint32 if kinds else np.int32)
            whole = _TO_INTEGER[rounding.pop()](_number(r, op.sources[0], "f32").astype(np.float64))
            return [np.nan_to_num(whole).clip(limits.min, limits.max).astype(np.int64)]
        case (("I2F" | "I2FP"),):
            to = next((kind for kind in kinds if "f" in kind), "f32")
            return _words(_number(r, op.sources[0], next((kind for kind in kinds if "f" not in kind), "s32")), to)
    raise NotImplementedError


def _words(value: np.ndarray, kind: str) -> list[np.ndarray]:
    raw = encode(value, kind)
    return split(raw, 2) if kind == "f64" else [raw]


def _number(r: SassRegisters, operand: str, kind: str) -> np.ndarray:
    """A narrow type takes the low bits of the register, or those that a suffix such as `.H1` or `.B2` picks."""
    if _LITERAL.fullmatch(operand):
        return decode(encode(np.full((1, 1), float(operand.replace("QNAN", "NAN"))), kind), kind)
    if operand[0] in "-|":
        return -_number(r, operand[1:], kind) if operand[0] == "-" else abs(_number(r, operand.replace("|", ""), kind))
    if kind.endswith("64"):
        return decode(r.wide(operand).view(np.uint64), kind)
    name, _, part = operand.partition(".")
    shift = {"H": 16, "B": 8}[part[0]] * int(part[1]) if part else 0
    return decode((r[name] >> shift).astype(f"u{int(kind.lstrip('bfsu')) // 8}"), kind)


def _pairs(r: SassRegisters, operands: Sequence[str], kind: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """The low and the high half of each value. A literal one is written as two operands, the high half first."""
    pairs, rest = [], iter(operands)
    for operand in rest:
        if _LITERAL.fullmatch(operand):
            high, low = operand, next(rest)
        else:
            name, _, picks = operand.partition(".")
            high, low = (f"{name}.{pick}" for pick in (picks or "H1_H0").split("_"))
        pairs.append((_number(r, low, kind), _number(r, high, kind)))
    return pairs
