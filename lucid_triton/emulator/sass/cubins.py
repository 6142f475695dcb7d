"""Reads a kernel out of a cubin, which is an ELF file. `cuobjdump` says the same, but takes seconds on torch's."""

import functools
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_CODE = ".text."
_RESERVED_SHARED = 1024  # bytes that the section of a kernel's shared memory starts with, from sm_90 on
_HAS_PAYLOAD = 4  # the form of an attribute that is followed by bytes of its own
# The numbers of attributes, as `cuobjdump -elf` names them after EIATTR_.
_MIN_STACK_SIZE, _KPARAM_INFO, _REGCOUNT, _KPARAM_INFO_V2 = 0x12, 0x17, 0x2F, 0x45


class Function(NamedTuple):
    """One kernel's machine code, and what it needs."""

    cubin: str
    capability: int
    code: bytes
    registers: int  # of a thread
    stack_bytes: int
    shared_bytes: int  # of a block, besides those that a launch asks for
    parameters: tuple[tuple[int, int], ...]  # each one's offset among the arguments, and its size


class _Section(NamedTuple):
    start: int
    size: int
    info: int  # for code, the low bits are the number of its symbol


@functools.lru_cache(maxsize=1024)
def function(cubin: str, name: str = "") -> Function:
    """The kernel of this mangled name, or else the first."""
    elf = Path(cubin).read_bytes()
    sections = _sections(elf)
    name = name or next(each for each in sections if each.startswith(_CODE)).removeprefix(_CODE)
    code, capability = sections[_CODE + name], _capability(elf)
    symbol = struct.pack("<I", code.info & 0xFFFFFF)
    figures = {
        number: int.from_bytes(payload[4:], "little")
        for number, payload in _attributes(elf, sections[".nv.info"])
        if payload.startswith(symbol)
    }
    shared = sections.get(f".nv.shared.{name}", _Section(0, 0, 0))
    return Function(
        cubin=cubin,
        capability=capability,
        code=elf[code.start : code.start + code.size],
        registers=figures[_REGCOUNT],
        stack_bytes=figures[_MIN_STACK_SIZE],
        shared_bytes=max(0, shared.size - (_RESERVED_SHARED if capability >= 90 else 0)),
        parameters=tuple(sorted(_parameters(elf, sections[f".nv.info.{name}"]))),
    )


def _capability(elf: bytes) -> int:
    abi_version, flags_at = elf[8], 0x30
    return elf[flags_at + 1] if abi_version >= 8 else elf[flags_at]


def _sections(elf: bytes) -> dict[str, _Section]:
    (table,), (step, count, of_names) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<HHH", elf, 0x3A)
    rows = [struct.unpack_from("<I20xQQ4xI", elf, table + i * step) for i in range(count)]
    names_at = rows[of_names][1]
    return {elf[names_at + at : elf.index(0, names_at + at)].decode(): _Section(*rest) for at, *rest in rows}


def _attributes(elf: bytes, section: _Section) -> Iterator[tuple[int, bytes]]:
    """The number and the payload of each attribute that has one."""
    at = section.start
    while at < section.start + section.size:
        form, number, size = struct.unpack_from("<BBH", elf, at)
        at += 4
        if form == _HAS_PAYLOAD:
            yield number, elf[at : at + size]
            at += size


def _parameters(elf: bytes, section: _Section) -> Iterator[tuple[int, int]]:
    for number, payload in _attributes(elf, section):
        if number in (_KPARAM_INFO, _KPARAM_INFO_V2):
            offset, bits = struct.unpack_from("<6xHI", payload)
            yield offset, (bits >> 18 if number == _KPARAM_INFO else bits & 0xFFFF)
