"""Where entries are kept: the user's cache folder, and the tables shipped in the package.

The cache has a folder for each structure and a file for each entry, written by rename. So writers need no lock, a kill
damages nothing, and a call reads only the entries that could serve it.
"""

import functools
import os
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path

from ..base import settings
from ..base.files import write_atomically
from .entries import Entry, TableError, digest, dumps, loads

SHIPPED = Path(__file__).with_name("tables")

_read: dict[Path, tuple[int, tuple[Entry, ...]]] = {}  # by folder: when it last changed, and what it held
_unsaved: dict[Path, dict[Path, Entry]] = {}  # by folder and file: what a read-only cache could not take
_warned: set[Path] = set()


class TuningWarning(UserWarning):
    """Tuning data could not be read, made or stored. The ops still run."""


def root() -> Path:
    return settings.cache_folder() / "tuning"


def _path(entry: Entry) -> Path:
    return root() / digest(entry.structure) / f"{digest(entry.key)}.json"


def read_table(path: Path) -> tuple[Entry, ...]:
    try:
        return loads(path.read_bytes())
    except OSError as error:
        raise TableError(f"{path}: {error.strerror}") from None
    except TableError as error:
        raise TableError(f"{path}: {error}") from None


def write_table(path: Path, entries: Iterable[Entry]) -> None:
    write_atomically(path, dumps(entries))


def _readable(paths: Iterable[Path]) -> list[Entry]:
    found: list[Entry] = []
    for path in sorted(paths):
        try:
            found += read_table(path)
        except TableError as error:
            if os.path.lexists(path):  # else someone has just cleared it
                _warn_once(path, f"ignoring a damaged tuning file: {error}")
    return found


def _warn_once(path: Path, message: str) -> None:
    if path not in _warned:
        _warned.add(path)
        warnings.warn(message, TuningWarning, stacklevel=1)


def tuned(structure: str) -> tuple[Entry, ...]:
    """The user's entries of one structure. It is the same tuple for as long as they do not change."""
    folder = root() / digest(structure)
    try:
        changed = folder.stat().st_mtime_ns
    except OSError:
        changed = 0
    if not changed and folder not in _unsaved:
        return ()
    known = _read.get(folder)
    if known is None or known[0] != changed:
        entries = [*_readable(folder.glob("*.json") if changed else ()), *_unsaved.get(folder, {}).values()]
        known = _read[folder] = changed, tuple({e.key: e for e in entries if e.structure == structure}.values())
    return known[1]


def shipped(structure: str) -> tuple[Entry, ...]:
    return _shipped_in(SHIPPED).get(structure, ())


@functools.cache
def _shipped_in(folder: Path) -> dict[str, tuple[Entry, ...]]:
    found: dict[str, list[Entry]] = {}
    for entry in _readable(folder.glob("*.json")):
        found.setdefault(entry.structure, []).append(entry)
    return {structure: tuple(entries) for structure, entries in found.items()}


def everything() -> list[Entry]:
    """All the user's entries on disk."""
    return sorted(_readable(root().glob("*/*.json")), key=lambda entry: (entry.gpu, entry.name, entry.key))


def require_writable(folder: Path) -> None:
    """Raises `OSError` now, not after the work whose results are to go there."""
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()


def save(entry: Entry) -> None:
    path = _path(entry)
    write_table(path, [entry])
    _read.pop(path.parent, None)


def keep(entry: Entry) -> None:
    """`save`, or where the cache cannot be written, remember the entry for the rest of this process."""
    try:
        save(entry)
    except OSError as error:
        path = _path(entry)
        _unsaved.setdefault(path.parent, {})[path] = entry
        _read.pop(path.parent, None)
        _warn_once(root(), f"tuning results will last only for this process: {error}")


def merge(entries: Iterable[Entry]) -> int:
    """Saves each entry unless the one in the store outranks it. Returns how many it saved."""
    saved = 0
    for entry in entries:
        if not any(present.outranks(entry) for present in _readable([_path(entry)])):
            save(entry)
            saved += 1
    return saved


def remove(entries: Iterable[Entry] | None = None) -> int:
    """Deletes these entries; or all, with damaged ones and killed writers' drafts. Returns how many there were."""
    paths = list(root().glob("*/*.json") if entries is None else map(_path, entries))
    for path in [*paths, *(root().glob("*/.*.tmp") if entries is None else ())]:
        path.unlink(missing_ok=True)
    _read.clear()
    return len(paths)
