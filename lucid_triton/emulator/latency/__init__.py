"""Models a launch's share of copy speed on an H100, from how its SASS waits for memory. Nothing is timed."""

from .disassembly import disassemble
from .share import Modelled, model
from .waits import BlockProfile, profile

__all__ = ["BlockProfile", "Modelled", "disassemble", "model", "profile"]
