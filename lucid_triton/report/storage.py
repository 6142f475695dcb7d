"""Reads and writes results.json. Reading checks every field against the records' own types."""

import dataclasses
import functools
import json
import re
import sys
import types
import typing
from pathlib import Path
from typing import Any, Literal

from ..files import write_atomically
from .records import Report

FORMAT = "lucid_triton report"
VERSION = 1
_NAMES = {str: "text", bool: "true or false", int: "an integer", float: "a number", dict: "an object", list: "a list"}
_hints = functools.cache(typing.get_type_hints)


class ReportError(ValueError):
    """A results file cannot be read, or cannot be used as asked."""


def save(report: Report, path: Path) -> None:
    """Replace `path` in one step, so that a kill leaves the old file or the new one."""
    text = json.dumps({"format": FORMAT, "version": VERSION, **_encode(report)}, indent=1, allow_nan=False)
    text = re.sub(r"\[\n[-+.,\de\s]+\]", lambda numbers: "".join(numbers[0].split()), text)  # samples on one line
    write_atomically(path, text + "\n")


def load(path: Path) -> Report:
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise ReportError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ReportError(f"{path}: not valid JSON: {error}") from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise ReportError(f"{path}: not a results.json written by `lucid-triton report`")
    if data.get("version") != VERSION:
        raise ReportError(f"{path}: format version {data.get('version')!r}, but this release reads version {VERSION}")
    try:
        return _decode(data, Report, "")
    except ReportError as error:
        raise ReportError(f"{path}: {error}") from None


def _encode(value: Any) -> Any:
    """Plain data, without the fields that are absent or empty by default."""
    if dataclasses.is_dataclass(value):
        held = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        return {field.name: _encode(item) for field, item in held if not _optional(field) or not _empty(item)}
    if isinstance(value, dict):
        return {key: _encode(item) for key, item in value.items()}
    return [_encode(item) for item in value] if isinstance(value, list | tuple) else value


def _optional(field: dataclasses.Field) -> bool:
    return field.default is not dataclasses.MISSING or field.default_factory is not dataclasses.MISSING


def _empty(value: object) -> bool:
    return value in (None, "", (), [], {})


def _decode(value: Any, kind: Any, where: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # always `X | None`
        return None if value is None else _decode(value, arguments[0], where)
    if origin is Literal:
        if value not in arguments:
            raise ReportError(f"{where} is {value!r:.60}, not one of {', '.join(arguments)}")
        return value
    if origin in (list, tuple):
        items = enumerate(_expect(value, list, where))
        return origin(_decode(item, arguments[0], f"{where}[{index}]") for index, item in items)
    if origin is dict:
        pairs = _expect(value, dict, where).items()
        return {key: _decode(item, arguments[1], f"{where}[{key!r}]") for key, item in pairs}
    if dataclasses.is_dataclass(kind):
        return _decode_record(_expect(value, dict, where), kind, where)
    return _expect(value, kind, where)


def _decode_record(data: dict[str, Any], kind: Any, where: str) -> Any:
    values = {}
    for field in dataclasses.fields(kind):
        place = f"{where}.{field.name}".lstrip(".")
        if field.name in data:
            values[field.name] = _decode(data[field.name], _hints(kind)[field.name], place)
        elif not _optional(field):
            raise ReportError(f"{place} is missing")
    try:
        return kind(**values)
    except ValueError as error:
        raise ReportError(f"{where}: {error}") from None


def _expect(value: Any, kind: type, where: str) -> Any:
    if type(value) not in ((int, float) if kind is float else (kind,)):
        raise ReportError(f"{where} is {value!r:.60}, not {_NAMES[kind]}")
    if kind in (int, float) and not 0 <= value <= sys.float_info.max:
        raise ReportError(f"{where} is {value!r:.60}, which is negative or not finite")
    return value
