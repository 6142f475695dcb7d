"""Collects one kernel's parameters and statements."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..maps import Transfer
from .body import BLOCK_NUMBER, pruned
from .config import Config
from .expr import Expr, Value, call, lift
from .program import Kernel, Parameter, grid_of

_BLOCK = Expr(BLOCK_NUMBER, "tl.program_id")
NARROW = 2**31 - 2**20  # leaves room for the masked threads of a last block


def cdiv(a: int, b: int) -> int:
    return -(-a // b)


class Writer:
    """Sizes go in as run-time parameters, so transfers of one structure print the same source.

    Coordinates and offsets are 32-bit. With `far`, offsets are 64-bit; with `huge`, everything is.
    """

    def __init__(self, transfer: Transfer, config: Config, positions: int) -> None:
        self.config, self._structure = config, transfer.describe()
        lengths = [n for step in transfer.steps() for n in (step.size, step.length)]
        reaches = [end * max(1, transfer.itemsize // 8) for end in (transfer.src_span[1], transfer.dst_end)]
        counts = [positions, *(junction.size for junction in transfer.junctions)]
        self.huge = any(n > NARROW for n in counts) or any(n >= 2**29 for n in lengths)
        self.far = self.huge or any(n > NARROW for n in reaches)
        self._parameters: dict[str, Parameter] = {}
        self._lines: list[str] = []
        self._names: set[str] = set()
        self._updated: set[str] = set()
        self._depth = 1

    def also_for(self, others: Sequence[Transfer]) -> None:
        """For a kernel that runs further transfers, which may need wider indices than the first."""
        writers = [Writer(transfer, self.config, 0) for transfer in others]
        self.huge, self.far = any(w.huge for w in (self, *writers)), any(w.far for w in (self, *writers))
        self._structure = " and ".join(w._structure for w in (self, *writers))

    def pointer(self, name: str, element: str) -> Expr:
        self._parameters[name] = Parameter(name, f"*{element}", divisor=16)
        return lift(name)

    def parameter(self, name: str, value: int, kind: str | None = None) -> Expr:
        kind = kind or ("i32" if abs(value) < 2**31 else "i64")
        known = self._parameters.setdefault(name, Parameter(name, kind, value))
        assert known.value == value and name not in self._names, f"two meanings of {name}"
        return lift(name)

    def let(self, name: str, value: Value) -> Expr:
        """Name a value, unless it is a name already."""
        value = lift(value)
        return self.variable(name, value) if value.op else value

    def variable(self, name: str, value: Value) -> Expr:
        target = self._fresh(name)
        self.line(f"{target} = {value}")
        return target

    def update(self, variable: Expr, value: Value) -> None:
        self._updated.add(str(variable))
        self.line(f"{variable} = {value}")

    def _fresh(self, name: str) -> Expr:
        unique, count = name, 1
        while unique in self._names or unique in self._parameters:
            count += 1
            unique = f"{name}_{count}"
        self._names.add(unique)
        return lift(unique)

    def line(self, text: object) -> None:
        self._lines.append("    " * self._depth + str(text))

    def comment(self, text: str) -> None:
        self._lines += ["", "    " * self._depth + f"# {text}"]

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1

    @contextmanager
    def loop(self, name: str, over: Expr) -> Iterator[Expr]:
        counter = self._fresh(name)
        with self.block(f"for {counter} in {over}"):
            yield counter

    def block_id(self) -> Expr:
        return _BLOCK.to("tl.int64") if self.huge else _BLOCK

    def scaled(self, index: Expr, stride: Value) -> Expr:
        """`index * stride` as a memory offset."""
        return (index.to("tl.int64") if self.far and not self.huge else index) * stride

    def quotient(self, n: Expr, name: str, divisor: int) -> Expr:
        """`n // divisor` for a non-negative `n`."""
        if self.huge or divisor == 1:
            return n // (self.parameter(name, divisor) if divisor > 1 else 1)
        shift = (divisor - 1).bit_length() - 1
        magic = self.parameter(f"{name}_magic", cdiv(1 << 32 + shift, divisor), "u32")
        return call("divide", n, magic, self.parameter(f"{name}_shift", shift))

    def divmod(self, n: Expr, name: str, divisor: int, names: tuple[str, str]) -> tuple[Expr, Expr]:
        quotient = self.let(names[0], self.quotient(n, name, divisor))
        return quotient, self.let(names[1], n - quotient * self.parameter(name, divisor))

    def load(self, pointer: Expr, mask: Expr, other: Value | None = None) -> Expr:
        policy = None if self.config.cache == "default" else '"evict_first"'
        return call("tl.load", pointer, mask=mask, other=other, eviction_policy=policy)

    def store(self, pointer: Expr, value: Expr, mask: Expr) -> None:
        modifier = '".cs"' if self.config.cache == "stream" else None
        self.line(call("tl.store", pointer, value, mask=mask, cache_modifier=modifier))

    def load_steps(self, pointer: Expr, mask: Expr, other: Expr | None = None) -> Expr:
        """`load` for a [step, thread, lane] tile. `other` is a scalar, or a `where` with three axes too."""
        other = _by_thread(other) if other is not None and other.op == "tl.where" else other
        return _by_thread(self.load(_by_thread(pointer), _by_thread(mask), other))

    def store_steps(self, pointer: Expr, value: Expr, mask: Expr) -> None:
        self.store(_by_thread(pointer), _by_thread(value), _by_thread(mask))

    def finish(self, name: str, method: str, blocks: int) -> Kernel:
        names = tuple(p.name for p in sorted(self._parameters.values(), key=lambda p: p.type[0] != "*"))
        summary = method, f"The map, from axis 0 inwards: {self._structure}."
        body = pruned(name, summary, names, tuple(self._lines), frozenset(self._updated))
        parameters = tuple(self._parameters[name] for name in body.parameters)
        return Kernel(body, parameters, grid_of(blocks), self.config.warps, self.config.exact)


def _by_thread(tile: Expr) -> Expr:
    return call("by_thread", tile)
