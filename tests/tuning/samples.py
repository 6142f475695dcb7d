"""Entries made without a search, and small sweep files."""

from dataclasses import replace

from lucid_triton.base import card
from lucid_triton.codegen import heuristic
from lucid_triton.configs.entries import Entry, Trial, Winner, has_no_clock
from lucid_triton.configs.keys import key_of
from lucid_triton.configs.lookup import Target
from lucid_triton.tuning.cases import cases_of
from lucid_triton.workloads import Workload, read

H100 = Target("NVIDIA H100 80GB HBM3", "3.6.0")
EMULATOR = Target("emulated sm_90", "3.6.0")
CARD = Target(card.NAME, "3.6.0")
WIDTHS = [[0, 0], [1, 1]]


def padding_task(rows=4096, columns=300):
    """The task of `pad(int32[rows, columns], WIDTHS)`."""
    return cases_of(Workload("pad", "pad", (rows, columns), "int32", {"pad_width": WIDTHS}))[0].task


def padding(rows=4096, columns=300):
    return padding_task(rows, columns).transfer


def entry(transfer=None, target=H100, cache="stream", **changes):
    """The heuristic's config with this cache hint beats it, and by more with exact sizes."""
    transfer = transfer or padding()
    default = heuristic(transfer)
    general = replace(default, cache=cache)
    costs = {general: 9e-6, default: 1e-5, replace(general, exact=True): 8e-6}
    made = Entry(
        name="stem forward",
        gpu=target.gpu,
        triton=target.triton,
        basis="estimated" if has_no_clock(target.gpu) else "measured",
        effort="full",
        date="2026-01-01T00:00:00+00:00",
        structure=transfer.describe(),
        sizes=transfer.sizes,
        transfer=key_of(transfer),
        default=default,
        best=Winner.of(replace(general, exact=True), transfer),
        general=Winner.of(general, transfer),
        trials=tuple(
            Trial(str(c), "ok", 2e5 * cost, () if has_no_clock(target.gpu) else (cost,)) for c, cost in costs.items()
        ),
    )
    return replace(made, **changes)


def sweep_file(folder, cases, more=""):
    """So many small pads of integers, which have no gradient."""
    path = folder / "sweep.toml"
    path.write_text(
        f'version = 1\n[[workload]]\nname = "rows"\nop = "pad"\ndtype = "int32"\nargs.pad_width = {WIDTHS}\n'
        f"shape = [{{ from = 3, to = {2 + cases} }}, 10]\n{more}"
    )
    return path


def rows(folder, cases, more=""):
    return read(sweep_file(folder, cases, more))
