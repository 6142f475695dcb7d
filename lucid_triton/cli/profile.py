"""`lucid-triton profile`"""

import enum
import importlib.util
import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import torch
import typer

from ..base.card import is_emulated
from ..base.files import write_atomically
from ..base.source_lines import printable
from ..configs.store import require_writable
from .options import fail, resolve
from .table import print_columns

if TYPE_CHECKING:
    from ..profiling.script import Script

PASSES_ARGUMENTS_ON = {"allow_interspersed_args": False}
_ROWS_SHOWN = 15
_SAME_INTERRUPT_SECONDS = 1.0


class ProfileDevice(enum.StrEnum):
    auto = "auto"
    cuda = "cuda"
    emulated = "emulated"
    cpu = "cpu"
    meta = "meta"


def profile(
    name: Annotated[str, typer.Argument(metavar="SCRIPT", help="A Python script, which needs no change.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[ARGS]...", help="Go to the script.")] = None,
    is_module: Annotated[bool, typer.Option("-m", help="SCRIPT is the name of a module, as for python -m.")] = False,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets profile.md and calls.toml.")] = Path("profile"),
    device: Annotated[
        ProfileDevice,
        typer.Option(
            case_sensitive=False,
            help="Savings are timed on cuda, and otherwise modelled. emulated, the default without a GPU, runs the "
            "script on the dry card. meta puts all its tensors on the meta device.",
        ),
    ] = ProfileDevice.auto,
    min_bytes: Annotated[int | None, typer.Option(min=0, help="As in accelerate(); the default is a GPU's.")] = None,
) -> None:
    """List a script's moves by source line, with what accelerate() and fuse would save. Exits 1 if the script fails."""
    from ..profiling.script import Script

    script = Script(name, arguments or [], is_module)
    if not script.exists():
        fail(printable(f"the {'module' if is_module else 'file'} {name!r} does not exist"))
    has_triton = importlib.util.find_spec("triton") is not None
    kind = resolve("cpu" if device in ("meta", "auto") and not has_triton else "auto" if device == "meta" else device)
    out = out.absolute()  # the script may change folder
    require_writable(out)
    on_card = torch.cuda.is_available() and is_emulated(torch.device("cuda"))
    if kind == "emulated" and device != "meta" and (environment := _dry_card(device)):
        options = ["--device=cuda", f"--out={out}", *([] if min_bytes is None else [f"--min-bytes={min_bytes}"])]
        raise typer.Exit(_run_again([*options, *["-m"] * is_module, "--", name, *script.arguments], environment))
    if on_card and device == "cuda":
        _interrupt_once_for_each_key_press()
    raise typer.Exit(_profile(script, out, min_bytes, on_meta=device == "meta", timed=kind == "cuda" and not on_card))


def _profile(script: "Script", out: Path, min_bytes: int | None, on_meta: bool, timed: bool) -> int:
    from .. import workloads
    from ..profiling import savings
    from ..profiling.page import Profile
    from ..profiling.script import run
    from ..profiling.tally import Tally

    tally = Tally(min_bytes)
    ending = run(script, tally, on_meta)
    times = savings.timed(tally, torch.device("cuda")) if timed else {}
    if any(each.saving is not None for each in times.values()):
        gpu = torch.cuda.get_device_name()
    else:  # there is no real GPU, or it could time no call
        times, gpu = savings.modelled(tally), None
    found = Profile(printable(str(script)), printable(ending.cause), tally, times, gpu)
    write_atomically(out / "profile.md", found.markdown())
    if calls := sorted(
        tally.calls.workloads(), key=lambda call: -call.count * sum(spec.nbytes for spec in call.outputs)
    ):
        workloads.write(out / "calls.toml", calls)
    else:
        (out / "calls.toml").unlink(missing_ok=True)

    table = found.moves()
    if table.rows:
        print_columns([table.columns, *([cell.text for cell in row.cells] for row in table.rows[:_ROWS_SHOWN])])
    typer.echo("\n".join(found.summary()))
    typer.echo(
        printable(f"Wrote {out / 'profile.md'}") + (" and calls.toml." if calls else ". No call needs a kernel.")
    )
    return ending.status


def _dry_card(device: ProfileDevice) -> dict[str, str] | None:
    """Its environment. If it cannot be built and nobody asked for it, the script does without."""
    from ..emulator import card

    try:
        return card.environment(dry=True, small_values=True)
    except OSError as error:
        if device == "emulated":
            fail(f"the emulated card cannot be built: {error}")
        typer.echo(f"warning: the script finds no GPU, since the emulated card cannot be built: {error}", err=True)
        return None


def _run_again(arguments: list[str], environment: dict[str, str]) -> int:
    """A process has to start on the card. This one waits for it, and passes on the signals that would end it."""
    command = [sys.executable, "-P", "-m", "lucid_triton", "profile", *arguments]
    with subprocess.Popen(command, env=environment | {"PYTHONPATH": os.pathsep.join(sys.path)}) as process:
        before = {
            number: signal.signal(number, lambda number, _: process.send_signal(number))
            for number in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            status = process.wait()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
    if status < 0:
        typer.echo(f"error: the script's process was killed ({signal.strsignal(-status)})", err=True)
    return 128 - status if status < 0 else status


def _interrupt_once_for_each_key_press() -> None:
    """Ctrl-C comes twice: from the terminal, and from the process that waits in `_run_again`."""
    last = -math.inf

    def interrupt(*_: object) -> None:
        nonlocal last
        if time.monotonic() - last > _SAME_INTERRUPT_SECONDS:
            last = time.monotonic()
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
