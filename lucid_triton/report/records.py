"""What results.json holds. Every other output is drawn from these records alone."""

from dataclasses import dataclass, field
from typing import Literal

from ..base import card
from ..base.gpus import H100
from ..bench.timing import Method, Timing
from ..runner import DeviceName

Direction = Literal["forward", "backward"]
Group = Literal["ops", "chains", "extra", "layout", "hard", "launch", "sweep"]
Basis = Literal["cuda", "cpu", "emulated", "card"]  # the device, with the emulated card apart from real GPUs
Status = Literal["ok", "wrong", "failed", "unsupported", "skipped"]

# The names of a case's runs. Any other name is a peer.
OURS = "ours"  # timed: as a user's call runs; counted: untuned
OURS_DEFAULT = "ours, untuned"
OURS_TUNED = "ours, tuned"
OUR_RUNS = (OURS, OURS_DEFAULT, OURS_TUNED)
COPY = "copy"
EAGER = "torch eager"
COMPILE = "torch.compile"

NOT_MODELLED = "not modelled"  # starts the note of a run that is skipped for this reason
PLAIN_ROUTE = "on a torch tensor"  # the route of the host times that the headline is about
CARD_NOTE = "This ran on the emulated card, whose clock means nothing. Results were checked, and nothing was timed."


def basis_of(device: DeviceName, hardware: str) -> Basis:
    return "card" if hardware == card.NAME else device


@dataclass(frozen=True)
class LaunchCounts:
    """What the launches of one call did on the emulator, over the least that the op needs."""

    launches: int
    dram: float
    cache: float
    requests: float
    instructions: float  # per 16 bytes of the floor
    blocks: int | None = None  # reference data has only the figures above
    warps: int | None = None
    spills: int | None = None
    registers: int | None = None
    load_widths: tuple[int, ...] = ()  # bytes per thread
    store_widths: tuple[int, ...] = ()


@dataclass(frozen=True)
class ModelledSpeed:
    """What the emulator's latency model makes of the launches of one call. None of it is timed."""

    share: float  # of a plain copy's bandwidth, at most 1
    limit: str = ""  # what holds it back most; reference data has only the share
    trips: float | None = None  # waits for DRAM, in series, of a block
    waves: float | None = None  # fills of the card with blocks
    passes: float | None = None  # of L1 and shared memory, per 512 bytes of the floor

    def __post_init__(self) -> None:
        if not 0 < self.share <= 1:
            raise ValueError(f"a modelled share must be above 0 and at most 1, not {self.share}")


def breaks(key: str, value: float | None, limit: float | None) -> bool:
    """Whether a figure, to two places, is on the wrong side of its budget. Only the share has to be high."""
    if value is None or limit is None:
        return False
    return round(value, 2) < limit if key == "share" else round(value, 2) > limit


@dataclass(frozen=True)
class TrialRecord:
    """One config that a tuning sweep tried."""

    config: str
    outcome: str
    seconds: float | None = None
    estimate: float | None = None  # the modelled time over a plain copy's


@dataclass(frozen=True)
class KernelRecord:
    """The generated code behind a call."""

    config: str
    origin: str  # where the config came from
    source: str
    trials: tuple[TrialRecord, ...] = ()


@dataclass(frozen=True)
class RunRecord:
    """One contender on one case. Only an "ok" run, whose result matched the oracle, has figures."""

    status: Status
    note: str = ""
    samples: tuple[float, ...] = ()  # seconds per call on the device
    method: Method | None = None
    wall_samples: tuple[float, ...] = ()  # seconds per call over back-to-back calls, host included; GPU only
    first_call_seconds: float | None = None
    peak_bytes: int | None = None
    counts: LaunchCounts | None = None
    modelled: ModelledSpeed | None = None
    faults: tuple[str, ...] = ()  # the budgets that `counts` and `modelled` break
    kernels: tuple[KernelRecord, ...] = ()

    def __post_init__(self) -> None:
        figures = [*self.samples, *self.wall_samples]
        if self.counts:
            figures += [self.counts.dram, self.counts.cache, self.counts.requests, self.counts.instructions]
        if any(figure <= 0 for figure in figures):
            raise ValueError("times and counts must be positive")
        if self.status != "ok" and (figures or self.modelled):
            raise ValueError(f"a run that is {self.status!r} cannot have figures")

    def figure(self, key: str) -> float | None:
        """A number of `counts` or of `modelled`, by name."""
        value = getattr(self.counts, key, getattr(self.modelled, key, None))
        return value if isinstance(value, int | float) else None

    @property
    def broken(self) -> bool:
        return self.status in ("wrong", "failed")

    @property
    def timing(self) -> Timing | None:
        return Timing(self.samples) if self.samples else None

    @property
    def wall(self) -> Timing | None:
        return Timing(self.wall_samples) if self.wall_samples else None


