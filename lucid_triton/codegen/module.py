"""Prints a kernel's statements as a standalone module."""

import re
import textwrap
from functools import lru_cache

from .device_functions import CONSTANTS, FUNCTIONS

_WORD = re.compile(r"[A-Za-z_]\w*")


@lru_cache(maxsize=1024)
def module(
    name: str, summary: tuple[str, ...], parameters: tuple[str, ...], lines: tuple[str, ...], updated: frozenset[str]
) -> tuple[str, tuple[str, ...]]:
    """The source, and those of `parameters` that it takes. `updated` names the variables that are assigned twice."""
    body, used = _body(lines, updated)
    parameters = tuple(parameter for parameter in parameters if parameter in used)
    header = f"def {name}({', '.join(parameters)}):"
    if len(header) > 120:
        header = f"def {name}(\n{_wrap(', '.join(parameters) + ',')}\n):"
    paragraphs = "\n\n".join(map(_wrap, summary)).strip()
    entry = f'\n{header}\n    """{paragraphs}\n    """\n{body}\n'
    functions = "".join(f"\n\n@triton.jit{text}" for text in (*_called_by(used), entry))
    constants = "".join(f"\n{key} = {value}" for key, value in CONSTANTS.items() if key in functions)
    constants += "\n" * bool(constants)
    imports = "import torch\n" * ("torch." in constants)
    return f"{imports}import triton\nimport triton.language as tl\n{constants}{functions}", parameters


def _body(lines: tuple[str, ...], updated: frozenset[str]) -> tuple[str, set[str]]:
    """The statements, less assignments that nothing reads, and the names in them."""
    kept, used = [], set[str]()
    for line in reversed(lines):
        target = re.match(r"\s*(\w+) = ", line)
        if target and target[1] not in used and target[1] not in updated:
            continue
        kept.append(line)
        used.update(() if line.lstrip().startswith("#") else _WORD.findall(line))
    return re.sub(r":\n\n", ":\n", "\n".join(reversed(kept)).strip("\n")), used


def _wrap(text: str) -> str:
    return textwrap.fill(text, 116, initial_indent="    ", subsequent_indent="    ")


def _called_by(names: set[str]) -> list[str]:
    needed: list[str] = []
    for name, text in reversed(FUNCTIONS.items()):  # each calls only those before it
        if name in names or any(f"{name}(" in caller for caller in needed):
            needed.insert(0, text)
    return needed
