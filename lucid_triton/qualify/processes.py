"""Children that cannot outlive their turn, or the process that started them."""

import contextlib
import shlex
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

_REAPING_SECONDS = 2.0  # a child stuck in the GPU's driver may never die, and must not hold up the rest


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str]
    log: Path
    environment: Mapping[str, str] = field(default_factory=dict)  # added to that of all commands


class Children:
    def __init__(self) -> None:
        self.processes: list[subprocess.Popen[bytes]] = []

    def wait(self, seconds: float) -> list[int] | None:
        """Their exit codes, if all have ended within this time."""
        end = time.monotonic() + seconds
        try:
            return [process.wait(max(0, end - time.monotonic())) for process in self.processes]
        except subprocess.TimeoutExpired:
            return None


@contextlib.contextmanager
def running(commands: Sequence[Command], environment: Mapping[str, str], folder: Path | None) -> Iterator[Children]:
    """Starts the commands side by side. On the way out it kills them, and whatever they have started.

    They join the process group of a shell, which kills that group once its input closes. That happens here, and also
    if this process is itself killed.
    """
    leader = subprocess.Popen(["/bin/sh", "-c", "read line; kill -KILL 0"], stdin=subprocess.PIPE, process_group=0)
    children = Children()
    try:
        for command in commands:
            command.log.parent.mkdir(parents=True, exist_ok=True)
            with command.log.open("ab", buffering=0) as log:
                log.write(f"\n$ {shlex.join(command.arguments)}\n".encode())
                children.processes.append(
                    subprocess.Popen(
                        command.arguments,
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        cwd=folder,
                        env={**environment, **command.environment},
                        process_group=leader.pid,
                    )
                )
        yield children
    finally:
        leader.communicate()
        children.wait(_REAPING_SECONDS)
