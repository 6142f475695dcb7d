"""The options that `check`, `report` and `tune` share, and what acts on them."""

import enum
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NoReturn, cast

import torch
import typer

from .. import workloads
from ..base import card, settings
from ..runner import Device, DeviceName


class DeviceKind(enum.StrEnum):
    auto = "auto"
    cuda = "cuda"
    emulated = "emulated"
    cpu = "cpu"


DeviceOption = Annotated[
    DeviceKind,
    typer.Option("--device", case_sensitive=False, help="auto is CUDA where there is one, else the emulated H100."),
]
QuickOption = Annotated[bool, typer.Option("--quick", help="Do a short run, on small shapes.")]
OnlyOption = Annotated[
    list[str] | None,
    typer.Option("--only", metavar="NAME", help="Only this workload, group or op. May have wildcards, and repeat."),
]
WorkloadsOption = Annotated[
    Path | None,
    typer.Option(
        "--workloads", metavar="FILE", help="A TOML sweep file or a JSON list, in place of the built-in ones."
    ),
]


def fail(message: object) -> NoReturn:
    """Ends the command with a message and exit status 2."""
    typer.echo(f"error: {message}", err=True)
    raise typer.Exit(2)


def resolve(kind: str) -> DeviceName:
    """What `--device` means on this machine, if it can be used."""
    try:
        settings.tuning_enabled()
    except ValueError as error:
        fail(error)
    if kind == "auto":
        kind = "cuda" if torch.cuda.is_available() else "emulated"
    if kind == "cuda" and not torch.cuda.is_available():
        fail(f"torch {torch.__version__} finds no CUDA device; use --device emulated or --device cpu")
    if kind != "cpu" and importlib.util.find_spec("triton") is None:
        fail("the kernels need Triton, which is not installed; install it, or use --device cpu")
    return cast(DeviceName, str(kind))


def activate(kind: str) -> Device:
    """Makes the library's calls run on this kind of device, for the rest of the process."""
    device = Device(resolve(kind))
    try:
        device.activate()
    except (RuntimeError, OSError) as error:
        fail(error)
    return device


def require_values(kind: str) -> None:
    """For commands that hold results against the oracle."""
    if resolve(kind) == "cuda" and card.is_dry():
        fail("a dry card computes nothing, so no result could be checked; run `lucid-triton emulate` without --dry")


def chosen_workloads(file: Path | None, only: Sequence[str] | None) -> list[workloads.Workload]:
    """What `--workloads` and `--only` select."""
    try:
        return workloads.select(workloads.read(file) if file else workloads.builtin(), only or ())
    except workloads.WorkloadError as error:
        fail(error)
