"""The lists and ranges in a file's entry, counted first and expanded afterwards."""

import datetime
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .entries import mistake, unknown, whole

_MOST_BITS = 1024  # no dtype holds a larger number
_RANGE_KEYS = ("from", "to", "step", "times")


class Each(NamedTuple):
    """Alternatives for one value."""

    choices: Sequence[Any]


def marked(entry: dict[str, Any]) -> dict[str, Any]:
    """The entry with each list of alternatives and each range replaced by an `Each`."""
    sizes = entry.get("sizes", {})
    if not isinstance(sizes, dict):
        raise mistake("sizes", f"expected a table of names, such as {{ n = [128, 256] }}, got {sizes!r}")
    entry = {**entry, "sizes": {name: _listed(value) for name, value in sizes.items()}}
    for field in ("op", "dtype", "layout", "offset"):
        if field in entry:
            entry[field] = _listed(entry[field])
    shape = entry.get("shape")
    if isinstance(shape, list) and shape and all(isinstance(item, list) for item in shape):
        entry["shape"] = _listed(shape)
    return {field: _marked(field, value) for field, value in entry.items()}


def count(value: Any) -> int:
    """How many cases a marked entry stands for."""
    if isinstance(value, Each):
        return len(value.choices) if isinstance(value.choices, range) else sum(map(count, value.choices))
    if isinstance(value, dict | list):
        return math.prod(map(count, value.values() if isinstance(value, dict) else value))
    return 1


def cases(entry: dict[str, Any]) -> Iterator[tuple[dict[str, Any], list[Any]]]:
    """Each case of a marked entry, with the choices that set it apart."""
    for case, chosen in _expanded(entry):
        sizes = case.pop("sizes")
        yield {field: _named(value, sizes) if field != "name" else value for field, value in case.items()}, chosen


def _listed(value: Any) -> Any:
    return {"each": value} if isinstance(value, list) else value


def _marked(field: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_marked(field, item) for item in value]
    if not isinstance(value, dict):
        return _writable(field, value)
    if "each" in value:
        if len(value) > 1 or not isinstance(value["each"], list) or not value["each"]:
            raise mistake(field, "alternatives are a list of at least one value, as in { each = [1, 2] }")
        return Each(_marked(field, value["each"]))
    if "from" in value or "to" in value:
        return Each(_range(field, {key: _writable(f"{field}.{key}", item) for key, item in value.items()}))
    return {name: _marked(f"{field}.{name}", item) for name, item in value.items()}


def _writable(field: str, value: Any) -> Any:
    """Refuses what no message or file could hold."""
    if isinstance(value, int) and value.bit_length() > _MOST_BITS:
        raise mistake(field, f"has a number of more than {_MOST_BITS:,} bits")
    if isinstance(value, str) and re.search("[\ud800-\udfff]", value):
        raise mistake(field, f"{value!a} has half of a surrogate pair, which is not a character")
    if isinstance(value, datetime.date | datetime.time):
        raise mistake(field, f"TOML reads {value} as a date or a time; put text in quotes")
    return value


def _range(field: str, table: dict[str, Any]) -> Sequence[int]:
    for key in table:
        if key not in _RANGE_KEYS:
            raise mistake(field, unknown("key of a range", key, _RANGE_KEYS))
    if "from" not in table or "to" not in table or ("step" in table and "times" in table):
        raise mistake(field, "a range has 'from', 'to', and at most one of 'step' and 'times'")
    first = whole(f"{field}.from", table["from"], least=1 if "times" in table else None)
    last = whole(f"{field}.to", table["to"], least=first)
    if "times" in table:
        factor = whole(f"{field}.times", table["times"], least=2)
        return list(itertools.takewhile(lambda n: n <= last, (first * factor**i for i in itertools.count())))
    return range(first, min(last, first + (1 << 62)) + 1, whole(f"{field}.step", table.get("step", 1), least=1))


def _expanded(value: Any) -> Iterator[tuple[Any, list[Any]]]:
    if isinstance(value, Each):
        for choice in value.choices:
            yield from ((item, [item] if len(value.choices) > 1 else chosen) for item, chosen in _expanded(choice))
    elif isinstance(value, dict):
        for items, chosen in _expanded(list(value.values())):
            yield dict(zip(value, items, strict=True)), chosen
    elif isinstance(value, list):
        for parts in itertools.product(*map(_expanded, value)):
            yield [item for item, _ in parts], [choice for _, chosen in parts for choice in chosen]
    else:
        yield value, []


def _named(value: Any, sizes: dict[str, Any]) -> Any:
    """The value with the names of `sizes` replaced by what they stand for."""
    if isinstance(value, dict):
        return {name: _named(item, sizes) for name, item in value.items()}
    if isinstance(value, list):
        return [_named(item, sizes) for item in value]
    return sizes.get(value, value) if isinstance(value, str) else value
