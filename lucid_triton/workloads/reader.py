"""Reads workloads from a TOML sweep file or a JSON list."""

import contextlib
import json
import os
import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import entries, sweep
from .entries import WorkloadError, mistake, unknown
from .workload import Workload

VERSION = 1
MOST_CASES = 100_000


def read(path: str | os.PathLike[str], *, validate: bool = True) -> list[Workload]:
    """The distinct cases in a file, in order and with distinct names.

    Raises `WorkloadError`, naming the file, the entry and the field. With `validate` the library checks each case's
    arguments too, so that no mistake waits for a long run to reach it.
    """
    path = Path(path)
    with _inside(str(path)):
        marked = {}
        for number, entry in enumerate(_entries(_parsed(path)), 1):
            named = isinstance(entry, dict) and isinstance(entry.get("name"), str)
            with _inside(place := f"entry {number}" + (f" ({entry['name']!r})" if named else "")):
                if not isinstance(entry, dict):
                    raise WorkloadError(f"expected a table of fields, got {entry!r}")
                marked[place] = sweep.marked({field: value for field, value in entry.items() if value is not None})
        counts = {place: sweep.count(entry) for place, entry in marked.items()}
        if (total := sum(counts.values())) > MOST_CASES:
            place = max(counts, key=counts.__getitem__)
            raise WorkloadError(
                f"{_many(total)} cases are more than the {MOST_CASES:,} allowed; {place} has {_many(counts[place])}"
            )

        workloads: dict[Workload, tuple[int, str]] = {}  # with each one's number in its entry, and that entry
        names: Counter[str] = Counter()
        for place, entry in marked.items():
            with _inside(place):
                for number, (case, chosen) in enumerate(sweep.cases(entry)):
                    name, group = _names(case, chosen, names, path.stem)
                    workloads.setdefault(entries.parse(case, name, group), (number, place))
        # Every entry's first case goes first, so that a mistake in one does not wait for a long range in another.
        for workload, (_, place) in sorted(workloads.items(), key=lambda item: item[1][0]) if validate else ():
            with _inside(place):
                entries.validate(workload)
        return list(workloads)


def _many(count: int) -> str:
    return f"{count:,}" if count < 10**18 else "over 10^18"


@contextlib.contextmanager
def _inside(place: str) -> Iterator[None]:
    try:
        yield
    except WorkloadError as error:
        raise WorkloadError(f"{place}: {error}") from None
    except RecursionError:
        raise WorkloadError(f"{place}: is nested too deeply") from None


def _parsed(path: Path) -> Any:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise WorkloadError(f"cannot be read: {error.strerror}") from None
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise WorkloadError(f"line {line} is not UTF-8; save the file as UTF-8") from None
    text = re.sub(r"\r\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")
    is_json = path.suffix.lower() == ".json" or (path.suffix.lower() != ".toml" and re.match(r"\s*\[?\s*\{", text))
    try:
        return json.loads(text, object_pairs_hook=_without_repeats) if is_json else tomllib.loads(text)
    except (json.JSONDecodeError, tomllib.TOMLDecodeError, WorkloadError) as error:
        raise WorkloadError(f"is not valid {'JSON' if is_json else 'TOML'}: {error}") from None
    except ValueError:  # Python's limit on the digits of an integer
        raise WorkloadError("has a number with thousands of digits") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, times in Counter(key for key, _ in pairs).items():
        if times > 1:
            raise WorkloadError(f"the key {key!r} appears {times} times in one object")
    return dict(pairs)


def _entries(document: Any) -> list[Any]:
    if isinstance(document, dict):
        if "version" not in document:
            raise mistake("version", f"is missing; a sweep file starts with 'version = {VERSION}'")
        if entries.whole("version", document["version"]) != VERSION:
            raise mistake("version", f"is {document['version']}, and this lucid_triton reads version {VERSION}")
        for key in document.keys() - {"version", "workload"}:
            raise mistake(key, unknown("field", key, ["workload"]))
        document = document.get("workload", [])
        document = [document] if isinstance(document, dict) else document
    if not isinstance(document, list) or not document:
        raise WorkloadError("has no workloads; expected [[workload]] tables in TOML, or a list of objects in JSON")
    return document


def _names(case: dict[str, Any], chosen: list[Any], taken: Counter[str], file: str) -> tuple[str, str]:
    """A name not yet taken, and the group: the entry for a case of a sweep, and otherwise the file."""
    entry = case.get("name", str(case.get("op")))
    if not isinstance(entry, str) or not entry.strip():
        raise mistake("name", f"expected some text, got {entry!r}")
    name = wanted = "-".join([entry.strip(), *map(_label, chosen)])
    while name in taken:
        taken[wanted] += 1
        name = f"{wanted}-{taken[wanted]}"
    taken[name] += 1
    return name, entry.strip() if chosen else file


def _label(choice: Any) -> str:
    if isinstance(choice, list | dict):
        return "x".join(map(_label, choice.values() if isinstance(choice, dict) else choice))
    return entries.spelling(choice)
