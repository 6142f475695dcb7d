"""What the generator hands to the runtime."""

from dataclasses import dataclass
from typing import NamedTuple

from .body import Printable


class Parameter(NamedTuple):
    name: str
    type: str  # as Triton's signatures spell it: `*i16`, `i32`
    value: int = 0  # unused for a pointer, whose name says which buffer it takes
    divisor: int = 1  # what the compiler may assume divides the value


@dataclass(frozen=True)
class Kernel:
    """One launch: what it runs, and how to call that. Pointers come first."""

    body: Printable
    parameters: tuple[Parameter, ...]
    grid: tuple[int, int, int]
    warps: int
    exact: bool = False  # the sizes are compile-time constants
    buffers: tuple[str, ...] = ()  # which buffer each pointer takes, if not the one of its own name
    registers: int = 255  # the most that a thread may take

    @property
    def name(self) -> str:
        return self.body.name

    @property
    def source(self) -> str:
        return self.body.source

    @property
    def constants(self) -> dict[str, int]:
        """Never a fill: Triton packs a negative constant wrongly as the `other` of a wide load of narrow elements."""
        sizes = (p for p in self.parameters if p.type[0] != "*" and not p.name.startswith("fill"))
        return {p.name: p.value for p in sizes} if self.exact else {}

    @property
    def pointers(self) -> tuple[str, ...]:
        return self.buffers or tuple(p.name for p in self.parameters if p.type[0] == "*")

    @property
    def numbers(self) -> tuple[int, ...]:
        return tuple(p.value for p in self.parameters if p.type[0] != "*")


def grid_of(blocks: int) -> tuple[int, int, int]:
    if blocks >= 2**31:
        raise ValueError(f"the result is too large: it needs {blocks} thread blocks, and a launch has 2^31 - 1")
    return blocks, 1, 1


# All that differs between programs with the same compiled kernels: each one's grid and numbers, and the scratch bytes
Sizes = tuple[tuple[tuple[tuple[int, int, int], tuple[int, ...]], ...], int]


@dataclass(frozen=True)
class Program:
    """Kernels to launch in order. Each takes, by name, some of the caller's `pointers` and a buffer `scratch`."""

    kernels: tuple[Kernel, ...]
    scratch_bytes: int = 0
    pointers: tuple[str, ...] = ("src", "dst")

    @property
    def sizes(self) -> Sizes:
        return tuple((kernel.grid, kernel.numbers) for kernel in self.kernels), self.scratch_bytes
