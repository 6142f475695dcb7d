"""Processes that run jobs, as the runner sees them. None outlives its turn, or the process that started it."""

import contextlib
import multiprocessing
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from .devices import Device
from .jobs import Incident, Job

Setup = Callable[[], contextlib.AbstractContextManager[object]]

_LEAVING_SECONDS = 20.0  # for a worker to end by itself, and a tool around it to give its verdict
_REAPING_SECONDS = 2.0  # a process stuck in the GPU's driver may never die, and must not hold up the rest
_TAIL_BYTES = 4096


class WorkerError(ChildProcessError):
    """A worker ended before its first job, so others would too."""


@dataclass(frozen=True)
class Workers:
    """How many processes run jobs side by side, and how they are started."""

    count: int = 1
    environment: Mapping[str, str] = field(default_factory=dict)  # added to this process's
    log: Path | None = None  # gets their output, which otherwise goes where this process's does
    tool: Sequence[str] = ()  # a command to run each under


class Message(NamedTuple):
    """From a worker."""

    kind: Literal["ready", "progress", "result"]
    result: Any = None


class Worker:
    """It joins the process group of a shell, which kills that group once its input closes.

    That happens in `kill`, and also if this process is itself killed.
    """

    def __init__(self, workers: Workers, device: Device, setup: Setup) -> None:
        self.job: Any = None
        self.heard = 0.0  # when it last showed progress, by the runner's clock
        self.ready, self._log = False, workers.log
        self.connection, other_end = multiprocessing.Pipe()
        command = [*workers.tool, sys.executable, "-P", "-m", __package__]
        environment = {**os.environ, **workers.environment, "PYTHONPATH": os.pathsep.join(sys.path)}
        self._leader = subprocess.Popen(
            ["/bin/sh", "-c", "read line; kill -KILL 0"], stdin=subprocess.PIPE, process_group=0
        )
        with contextlib.ExitStack() as stack:
            stack.enter_context(other_end)
            log = None
            if workers.log:
                workers.log.parent.mkdir(parents=True, exist_ok=True)
                log = stack.enter_context(workers.log.open("ab", buffering=0))
                log.write(f"\n$ {shlex.join(command)}\n".encode())
            # Its standard input is the connection, because a tool passes that on.
            self._process = subprocess.Popen(
                command,
                stdin=other_end.fileno(),
                stdout=log,
                stderr=log,
                env=environment,
                process_group=self._leader.pid,
            )
        self._send((device, setup))

    def give(self, job: Job[Any], now: float) -> None:
        self.job, self.heard = job, now
        if self.ready:
            self._send(job)

    def receive(self, now: float) -> Message | None:
        """The job's result, if it has come or the process has died."""
        try:
            while self.connection.poll():
                message: Message = self.connection.recv()
                self.heard = now
                if message.kind == "result":
                    return message
                if message.kind == "ready":
                    self.ready = True
                    self._send(self.job)
            if self._process.poll() is None:
                return None
        except (EOFError, OSError):
            self._wait(_LEAVING_SECONDS)
        code = self._process.returncode or 0
        ending = f"was killed ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
        if not self.ready:
            raise WorkerError(f"a worker process {ending} as it started{self.last_words()}")
        return Message("result", Incident("crashed", f"its process {ending}{self.last_words()}"))

    def last_words(self) -> str:
        """The last line of the log, to add to a note."""
        if not self._log:
            return ""
        with self._log.open("rb") as file:
            file.seek(max(0, self._log.stat().st_size - _TAIL_BYTES))
            lines = file.read().decode(errors="replace").rpartition("\n$ ")[2].strip().splitlines()[1:]
        return f": {lines[-1].strip()[:300]}" if lines else ""

    def dismiss(self) -> None:
        """Tells it that there are no more jobs."""
        self._send(None)

    def finish(self) -> None:
        """Waits for one that was dismissed."""
        self._wait(_LEAVING_SECONDS)

    def kill(self) -> None:
        """With whatever it has started."""
        if self._leader.returncode is None:
            self._leader.communicate()
            self._wait(_REAPING_SECONDS)
            self.connection.close()

    def _send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # it has died, as `receive` will find
            self.connection.send(message)

    def _wait(self, seconds: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
