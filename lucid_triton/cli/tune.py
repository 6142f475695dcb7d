"""`lucid-triton tune`"""

import math
import statistics
import time
from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from ..configs.entries import has_no_clock
from ..runner import Runner, WorkerError
from .options import (
    DeviceKind,
    DeviceOption,
    OnlyOption,
    WorkloadsOption,
    activate,
    chosen_workloads,
    fail,
    require_values,
)
from .table import entry_cells, print_columns

if TYPE_CHECKING:
    from ..configs.lookup import Target
    from ..tuning.sweep import Outcome, Sweep

BUILTIN_BUDGET = 420.0  # seconds on a GPU; start-up and the last case's overrun still leave it within eight minutes


def tune(
    device: DeviceOption = DeviceKind.auto,
    quick: Annotated[
        bool, typer.Option("--quick", help="Try only a few configs, and of the built-in workloads one for each op.")
    ] = False,
    only: OnlyOption = None,
    workloads: WorkloadsOption = None,
    budget: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="Share this much time among the cases. A rerun resumes. "
            f"On a GPU the built-in workloads get {BUILTIN_BUDGET:.0f} by default.",
        ),
    ] = None,
) -> None:
    """Find the best config for each workload and store it. Runs under torchrun too. Exits 1 if a case fails."""
    from ..configs import lookup, store
    from ..report.measure.cases import one_per_op
    from ..tuning import compilers
    from ..tuning.ranks import RankError, Ranks, TorchrunRanks, own_device, under_torchrun

    start = time.monotonic()
    if budget is not None and not budget > 0:
        fail(f"--budget must be a positive number of seconds, not {budget}")
    if device == DeviceKind.cpu:
        chosen_workloads(workloads, only)
        typer.echo("Nothing to tune: CPU tensors run torch's strided copies, which have no configs.")
        return
    require_values(device)
    active = activate(device)
    from ..tuning.sweep import Sweep  # needs Triton

    with compilers.processes():
        try:
            own = own_device(active)
            target = lookup.target_of(own.torch) or fail("Triton's interpreter cannot be tuned; unset TRITON_INTERPRET")
            ranks = TorchrunRanks(target) if under_torchrun() else Ranks(target)
            chosen = chosen_workloads(workloads, only) if ranks.leads else []
            if quick and not (only or workloads):
                chosen = one_per_op(chosen)
            sweep = Sweep(chosen, ranks, "quick" if quick else "full")
        except RankError as error:
            fail(error)
        except OSError as error:
            fail(f"results could not be stored in {store.root()} ({error.strerror}); set LUCID_TRITON_CACHE")
        budget = budget or (math.inf if workloads or has_no_clock(target.gpu) else BUILTIN_BUDGET)
        status = _run(sweep, Runner(own, start + budget))
    if ranks.leads:
        faults = sum(summarize(target, list(sweep.outcomes(target))) for target in ranks.targets)
        typer.echo(f"The entries are in {store.root()}.")
        status = status or int(faults > 0)
    raise typer.Exit(status)


def _run(sweep: "Sweep", runner: Runner) -> int:
    from rich import progress
    from rich.console import Console

    from ..base.units import printable
    from ..tuning.ranks import RankError

    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    try:
        # No thread redraws the bar, to disturb the timing.
        with progress.Progress(*columns, console=console, auto_refresh=False, disable=not sweep.pending) as bar:
            task = bar.add_task("", total=sweep.pending)
            for done, (name, outcome) in enumerate(sweep.run(runner), 1):
                bar.update(task, advance=1, refresh=True)
                console.print(printable(f"[{done}/{sweep.pending}] {name}: {outcome.status}"))
    except KeyboardInterrupt:
        console.print("Stopped.")
        return 130
    except (RankError, WorkerError) as error:
        console.print(f"error: {error}")
        return 1
    return 0


def summarize(target: "Target", outcomes: list[tuple[str, "Outcome"]]) -> int:
    """Prints default against tuned. Returns how many cases failed, or had a config that was wrong."""
    entries = [(name, outcome.entry) for name, outcome in outcomes if outcome.entry]
    estimated = has_no_clock(target.gpu)
    basis = "modelled times on an H100, over a plain copy's; nothing was timed" if estimated else "timed"
    typer.echo(f"{target.gpu}, Triton {target.triton}: {basis}")
    if entries:
        print_columns(
            [("case", "default", "tuned", "gain", "config"), *((name, *entry_cells(e)) for name, e in entries)]
        )
    skipped = [(name, f"skipped: {outcome.note}") for name, outcome in outcomes if outcome.status == "skipped"]
    faults = [(name, fault) for name, outcome in outcomes for fault in outcome.faults]
    print_columns(skipped + faults)

    counts = Counter(outcome.status for _, outcome in outcomes)
    parts = [f"{counts['tuned']} tuned", f"{counts['known']} already stored", f"{counts['skipped']} skipped"]
    summary = f"{', '.join(parts)}, {counts['failed']} failed."
    if entries:
        gain = statistics.geometric_mean(default / best for default, best in (entry.costs for _, entry in entries))
        summary += f" The {'modelled ' * estimated}gain is {gain:.2f}x in geometric mean."
    cut = sum(entry.effort == "partial" for _, entry in entries)
    unfinished = [f"{count} {what}" for what, count in (("cut short", cut), ("left", counts["waiting"])) if count]
    if unfinished:
        summary += f" {' and '.join(unfinished)}: the same command resumes."
    typer.echo(summary)
    return len(faults)
