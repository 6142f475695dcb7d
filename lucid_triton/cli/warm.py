"""`lucid-triton warm`"""

import os
import warnings
from typing import Annotated

import typer

from ..runtime.targets import target_named
from .options import DeviceKind, DeviceOption, OnlyOption, WorkloadsOption, activate, chosen_workloads, fail, resolve


def warm(
    workloads: WorkloadsOption = None,
    only: OnlyOption = None,
    device: DeviceOption = DeviceKind.auto,
    arch: Annotated[
        str | None,
        typer.Option(
            help="Compile for a GPU that is not here, such as 90, with the entries of every GPU in the tables."
        ),
    ] = None,
) -> None:
    """Compile now what the workloads' calls will need, so that no call waits for a compiler later."""
    from ..configs import lookup, store
    from ..runtime import launch
    from ..runtime.compiler import CacheError, import_triton
    from ..tuning import compilers, warming

    chosen = chosen_workloads(workloads, only)
    if device == DeviceKind.cpu and arch is None:
        typer.echo(f"CPU tensors need no kernels. {_build_gate()}")
        return
    resolve("emulated" if arch else device)
    triton = import_triton()
    if launch.interpreting():
        fail("Triton's interpreter compiles nothing; unset TRITON_INTERPRET")
    try:
        target = None if arch is None else target_named(arch)
    except ValueError as error:
        fail(f"--arch {error}")
    try:
        with compilers.processes():
            if target is None:
                here = activate(device).torch
                target, gpus = launch.active_driver().get_current_target(), [lookup.target_of(here)]
            else:
                entries = [*store.everything(), *store.everything_shipped()]
                names = {"a GPU without entries", *(entry.gpu for entry in entries if entry.basis == "measured")}
                here, gpus = None, [lookup.Target(name, triton.__version__) for name in sorted(names)]
            programs = warming.programs_of(chosen, [gpu for gpu in gpus if gpu])
            count = warming.compile_all(programs, target)
        if here is not None:
            for program in programs:
                launch.launcher(program, here)  # Triton compiles C of its own to load and launch a kernel
    except CacheError as error:
        fail(error)
    folder = os.path.abspath(triton.knobs.cache.dir)
    name = f"sm_{target.arch}" if target.backend == "cuda" else target.arch
    typer.echo(f"{count} kernels for {len(chosen)} workloads on {name} are in {folder}. {_build_gate()}")
    if device == DeviceKind.auto and here and here.type != "cuda":
        typer.echo("There is no GPU here, so they are for the emulated H100. For a real GPU's entries, give --arch.")


def _build_gate() -> str:
    from ..compat import gate
    from ..torch import accelerate

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with accelerate():
            pass
    return " ".join(str(each.message) for each in caught) or f"accelerate's compiled gate is in {gate.folder()}."
