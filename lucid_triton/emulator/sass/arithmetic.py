"""SASS's integer arithmetic: each opcode is one function from the registers to the values of its targets.

One that is given a floating-point form of its opcode returns none.
"""

import functools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ..alu import PERMUTE_MODES, bit_length, permute, reverse_bits
from . import floats
from .instructions import SassInstruction, is_predicate
from .registers import TRUE, WARP, ZERO, SassRegisters, is_number, joined

Values = Sequence[np.ndarray]
Opcode = Callable[[SassInstruction, SassRegisters], Values]

_COMPARE = {
    "LT": np.less, "LE": np.less_equal, "GT": np.greater, "GE": np.greater_equal, "EQ": np.equal, "NE": np.not_equal,
}  # fmt: skip
_COMBINE = {
    "AND": np.bitwise_and, "OR": np.bitwise_or, "XOR": np.bitwise_xor,
    "MAX": np.maximum, "MIN": np.minimum, "SUM": np.add,
}  # fmt: skip
_OPCODES: dict[str, Opcode] = {}


def compute(op: SassInstruction, r: SassRegisters, with_floats: bool) -> Values:
    """Raises `NotImplementedError` for an unknown opcode. Without floats, what only data passes through gives 0."""
    opcode = _OPCODES.get(op.name) or _OPCODES.get(op.name.removeprefix("U"))
    if opcode and (values := opcode(op, r)):
        return values
    if with_floats or not op.name.startswith(("F", "H", "D", "I2", "MUFU")):
        return floats.compute(op, r)
    return [~TRUE if is_predicate(target) else ZERO for target in op.targets]


def _opcode(*names: str) -> Callable[[Opcode], Opcode]:
    def register(function: Opcode) -> Opcode:
        _OPCODES.update(dict.fromkeys(names, function))
        return function

    return register


def _typed(op: SassInstruction, r: SassRegisters, operand: str) -> np.ndarray:
    return r[operand] if "U32" in op.modifiers else r.signed(operand)


def _sum(terms: Iterable[np.ndarray]) -> np.ndarray:
    """Smallest first, so that what all threads share is added only once."""
    return functools.reduce(np.add, sorted((term for term in terms if term is not ZERO), key=np.size) or [ZERO])


def _carried(op: SassInstruction, r: SassRegisters, terms: list[tuple[np.ndarray, str]]) -> Values:
    """Adds values, each with the `-` or `~` that starts its operand, and the carries in. Gives the carries out too."""
    carries = [r[source].astype(np.uint32) for source in op.sources if is_predicate(source) and source[-1] != "T"]
    carries += [ZERO + 1 for source in op.sources if source in ("PT", "UPT")]
    if len(op.targets) == 1:
        return [_sum([*(-x if sign == "-" else ~x if sign == "~" else x for x, sign in terms), *carries])]
    wide = ((~x if sign in "-~" else x).astype(np.int64) + (sign == "-") for x, sign in terms)
    total = _sum([*wide, *(carry.astype(np.int64) for carry in carries)])
    return [total, total >= 1 << 32, total >= 2 << 32][: len(op.targets)]


def _term(r: SassRegisters, operand: str) -> tuple[np.ndarray, str]:
    return (r[operand], "+") if is_number(operand) else (r[operand.lstrip("-~")], operand[0])


@_opcode("MOV", "S2R", "S2UR", "R2UR", "CS2R")
def _move(op: SassInstruction, r: SassRegisters) -> Values:
    return [r[op.sources[0]]] * len(op.targets)


@_opcode("HFMA2")
def _move_halves(op: SassInstruction, r: SassRegisters) -> Values:
    """With factors of zero, it loads a constant."""
    if op.sources[:2] != ("-RZ", "RZ") or len(op.sources) != 4 or "BF16_V2" in op.modifiers:
        return []
    return [np.array([[float(op.sources[3]), float(op.sources[2])]], np.float16).view(np.uint32)]


@_opcode("LDC")
def _load_constant(op: SassInstruction, r: SassRegisters) -> Values:
    return [extended(op, r.constant(op.sources[0], 4 * i, min(4, op.size))) for i in range(len(op.targets))]


def extended(op: SassInstruction, loaded: np.ndarray) -> np.ndarray:
    return loaded.astype(f"i{op.size}") if "S8" in op.modifiers or "S16" in op.modifiers else loaded


@_opcode("IADD3", "VIADD")
def _add(op: SassInstruction, r: SassRegisters) -> Values:
    return _carried(op, r, [_term(r, source) for source in op.sources if not is_predicate(source)])


