"""Turns an archive from a GPU into a shipped tuning table and a published report."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..base.files import write_atomically
from ..configs import store
from ..configs.entries import Entry, TableError
from ..report import render
from . import archive, summary
from .journal import QualifyError
from .stages import report, sweep


def adopt(path: Path, tables: Path, reports: Path) -> Iterator[str]:
    """Yields a line for each thing written, and for each failure in the archive."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        journal = archive.unpack(path, folder)
        if journal.basis != "cuda" or journal.quick:
            made = {"cuda": "with --quick", "card": "on the emulated card"}.get(
                journal.basis, f"with --device {journal.device}"
            )
            raise QualifyError(f"{path} was made {made}; only a full run on a GPU can be adopted")
        table = tables / f"{re.sub('[^a-z0-9]+', '-', journal.hardware.lower()).strip('-')}.json"
        try:
            entries = [_abridged(entry) for entry in sweep.entries(folder) if not entry.estimated]
            merged = _merged([*(store.read_table(table) if table.exists() else ()), *entries])
        except TableError as error:
            raise QualifyError(str(error)) from None
        found = {name: report.results(folder, name) for name in ("report", "untuned", "report-models")}
        measured = {name: results for name, results in found.items() if results and results.cases}
        if not entries and not measured:
            raise QualifyError(f"{path} has neither tuning entries nor timings yet; resume it first")
        if entries:
            store.write_table(table, merged)
            yield f"Wrote {len(entries)} entries to {table}"
        main = "report" if "report" in measured else "untuned"
        for name, results in measured.items():
            render.write(results, out := reports if name == main else reports / name.removeprefix("report-"))
            yield f"Wrote {len(results.cases)} cases to {out}" + " (unfinished)" * (not results.complete)
        write_atomically(reports / summary.NAME, summary.render(journal, folder, Path("build/qualify")))
        if journal.failed:
            yield f"Failed in this archive: {', '.join(journal.failed)}; see {reports / summary.NAME}"


def _abridged(entry: Entry) -> Entry:
    """Every process on a GPU reads the shipped table, so it has only the medians of the default and the winners."""
    trials = map(entry.trial, dict.fromkeys([entry.default, entry.best.config, entry.general.config]))
    medians = (replace(each, samples=(), finals=(each.seconds,)) for each in trials if each and each.seconds)
    return replace(entry, trials=tuple(medians))


def _merged(entries: list[Entry]) -> list[Entry]:
    """A sweep leaves out what the shipped table has already, so that has to stay."""
    kept: dict[object, Entry] = {}
    for entry in entries:
        if entry.key not in kept or not kept[entry.key].outranks(entry):
            kept[entry.key] = entry
    return sorted(kept.values(), key=lambda entry: (entry.name, entry.key))
