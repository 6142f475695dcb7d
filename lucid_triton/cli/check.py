"""`lucid-triton check`"""

import time
from collections.abc import Sequence
from typing import Annotated

import typer

from ..workloads import Workload
from .options import (
    Device,
    DeviceKind,
    DeviceOption,
    OnlyOption,
    QuickOption,
    WorkloadsOption,
    activate,
    chosen_workloads,
    fail,
)

_MOST_FAILURES = 10
_PROGRESS_SECONDS = 30


def check(
    device: DeviceOption = DeviceKind.auto,
    quick: QuickOption = False,
    only: OnlyOption = None,
    workloads: WorkloadsOption = None,
    fuzz: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Check random calls for this long; --only then names ops."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the data, or of the first random call.")] = 0,
) -> None:
    """Hold the kernels against the NumPy oracle, values and gradients. Exits 1 on a mismatch."""
    if fuzz is None:
        cases = chosen_workloads(workloads, only)
        wrong = _check_workloads(cases, activate(device), quick, seed)
    elif workloads:
        fail("--fuzz makes up its own calls, so it does not take --workloads")
    elif not fuzz >= 0:
        fail(f"--fuzz takes a number of seconds, not {fuzz:g}")
    else:
        wrong = _check_random_calls(fuzz, only or [], activate(device), quick, seed)
    raise typer.Exit(1 if wrong else 0)


def _check_workloads(cases: Sequence[Workload], device: Device, quick: bool, seed: int) -> int:
    from ..checking import Reference, caught, fits

    wrong = skipped = 0
    width = max(len(case.name) for case in cases)
    for case in cases:
        case = case.reduced() if quick or device.kind == "emulated" else case
        if not fits(case, device.torch):
            skipped, verdict = skipped + 1, typer.style("skipped: too large for this machine's memory", fg="yellow")
        elif mismatch := caught(Reference(case, device.torch, seed).check):
            wrong, verdict = wrong + 1, typer.style(f"WRONG: {mismatch}", fg="red")
        else:
            verdict = "values and gradients match" if case.differentiable else "values match"
        typer.echo(f"{case.name:{width}}  {'x'.join(map(str, case.shape)):18} {case.dtype:9} {verdict}")
    typer.echo(f"{device.kind}: {len(cases) - wrong - skipped} right, {wrong} wrong, {skipped} skipped")
    return wrong


def _check_random_calls(seconds: float, only: Sequence[str], device: Device, quick: bool, seed: int) -> int:
    from ..checking.case import IMPORTS
    from ..checking.fuzz import fuzz
    from ..checking.generate import OPS

    for op in set(only) - set(OPS):
        fail(f"with --fuzz, --only takes an op, not {op!r}: {', '.join(sorted(set(OPS)))}")
    replay = " ".join([f"--device {device.kind}", *(f"--only {op}" for op in only), *["--quick"] * quick])
    count = wrong = 0
    spoke = time.monotonic()
    for count, failure in enumerate(fuzz(seconds, device.torch, seed, only or OPS, False if quick else None), 1):
        if failure:
            wrong += 1
            typer.secho(f"WRONG: {failure.mismatch}", fg="red")
            typer.echo(f"  call:  {failure.case.line(device.torch)}")
            typer.echo(f"  again: lucid-triton check --fuzz 0 --seed {failure.seed} {replay}")
        if wrong == _MOST_FAILURES:
            break
        if time.monotonic() - spoke > _PROGRESS_SECONDS:
            spoke = time.monotonic()
            typer.echo(f"{count:,} calls so far, {wrong} wrong", err=True)
    if wrong:
        emulator = "; from lucid_triton.cli.options import activate; activate('emulated')" * (device.kind == "emulated")
        typer.echo(f"To paste a call, first run: {IMPORTS}{emulator}")
    typer.echo(
        f"{device.kind}: {count - wrong:,} random calls right, {wrong} wrong (seeds {seed} to {seed + count - 1})"
    )
    return wrong
