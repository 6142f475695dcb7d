"""Decodes each PTX instruction, once, into a function that applies it to a batch of threads."""

import re
from collections.abc import Callable

import numpy as np

from . import alu
from .batch import SPECIAL, Batch, Mask
from .memory import KernelFault
from .numbers import bits, decode, encode, is_float, join, native, same_values, split, unsigned
from .parse import Instruction, PtxProgram
from .races import SharedAccess

Step = Callable[[Batch, Mask], None]
Locator = Callable[[Batch, np.ndarray], tuple[np.ndarray, np.ndarray]]

_NO_EFFECT = {"fence", "membar", "griddepcontrol", "prefetch", "createpolicy"}
_REDUCERS: dict[str, np.ufunc] = {
    "add": np.add, "min": np.minimum, "max": np.maximum,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
}  # fmt: skip
_GARBAGE = 0xDEADBEEFDEADBEEF  # what a register holds until it is written


class Decoder:
    """A method named after an opcode decodes it; the others are arithmetic."""

    def __init__(self, program: PtxProgram) -> None:
        self._widths = program.registers
        self._parameters = {name: 8 * i for i, name in enumerate(program.parameters)}  # their addresses
        garbage = {width: _constant(_GARBAGE, min(width, 64)) for width in set(self._widths.values())}
        self.registers = {name: garbage[width] for name, width in self._widths.items()}  # constants join them

    def step(self, op: Instruction) -> Step | None:
        """None if the instruction changes nothing. One that is not emulated raises only if it runs."""
        if op.name in _NO_EFFECT or {"commit_group", "wait_group", "wait_all"}.intersection(op.modifiers):
            return None
        try:
            return getattr(self, f"_{op.name}", self._arithmetic)(op)
        except NotImplementedError:
            return _raises(NotImplementedError, f"not emulated: {op.text}")

    def source(self, operand: str, width: int) -> str:
        """The register to read for an operand. A literal gets one of its own."""
        if operand.lstrip("!") in self._widths or operand in SPECIAL:
            return operand
        if operand in self._parameters:
            value = self._parameters[operand]
        elif re.fullmatch(r"0[fFdD][0-9a-fA-F]+", operand):
            value = int(operand[2:], 16)
        elif re.fullmatch(r"-?(0[xX][0-9a-fA-F]+|\d+)U?", operand):
            value = int(operand.rstrip("U"), 0)
        else:
            raise NotImplementedError
        self.registers[name := f"{operand}:{width}"] = _constant(value, width)
        return name

    def _arithmetic(self, op: Instruction) -> Step:
        if any(len(parts) != 1 for parts in op.operands) or not op.operands or op.operands[0][0] not in self._widths:
            raise NotImplementedError
        target, *operands = (parts[0] for parts in op.operands)
        function, widths = alu.operation(op.name, op.modifiers, len(operands), self._widths[target])
        sources = [self.source(operand, widths[min(i, len(widths) - 1)]) for i, operand in enumerate(operands)]
        if len(sources) == 2:  # most are, and this is the emulator's inner loop
            a, b = sources
            return lambda batch, mask: batch.write(target, function(batch.registers[a], batch.registers[b]), mask)
        return lambda batch, mask: batch.write(target, function(*map(batch.registers.__getitem__, sources)), mask)

    def _mov(self, op: Instruction) -> Step:
        targets, width = op.operands[0], bits(op.modifiers[-1])
        sources = [self.source(part, width // len(op.operands[1])) for part in op.operands[1]]
        target, first, dtype = targets[0], sources[0], unsigned(width)
        if len(sources) > 1:
            return lambda batch, mask: batch.write(target, join(*map(batch.registers.__getitem__, sources)), mask)
        if len(targets) == 1:
            return lambda batch, mask: batch.write(target, batch.registers[first].astype(dtype, copy=False), mask)

        def unpack(batch: Batch, mask: Mask) -> None:
            for name, part in zip(targets, split(batch.registers[first], len(targets)), strict=True):
                if name != "_":
                    batch.write(name, part, mask)

        return unpack

    _cvta = _mov

    def _bar(self, op: Instruction) -> Step:
        if "warp" in op.modifiers:
            return lambda batch, mask: batch.races.warp_barrier(mask)
        if "sync" not in op.modifiers or len(op.operands) > 1:  # barriers for a part of a block
            raise NotImplementedError

        def barrier(batch: Batch, mask: Mask) -> None:
            if mask is not None and batch.splits_a_block(mask):
                raise KernelFault("divergent barrier: only some threads of a block reach it")
            batch.races.block_barrier(mask)

        return barrier

    _barrier = _bar

    def _vote(self, op: Instruction) -> Step:
        mode, source = op.modifiers[1], self.source(op.operands[1][0], 1)

        def vote(batch: Batch, mask: Mask) -> None:
            voters = np.ones(batch.size, bool) if mask is None else mask
            everyone, ayes = (
                np.packbits(v, bitorder="little").view(np.uint32) for v in (voters, voters & batch.full(source))
            )
            results = {
                "ballot": ayes,
                "any": ayes != 0,
                "all": ayes == everyone,
                "uni": (ayes == 0) | (ayes == everyone),
            }
            batch.write(op.operands[0][0], results[mode].repeat(32), mask)

        return vote

    def _shfl(self, op: Instruction) -> Step:
        (target, *flags), mode = op.operands[0], op.modifiers[1]
        value, deltas, controls = (self.source(parts[0], 32) for parts in op.operands[1:4])

        def shuffle(batch: Batch, mask: Mask) -> None:
            lane, control = batch.index & 31, batch.registers[controls].astype(np.int64)
            delta, segment = batch.registers[deltas].astype(np.int64) & 31, control >> 8 & 31
            bound = lane & segment | control & 31 & ~segment
            if mode == "idx":
                source = lane & segment | delta & ~segment
            else:
                source = lane ^ delta if mode == "bfly" else lane - delta if mode == "up" else lane + delta
            valid = source >= bound if mode == "up" else source <= bound
            batch.write(target, batch.full(value)[batch.index - lane + np.where(valid, source, lane)], mask)
            for flag in flags:
                batch.write(flag, valid, mask)

        return shuffle

    def _redux(self, op: Instruction) -> Step:
        if op.modifiers[1] not in _REDUCERS:
            raise NotImplementedError
        reducer, kind, source = _REDUCERS[op.modifiers[1]], op.modifiers[-1], self.source(op.operands[1][0], 32)

        def reduce(batch: Batch, mask: Mask) -> None:
            warps = reducer.reduce(decode(batch.full(source), kind).reshape(-1, 32), axis=1)
            batch.write(op.operands[0][0], encode(warps, kind).repeat(32), mask)

        return reduce

    def _address(self, operand: tuple[str, ...]) -> tuple[str, np.int64]:
        base, _, offset = operand[0][1:-1].partition("+")
        return self.source(base, 64), np.int64(int(offset or "0", 0))

    def _locator(self, op: Instruction, operand: tuple[str, ...], shared: bool, size: int, store: bool) -> Locator:
        """Gives memory as an array of `size`-byte cells, and the cell that each of some threads addresses."""
        (base, offset), cell = self._address(operand), np.dtype(f"V{size}")

        def locate(batch: Batch, threads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            addresses = batch.pick(base, threads).astype(np.int64) + offset
            if shared:
                offsets = batch.shared_offsets(threads, addresses, size)
                batch.races.add(SharedAccess(op.text, threads, offsets, size, store))
                return batch.shared.view(cell), offsets // size
            window, cells = batch.memory.access(threads, addresses, size, store)
            return np.frombuffer(window, cell), cells

        return locate

    def _ld(self, op: Instruction) -> Step:
        targets, kind = op.operands[0], op.modifiers[-1]
        item = unsigned(bits(kind)) if is_float(kind) else native(kind)  # a signed load extends the sign
        dtype = unsigned(self._widths[targets[0]])
        if op.modifiers[0].startswith("param"):
            return self._argument(op, item, dtype)
        locate = self._locator(op, op.operands[1], _is_shared(op), item.itemsize * len(targets), store=False)

        def load(batch: Batch, mask: Mask) -> None:
            threads = batch.threads(mask)
            memory, cells = locate(batch, threads)
            columns = memory.take(cells).view(item).reshape(-1, len(targets)).T.astype(dtype, order="C")
            for target, column in zip(targets, columns, strict=True):
                if mask is not None:
                    column, loaded = batch.full(target).copy(), column
                    column[threads] = loaded
                batch.registers[target] = column

        return load

    def _argument(self, op: Instruction, item: np.dtype, dtype: np.dtype) -> Step:
        """The address may be in a register: LLVM turns a choice between two arguments into one load."""
        (base, offset), (target,) = self._address(op.operands[1]), op.operands[0]
        first = int(offset) // item.itemsize

        def load(batch: Batch, mask: Mask) -> None:
            cells = batch.registers[base] // item.itemsize + first
            batch.write(target, batch.arguments.view(item).take(cells, mode="clip").astype(dtype), mask)

        return load

    def _st(self, op: Instruction) -> Step:
        if op.modifiers[0].startswith("param"):
            return _raises(KernelFault, "a device assertion fired, or the kernel calls a function")
        width = bits(op.modifiers[-1])
        sources, item = [self.source(part, width) for part in op.operands[1]], unsigned(width)
        shared = _is_shared(op)
        locate = self._locator(op, op.operands[0], shared, item.itemsize * len(sources), store=True)

        def store(batch: Batch, mask: Mask) -> None:
            threads, rows = batch.threads(mask), np.empty((batch.size, len(sources)), item)
            for i, source in enumerate(sources):
                rows[:, i] = batch.registers[source]
            memory, cells = locate(batch, threads)
            values = rows.view(memory.dtype).ravel()
            values = values if mask is None else values.take(threads)
            # Not `put`: it copies the whole window, unmapped gaps included, if `values` happens to lie in one.
            memory[cells] = values
            if shared and not same_values(memory.take(cells), values):
                raise KernelFault("shared-memory race: two threads store different values at one address")

        return store

    def _cp(self, op: Instruction) -> Step:
        """`cp.async`, done at once; a source size of 0 fills with zeros."""
        if "bulk" in op.modifiers or len(op.operands) < 3:
            raise NotImplementedError
        size, sizes = int(op.operands[2][0], 0), self.source(op.operands[:4][-1][0], 32)
        target = self._locator(op, op.operands[0], True, size, store=True)
        source = self._locator(op, op.operands[1], False, size, store=False)

        def copy(batch: Batch, mask: Mask) -> None:
            threads = batch.threads(mask)
            wanted = batch.pick(sizes, threads)
            reads = wanted != 0
            if (wanted[reads] != size).any():
                raise NotImplementedError(f"not emulated: a partial {op.text}")
            shared, cells = target(batch, threads)
            shared[cells] = np.zeros(1, shared.dtype)
            if reads.any():
                memory, origins = source(batch, threads[reads])
                shared[cells[reads]] = memory[origins]

        return copy

    def _matrix_cells(self, op: Instruction, operand: tuple[str, ...]) -> Callable[[Batch, Mask, int], np.ndarray]:
        """Gives where in shared memory each running thread's two 16-bit halves of one 8x8 matrix lie."""
        if "m8n8" not in op.modifiers:
            raise NotImplementedError
        base, offset = self._address(operand)

        def cells(batch: Batch, mask: Mask, matrix: int) -> np.ndarray:
            threads = batch.threads(mask)[:, None]
            lane = threads & 31
            row, column = np.broadcast_arrays(lane // 4, lane % 4 * 2 + np.arange(2))
            row, column = (column, row) if "trans" in op.modifiers else (row, column)
            owners = (threads - lane + 8 * matrix + row).ravel()
            rows = batch.shared_offsets(owners, batch.full(base)[owners].astype(np.int64) + offset, 16)
            first = np.flatnonzero(column.ravel() == 0)
            access = SharedAccess(op.text, owners[first], rows[first], 16, store=op.name == "stmatrix")
            batch.races.add(access, whole_warp=True)
            return rows // 2 + column.ravel()

        return cells

    def _ldmatrix(self, op: Instruction) -> Step:
        cells = self._matrix_cells(op, op.operands[1])

        def load(batch: Batch, mask: Mask) -> None:
            located = [cells(batch, mask, i) for i in range(len(op.operands[0]))]
            for target, halves in zip(op.operands[0], located, strict=True):
                batch.registers[target] = value = batch.full(target).copy()
                value[batch.threads(mask)] = batch.shared.view(np.uint16)[halves].view(np.uint32)

        return load

    def _stmatrix(self, op: Instruction) -> Step:
        cells, sources = self._matrix_cells(op, op.operands[0]), [self.source(part, 32) for part in op.operands[1]]

        def store(batch: Batch, mask: Mask) -> None:
            for i, source in enumerate(sources):
                halves = batch.full(source).take(batch.threads(mask)).view(np.uint16)
                batch.shared.view(np.uint16)[cells(batch, mask, i)] = halves

        return store


def _constant(value: int, width: int) -> np.ndarray:
    return np.array([value % (1 << width)], unsigned(width))


def _is_shared(op: Instruction) -> bool:
    return any(modifier.startswith("shared") for modifier in op.modifiers)


def _raises(error: type[Exception], message: str) -> Step:
    def step(batch: Batch, mask: Mask) -> None:
        raise error(message)

    return step
