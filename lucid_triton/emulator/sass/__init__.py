"""The machine code that the assembler makes of a kernel: what it costs, and running it."""

from .costs import resources, spills, weights
from .disassembly import disassemble
from .replay import replay

__all__ = ["disassemble", "replay", "resources", "spills", "weights"]
