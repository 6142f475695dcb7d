"""Dataclasses to plain JSON data and back. Reading checks every field against the dataclass's own types."""

import dataclasses
import functools
import sys
import types
import typing
from collections.abc import Callable, Iterable
from typing import Any, Literal

_NAMES = {str: "text", bool: "true or false", int: "an integer", float: "a number", dict: "an object", list: "a list"}
_Reader = Callable[[Any], Any]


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
    try:
        return _reader(kind)(value)
    except _Misfit as misfit:
        raise SchemaError((where + misfit.place).lstrip(".") + misfit.complaint) from None


class _Misfit(Exception):
    """Gathers its place on the way out, so that reading good data spells none."""

    def __init__(self, complaint: str, place: str = "") -> None:
        self.complaint, self.place = complaint, place


@functools.cache
def _reader(kind: Any) -> _Reader:
    """Built once for each type, because a model's first call may read hundreds of tuning entries."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # always `X | None`
        present = _reader(arguments[0])
        return lambda value: None if value is None else present(value)
    if origin is Literal:
        return functools.partial(_one_of, arguments)
    if origin in (list, tuple):
        item = _reader(arguments[0])
        return lambda value: origin(_each(item, enumerate(_expect(list, value))))
    if origin is dict:
        held = _reader(arguments[1])
        return lambda value: dict(zip(_expect(dict, value), _each(held, value.items()), strict=True))
    if dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        fields = [(field.name, _reader(hints[field.name]), _optional(field)) for field in dataclasses.fields(kind)]
        return functools.partial(_record, kind, fields)
    return functools.partial(_expect, kind)


def _one_of(choices: tuple[str, ...], value: Any) -> Any:
    if value not in choices:
        raise _Misfit(f" is {value!r:.60}, not one of {', '.join(choices)}")
    return value


def _each(read: _Reader, pairs: Iterable[tuple[object, Any]]) -> list[Any]:
    items = []
    for key, value in pairs:
        try:
            items.append(read(value))
        except _Misfit as misfit:
            raise _Misfit(misfit.complaint, f"[{key!r}]{misfit.place}") from None
    return items


def _record(kind: Any, fields: list[tuple[str, _Reader, bool]], data: Any) -> Any:
    _expect(dict, data)
    values = {}
    for name, read, optional in fields:
        try:
            if name in data:
                values[name] = read(data[name])
            elif not optional:
                raise _Misfit(" is missing")
        except _Misfit as misfit:
            raise _Misfit(misfit.complaint, f".{name}{misfit.place}") from None
    try:
        return kind(**values)
    except ValueError as error:
        raise _Misfit(f": {error}") from None


def _expect(kind: Any, value: Any) -> Any:
    if type(value) is not kind and not (kind is float and type(value) is int):
        raise _Misfit(f" is {value!r:.60}, not {_NAMES[kind]}")
    if (kind is float or kind is int) and not 0 <= value <= sys.float_info.max:
        raise _Misfit(f" is {value!r:.60}, which is negative or not finite")
    return value
