"""Dataclasses to plain JSON data and back. Reading checks every field against the dataclass's own types."""

import dataclasses
import functools
import sys
import types
import typing
from typing import Any, Literal

_NAMES = {str: "text", bool: "true or false", int: "an integer", float: "a number", dict: "an object", list: "a list"}
_hints = functools.cache(typing.get_type_hints)


class SchemaError(ValueError):
    """Names the field that does not fit."""


def encode(value: Any) -> Any:
    """Plain data, without the fields that are absent or empty by default."""
    if dataclasses.is_dataclass(value):
        held = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        return {field.name: encode(item) for field, item in held if not _optional(field) or not _empty(item)}
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    return [encode(item) for item in value] if isinstance(value, list | tuple) else value


def _optional(field: dataclasses.Field) -> bool:
    return field.default is not dataclasses.MISSING or field.default_factory is not dataclasses.MISSING


def _empty(value: object) -> bool:
    return value in (None, "", (), [], {})


def decode(value: Any, kind: Any, where: str = "") -> Any:
    """The record of type `kind` that plain data describes. No number may be negative."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # always `X | None`
        return None if value is None else decode(value, arguments[0], where)
    if origin is Literal:
        if value not in arguments:
            raise SchemaError(f"{where} is {value!r:.60}, not one of {', '.join(arguments)}")
        return value
    if origin in (list, tuple):
        items = enumerate(_expect(value, list, where))
        return origin(decode(item, arguments[0], f"{where}[{index}]") for index, item in items)
    if origin is dict:
        pairs = _expect(value, dict, where).items()
        return {key: decode(item, arguments[1], f"{where}[{key!r}]") for key, item in pairs}
    if dataclasses.is_dataclass(kind):
        return _decode_record(_expect(value, dict, where), kind, where)
    return _expect(value, kind, where)


def _decode_record(data: dict[str, Any], kind: Any, where: str) -> Any:
    values = {}
    for field in dataclasses.fields(kind):
        place = f"{where}.{field.name}".lstrip(".")
        if field.name in data:
            values[field.name] = decode(data[field.name], _hints(kind)[field.name], place)
        elif not _optional(field):
            raise SchemaError(f"{place} is missing")
    try:
        return kind(**values)
    except ValueError as error:
        raise SchemaError(f"{where}: {error}") from None


def _expect(value: Any, kind: type, where: str) -> Any:
    if type(value) not in ((int, float) if kind is float else (kind,)):
        raise SchemaError(f"{where} is {value!r:.60}, not {_NAMES[kind]}")
    if kind in (int, float) and not 0 <= value <= sys.float_info.max:
        raise SchemaError(f"{where} is {value!r:.60}, which is negative or not finite")
    return value
