"""From a cubin to its SASS instructions.

`nvdisasm` takes half a second to start and little more for each kernel. So it is given many at once, and each listing
is kept beside its cubin in Triton's cache.
"""

import contextlib
import hashlib
import re
import struct
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import triton

from ...base.files import write_atomically
from .cubins import Function, function
from .instructions import SassInstruction, parse

Files = dict[str, str]  # the compiler's outputs, by suffix

_WORD = 16  # bytes of an instruction
_ARGUMENTS_AT = {8: 0x160, 9: 0x210}  # in the constant bank, by GPU generation; later ones have other instructions
_LINE = re.compile(r"^\s*/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;", re.M)
_BRANCH = re.compile(r"(\bBRA\b.*)(0x[0-9a-f]+)$")


class Listing(NamedTuple):
    instructions: list[SassInstruction]
    arguments_at: int


def disassemble(kernels: Iterable[Files], likely: Iterable[Files] = ()) -> None:
    """Stores the missing listings for `listing` to find: of `kernels`, and of the `likely` ones if any was missing."""
    missing = _missing(kernels)
    missing |= _missing(likely) if missing else set()
    for capability in {each.capability for each in missing}:
        _disassemble([each for each in missing if each.capability == capability])


def listing(kernel: Function) -> Listing:
    """Raises `NotImplementedError` for a GPU whose instructions are not known."""
    if kernel.capability // 10 not in _ARGUMENTS_AT:
        raise NotImplementedError(f"not modelled: the instructions of sm_{kernel.capability}")
    lines = _stored_lines(kernel) or _disassemble([kernel])[0]
    controls = (high >> 41 for _, high in struct.iter_unpack("<QQ", kernel.code))
    return Listing(list(map(parse, lines, controls)), _ARGUMENTS_AT[kernel.capability // 10])


def _missing(kernels: Iterable[Files]) -> set[Function]:
    found = (function(files[".cubin"]) for files in kernels if Path(files[".cubin"]).is_file())
    return {each for each in found if each.capability // 10 in _ARGUMENTS_AT and _stored_lines(each) is None}


def _listing_file(kernel: Function) -> Path:
    return Path(kernel.cubin).with_suffix(f".{hashlib.sha256(kernel.code).hexdigest()[:16]}.listing")


def _stored_lines(kernel: Function) -> list[str] | None:
    with contextlib.suppress(OSError, ValueError):
        if len(lines := _listing_file(kernel).read_text().splitlines()) == len(kernel.code) // _WORD:
            return lines
    return None


def _disassemble(kernels: list[Function]) -> list[list[str]]:
    """The lines of each, with the target of a branch given as the number of a line."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(b"".join(kernel.code for kernel in kernels))
        file.flush()
        command = [triton.knobs.nvidia.nvdisasm.path, "-b", f"SM{kernels[0].capability}", file.name]
        lines = _LINE.findall(subprocess.run(command, check=True, capture_output=True, text=True).stdout)
    listings, first = [], 0
    for kernel in kernels:
        end = first + len(kernel.code) // _WORD
        listings.append([_renumbered(line, first) for line in lines[first:end]])
        with contextlib.suppress(OSError):
            write_atomically(_listing_file(kernel), "\n".join(listings[-1]))
        first = end
    return listings


def _renumbered(line: str, first: int) -> str:
    return _BRANCH.sub(lambda branch: f"{branch[1]}{int(branch[2], 16) // _WORD - first}", line)