@_opcode("IMAD")
def _multiply_add(op: SassInstruction, r: SassRegisters) -> Values:
    a, b, c, *carries = op.sources
    if "WIDE" not in op.modifiers and "HI" not in op.modifiers:
        product = ZERO if "RZ" in (a, b) else r[a] * r[b]
        return [_sum([product, r[c], *(r[carry].astype(np.uint32) for carry in carries)])]
    product = _sum([np.multiply(_typed(op, r, a), _typed(op, r, b), dtype=np.int64), *(r[each] for each in carries)])
    total = product + r.wide(c)
    results = [total, total >> 32] if "WIDE" in op.modifiers else [total >> 32]
    return results + [total.view(np.uint64) < product.view(np.uint64) for _ in op.targets[len(results) :]]


@_opcode("LEA")
def _shift_add(op: SassInstruction, r: SassRegisters) -> Values:
    a, b, *high, amount = (source for source in op.sources if not is_predicate(source))
    (low, sign), shift = _term(r, a), int(amount, 0)
    if "HI" not in op.modifiers:
        return _carried(op, r, [(low << shift, sign), _term(r, b)])
    top = (low.view(np.int32) >> 31).view(np.uint32) if "SX32" in op.modifiers else r[high[0]]
    return _carried(op, r, [(top << shift | low >> 32 - shift, sign), _term(r, b)])


def _lookup(table: int, *inputs: np.ndarray) -> np.ndarray | bool:
    """The function of the inputs whose truth table this is. A constant one is a plain bool."""
    if not inputs:
        return bool(table & 1)
    first, half = inputs[0], 1 << len(inputs) - 1
    when_set, when_clear = table >> half, table & (1 << half) - 1
    if first is ZERO or when_set == when_clear:
        return _lookup(when_clear, *inputs[1:])
    one, zero = _lookup(when_set, *inputs[1:]), _lookup(when_clear, *inputs[1:])
    if isinstance(one, bool) and isinstance(zero, bool):
        return one if one == zero else first if one else ~first
    if isinstance(zero, bool):
        return ~first | one if zero else first & one
    if isinstance(one, bool):
        return first | zero if one else ~first & zero
    return first & one | ~first & zero


@_opcode("LOP3")
def _logic(op: SassInstruction, r: SassRegisters) -> Values:
    value = _lookup(int(op.sources[3], 0), *map(r.__getitem__, op.sources[:3]))
    value = (~ZERO if value else ZERO) if isinstance(value, bool) else value
    return [value != 0, value] if len(op.targets) == 2 else [value]


@_opcode("PLOP3")
def _predicate_logic(op: SassInstruction, r: SassRegisters) -> Values:
    inputs = [r.signed(source[:-5]) < 0 if source.endswith(".SIGN") else r[source] for source in op.sources[:3]]
    return [TRUE & _lookup(int(table, 0), *inputs) for table in op.sources[3:]]


@_opcode("ISETP")
def _set_predicate(op: SassInstruction, r: SassRegisters) -> Values:
    a, b, other = _typed(op, r, op.sources[0]), _typed(op, r, op.sources[1]), r[op.sources[2]]
    test = _COMPARE[op.modifiers[0]](a, b)
    if "EX" in op.modifiers:  # the high words of a wide comparison, after the low ones
        test = np.where(a == b, r[op.sources[3]], test)
    combine = next(_COMBINE[modifier] for modifier in op.modifiers if modifier in _COMBINE)
    return [combine(test, other), TRUE if op.targets[1].endswith("T") else combine(~test, other)]


@_opcode("SEL")
def _select(op: SassInstruction, r: SassRegisters) -> Values:
    return [np.where(r[op.sources[2]], r[op.sources[0]], r[op.sources[1]])]


@_opcode("SHF")
def _funnel_shift(op: SassInstruction, r: SassRegisters) -> Values:
    low, amount, high = map(r.__getitem__, op.sources)
    width, signed = 64 if {"U64", "S64"} & {*op.modifiers} else 32, bool({"S32", "S64"} & {*op.modifiers})
    amount = amount % width if "W" in op.modifiers else np.minimum(amount, width)
    if width == 32 and ("L" in op.modifiers) != ("HI" in op.modifiers):  # the other word does not reach the result
        return [low << amount if "L" in op.modifiers else high.view(np.int32 if signed else np.uint32) >> amount]
    whole = joined(low, high).view(np.int64 if signed else np.uint64)
    whole = whole << amount if "L" in op.modifiers else whole >> amount
    return [whole >> 32 if "HI" in op.modifiers else whole]


@_opcode("SGXT")
def _extend(op: SassInstruction, r: SassRegisters) -> Values:
    spare = 32 - np.minimum(r[op.sources[1]], 32)
    return [(r[op.sources[0]] << spare).view(np.uint32 if "U32" in op.modifiers else np.int32) >> spare]


@_opcode("BMSK")
def _bit_mask(op: SassInstruction, r: SassRegisters) -> Values:
    return [((ZERO + 1 << r[op.sources[1]]) - 1) << r[op.sources[0]]]


