"""`profile.md`"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import PurePath

import torch

from ..base import units
from ..report.render.markdown import escaped, table_text
from ..report.render.table import BLANK, Cell, ReportTable, TableRow, figure
from ..torch import defaults
from . import estimate, roofline, savings
from .neighbours import Neighbours
from .savings import Times
from .tally import Site, Tally
from .watching import SeenMove


@dataclass(frozen=True)
class Profile:
    command: str
    cause: str  # why the script did not get to its end, if it did not
    tally: Tally
    times: Mapping[SeenMove, Times]
    gpu: str | None  # that the times are from; None if they are modelled

    @property
    def label(self) -> str:
        return "modelled" if self.gpu is None else "timed"

    @property
    def min_bytes(self) -> int:
        return defaults.GPU_MIN_BYTES if self.tally.min_bytes is None else self.tally.min_bytes

    def saving(self, site: Site) -> float | None:
        """Seconds in the whole run."""
        if site.refusal is not None:
            return None
        each = [(count, self.times[seen].saving) for seen, count in self.tally.sites[site].items()]
        known = [count * saving for count, saving in each if saving is not None]
        return sum(known) if known else None

    def summary(self) -> list[str]:
        sites = self.tally.sites
        taken = [site for site in sites if site.refusal is None]
        count, nbytes = sum(calls.total() for calls in sites.values()), sum(map(_nbytes, sites.values()))
        lines = [f"The script did not finish: {self.cause}. This covers what it ran until then."] if self.cause else []
        lines.append(
            f"Of {count:,} moves that write {units.size(nbytes)}, accelerate() takes "
            f"{sum(sites[site].total() for site in taken):,} that write "
            f"{units.size(sum(_nbytes(sites[site]) for site in taken))}."
        )
        if taken:
            lines += self._gain(taken)
        elif small := sum(n for site in sites if site.is_gpu_work for seen, n in sites[site].items() if seen.plan):
            lines.append(
                f"Size alone rules out {small:,}: min_bytes is {units.size(self.min_bytes)}. "
                "If the real run is larger, profile it at its real sizes."
            )
        if neighbours := self.tally.readers.neighbours():
            launches, between = sum(each.between for each in neighbours), sum(each.nbytes for each in neighbours)
            saved = f"{launches:,} launch{'es' * (launches > 1)} and {units.size(2 * between)} of traffic"
            lines.append(f"fuse could save {saved} (counted).")
        return lines + [_COMPILES] * self.tally.compiles + [_ON_META] * self.tally.uses_meta

    def _gain(self, taken: list[Site]) -> list[str]:
        calls = sum((self.tally.sites[site] for site in taken), Counter[SeenMove]())
        missing = Counter({seen: count for seen, count in calls.items() if self.times[seen].saving is None})
        if missing == calls:
            return [f"The saving is not {self.label}, because {self.times[next(iter(calls))].unknown}."]
        if self.gpu is None:
            found = estimate.estimate(self.tally, self.times)
            gain = (
                f"That saves {span(found.least_saving, found.most_saving, signed)} of the run's "
                f"{span(found.least_total, found.most_total, units.seconds)} on the GPU, or "
                f"{span(*found.shares, percent)} (modelled for an H100; nothing was timed)."
            )
        else:
            total = sum(self.saving(site) or 0 for site in taken)
            gain = f"That saves {signed(total)} of the run's GPU time (timed on {self.gpu})."
        left_out = f"{missing.total():,} that write {units.size(_nbytes(missing))}"
        return [gain, f"It leaves out {left_out}, which were not {self.label}."] if missing else [gain]

    def moves(self) -> ReportTable:
        """What saves most comes first, and then what is largest."""
        sites = self.tally.sites
        rows = [
            TableRow(
                [
                    Cell(site.place.line, code=True),
                    Cell(site.kind),
                    Cell("backward" if site.place.backward else "forward"),
                    figure(sites[site].total(), "{:,}".format),
                    figure(_nbytes(sites[site]), units.size),
                    Cell("yes" if site.refusal is None else f"no: {site.refusal}"),
                    figure(self.saving(site), signed),
                    self._torch_speed(site),
                ]
            )
            for site in sorted(sites, key=lambda s: (s.refusal is not None, -(self.saving(s) or 0), -_nbytes(sites[s])))
        ]
        figures = [f"saving, {self.label}", f"torch's speed, {self.label}"]
        return ReportTable(["source line", "kind", "pass", "count", "bytes", "taken", *figures], rows)

    def _torch_speed(self, site: Site) -> Cell:
        calls = {seen: count for seen, count in self.tally.sites[site].items() if seen in self.times}
        if not site.is_gpu_work or not calls:
            return BLANK
        seconds = {seen: count * time for seen, count in calls.items() if (time := self.times[seen].torch)}
        unknown = Counter({seen: count * seen.move.nbytes for seen, count in calls.items() if seen not in seconds})
        if not seconds or 2 * unknown.total() > _nbytes(self.tally.sites[site]):  # the rest would not speak for the row
            reason = self.times[unknown.most_common()[0][0]].unknown
            return Cell(f"not {self.label}: {reason}") if reason else BLANK
        speed = sum(calls[seen] * savings.traffic(seen) for seen in seconds) / sum(seconds.values())
        if self.gpu is not None:
            return figure(speed / 1e9, "{:,.0f} GB/s".format)
        return figure(min(1, speed / roofline.COPY_SPEED), "{:.0%} of a copy".format)

    def markdown(self) -> str:
        columns = ["function", "moves", "launches saved", "traffic saved", "saving, modelled"]
        neighbours = ReportTable(columns, list(map(_neighbours_row, self.tally.readers.neighbours())))
        blocks = [f"# The moves of {escaped(self.command)}", *map(escaped, self.summary())]
        blocks += ["## Moves", table_text(self.moves()), "## Neighbours that `fuse` would merge"]
        blocks += [_NEIGHBOURS, table_text(neighbours), "## Method", *map(escaped, self._method())]
        return "\n\n".join(blocks) + "\n"

    def _method(self) -> list[str]:
        counted = (
            "Counts, bytes and savings are totals of the whole run, and bytes are those written. A gradient stands "
            f"at the line of its forward call. min_bytes is {self.min_bytes:,}. By default, accelerate() takes a "
            f"call under {units.size(defaults.AT_ONCE_BYTES)} only once it has come back several times; here it counts "
            "as taken from the start. A step that waits for the host gains less."
        )
        if self.gpu is not None:
            return [
                counted,
                f"After the run, the {savings.MOST_TIMED} weightiest distinct calls that are taken were each timed "
                "beside torch's kernel in a CUDA graph, on buffers that exceed L2.",
            ]
        return [
            counted,
            f"The machine code of our kernels and of those of torch {torch.__version__} went through one latency "
            f"model, in which a plain copy moves {roofline.COPY_SPEED / 1e9:,.0f} GB/s. That was done for the "
            f"{savings.MOST_MODELLED} weightiest distinct calls that are taken, and for as many others. The model is "
            f"within 25% of the published timings of torch's calls that move {units.size(estimate.TRUSTED_BYTES)} or "
            "more on such a GPU. The ranges do not include that error, which weighs most on calls that torch already "
            "runs fast. The low end of the saving leaves out the gains of smaller calls.",
            "The code of the other operators is not modelled. At the low end of the run's time, each takes its "
            "traffic at copy speed or, if that is longer, its arithmetic at the card's rated speed: "
            f"{roofline.HALF_FLOPS / 1e12:.0f} TFLOP/s in 16 bits, {roofline.TF32_FLOPS / 1e12:.0f} in TF32 and "
            f"{roofline.FULL_FLOPS / 1e12:.0f} in float32. At the high end they are assumed to reach "
            f"{estimate.LEAST_EFFICIENCY:.0%} of that.",
            *[_ON_DRY_CARD] * self.tally.on_dry_card,
        ]


_COMPILES = (
    "The script uses torch.compile, and that code ran eagerly here. The saving is for eager code only: compiled code "
    "keeps the kernels that its compiler wrote."
)
_ON_META = (
    "The meta device cannot see all that a GPU does. It ignores autocast, so those casts are missing and dtypes may "
    "differ. Tensors over 1 KiB have no values, so code that looks at a mask may make moves that real values would not."
)
_ON_DRY_CARD = (
    "The script ran on the dry card, where large tensors of floats hold zeros. So its losses mean nothing, and choices "
    "such as a token's expert are random. The card has no cuDNN, so a recurrent layer ran step by step."
)
_NEIGHBOURS = (
    "Each row has the lines of one function. Nothing else reads the results between those moves, so under "
    "`@lucid_triton.fuse` they are never written. The saving is that traffic at an H100's copy speed, in the forward "
    "pass."
)


def span(low: float, high: float, show: Callable[[float], str]) -> str:
    return " to ".join(dict.fromkeys(map(show, (low, high))))


def signed(seconds: float) -> str:
    return "-" * (seconds < 0) + units.seconds(abs(seconds))


def percent(share: float) -> str:
    return f"{share:z.1%}"


def _neighbours_row(neighbours: Neighbours) -> TableRow:
    function = Cell(neighbours.moves[0].caller.code.co_qualname, code=True)
    moves = dict.fromkeys(f"{move.kind} at {PurePath(move.caller.line).name}" for move in neighbours.moves)
    traffic = 2 * neighbours.nbytes
    figures = figure(neighbours.between, "{:,}".format), figure(traffic, units.size)
    return TableRow([function, Cell(", ".join(moves)), *figures, figure(traffic / roofline.COPY_SPEED, units.seconds)])


def _nbytes(calls: Counter[SeenMove]) -> int:
    return sum(seen.move.nbytes * count for seen, count in calls.items())
