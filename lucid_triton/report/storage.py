"""Reads and writes results.json."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from ..base import schema
from ..base.files import write_atomically
from .records import Report

FORMAT = "lucid_triton report"
VERSION = 1
# Wider than any time, size or count, and narrow enough that no ratio or product of a few of them overflows.
_SMALLEST, _LARGEST = 1e-15, 1e19


class ReportError(ValueError):
    """A results file cannot be read, or cannot be used as asked."""


def save(report: Report, path: Path) -> None:
    """Replace `path` in one step, so that a kill leaves the old file or the new one."""
    text = json.dumps({"format": FORMAT, "version": VERSION, **schema.encode(report)}, indent=1, allow_nan=False)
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
        report: Report = schema.decode(data, Report)
    except schema.SchemaError as error:
        raise ReportError(f"{path}: {error}") from None
    for place, number in _numbers(schema.encode(report), ""):
        if number and not _SMALLEST <= number <= _LARGEST:
            raise ReportError(f"{path}: {place[1:]} is {number:g}, which is outside {_SMALLEST:g} to {_LARGEST:g}")
    return report


def _numbers(data: object, place: str) -> Iterator[tuple[str, float]]:
    if isinstance(data, dict):
        for key, value in data.items():
            yield from _numbers(value, f"{place}[{key!r}]" if place.endswith((".runs", "budget")) else f"{place}.{key}")
    elif isinstance(data, list):
        for index, value in enumerate(data):
            yield from _numbers(value, f"{place}[{index}]")
    elif isinstance(data, int | float):
        yield place, data
