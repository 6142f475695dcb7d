"""Where entries are kept: the user's cache folder, and the tables shipped in the package.

The cache has a folder for each structure and a file for each entry, written by rename. So writers need no lock, a kill
damages nothing, and a call reads only the entries that could serve it. A process lists the store once; after
that it sees its own changes at once, and another process's on `refresh`.
"""

import contextlib
import functools
import os
import tempfile
import warnings
from collections.abc import Collection, Hashable, Iterable
from pathlib import Path

from ..base import settings
from ..base.files import write_atomically
from .entries import Entry, TableError, dumps, loads
from .keys import digest

SHIPPED = Path(__file__).with_name("tables")

version = 0  # rises when this process learns of a change, so that plans made before are not used
_listings: dict[Hashable, "_Listing"] = {}  # by the settings that they were made under
_parsed: dict[Path, tuple[Hashable, list[Entry]]] = {}  # by file: which version of it was read, and what that held
_unsaved: dict[Path, Entry] = {}  # by file: what a read-only cache could not take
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


def _entries_in(path: Path) -> list[Entry]:
    """Parses a file again only if it has changed, since a refresh mostly finds the same ones."""
    try:
        status = path.stat()
    except OSError:
        return _readable([path])
    version, known = (status.st_ino, status.st_mtime_ns, status.st_size), _parsed.get(path)
    if known is None or known[0] != version:
        known = _parsed[path] = version, _readable([path])
    return known[1]


class _Listing:
    """The files that the store had at one moment. The user's are read when their structure is first asked for."""

    def __init__(self) -> None:
        folder = root()
        self.stamp = _stamp(folder)
        unsaved = [path for path in list(_unsaved) if path.parent.parent == folder]
        self.files: dict[str, list[Path]] = {}
        for path in sorted({*_stored_files(folder), *unsaved}):
            self.files.setdefault(path.parent.name, []).append(path)
        self.tuned: dict[str, tuple[Entry, ...]] = {}
        self.shipped = _shipped_in(SHIPPED)

    def read(self, structure: str) -> tuple[Entry, ...]:
        paths = self.files.get(digest(structure), ())
        found = (entry for path in paths for entry in ([_unsaved[path]] if path in _unsaved else _entries_in(path)))
        return self.tuned.setdefault(structure, tuple({e.key: e for e in found if e.structure == structure}.values()))


def _stored_files(folder: Path) -> list[Path]:
    try:
        return list(folder.glob("*/*.json"))
    except OSError:  # a cache that cannot be listed holds nothing
        return []


def _listing() -> _Listing:
    listings, key = _listings, (settings.snapshot(), SHIPPED)  # a listing that a refresh overtakes is not kept
    return listings.get(key) or listings.setdefault(key, _Listing())


def refresh() -> None:
    """Makes later lookups see what other processes have stored or deleted."""
    listing = _listings.get((settings.snapshot(), SHIPPED))
    if listing is None or listing.stamp != _stamp(root()):
        _changed()


def _changed() -> None:
    global _listings, version
    _listings, version = {}, version + 1


def _stamp(folder: Path) -> Hashable:
    """Changes when a file does. Each write makes a new file, so its number changes even within a tick of the clock."""
    stamps = set()
    for path in _stored_files(folder):
        with contextlib.suppress(OSError):
            status = path.stat()
            stamps.add((path, status.st_ino, status.st_mtime_ns, status.st_size))
    return frozenset(stamps)


def has_entries(structure: str | None = None) -> bool:
    """Whether the user's store or a shipped table has anything, or anything of this structure. It touches no file
    after the first time."""
    listing = _listing()
    anything = bool(listing.files or listing.shipped)
    if structure is None or not anything:
        return anything
    return structure in listing.shipped or bool(tuned(structure))


def tuned(structure: str) -> tuple[Entry, ...]:
    """The user's entries of one structure. It is the same tuple until the store changes or is refreshed."""
    listing = _listing()
    entries = listing.tuned.get(structure)
    return listing.read(structure) if entries is None else entries


def shipped(structure: str) -> tuple[Entry, ...]:
    return _listing().shipped.get(structure, ())


@functools.cache
def _shipped_in(folder: Path) -> dict[str, tuple[Entry, ...]]:
    found: dict[str, list[Entry]] = {}
    for entry in _readable(folder.glob("*.json")):
        found.setdefault(entry.structure, []).append(entry)
    return {structure: tuple(entries) for structure, entries in found.items()}


def everything_shipped() -> list[Entry]:
    return [entry for entries in _listing().shipped.values() for entry in entries]


def everything() -> list[Entry]:
    """All the user's entries on disk."""
    return sorted(_readable(_stored_files(root())), key=lambda entry: (entry.gpu, entry.name, entry.key))


def require_writable(folder: Path) -> None:
    """Raises `OSError` now, not after the work whose results are to go there."""
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()


def save(entry: Entry) -> None:
    path = _path(entry)
    write_table(path, [entry])
    _unsaved.pop(path, None)
    _parsed.pop(path, None)
    _changed()


def keep(entry: Entry, superseded: Collection[Entry] = ()) -> None:
    """`merge`, or where the cache cannot be written, remember the entry for the rest of this process."""
    try:
        if not merge([entry], superseded):
            _changed()  # so that calls get the better one
    except OSError as error:
        _unsaved[_path(entry)] = entry
        _changed()
        _warn_once(root(), f"tuning results will last only for this process: {error}")


def merge(entries: Iterable[Entry], superseded: Collection[Entry] = ()) -> int:
    """Saves each entry unless the one in the store outranks it, and is not `superseded`. Returns how many it saved."""
    saved = 0
    for entry in entries:
        if not any(present.outranks(entry) and present not in superseded for present in _readable([_path(entry)])):
            save(entry)
            saved += 1
    return saved


def remove(entries: Iterable[Entry] | None = None) -> int:
    """Deletes these entries; or all, with damaged ones and killed writers' drafts. Returns how many there were."""
    paths = _stored_files(root()) if entries is None else list(map(_path, entries))
    for path in [*paths, *(root().glob("*/.*.tmp") if entries is None else ())]:
        path.unlink(missing_ok=True)
    _parsed.clear()
    _changed()
    return len(paths)
