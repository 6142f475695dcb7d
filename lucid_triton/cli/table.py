"""`lucid-triton table`: list, export, import and clear tuning entries."""

import warnings
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

import typer

from ..base import units
from ..configs import store
from ..configs.entries import Entry, TableError
from .options import fail

table = typer.Typer(help="List, export, import and clear the stored tuning results.", no_args_is_help=True)

GpuOption = Annotated[str | None, typer.Option(metavar="TEXT", help="Only entries whose GPU has this in its name.")]
NameOption = Annotated[
    str | None, typer.Option("--only", metavar="NAME", help="Only this workload or case. May have wildcards.")
]


@table.command("list")
def list_entries(
    file: Annotated[Path | None, typer.Argument(help="An exported table to list, in place of the store.")] = None,
    gpu: GpuOption = None,
    only: NameOption = None,
) -> None:
    """Print each entry, with its default against its winner."""
    entries = _matching(_read(file) if file else _stored(), gpu, only)
    header = ("name", "GPU", "Triton", "basis", "search", "default", "tuned", "gain", "config")
    rows = [(e.name, e.gpu, e.triton, e.basis, e.effort, *entry_cells(e)) for e in entries]
    print_columns([header, *rows] if rows else [])
    typer.echo(f"{_counted(entries)} in {file or store.root()}")


@table.command("export")
def export_entries(
    file: Annotated[Path, typer.Argument(help="The JSON file to write.")],
    gpu: GpuOption = None,
    only: NameOption = None,
) -> None:
    """Write the store's entries to one file."""
    entries = _matching(_stored(), gpu, only)
    if not entries:
        fail(f"{store.root()} has no entries{' that match' if gpu or only else ''}, so nothing was written")
    if file.is_dir():
        fail(f"{file} is a folder; give the name of a file")
    try:
        store.write_table(file, entries)
    except OSError as error:
        fail(f"{file} cannot be written: {error.strerror}")
    typer.echo(f"Wrote {_counted(entries)} to {file}")


@table.command("import")
def import_entries(files: Annotated[list[Path], typer.Argument(help="Tables from `table export`.")]) -> None:
    """Check tables in full, then add their entries to the store. The more thorough of two stays, or the later."""
    entries = [entry for file in files for entry in _read(file)]
    try:
        outranked = len(entries) - store.merge(entries)
    except OSError as error:
        fail(f"entries cannot be stored in {store.root()} ({error.strerror}); set LUCID_TRITON_CACHE")
    note = f"; for {outranked} the store had a more thorough or later one, which stays" if outranked else ""
    typer.echo(f"Imported {_counted(entries)}{note}")


@table.command("clear")
def clear_entries(gpu: GpuOption = None, only: NameOption = None) -> None:
    """Delete the store's entries. Tables shipped in the package stay."""
    try:
        count = store.remove(None if gpu is None and only is None else _matching(_stored(), gpu, only))
    except OSError as error:
        fail(f"{error.filename} cannot be deleted: {error.strerror}")
    typer.echo(f"Deleted {count} from {store.root()}")


def _read(file: Path) -> Sequence[Entry]:
    try:
        return store.read_table(file)
    except TableError as error:
        fail(error)


def _stored() -> list[Entry]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        entries = store.everything()
    for warning in caught:
        typer.echo(f"warning: {warning.message}", err=True)
    return entries


def _matching(entries: Sequence[Entry], gpu: str | None, only: str | None) -> list[Entry]:
    """A case's name is its workload's, then its direction."""
    patterns = ["*"] if only is None else [only, f"{only} *"]
    on_gpu = (entry for entry in entries if (gpu or "").lower() in entry.gpu.lower())
    return [entry for entry in on_gpu if entry.name == only or any(fnmatchcase(entry.name, p) for p in patterns)]


def _counted(entries: Sequence[Entry]) -> str:
    estimated = sum(entry.estimated for entry in entries)
    note = f" ({estimated} estimated, which no real GPU uses)" if estimated else ""
    return f"{len(entries)} {'entry' if len(entries) == 1 else 'entries'}{note}"


def entry_cells(entry: Entry) -> tuple[str, ...]:
    """The default's cost, the winner's, the gain, and the winner."""
    default, best = entry.costs
    costs = (f"est. {cost:.2f}" if entry.estimated else units.seconds(cost) for cost in entry.costs)
    kept = ", the default" if entry.best.config == entry.default else ""
    return *costs, f"{default / best:.2f}x", f"{entry.best.config}{kept}"


def print_columns(rows: Sequence[Sequence[str]]) -> None:
    rows = [[units.printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        typer.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
