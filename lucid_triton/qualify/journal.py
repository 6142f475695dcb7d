"""What a qualification has done so far, over all its runs."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ..base import schema
from ..base.files import write_atomically
from ..report.records import Basis, basis_of
from ..runner import DeviceName

FILE = "journal.json"
FORMAT = "lucid_triton qualify"
VERSION = 1

Status = Literal["left", "passed", "failed", "skipped"]


class QualifyError(ValueError):
    """An archive cannot be read, or cannot be used as asked."""


@dataclass
class StepRecord:
    status: Status = "left"
    seconds: float = 0.0
    note: str = ""
    outcomes: dict[str, str] = field(default_factory=dict)  # of the jobs that have ended, by name
    failures: list[str] = field(default_factory=list)  # what the step found
    incidents: list[str] = field(default_factory=list)  # crashes and hangs
    set_aside: list[str] = field(default_factory=list)  # the tests that caused those, which are not tried again
    stalled: float = 0.0  # seconds of running since it last got further
    source: str = ""  # the digest of the package when it last ran

    @property
    def problems(self) -> list[str]:
        return self.incidents + self.failures


@dataclass
class Invocation:
    started: str
    budget: float
    environment: dict[str, str]
    seconds: float = 0.0


@dataclass
class Journal:
    device: DeviceName
    hardware: str
    quick: bool = False
    only: list[str] = field(default_factory=list)
    runs: list[Invocation] = field(default_factory=list)
    steps: dict[str, StepRecord] = field(default_factory=dict)

    @property
    def basis(self) -> Basis:
        return basis_of(self.device, self.hardware)

    @property
    def failed(self) -> list[str]:
        """A step that is not finished may have failed already."""
        return [name for name, step in self.steps.items() if step.problems]

    @property
    def left(self) -> list[str]:
        return [name for name, step in self.steps.items() if step.status == "left"]

    def save(self, folder: Path) -> None:
        write_atomically(
            folder / FILE, json.dumps({"format": FORMAT, "version": VERSION, **schema.encode(self)}, indent=1)
        )


def load(folder: Path) -> Journal:
    try:
        data = json.loads((folder / FILE).read_bytes())
    except (OSError, ValueError, RecursionError):
        data = None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise QualifyError("not an archive written by `lucid-triton qualify`")
    if data.get("version") != VERSION:
        raise QualifyError(f"format version {data.get('version')!r}, but this release reads version {VERSION}")
    try:
        return schema.decode(data, Journal)
    except schema.SchemaError as error:
        raise QualifyError(f"its journal is damaged: {error}") from None
