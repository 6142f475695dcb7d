"""`lucid-triton profile`"""

import enum
import importlib.util
import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import torch
import typer

from ..base.card import is_emulated
from ..base.files import write_atomically
from ..base.source_lines import printable
from ..configs.store import require_writable
from .options import resolve
from .table import print_columns

if TYPE_CHECKING:
    from ..profiling.tally import Tally
    from ..tuning.watching import SeenMove

PASSES_ARGUMENTS_ON = {"allow_interspersed_args": False}
_ROWS_SHOWN = 15


class ProfileDevice(enum.StrEnum):
    auto = "auto"
    cuda = "cuda"
    emulated = "emulated"
    cpu = "cpu"
    meta = "meta"


def profile(
    script: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="A Python script, which needs no change.")
    ],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[ARGS]...", help="Go to the script.")] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets profile.md and calls.toml.")] = Path("profile"),
    device: Annotated[
        ProfileDevice,
        typer.Option(
            case_sensitive=False,
            help="Savings are timed on cuda, and otherwise modelled. meta puts all the script's tensors on the meta "
            "device, where they take no memory.",
        ),
    ] = ProfileDevice.auto,
    min_bytes: Annotated[int | None, typer.Option(min=0, help="As in accelerate(); the default is a GPU's.")] = None,
) -> None:
    """List a script's moves by source line, with what accelerate() and fuse would save. Exits 1 if the script fails."""
    from .. import workloads
    from ..profiling import savings
    from ..profiling import script as scripts
    from ..profiling.page import Profile
    from ..profiling.tally import Tally
    from ..torch.blocks import Limits

    has_triton = importlib.util.find_spec("triton") is not None
    kind = resolve("cpu" if device in ("meta", "auto") and not has_triton else "auto" if device == "meta" else device)
    out = out.absolute()  # the script may change folder
    require_writable(out)
    tally = Tally(Limits.of(min_bytes).min_bytes["cuda"], records_small_calls=min_bytes is None)
    ending = scripts.run(script, arguments or [], tally, on_meta=device == "meta")

    taken = _taken(tally)
    times, gpu = {}, None
    if kind == "cuda" and not is_emulated(torch.device("cuda")):
        times = savings.timed(taken, torch.device("cuda"))
    if times:
        gpu = torch.cuda.get_device_name()
    else:  # there is no real GPU, or no call fits on it
        times = savings.modelled(taken, reads_code=has_triton)
    command = shlex.join([str(script), *(arguments or [])])
    found = Profile(printable(command), printable(ending.cause), tally, times, gpu)
    write_atomically(out / "profile.md", found.markdown())
    if calls := sorted(tally.calls.workloads(), key=lambda call: -call.count * call.results[-1].nbytes):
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
    raise typer.Exit(ending.status)


def _taken(tally: "Tally") -> list["SeenMove"]:
    """The distinct calls, those that write most in all first."""
    weights: Counter[SeenMove] = Counter()
    for site, calls in tally.sites.items():
        if site.refusal is None:
            weights.update({seen: count * seen.move.nbytes for seen, count in calls.items()})
    return [seen for seen, _ in weights.most_common()]
