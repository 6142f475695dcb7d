"""Charts as SVG. Each is narrow enough for a phone; a wide page sets them side by side."""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullLocator, PercentFormatter

from ...base import units
from ..records import COMPILE, COPY, EAGER, OURS, OURS_DEFAULT, OURS_TUNED, CaseRecord, Report

# The HTML page swaps each of these colours for its dark twin.
PALETTE = {
    "paper": ("#ffffff", "#14171c"),
    "ink": ("#1c2128", "#e3e7ec"),
    "faint": ("#5c6672", "#9aa4b1"),
    "rule": ("#dde1e6", "#30363f"),
    "blue": ("#2f6fd0", "#5b9bf5"),
    "bar": ("#a9c7f2", "#33588f"),
    "orange": ("#d9730d", "#f5a04a"),
    "green": ("#15855f", "#45c79a"),
    "pink": ("#b8408f", "#e685c3"),
}
_LIGHT = {name: light for name, (light, _) in PALETTE.items()}
_MARKS = {OURS: ("blue", "o"), OURS_DEFAULT: ("ink", "|"), COPY: ("faint", ""), EAGER: ("orange", "D")}
_MARKS |= {OURS_TUNED: ("blue", "o")}
_MARKS |= {COMPILE: ("green", "^"), "FlagGems": ("ink", "x"), "pad_sequence": ("faint", "v")}
_WIDTH = 5.2  # inches
_LEGEND: dict[str, Any] = {"ncols": 3, "frameon": False, "alignment": "left", "handletextpad": 0.4, "columnspacing": 1}
_LEGEND["title_fontproperties"] = {"weight": "bold", "size": 10.5}
_LONGEST_NAME = 24
_EMULATED = {
    "share": ("Share of a copy's bandwidth", "modelled", "not timed; higher is better"),
    "instructions": ("Instructions per 16 bytes", "counted on the emulator", "not timed; lower is better"),
}


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    svg: str


def draw(report: Report) -> dict[str, list[Chart]]:
    """The charts of a report, by heading."""
    if report.basis == "card":
        return {}
    if report.basis == "emulated":
        return {
            f"{title}, {basis}": _by_direction(key, report.cases, partial(_figures, key, f"{basis}; {hint}"), title)
            for key, (title, basis, hint) in _EMULATED.items()
            if any(case.ours.figure(key) for case in report.cases)
        }
    where = "timed on the GPU" if report.device == "cuda" else "timed on the CPU"
    rivals = [name for name in report.contenders if name not in (OURS, COPY)]
    workloads = [case for case in report.cases if not case.series]
    sweeps = []
    for index, series in enumerate(dict.fromkeys(case.series for case in report.cases if case.series), 1):
        points = [case for case in report.cases if case.series == series]
        sweeps += _by_direction(f"sweep-{index}", points, partial(_sweep, where), series)
    shares = _by_direction("share", workloads, partial(_shares, rivals, where), "Share of a copy's bandwidth")
    found = {"Share of a plain copy's bandwidth": shares, "Bandwidth against size": sweeps}
    return {heading: charts for heading, charts in found.items() if charts}


def _by_direction(
    name: str, cases: list[CaseRecord], plot: Callable[[Axes, list[CaseRecord]], None], of: str
) -> list[Chart]:
    charts = []
    for direction in ("forward", "backward"):
        if chosen := [case for case in cases if case.direction == direction]:
            title = units.printable(f"{of}, {direction}")
            charts.append(_render(f"{name}-{direction}", title, plot, chosen))
    return charts


