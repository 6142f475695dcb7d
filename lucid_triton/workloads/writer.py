"""Writes workloads as a sweep file."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..base.files import write_atomically
from .reader import VERSION
from .workload import Workload, plain

_FIELDS = ("name", "op", "shape", "small", "dtype", "order", "row", "strides", "offset", "smallest", "args")


def write(path: str | os.PathLike[str], workloads: Iterable[Workload]) -> None:
    """Replaces the file, all at once, with one entry for each distinct workload."""
    lines = [f"version = {VERSION}"]
    for workload in dict.fromkeys(workloads):
        fields = plain({field: getattr(workload, field) for field in _FIELDS})
        lines += ["", "[[workload]]", *(f"{field} = {_toml(value)}" for field, value in fields.items() if value != 0)]
    write_atomically(Path(path), "\n".join(lines) + "\n")


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{name} = {_toml(item)}" for name, item in value.items()) + " }" if value else "{}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    if isinstance(value, float):
        return repr(value)
    if isinstance(value, bool | int):
        return json.dumps(value)
    if isinstance(value, str | complex):
        return json.dumps(str(value), ensure_ascii=False).replace("\x7f", "\\u007f")
    raise TypeError(f"a sweep file cannot hold {value!r}")
