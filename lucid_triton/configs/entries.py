"""What tuning finds out about one launch, and the JSON table that holds it."""

import datetime
import json
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_args

from ..base import card, schema
from ..codegen import Config, generate
from .keys import Work, code_of, digest

FORMAT = "lucid_triton tuning table"
VERSION = 1
EMULATED = "emulated "  # how the name of an emulated GPU starts
_MOST_COST = 1e15  # far beyond any real time or estimate, yet no mean or ratio of two overflows

Outcome = Literal["ok", "wrong", "failed", "spills", "pruned"]
Effort = Literal["quick", "first use", "partial", "full"]  # from least to most; a budget cuts `full` to `partial`


class TableError(ValueError):
    """A table cannot be read."""


def has_no_clock(gpu: str) -> bool:
    """Whether this names the emulator or the emulated card. Their entries are estimates, and hold no time."""
    return gpu.startswith(EMULATED) or gpu == card.NAME


def _check_costs(field: str, *costs: float | None) -> None:
    for cost in costs:
        if cost is not None and not 1 / _MOST_COST <= cost <= _MOST_COST:
            raise ValueError(f"{field} must be positive, from {1 / _MOST_COST:g} to {_MOST_COST:g}, not {cost!r:.30}")


@dataclass(frozen=True)
class Trial:
    """One config that a search tried. Only one whose output matched the oracle is `ok`, and only that is timed."""

    config: str
    outcome: Outcome
    estimate: float | None = None  # modelled: the time over a plain copy's
    samples: tuple[float, ...] = ()  # seconds per call
    finals: tuple[float, ...] = ()  # the same, from the last race
    note: str = ""

    def __post_init__(self) -> None:
        _check_costs("samples", *self.samples)
        _check_costs("finals", *self.finals)
        _check_costs("estimate", self.estimate)
        if self.outcome != "ok" and self.seconds:
            raise ValueError(f"a trial that is {self.outcome!r} cannot have times")

    @property
    def seconds(self) -> float | None:
        return statistics.median(self.finals or self.samples) if self.finals or self.samples else None

    @property
    def cost(self) -> float | None:
        """What the search ranked it by."""
        return self.seconds or self.estimate


@dataclass(frozen=True)
class Winner:
    """A config, and a digest of the code that it won with."""

    config: Config
    source: str

    @classmethod
    def of(cls, config: Config, work: Work) -> "Winner":
        kernels = generate(work, config).kernels
        return cls(config, digest([str(config), *(code_of(kernel.source) for kernel in kernels)]))

    def regenerated(self, work: Work) -> "Winner | None":
        """What the config gives for this work in this release. None if it cannot run it, or its strategy is gone."""
        try:
            return Winner.of(self.config, work)
        except Exception:  # whatever a stored config says, the call has to run
            return None


@dataclass(frozen=True, kw_only=True)
class Entry:
    name: str  # of the call that was tuned, for people
    gpu: str
    triton: str
    basis: Literal["measured", "estimated"]
    effort: Effort
    date: str
    structure: str
    sizes: tuple[int, ...]
    transfer: str  # `keys.key_of`, or the digest that the first release stored
    default: Config
    best: Winner
    general: Winner  # the best that has no sizes compiled in, for other shapes to use
    torch_seconds: float | None = None  # torch eager on the same call, in the same race
    trials: tuple[Trial, ...]

    def __post_init__(self) -> None:
        if self.estimated != has_no_clock(self.gpu):
            raise ValueError(f"an entry for {self.gpu!r} cannot be {self.basis}")
        if self.general.config.exact:
            raise ValueError("general.config cannot be exact")
        if not self.sizes or not all(0 < size < 1 << 512 for size in self.sizes):
            raise ValueError(f"sizes must be positive and below 2^512, not {list(self.sizes)!s:.200}")
        _check_costs("torch_seconds", self.torch_seconds)
        if self.time.tzinfo is None:
            raise ValueError(f"date {self.date!r} has no time zone")
        if self.estimated and (self.torch_seconds or any(trial.seconds for trial in self.trials)):
            raise ValueError("an estimated entry cannot have times")
        for config in (self.default, self.best.config, self.general.config):
            trial = self.trial(config)
            if not trial or trial.outcome != "ok" or not (trial.estimate if self.estimated else trial.seconds):
                raise ValueError(f"no trial shows that {config} was checked and {self.basis}")

    @property
    def estimated(self) -> bool:
        return self.basis == "estimated"

    @property
    def time(self) -> datetime.datetime:
        try:
            return datetime.datetime.fromisoformat(self.date)
        except ValueError:
            raise ValueError(f"date {self.date!r:.60} is not written like 2026-01-31T12:00:00+00:00") from None

    @property
    def key(self) -> tuple[str, str, str]:
        """A store holds one entry for each."""
        return self.gpu, self.triton, self.transfer

    @property
    def costs(self) -> tuple[float, float]:
        """Of the default and of the best: seconds, or estimates."""
        cost = {trial.config: trial.cost or 0.0 for trial in reversed(self.trials)}  # as in `trial`
        return cost[str(self.default)], cost[str(self.best.config)]

    def trial(self, config: Config) -> Trial | None:
        label = str(config)
        return next((trial for trial in self.trials if trial.config == label), None)

    def outranks(self, other: "Entry") -> bool:
        """By a more thorough search, or else a later one."""
        return self.time > other.time if self.effort == other.effort else self.as_thorough_as(other.effort)

    def as_thorough_as(self, effort: Effort) -> bool:
        return get_args(Effort).index(self.effort) >= get_args(Effort).index(effort)


@dataclass(frozen=True)
class _Table:
    entries: tuple[Entry, ...]


def dumps(entries: Iterable[Entry]) -> str:
    """A table, with one line for each field and each trial."""
    document = {"format": FORMAT, "version": VERSION, **schema.encode(_Table(tuple(entries)))}
    return _printed(document, "") + "\n"


def _printed(value: Any, indent: str) -> str:
    inner = indent + " "
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "[\n" + ",\n".join(inner + _printed(item, inner) for item in value) + f"\n{indent}]"
    if isinstance(value, dict) and ("entries" in value or "trials" in value):
        return "{\n" + ",\n".join(f'{inner}"{k}": {_printed(v, inner)}' for k, v in value.items()) + f"\n{indent}}}"
    return json.dumps(value, allow_nan=False)


def loads(data: bytes | str) -> tuple[Entry, ...]:
    """Every entry of a table, or a `TableError` that names the first field at fault."""
    try:
        document = json.loads(data)
    except json.JSONDecodeError as error:
        raise TableError(f"not valid JSON: {error}") from None
    except UnicodeDecodeError as error:
        raise TableError(f"not valid JSON: byte {error.start} is not {error.encoding.upper()} text") from None
    except (ValueError, RecursionError):  # Python's limits
        raise TableError("not valid JSON: it is nested too deeply, or has a number with thousands of digits") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise TableError("not a tuning table, such as `lucid-triton table export` writes")
    if document.get("version") != VERSION:
        raise TableError(f"format version {document.get('version')!r}, but this release reads version {VERSION}")
    try:
        return schema.decode(document, _Table).entries
    except schema.SchemaError as error:
        raise TableError(str(error)) from None
