"""`lucid-triton check`"""

import typer

from .options import DeviceKind, DeviceOption, OnlyOption, QuickOption, WorkloadsOption, activate, chosen_workloads


def check(
    device: DeviceOption = DeviceKind.auto,
    quick: QuickOption = False,
    only: OnlyOption = None,
    workloads: WorkloadsOption = None,
) -> None:
    """Hold the kernels against the NumPy oracle, values and gradients. Exits 1 on a mismatch."""
    from ..checking import Reference

    cases, active = chosen_workloads(workloads, only), activate(device)
    wrong = 0
    for case in cases:
        mismatch = Reference(case.reduced() if quick or active.kind == "emulated" else case, active.torch).check()
        wrong += bool(mismatch)
        typer.echo(f"{case.name}: {mismatch or 'ok'}")
    raise typer.Exit(int(wrong > 0))