def _render(name: str, title: str, plot: Callable[[Axes, list[CaseRecord]], None], cases: list[CaseRecord]) -> Chart:
    style = {
        "svg.fonttype": "none",
        "svg.hashsalt": name,  # the same records give the same file
        "text.parse_math": False,
        "font.size": 9.5,
        "font.sans-serif": ["DejaVu Sans", "Verdana"],
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        **dict.fromkeys(("text.color", "ytick.color"), _LIGHT["ink"]),
        **dict.fromkeys(("axes.labelcolor", "xtick.color"), _LIGHT["faint"]),
        **dict.fromkeys(("axes.edgecolor", "grid.color"), _LIGHT["rule"]),
    }
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the viewer's fonts draw the text
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(style)  # type: ignore[arg-type]
        figure = Figure(figsize=(_WIDTH, 3.4), layout="constrained")
        axes = figure.add_subplot()
        plot(axes, cases)
        marks, labels = axes.get_legend_handles_labels()
        legend = dict(sorted(zip(labels, marks, strict=True), key=lambda entry: entry[0] != OURS))
        figure.legend(legend.values(), legend, loc="outside upper left", title=title, **_LEGEND)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None, "Format": None, "Type": None})
    svg = text.getvalue()
    return Chart(name, title, svg[svg.index("<svg") :])


def _mark(name: str) -> dict:
    colour, marker = _MARKS.get(name, ("pink", "s"))
    return {"color": _LIGHT[colour], "marker": marker, "markersize": 9 if marker == "|" else 4.5}


def _bars(
    axes: Axes, cases: list[CaseRecord], value: Callable[[CaseRecord, str], float | None], rivals: dict[str, str]
) -> None:
    """One row a case: our figure as a bar, and each rival's as a mark under its label."""
    axes.figure.set_figheight(1.45 + 0.2 * len(cases))  # type: ignore[union-attr]
    rows = range(len(cases))
    axes.barh(rows, [value(case, OURS) or 0 for case in cases], 0.55, color=_LIGHT["bar"], label=OURS)
    for name, label in rivals.items():
        if points := [(x, row) for row, case in enumerate(cases) if (x := value(case, name))]:
            axes.plot(*zip(*points, strict=True), linestyle="", label=label, clip_on=False, **_mark(name))
    for row, case in enumerate(cases):
        if case.ours.status != "ok":
            axes.text(0, row, f" {case.ours.status}", va="center", color=_LIGHT["faint"])
    names = [units.printable(case.workload) for case in cases]
    axes.set_yticks(rows, [name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…" for name in names])
    axes.set_ylim(len(cases) - 0.4, -0.6)
    axes.tick_params(length=0, labeltop=len(cases) > 15)
    axes.grid(axis="x")


def _shares(rivals: list[str], where: str, axes: Axes, cases: list[CaseRecord]) -> None:
    _bars(axes, cases, CaseRecord.share, {name: name for name in rivals})
    axes.axvline(1, color=_LIGHT["faint"], linestyle="--", linewidth=1, label="plain copy")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.locator_params(axis="x", nbins=6)
    axes.set_xlabel(f"{where}; higher is better")


def _figures(key: str, label: str, axes: Axes, cases: list[CaseRecord]) -> None:
    def value(case: CaseRecord, name: str) -> float | None:
        return case.runs[name].figure(key) if name in case.runs else None

    _bars(axes, cases, value, {OURS_TUNED: OURS_TUNED, EAGER: EAGER, COMPILE: f"{COMPILE} (reference)"})
    if limits := [(case.budget[key], row) for row, case in enumerate(cases) if key in case.budget]:
        axes.plot(*zip(*limits, strict=True), "|", color=_LIGHT["ink"], markersize=11, label="budget")
    if key == "share":
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_xlabel(label)


def _sweep(where: str, axes: Axes, cases: list[CaseRecord]) -> None:
    for name in dict.fromkeys(name for case in cases for name in case.runs):
        points = sorted((case.floor_bytes, rate / 1e9) for case in cases if (rate := case.bandwidth(name)))
        if points and name != OURS_DEFAULT:
            line: dict = {"linewidth": 2.2, "zorder": 3} if name == OURS else {"linewidth": 1.1}
            axes.plot(*zip(*points, strict=True), "--" if name == COPY else "-", label=name, **_mark(name), **line)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(EngFormatter("B"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_ylim(bottom=0)
    axes.set_xlabel(f"fewest bytes moved; {where}")
    axes.set_ylabel("GB/s")
    axes.tick_params(length=0)
    axes.grid()
