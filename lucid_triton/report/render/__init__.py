"""Draws the records as CSV, Markdown and HTML. Nothing here measures."""

from pathlib import Path

from .. import storage
from ..records import Report
from . import charts, markdown, page, spreadsheet

_CHART_NAMES = ("share-*ward.svg", "sweep-*ward.svg", "instructions-*ward.svg", "requests-*ward.svg")


def write(report: Report, folder: Path) -> None:
    """Write results.json, results.csv, report.md with its charts, and report.html."""
    pictures = folder / markdown.CHARTS
    pictures.mkdir(parents=True, exist_ok=True)
    storage.save(report, folder / "results.json")
    drawn = charts.draw(report)
    files = {pictures / f"{chart.name}.svg": chart.svg for group in drawn.values() for chart in group}
    files[folder / "results.csv"] = spreadsheet.render(report)
    files[folder / "report.md"] = markdown.render(report, drawn)
    files[folder / "report.html"] = page.render(report, drawn)
    for stale in {path for pattern in _CHART_NAMES for path in pictures.glob(pattern)} - files.keys():
        stale.unlink()
    for path, text in files.items():
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
