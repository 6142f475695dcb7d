"""`lucid-triton check`"""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated

import typer

from ..base.units import printable
from ..codegen import Config
from ..runtime.faults import is_lost
from ..workloads import Workload
from .options import (
    ChosenDevice,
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
    strategies: Annotated[
        bool, typer.Option("--strategies", help="Check one small call with each strategy, as for compute-sanitizer.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the data, or of the first random call.")] = 0,
    sass: Annotated[
        bool, typer.Option("--sass", help="On the emulator, also run the assembled code, which must store the same.")
    ] = False,
) -> None:
    """Hold the kernels against the NumPy oracle, values and gradients. Exits 1 on a mismatch."""
    if strategies and (fuzz is not None or device == DeviceKind.cpu):
        fail("--strategies checks the kernels of workloads, so it takes neither --fuzz nor --device cpu")
    if fuzz is None:
        cases = chosen_workloads(workloads, only)
        calls = (
            _one_for_each_strategy(cases, built_in=not (only or workloads))
            if strategies
            else [(case, None) for case in cases]
        )
        with _activated(device, sass) as active:
            wrong = _check_workloads(calls, active, quick, seed)
    elif workloads:
        fail("--fuzz makes up its own calls, so it does not take --workloads")
    elif not fuzz >= 0:
        fail(f"--fuzz takes a number of seconds, not {fuzz:g}")
    else:
        with _activated(device, sass) as active:
            wrong = _check_random_calls(fuzz, only or [], active, quick, seed, sass)
    raise typer.Exit(1 if wrong else 0)


@contextlib.contextmanager
def _activated(kind: DeviceKind, sass: bool) -> Iterator[ChosenDevice]:
    device = activate(kind)
    if not sass:
        yield device
        return
    if device.kind != "emulated":
        fail("--sass is for --device emulated: a GPU runs the assembled code anyway, and the CPU path has none")
    from .. import emulator

    with emulator.install().record(replay=True) as launches:
        yield device
    for reason, count in Counter(launch.unreplayed for launch in launches if launch.unreplayed).items():
        typer.echo(f"The SASS of {count} of {len(launches)} launches could not be checked; {reason}", err=True)


def _one_for_each_strategy(cases: Sequence[Workload], built_in: bool) -> Sequence[tuple[Workload, Config | None]]:
    from ..checking.configs import RARE_CALLS, one_for_each_strategy

    activate("cpu")  # where finding them compiles nothing
    found = one_for_each_strategy(case.reduced() for case in (*cases, *(RARE_CALLS if built_in else ())))
    if not found:
        fail("no strategy runs these workloads")
    return [(replace(case, name=f"{config.strategy}:{case.name}"), config) for case, config in found]


def _check_workloads(
    calls: Sequence[tuple[Workload, Config | None]], device: ChosenDevice, quick: bool, seed: int
) -> int:
    from ..checking import Mismatch, Reference, caught, fits
    from ..checking.configs import preferring

    def check_one(case: Workload, config: Config | None) -> Mismatch | None:
        with preferring(config) if config else contextlib.nullcontext():
            return caught(Reference(case, device.torch, seed).check)

    wrong = skipped = 0
    width = max(len(printable(case.name)) for case, _ in calls)
    for case, config in calls:
        case = case.reduced() if quick or device.kind == "emulated" else case
        if not fits(case, device.torch):
            skipped, verdict = skipped + 1, typer.style("skipped: too large for this machine's memory", fg="yellow")
        elif mismatch := check_one(case, config):
            wrong, verdict = wrong + 1, typer.style(f"WRONG: {mismatch}", fg="red")
        else:
            verdict = "values and gradients match" if case.differentiable else "values match"
        shape = "x".join(map(str, case.shape))
        typer.echo(f"{printable(case.name):{width}}  {shape:18} {case.dtype:9} {verdict}")
        if is_lost(device.torch):
            typer.echo(f"{case.name} brought down the CUDA context, so the rest were not checked")
            return wrong or 1
    typer.echo(f"{device.kind}: {len(calls) - wrong - skipped} right, {wrong} wrong, {skipped} skipped")
    return wrong


def _check_random_calls(
    seconds: float, only: Sequence[str], device: ChosenDevice, quick: bool, seed: int, sass: bool
) -> int:
    from ..checking.case import IMPORTS
    from ..checking.fuzz import fuzz
    from ..checking.generate import OPS

    for op in set(only) - set(OPS):
        fail(f"with --fuzz, --only takes an op, not {op!r}: {', '.join(sorted(set(OPS)))}")
    replay = " ".join(
        [f"--device {device.kind}", *(f"--only {op}" for op in only), *["--quick"] * quick, *["--sass"] * sass]
    )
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