@dataclass(frozen=True)
class CaseRecord:
    """One workload in one direction."""

    workload: str
    direction: Direction
    group: Group
    op: str  # in a few words
    call: str  # the op and its arguments
    input: str  # dtype, shape and layout
    floor_bytes: int  # the fewest bytes the op must read and write
    runs: dict[str, RunRecord]
    series: str = ""  # the size sweep that this case is a point of
    budget: dict[str, float] = field(default_factory=dict)  # by the key of `RunRecord.figure`

    def __post_init__(self) -> None:
        if OURS not in self.runs:
            raise ValueError(f"there is no run named {OURS!r}")

    @property
    def ours(self) -> RunRecord:
        return self.runs[OURS]

    @property
    def in_use(self) -> RunRecord:
        """Ours as a user's call runs, with any tuned entry."""
        return self.runs.get(OURS_TUNED, self.ours)

    @property
    def broken(self) -> bool:
        """Whether any run of ours is."""
        return any(run.broken for name, run in self.runs.items() if name in OUR_RUNS)

    @property
    def key(self) -> tuple[str, str, str, str]:
        """Cases with one key do the same work."""
        return self.workload, self.direction, self.call, self.input

    def seconds(self, name: str) -> float | None:
        run = self.runs.get(name)
        return run.timing.median if run and run.timing else None

    def bandwidth(self, name: str) -> float | None:
        """The floor over the time, in bytes per second."""
        seconds = self.seconds(name)
        return self.floor_bytes / seconds if seconds and self.floor_bytes else None

    def speedup(self, name: str, over: str) -> float | None:
        seconds, others = self.seconds(name), self.seconds(over)
        return others / seconds if seconds and others else None

    def wall_speedup(self, name: str, over: str) -> float | None:
        wall, others = (self.runs[key].wall if key in self.runs else None for key in (name, over))
        return others.median / wall.median if wall and others else None

    def share(self, name: str) -> float | None:
        """Bandwidth as a fraction of a plain copy's."""
        return self.speedup(name, COPY)


@dataclass(frozen=True)
class HostTime:
    """Seconds that one warm call takes the host to allocate and launch, beside a stock launch in the same run."""

    op: str
    route: str
    samples: tuple[float, ...]
    stock_samples: tuple[float, ...]

    def __post_init__(self) -> None:
        if not self.samples or not self.stock_samples or min(self.samples + self.stock_samples) <= 0:
            raise ValueError("times must be present and positive")

    @property
    def ratio(self) -> float:
        return Timing(self.samples).median / Timing(self.stock_samples).median


@dataclass
class Report:
    device: DeviceName
    hardware: str
    started: str
    environment: dict[str, str]  # versions and settings: a run resumes only where these are unchanged
    conditions: dict[str, str] = field(default_factory=dict)  # clocks and the like, which drift
    quick: bool = False
    complete: bool = False
    cases: list[CaseRecord] = field(default_factory=list)
    host: list[HostTime] = field(default_factory=list)
    mean_budget: dict[str, float] = field(default_factory=dict)
    crashes: dict[str, dict[str, str]] = field(default_factory=dict)  # errors by workload and contender: not run again
    note: str = ""  # for those who read the file itself
    gpu: str = ""  # that the modelled figures are for, if it is not an H100

    @property
    def basis(self) -> Basis:
        return basis_of(self.device, self.hardware)

    @property
    def modelled_gpu(self) -> str:
        return self.gpu or H100.name

    @property
    def timed(self) -> bool:
        return self.basis in ("cuda", "cpu")

    @property
    def contenders(self) -> list[str]:
        return list(dict.fromkeys(name for case in self.cases for name in case.runs))

    @property
    def peers(self) -> list[str]:
        return [name for name in self.contenders if name not in (*OUR_RUNS, COPY)]
