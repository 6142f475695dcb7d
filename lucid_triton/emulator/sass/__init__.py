"""The machine code that the assembler makes of a kernel: what it costs, and running it."""

from .costs import resources, spills, weights
from .cubins import Function, function
from .disassembly import disassemble
from .execution import Start
from .replay import replay

__all__ = ["Function", "Start", "disassemble", "function", "replay", "resources", "spills", "weights"]
