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
from .instructions import SassInstruction, parse

Files = dict[str, str]  # the compiler's outputs, by suffix

_WORD = 16  # bytes of an instruction
_ARGUMENTS_AT = {8: 0x160, 9: 0x210}  # in the constant bank, by GPU generation; later ones have other instructions
_LINE = re.compile(r"^\s*/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;", re.M)
_BRANCH = re.compile(r"(\bBRA\b.*)(0x[0-9a-f]+)$")


class Listing(NamedTuple):
    instructions: list[SassInstruction]
    arguments_at: int


class _Binary(NamedTuple):
    capability: int
    code: bytes
    listing_file: Path

    def stored_lines(self) -> list[str] | None:
        with contextlib.suppress(OSError, ValueError):
            if len(lines := self.listing_file.read_text().splitlines()) == len(self.code) // _WORD:
                return lines
        return None


def disassemble(kernels: Iterable[Files], likely: Iterable[Files] = ()) -> None:
    """Stores the missing listings for `listing` to find: of `kernels`, and of the `likely` ones if any was missing."""
    missing = _missing(kernels)
    missing |= _missing(likely) if missing else set()
    for capability in {binary.capability for binary in missing}:
        _disassemble([binary for binary in missing if binary.capability == capability])


def listing(files: Files) -> Listing:
    """Raises `NotImplementedError` for a GPU whose instructions are not known."""
    binary = _binary(files)
    if binary.capability // 10 not in _ARGUMENTS_AT:
        raise NotImplementedError(f"not modelled: the instructions of sm_{binary.capability}")
    lines = binary.stored_lines() or _disassemble([binary])[0]
    controls = (high >> 41 for _, high in struct.iter_unpack("<QQ", binary.code))
    return Listing(list(map(parse, lines, controls)), _ARGUMENTS_AT[binary.capability // 10])


def _missing(kernels: Iterable[Files]) -> set[_Binary]:
    binaries = (_binary(files) for files in kernels if Path(files[".cubin"]).is_file())
    return {each for each in binaries if each.capability // 10 in _ARGUMENTS_AT and each.stored_lines() is None}


def _binary(files: Files) -> _Binary:
    cubin, target = Path(files[".cubin"]), re.search(r"\.target sm_(\d+)", Path(files[".ptx"]).read_text())
    assert target
    elf = cubin.read_bytes()
    (table,), (step, count) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<HH", elf, 0x3A)
    sections = (struct.unpack_from("<8xQ8xQQ", elf, table + i * step) for i in range(count))
    code = next(elf[start : start + size] for flags, start, size in sections if flags & 4)  # the executable one
    return _Binary(int(target[1]), code, cubin.with_suffix(f".{hashlib.sha256(code).hexdigest()[:16]}.listing"))


def _disassemble(binaries: list[_Binary]) -> list[list[str]]:
    """The lines of each, with the target of a branch given as the number of a line."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(b"".join(binary.code for binary in binaries))
        file.flush()
        command = [triton.knobs.nvidia.nvdisasm.path, "-b", f"SM{binaries[0].capability}", file.name]
        lines = _LINE.findall(subprocess.run(command, check=True, capture_output=True, text=True).stdout)
    listings, first = [], 0
    for binary in binaries:
        end = first + len(binary.code) // _WORD
        listings.append([_renumbered(line, first) for line in lines[first:end]])
        with contextlib.suppress(OSError):
            write_atomically(binary.listing_file, "\n".join(listings[-1]))
        first = end
    return listings


def _renumbered(line: str, first: int) -> str:
    return _BRANCH.sub(lambda branch: f"{branch[1]}{int(branch[2], 16) // _WORD - first}", line)