@_opcode("IABS", "POPC", "FLO", "BREV")
def _unary(op: SassInstruction, r: SassRegisters) -> Values:
    value = r[op.sources[0]]
    match op.name.removeprefix("U"):
        case "IABS":
            return [np.abs(value.view(np.int32))]
        case "POPC":
            return [np.bitwise_count(value)]
        case "BREV":
            return [reverse_bits(value.ravel()).reshape(value.shape)]
    if "U32" not in op.modifiers or len(op.targets) > 1:
        raise NotImplementedError
    return [np.where(value, 32 - bit_length(value), ~ZERO) if "SH" in op.modifiers else bit_length(value) - 1]


@_opcode("I2F", "MUFU", "F2I")
def _reciprocal_step(op: SassInstruction, r: SassRegisters) -> Values:
    """Integer division starts from a float32 reciprocal, and corrects it. In any other form these work on data."""
    match op.name, op.modifiers:
        case "I2F", ("RP",) | ("U32", "RP"):
            return [_typed(op, r, op.sources[0]).astype(np.float32).view(np.uint32)]
        case "MUFU", ("RCP",):
            return [np.reciprocal(r[op.sources[0]].view(np.float32)).view(np.uint32)]
        case "F2I", ("FTZ", "U32", "TRUNC", "NTZ"):
            return [r[op.sources[0]].view(np.float32).astype(np.int64).clip(0, 0xFFFFFFFF)]
    return []


@_opcode("PRMT")
def _permute(op: SassInstruction, r: SassRegisters) -> Values:
    low, selector, high = map(r.__getitem__, op.sources)
    if op.modifiers:
        selector = np.array(PERMUTE_MODES[op.modifiers[0].lower()], np.uint32).take(selector & 3)
    shape = np.broadcast_shapes(low.shape, selector.shape, high.shape)
    flat = (
        value.ravel() if value.size == 1 else np.broadcast_to(value, shape).ravel() for value in (low, high, selector)
    )
    return [permute(*flat).reshape(shape)]


@_opcode("IMNMX", "VIMNMX", "VIMNMX3", "VIADDMNMX")
def _extreme(op: SassInstruction, r: SassRegisters) -> Values:
    *values, least = map(r.__getitem__, op.sources)
    if any(modifier.endswith("x2") for modifier in op.modifiers) or len(op.targets) > 1:
        raise NotImplementedError
    values = [values[0] + values[1], values[2]] if op.name == "VIADDMNMX" else values
    values = values if "U32" in op.modifiers else [value.view(np.int32) for value in values]
    if least.size == 1:
        result = functools.reduce(np.minimum if least.item() else np.maximum, values)
    else:
        result = np.where(least, functools.reduce(np.minimum, values), functools.reduce(np.maximum, values))
    return [np.maximum(result, 0) if "RELU" in op.modifiers else result]


@_opcode("P2R", "UP2UR")
def _pack_predicates(op: SassInstruction, r: SassRegisters) -> Values:
    shift = next((8 * int(modifier[1]) for modifier in op.modifiers if modifier[0] == "B"), 0)
    bank, chosen = op.sources[0].removesuffix("R"), int(op.sources[2], 0)
    flags = _sum(r[f"{bank}{i}"].astype(np.uint32) << i + shift for i in range(7) if chosen >> i & 1)
    return [r[op.sources[1]] & ~np.uint32(chosen << shift) | flags]


@_opcode("R2P")
def _unpack_predicates(op: SassInstruction, r: SassRegisters) -> Values:
    name, _, byte = op.sources[0].partition(".B")
    return [r[name] >> 8 * int(byte or 0) + int(target[1]) & 1 != 0 for target in op.targets]


@_opcode("REDUX")
def _reduce(op: SassInstruction, r: SassRegisters) -> Values:
    value = r.signed(op.sources[0]) if "S32" in op.modifiers else r[op.sources[0]]
    combine = next((_COMBINE[modifier] for modifier in op.modifiers if modifier in _COMBINE), np.bitwise_and)
    return [combine.reduce(r.by_warp(value), axis=1).repeat(WARP).reshape(len(value), -1)]


@_opcode("SHFL")
def _shuffle(op: SassInstruction, r: SassRegisters) -> Values:
    value, delta, segment = r[op.sources[0]], r.signed(op.sources[1]) & 31, r.signed(op.sources[2]) >> 8 & 31
    lane = r.signed("SR_LANEID")
    sources = {"BFLY": lane ^ delta, "IDX": lane & segment | delta & ~segment, "UP": lane - delta, "DOWN": lane + delta}
    valid = sources[op.modifiers[0]] >> 5 == 0
    source, blocks = np.where(valid, sources[op.modifiers[0]], lane), max(len(value), len(valid))
    return [valid, np.take_along_axis(r.by_warp(value, blocks), r.by_warp(source, blocks), axis=1).reshape(blocks, -1)]
