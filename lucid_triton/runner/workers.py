"""Processes that run jobs, as the runner sees them. None outlives the run, or the process that started it."""

import contextlib
import math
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
_TAIL_BYTES = 1 << 16
_STACK_DUMP = "Fatal Python error"  # how the long report starts that Python can print as it crashes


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
    """What a worker sends to the runner."""

    kind: Literal["ready", "progress", "result"]
    result: Any = None


class Worker:
    """A process that runs jobs. It is in the process group of a shell, which waits for input and then kills the group.

    `kill` sends that input. If this process is itself killed, the shell's input closes, which has the same effect.
    """

    def __init__(self, workers: Workers, device: Device, setup: Setup) -> None:
        self.job: Any = None
        self.heard = 0.0  # when it last showed progress, by the runner's clock
        self._leave_by = math.inf  # by the same clock
        self.ready, self._log, self._shares_log = False, workers.log, workers.count > 1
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
            since_start = file.read().decode(errors="replace").rpartition("\n$ ")[2]
        lines = since_start.partition(_STACK_DUMP)[0].strip().splitlines()[1:]  # the first is the command
        whose = "; the log of all the workers ends with" if self._shares_log else ""
        return f"{whose}: {lines[-1].strip()[:300]}" if lines else ""

    def dismiss(self, now: float) -> None:
        """Tells it that there are no more jobs."""
        self._leave_by = now + _LEAVING_SECONDS
        self._send(None)

    def is_done(self, now: float) -> bool:
        """Whether it has ended, or is overdue. One that hangs as it ends keeps its memory and its turn on the card."""
        return self._process.poll() is not None or now > self._leave_by

    def finish(self, now: float, limit: float) -> None:
        """Waits for one that was dismissed, until `limit` at the latest."""
        self._wait(max(0, min(self._leave_by, limit) - now))

    def kill(self) -> None:
        """Kills it, and whatever it has started."""
        if self._leader.returncode is None:
            self._leader.communicate(b"\n")  # closing is not enough while a forked child holds the pipe too
            self._wait(_REAPING_SECONDS)
            self.connection.close()

    def _send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # it has died, as `receive` will find
            self.connection.send(message)

    def _wait(self, seconds: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
