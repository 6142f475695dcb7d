"""Writes workloads as a sweep file."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..base.files import write_atomically
from .reader import VERSION
from .specs import LAYOUT_FIELDS, TensorSpec
from .workload import Workload, plain

_FIELDS = ("name", "op", "shape", "small", "dtype", *LAYOUT_FIELDS, "smallest", "out", "upstream", "count", "source")


def write(path: str | os.PathLike[str], workloads: Iterable[Workload]) -> None:
    """Replaces the file, all at once, with one entry for each distinct workload."""
    lines = [f"version = {VERSION}"]
    for workload in dict.fromkeys(workloads):
        fields = plain({field: getattr(workload, field) for field in _FIELDS})
        fields["source"] = fields["source"] or None
        lines += ["", "[[workload]]"]
        lines += [f"{field} = {_toml(value)}" for field, value in fields.items() if value not in (None, 0)]
        lines += [] if workload.gradient else ["gradient = false"]
        lines += _listed("others", [_other(spec, workload.dtype) for spec in workload.others])
        is_chain = workload.op == "fuse"
        lines += _listed("args.steps", workload.file_steps) if is_chain else [f"args = {_toml(plain(workload.args))}"]
    write_atomically(Path(path), "\n".join(lines) + "\n")


def _other(spec: TensorSpec, dtype: str) -> dict[str, Any]:
    fields = {"shape": spec.shape, **({} if spec.dtype == dtype else {"dtype": spec.dtype}), **spec.layout_fields}
    return fields | ({} if spec.count == 1 else {"count": spec.count})


def _listed(field: str, tables: list[Any]) -> list[str]:
    return [f"{field} = [", *(f"    {_toml(plain(table))}," for table in tables), "]"] if tables else []


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        keys = [key if re.fullmatch(r"[\w-]+", key, re.ASCII) else _toml(key) for key in map(str, value)]
        pairs = [f"{key} = {_toml(item)}" for key, item in zip(keys, value.values(), strict=True)]
        return "{ " + ", ".join(pairs) + " }" if pairs else "{}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    if isinstance(value, float):
        return repr(value)
    if isinstance(value, bool | int):
        return json.dumps(value)
    if isinstance(value, str | complex | None):
        return json.dumps(str(value), ensure_ascii=False).replace("\x7f", "\\u007f")
    raise TypeError(f"a sweep file cannot hold {value!r}")
