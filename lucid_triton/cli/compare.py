"""`lucid-triton compare`"""

from pathlib import Path
from typing import Annotated

import typer

from .options import fail


def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD.json", help="The results.json to compare against.")],
    new: Annotated[Path, typer.Argument(metavar="NEW.json")],
    tolerance: Annotated[
        float, typer.Option(metavar="PERCENT", help="A change this small is noise, however steady the samples.")
    ] = 5.0,
) -> None:
    """Say what got faster or slower, beyond noise. Exits 1 on a regression, and 2 if the files cannot be compared."""
    from ..base.units import printable
    from ..report import compare as comparing
    from ..report import storage

    if not 0 <= tolerance < float("inf"):
        fail(f"--tolerance must be a percentage of 0 or more, not {tolerance}")
    try:
        before, after = storage.load(old), storage.load(new)
        result = comparing.compare(before, after, tolerance / 100)
    except storage.ReportError as error:
        fail(error)
    for warning in result.warnings:
        typer.echo(printable(f"warning: {warning}"), err=True)
    if after.timed:
        words = {"worse": "slower or broken", "better": "faster or mended", "same": "within noise"}
    else:
        words = {"worse": "worse or broken", "better": "better or mended", "same": "within tolerance"}
    groups = {word: [(c.case, c.detail) for c in result.changes if c.verdict == key] for key, word in words.items()}
    groups["added"] = [(case, case.input) for case in result.added]
    groups["missing"] = [(case, case.input) for case in result.missing]
    typer.echo(f"Comparing {comparing.MEASURES[after.basis]}.")
    for heading, entries in groups.items():
        if entries:
            typer.echo(f"\n{heading.capitalize()} ({len(entries)})")
        for case, detail in entries:
            typer.echo(printable(f"  {f'{case.workload} {case.direction}':32} {detail}".rstrip()))
    typer.echo("\n" + ", ".join(f"{len(entries)} {heading}" for heading, entries in groups.items()))
    raise typer.Exit(bool(groups[words["worse"]]))
