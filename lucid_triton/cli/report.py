"""`lucid-triton report`"""

import math
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .. import workloads as catalogue
from ..base.gpus import GPUS, H100
from ..runner import Device, Runner
from .options import (
    DeviceKind,
    DeviceOption,
    OnlyOption,
    QuickOption,
    WorkloadsOption,
    activate,
    chosen_workloads,
    fail,
    require_values,
)

if TYPE_CHECKING:
    from ..report.measure.session import Session
    from ..report.records import Report

_CUDA_BUDGET, _QUICK_BUDGET = 440.0, 100.0  # with start-up, the last workload and drawing: eight minutes, and two


def report(
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The default is reports/DEVICE, or reports/DEVICE-partial for a selection."),
    ] = None,
    device: DeviceOption = DeviceKind.auto,
    gpu: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"The GPU that the emulator models: {', '.join(GPUS)}. The default is H100."),
    ] = None,
    quick: QuickOption = False,
    only: OnlyOption = None,
    workloads: WorkloadsOption = None,
    budget: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help=f"Stop after this long; {_CUDA_BUDGET:.0f} on CUDA. A rerun resumes."),
    ] = None,
    eager_only: Annotated[
        bool, typer.Option("--eager-only", help="Time only a copy and torch eager beside ours, which is much sooner.")
    ] = False,
    source: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="Draw this results.json again, without measuring.")
    ] = None,
) -> None:
    """Check, measure, and write results.json, results.csv, report.md and report.html. Exits 1 on a wrong result."""
    from ..report import render, storage

    if budget is not None and not budget > 0:
        fail(f"--budget must be a positive number of seconds, not {budget}")
    if gpu is not None and gpu.upper() not in GPUS:
        fail(f"--gpu must be one of {', '.join(GPUS)}, not {gpu!r}")
    if source:
        if quick or only or workloads or budget or eager_only or gpu or device != DeviceKind.auto:
            fail("--from measures nothing, so it takes no option but --out")
        try:
            results, out = storage.load(source), out or source.parent
        except storage.ReportError as error:
            fail(error)
        render.write(results, out)
    else:
        from ..report.measure.session import Session

        require_values(device)
        active = activate(device)
        if gpu and active.kind != "emulated":
            fail("--gpu names the GPU to model, so it needs --device emulated")
        modelled = GPUS[gpu.upper()] if gpu else H100
        name: str = "emulated-card" if active.is_emulated_card else active.kind
        name += "" if modelled == H100 else f"-{modelled.name.lower()}"
        out = out or Path("reports", f"{name}-partial" if quick or only or workloads else name)
        budget = budget or (math.inf if name != "cuda" else _QUICK_BUDGET if quick else _CUDA_BUDGET)
        chosen = _workloads(workloads, only, quick, active)
        session = Session(Runner(active, time.monotonic() + budget), chosen, out, quick, eager_only, gpu=modelled)
        results = _measure(session)
        render.write(results, out)
        if results.complete:
            session.path.unlink()
    _summarize(results, out)
    raise typer.Exit(any(case.broken for case in results.cases))


def _workloads(file: Path | None, only: list[str] | None, quick: bool, device: Device) -> list[catalogue.Workload]:
    from ..report.measure import cases

    chosen = chosen_workloads(file, None)
    if not file and device.emulates_kernels and "sweep" in (only or ()):
        fail("the size sweeps are for timed runs only; use a GPU or --device cpu")
    if not file:
        chosen = cases.one_per_op(chosen) if quick and not only else chosen
        chosen += cases.sweeps_for(device, quick and not only)
    try:
        chosen = catalogue.select(chosen, only or ())
    except catalogue.WorkloadError as error:
        fail(error)
    return cases.as_measured(chosen, device, quick)


def _measure(session: "Session") -> "Report":
    from rich import progress
    from rich.console import Console

    from ..base.units import printable

    def upcoming() -> str:
        return printable(session.pending[0].name) if session.pending else ""

    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if session.report.cases:
        console.print(f"Resuming from {session.path}: {len(session.pending)} workloads are left.")
    total = len(session.pending)
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    current = progress.TextColumn("{task.description}", markup=False)
    try:
        with progress.Progress(
            *columns, current, console=console, auto_refresh=False
        ) as bar:  # a thread would be noise
            task = bar.add_task(upcoming(), total=total)
            for done, found in enumerate(session.run(), 1):
                notes = [f"{case.direction} {case.ours.status}: {case.ours.note}" for case in found if case.ours.note]
                console.print(printable(f"[{done}/{total}] {found[0].workload}: {'; '.join(notes) or 'ok'}"))
                bar.update(task, advance=1, description=upcoming(), refresh=True)
    except KeyboardInterrupt:
        console.print(f"Stopped. The same command resumes from {session.path}.")
        raise typer.Exit(130) from None
    return session.report


def _summarize(results: "Report", folder: Path) -> None:
    from ..report.render import sections

    view = sections.view(results)
    lines = [view.basis, *(f"  {line.value} {line.label} ({line.detail})" for line in view.headlines)]
    lines += [*sections.caveats(results), f"Wrote report.html, report.md, results.csv and results.json in {folder}"]
    typer.echo("\n".join(lines))
