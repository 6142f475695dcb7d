"""`lucid-triton qualify`, and `adopt` for what it leaves."""

import contextlib
import enum
import math
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..configs import store
from ..runner import Device
from .options import (
    DeviceKind,
    DeviceOption,
    OnlyOption,
    QuickOption,
    activate,
    chosen_workloads,
    fail,
    require_values,
    resolve,
)

if TYPE_CHECKING:
    from ..qualify.journal import Journal


class StageChoice(enum.StrEnum):
    check = "check"
    untuned = "untuned"
    tests = "tests"
    models = "models"
    sweep = "sweep"
    report = "report"


def qualify(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets summary.md and qualify.tar.gz.")] = Path(
        "build/qualify"
    ),
    budget: Annotated[float, typer.Option(metavar="SECONDS", help="The command ends within this time.")] = 540.0,
    resume: Annotated[
        Path | None,
        typer.Option(metavar="ARCHIVE", help="Carry on from this. The default is the one in --out, if there is one."),
    ] = None,
    device: DeviceOption = DeviceKind.auto,
    quick: QuickOption = False,
    only: OnlyOption = None,
    stage: Annotated[
        list[StageChoice] | None, typer.Option(case_sensitive=False, help="Only this stage, for now. May repeat.")
    ] = None,
) -> None:
    """Test, time and tune on this card, the most valuable part first. Exits 1 if anything failed."""
    start = time.monotonic() - _start_up_seconds()
    from ..qualify import archive, summary
    from ..qualify.budgeting import BudgetedRun
    from ..qualify.journal import StepRecord
    from ..qualify.stages import Setting, plan
    from ..report.measure import environment

    if not 0 < budget < math.inf:
        fail(f"--budget must be a positive number of seconds, not {budget}")
    if os.name != "posix":
        fail("qualify needs process groups, which this system lacks; run check, tune and report in turn")
    with tempfile.TemporaryDirectory(prefix="lucid-qualify-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        earlier = resume or (out / archive.NAME if (out / archive.NAME).exists() else None)
        journal = _resumed(earlier, folder, device, quick, only) if earlier else _begun(device, quick, only)
        chosen_workloads(None, journal.only)
        store.require_writable(out)
        setting = Setting(Device(journal.device), journal.quick, folder)
        steps = plan(setting, journal.only)
        journal.steps = {step.name: journal.steps.get(step.name, StepRecord()) for step in steps}
        facts = environment.environment(journal.device)
        run = BudgetedRun(setting, journal, out, budget, start, facts, lambda line: typer.echo(line, err=True))
        status = 0
        try:
            with _stopped_like_ctrl_c():
                run.work([step for step in steps if not stage or step.stage in stage])
        except KeyboardInterrupt:
            status = 130
        typer.echo((out / summary.NAME).read_text(encoding="utf-8").partition(summary.FIGURES)[0])
        typer.echo(f"Wrote {summary.NAME} and {archive.NAME} in {out}")
        _keep_entries(folder)
    raise typer.Exit(status or bool(journal.failed))


def _begun(device: str, quick: bool, only: list[str] | None) -> "Journal":
    from ..qualify.journal import Journal
    from ..report.measure import environment

    require_values(device)
    kind = resolve(device)
    return Journal(kind, environment.hardware(kind), quick, only or [])


def _resumed(path: Path, folder: Path, device: str, quick: bool, only: list[str] | None) -> "Journal":
    from ..qualify import archive
    from ..qualify.journal import QualifyError

    try:
        journal = archive.unpack(path, folder)
    except QualifyError as error:
        fail(error)
    made = " ".join(
        [f"--device {journal.device}", *["--quick"] * journal.quick, *(f"--only {n}" for n in journal.only)]
    )
    anew = "to start anew, give an empty --out and no --resume"
    if device not in ("auto", journal.device) or quick > journal.quick or (only and only != journal.only):
        fail(f"{path} was made with {made}; {anew}")
    here = _begun(journal.device, quick, only).hardware
    if journal.device == "cuda" and here != journal.hardware:
        fail(f"{path} is from {journal.hardware}, and this is {here}; {anew}")
    typer.echo(f"Resuming from {path}, made with {made}.", err=True)
    return journal


def _keep_entries(folder: Path) -> None:
    """So that calls on this machine are tuned from now on."""
    from ..configs.entries import TableError
    from ..qualify.stages import sweep

    try:
        if entries := sweep.entries(folder):
            store.merge(entries)
            typer.echo(f"The {len(entries)} tuning entries are also in {store.root()}")
    except (OSError, TableError) as error:
        typer.echo(f"warning: the tuning entries are only in the archive: {error}", err=True)


def _start_up_seconds() -> float:
    """How long ago this process began, if it is the command. On a cold machine, importing torch is slow."""
    with contextlib.suppress(OSError, AttributeError):
        if sys.argv[1:2] == ["qualify"]:
            ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
            age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
            if ticks and 0 < age < 120:  # some sandboxes give no start time, or one by another clock
                return age
            return time.process_time()
    return 0.0


@contextlib.contextmanager
def _stopped_like_ctrl_c() -> Iterator[None]:
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def adopt(
    archive: Annotated[Path, typer.Argument(help="A qualify.tar.gz from a GPU.")],
    tables: Annotated[
        Path, typer.Option(metavar="DIR", show_default=False, help="The default is the package's own.")
    ] = store.SHIPPED,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets the reports.")] = Path("reports/cuda"),
) -> None:
    """Turn an archive of `qualify` into a shipped tuning table and a report."""
    from ..qualify import adoption
    from ..qualify.journal import QualifyError

    try:
        for line in adoption.adopt(archive, tables, out):
            typer.echo(line)
    except QualifyError as error:
        fail(error)


def training_step(
    model: Annotated[str, typer.Argument(help="A model that qualify runs, such as swin or encodec.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets the result, and the largest calls as a sweep file.")],
    device: DeviceOption = DeviceKind.auto,
    quick: QuickOption = False,
) -> None:
    """Run one model of `qualify`'s model stage, with and without accelerate(). Exits 1 if the results differ."""
    from ..qualify.architectures import MODELS
    from ..qualify.training import TrainingJob

    if model not in MODELS:
        fail(f"the model must be one of {', '.join(MODELS)}, not {model!r}")
    require_values(device)
    result = TrainingJob(model, quick, out).run(activate(device))
    typer.echo(result.failure or result.skipped or f"{result.moves} moves taken, and the results agree with torch's")
    raise typer.Exit(bool(result.failure))
