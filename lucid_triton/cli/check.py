"""`lucid-triton check`"""

import itertools
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from ..base.units import printable
from ..runner import Device, Runner, one_by_one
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
    from ..checking.jobs import CheckJob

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
    from ..checking.jobs import CheckJob, for_each_strategy

    if strategies and (fuzz is not None or device == DeviceKind.cpu):
        fail("--strategies checks the kernels of workloads, so it takes neither --fuzz nor --device cpu")
    if fuzz is None:
        cases = chosen_workloads(workloads, only)
        jobs = list(map(CheckJob, cases))
        if strategies:
            activate("cpu")
            jobs = for_each_strategy(cases) or fail("no strategy runs these workloads")
        active = _activated(device, sass)
        if quick or active.emulates_kernels:
            jobs = [replace(job, workload=job.workload.reduced()) for job in jobs]
        wrong = _check_workloads([replace(job, seed=seed, sass=sass) for job in jobs], active)
    elif workloads:
        fail("--fuzz makes up its own calls, so it does not take --workloads")
    elif not fuzz >= 0:
        fail(f"--fuzz takes a number of seconds, not {fuzz:g}")
    else:
        wrong = _check_random_calls(fuzz, only or [], _activated(device, sass), quick, seed, sass)
    raise typer.Exit(1 if wrong else 0)


def _activated(kind: DeviceKind, sass: bool) -> Device:
    require_values(kind)
    device = activate(kind)
    if sass and device.kind != "emulated":
        fail("--sass is for --device emulated: a GPU runs the assembled code anyway, and the CPU path has none")
    return device


def _check_workloads(jobs: Sequence["CheckJob"], device: Device) -> int:
    from ..checking.jobs import Verdict

    counts, unreplayed = Counter[str](), Counter[str]()
    width = max(len(printable(job.name)) for job in jobs)
    for job, result in Runner(device).run(one_by_one(jobs)):
        verdict, case = Verdict.of(result), job.workload
        counts[verdict.status] += 1
        unreplayed.update(verdict.unreplayed)
        words = {
            "right": "values and gradients match" if case.differentiable else "values match",
            "wrong": typer.style(f"WRONG: {verdict.note}", fg="red"),
            "skipped": typer.style(f"skipped: {verdict.note}", fg="yellow"),
        }
        shape = "x".join(map(str, case.shape))
        typer.echo(f"{printable(job.name):{width}}  {shape:18} {case.dtype:9} {words[verdict.status]}")
    typer.echo(f"{_where(device)}: {counts['right']} right, {counts['wrong']} wrong, {counts['skipped']} skipped")
    _tell_unreplayed(unreplayed)
    return counts["wrong"]


def _check_random_calls(seconds: float, only: Sequence[str], device: Device, quick: bool, seed: int, sass: bool) -> int:
    from ..checking.case import IMPORTS
    from ..checking.generate import OPS
    from ..checking.jobs import FuzzJob, Verdict

    for op in set(only) - set(OPS):
        fail(f"with --fuzz, --only takes an op, not {op!r}: {', '.join(sorted(set(OPS)))}")
    replay = " ".join(
        [f"--device {device.kind}", *(f"--only {op}" for op in only), *["--quick"] * quick, *["--sass"] * sass]
    )
    count, wrong, unreplayed = 0, 0, Counter[str]()
    spoke = time.monotonic()
    jobs = (FuzzJob(number, only or OPS, False if quick else None, sass) for number in itertools.count(seed))
    for count, (job, result) in enumerate(Runner(device, spoke + seconds).run(one_by_one(jobs)), 1):
        verdict = Verdict.of(result)
        unreplayed.update(verdict.unreplayed)
        if verdict.status == "wrong":
            wrong += 1
            typer.secho(f"WRONG: {verdict.note}", fg="red")
            if verdict.failure:
                typer.echo(f"  call:  {verdict.failure.case.line(device.torch)}")
            typer.echo(f"  again: lucid-triton check --fuzz 0 --seed {job.seed} {replay}")
        if wrong == _MOST_FAILURES:
            break
        if time.monotonic() - spoke > _PROGRESS_SECONDS:
            spoke = time.monotonic()
            typer.echo(f"{count:,} calls so far, {wrong} wrong", err=True)
    if wrong:
        emulator = "; from lucid_triton.cli.options import activate; activate('emulated')" * (device.kind == "emulated")
        typer.echo(f"To paste a call, first run: {IMPORTS}{emulator}")
    seeds = f"seeds {seed} to {seed + count - 1}"
    typer.echo(f"{_where(device)}: {count - wrong:,} random calls right, {wrong} wrong ({seeds})")
    _tell_unreplayed(unreplayed)
    return wrong


def _where(device: Device) -> str:
    return "cuda, on the emulated card" if device.is_emulated_card else device.kind


def _tell_unreplayed(reasons: Counter[str]) -> None:
    for reason, count in reasons.items():
        if reason:
            typer.echo(f"The SASS of {count} of {reasons.total()} launches could not be checked; {reason}", err=True)
