"""A kernel's statements as a value, and how to print them: as a module of their own, or as a function in another."""

import re
import textwrap
from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import lru_cache
from string import Template
from typing import Protocol

from ..base.caches import cached
from .device_functions import CONSTANTS, FUNCTIONS

BLOCK_NUMBER = "$program_id"  # stands for the block's number in a statement, until the statement is printed
_WORD = re.compile(r"[A-Za-z_]\w*")


class Printable(Protocol):
    @property
    def name(self) -> str:
        """Of the entry point."""

    @property
    def source(self) -> str:
        """A standalone Triton module."""


@dataclass(frozen=True)
class Body:
    name: str
    summary: tuple[str, ...]  # the paragraphs of its docstring
    parameters: tuple[str, ...]
    lines: tuple[str, ...]
    calls: tuple[str, ...]  # the device functions that it needs, each after those that it calls

    @cached
    def source(self) -> str:
        header = f"def {self.name}({', '.join(self.parameters)}):"
        if len(header) > 120:
            header = f"def {self.name}(\n{wrapped(', '.join(self.parameters) + ',')}\n):"
        functions = [*map(device_function, self.calls), self._function(header, "tl.program_id(0)")]
        constants = constants_of(self.calls)
        head = "\n\n".join("\n".join(lines) for lines in (imports_for(constants), constants) if lines)
        return "\n\n\n".join([head, *functions]) + "\n"

    def as_function(self, name: str) -> str:
        """For another kernel to call, which passes the block's number first."""
        return self._function(f"def {name}({', '.join(['own_block', *self.parameters])}):", "own_block")

    def _function(self, header: str, block_number: str) -> str:
        docstring = "\n\n".join(map(wrapped, self.summary)).strip()
        statements = Template("\n".join(self.lines)).safe_substitute(program_id=block_number)
        return f'@triton.jit\n{header}\n    """{docstring}\n    """\n{statements}'


@lru_cache(maxsize=1024)
def pruned(
    name: str, summary: tuple[str, ...], parameters: tuple[str, ...], lines: tuple[str, ...], updated: frozenset[str]
) -> Body:
    """Without the assignments and parameters that nothing reads. `updated` names variables that are assigned twice."""
    kept, used = list[str](), set[str]()
    for line in reversed(lines):
        target = re.match(r"\s*(\w+) = ", line)
        if target and target[1] not in used and target[1] not in updated:
            continue
        if line.endswith(":") and kept[-1:] == [""]:  # no blank line at the start of a branch or loop
            kept.pop()
        kept.append(line)
        used.update(() if line.lstrip().startswith("#") else _WORD.findall(line))
    if kept[-1] == "":
        kept.pop()
    needed = tuple(parameter for parameter in parameters if parameter in used)
    return Body(name, summary, needed, tuple(reversed(kept)), _called_by(used))


def wrapped(text: str) -> str:
    return textwrap.fill(text, 116, initial_indent="    ", subsequent_indent="    ")


def device_function(name: str) -> str:
    return f"@triton.jit{FUNCTIONS[name]}".rstrip()


def constants_of(functions: Iterable[str]) -> list[str]:
    """The definitions of the constants that these device functions read."""
    text = "".join(FUNCTIONS[name] for name in functions)
    return [f"{name} = {value}" for name, value in CONSTANTS.items() if name in text]


def imports_for(constants: Iterable[str]) -> list[str]:
    needs_torch = any("torch." in definition for definition in constants)
    return [*(["import torch"] if needs_torch else []), "import triton", "import triton.language as tl"]


def _called_by(names: Container[str]) -> tuple[str, ...]:
    needed: list[str] = []
    for name in reversed(FUNCTIONS):  # each calls only those before it
        if name in names or any(f"{name}(" in FUNCTIONS[caller] for caller in needed):
            needed.insert(0, name)
    return tuple(needed)
