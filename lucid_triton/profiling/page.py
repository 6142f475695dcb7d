"""`profile.md`"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from ..base import units
from ..report.render.markdown import escaped, table_text
from ..report.render.table import Cell, ReportTable, TableRow, figure
from ..tuning.watching import SeenMove
from . import savings
from .savings import Times
from .tally import TOO_SMALL, Neighbours, Site, Tally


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

    def saving(self, site: Site) -> float | None:
        """Seconds in the whole run."""
        calls = self.tally.sites[site]
        known = [count * self.times[seen].saving for seen, count in calls.items() if seen in self.times]
        return sum(known) if known and site.refusal is None else None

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
            total = sum(self.saving(site) or 0 for site in taken)
            if self.gpu is None:
                whole = self._modelled_seconds()
                share = f"{_signed(total)} of about {units.seconds(whole)}, or {total / whole:.0%}"
                lines.append(f"That saves {share}, of the run's GPU time (modelled for an H100; nothing was timed).")
                lines.append(_OVERSTATED)
            else:
                lines.append(f"That saves {_signed(total)} of the run's GPU time (timed on {self.gpu}).")
                if untimed := {seen for site in taken for seen in sites[site]} - self.times.keys():
                    lines.append(f"It leaves out {len(untimed):,} distinct calls that were not timed.")
        elif small := sum(calls.total() for site, calls in sites.items() if site.refusal == TOO_SMALL):
            lines.append(
                f"Size alone rules out {small:,}: min_bytes is {units.size(self.tally.min_bytes)}. "
                "If the real run is larger, profile its sizes with --device meta."
            )
        if chains := self.tally.chains():
            launches, between = sum(chain.between for chain in chains), sum(chain.nbytes for chain in chains)
            saved = f"{launches:,} launch{'es' * (launches > 1)} and {units.size(2 * between)} of traffic"
            lines.append(f"fuse could save {saved} (counted).")
        return lines

    def _modelled_seconds(self) -> float:
        """Of the whole run without us. A move that stays with torch counts as a plain copy."""
        return self.tally.computing_seconds + sum(
            count * (self.times[seen].torch if seen in self.times else 2 * seen.move.nbytes / savings.COPY_SPEED)
            for calls in self.tally.sites.values()
            for seen, count in calls.items()
        )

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
                    figure(self.saving(site), _signed),
                ]
            )
            for site in sorted(sites, key=lambda s: (s.refusal is not None, -(self.saving(s) or 0), -_nbytes(sites[s])))
        ]
        return ReportTable(["source line", "kind", "pass", "count", "bytes", "taken", f"saving, {self.label}"], rows)

    def markdown(self) -> str:
        columns = ["moves", "launches saved", "traffic saved", "saving, modelled"]
        chains = ReportTable(columns, list(map(_chain_row, self.tally.chains())))
        blocks = [f"# The moves of {escaped(self.command)}", *map(escaped, self.summary())]
        blocks += ["## Moves", table_text(self.moves()), "## Neighbours that `fuse` would merge"]
        blocks += [_CHAINS, table_text(chains), "## Method", *map(escaped, self._method())]
        return "\n\n".join(blocks) + "\n"

    def _method(self) -> list[str]:
        counted = (
            "Counts, bytes and savings are totals of the whole run, and bytes are those written. A gradient stands "
            f"at the line of its forward call. A call is taken from min_bytes = {self.tally.min_bytes:,.0f} on."
        )
        if self.gpu is not None:
            return [
                counted,
                f"After the run, the {savings.MOST_TIMED} weightiest distinct calls were each timed beside torch's "
                "kernel in a CUDA graph, on buffers that exceed L2. A step that waits for the host gains less.",
            ]
        return [
            counted,
            f"A plain copy is taken to move {savings.COPY_SPEED / 1e9:,.0f} GB/s. torch is assumed to reach "
            f"{savings.TORCH_SHARE:.0%} of that on elements of {savings.TORCH_FULL_ITEMSIZE} bytes or more, and less "
            "in proportion on smaller ones. Where Triton is installed, the share of our kernels for the "
            f"{savings.MOST_MODELLED} weightiest distinct calls is modelled from their machine code; the others are "
            f"assumed to reach {savings.PLAIN_SHARE:.0%}. Neither side takes under {units.seconds(savings.SHORTEST)}. "
            "Every other operator takes its traffic at copy speed or, "
            f"if that is longer, its arithmetic at {savings.HALF_FLOPS / 1e12:.0f} TFLOP/s in 16 bits and "
            f"{savings.FULL_FLOPS / 1e12:.0f} in 32. Real operators take longer and a step may wait for the host, and "
            "either makes the share that is saved smaller.",
        ]


_OVERSTATED = (
    "That figure is too high: it assumes a speed for torch that most of torch's kernels beat. "
    "Use it to rank the lines, and time the gain on a GPU."
)
_CHAINS = (
    "In each row, nothing else reads the results between the moves. Put those lines in one function under "
    "`@lucid_triton.fuse`, and the results are never written. The saving is that traffic at an H100's copy speed, "
    "in the forward pass."
)


def _chain_row(chain: Neighbours) -> TableRow:
    moves = ", ".join(dict.fromkeys(f"{site.kind} at {site.place.line}" for site in chain.sites))
    traffic = 2 * chain.nbytes
    figures = figure(chain.between, "{:,}".format), figure(traffic, units.size)
    return TableRow([Cell(moves), *figures, figure(traffic / savings.COPY_SPEED, units.seconds)])


def _nbytes(calls: Counter[SeenMove]) -> int:
    return sum(seen.move.nbytes * count for seen, count in calls.items())


def _signed(seconds: float) -> str:
    return "-" * (seconds < 0) + units.seconds(abs(seconds))
