"""The generator: a transfer and a config in, Triton source out. It is plain Python and imports no Triton."""

from .choice import block_shapes, generate, heuristic, search_space
from .config import Config, Unsupported
from .program import Kernel, Parameter, Program
from .work import Work

__all__ = [
    "Config",
    "Kernel",
    "Parameter",
    "Program",
    "Unsupported",
    "Work",
    "block_shapes",
    "generate",
    "heuristic",
    "search_space",
]
