"""Reads and writes results.json."""

import json
import re
from pathlib import Path

from ..base import schema
from ..base.files import write_atomically
from .records import Report

FORMAT = "lucid_triton report"
VERSION = 1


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
        return schema.decode(data, Report)
    except schema.SchemaError as error:
        raise ReportError(f"{path}: {error}") from None
