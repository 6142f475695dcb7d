"""Budgets, crashes, hangs and lost contexts."""

import os
import time

import pytest

from lucid_triton.runner import Device, Runner, WorkerError, Workers, one_by_one

from .jobs import Lingering, Shell

fcntl = pytest.importorskip("fcntl")
CPU = Device("cpu")


def test_no_job_but_the_first_starts_after_the_deadline_and_an_error_stops_no_other():
    def names(deadline):
        runner, ticks = Runner(CPU, deadline, lambda: len(ticks)), []
        for job, result in runner.run(one_by_one([Shell("a"), Shell("b", "false"), Shell("c")])):
            ticks.append((job.name, result if result == os.getpid() else result.kind))
        return ticks

    assert names(-1) == [("a", os.getpid())]
    assert names(2.5) == [("a", os.getpid()), ("b", "raised"), ("c", os.getpid())]
    assert len(names(1.5)) == 2


def test_a_crash_or_a_hang_costs_one_job_and_nothing_outlives_the_run(tmp_path):
    """The runner's clock jumps once the job that hangs has started, however much that prints."""
    lock, log = tmp_path / "lock", tmp_path / "log"
    hang = f"exec 3>{lock}.new; flock 3; mv {lock}.new {lock}; sleep 600 & while true; do echo waiting; sleep 0.1; done"
    dump = r"printf 'bad address\nFatal Python error: Aborted\n\nExtension modules: numpy\n'"
    jobs = [Shell("a"), Shell("crash", f"{dump}; kill -KILL $PPID"), Shell("b"), Shell("hang", hang)]
    runner = Runner(CPU, clock=lambda: time.monotonic() + 1000 * lock.exists(), workers=Workers(log=log), patience=500)
    first, crash, second, hung = (result for _, result in runner.run(one_by_one(jobs)))
    assert len({first, second, os.getpid()}) == 3
    assert (crash.kind, str(crash)) == ("crashed", "its process was killed (Killed): bad address")
    assert hung.kind == "hung" and "got no further" in hung.note
    with lock.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # would wait for a survivor


def test_a_worker_that_hangs_as_it_ends_holds_up_no_later_job(tmp_path):
    """The second job needs what the first one's process holds. The runner's clock jumps once it is waiting."""
    lock, waiting = tmp_path / "lock", tmp_path / "waiting"
    jobs = [Lingering(lock), Shell("next", f"touch {waiting}; flock -w 10 {lock} true")]
    runner = Runner(CPU, clock=lambda: time.monotonic() + 1000 * waiting.exists(), workers=Workers())
    lost, later = (result for _, result in runner.run(one_by_one(jobs)))
    assert lost.kind == "lost" and isinstance(later, int)


def test_a_job_is_dropped_at_the_limit_and_patience_carries_over_between_runs():
    slow, workers = [Shell("slow", "sleep 600")], Workers(tool=("sh", "-c", "sleep 600"))
    assert not list(Runner(CPU, workers=workers, limit=time.monotonic() + 0.1, patience=60).run(one_by_one(slow)))
    ((_, result),) = Runner(CPU, workers=workers, patience=0.1, stalled=60).run(one_by_one(slow))
    assert result.kind == "hung" and "60 s" in result.note


def test_a_worker_that_cannot_start_ends_the_run(tmp_path):
    workers = Workers(log=tmp_path / "log", tool=("sh", "-c", "echo no device; exit 3"))
    with pytest.raises(WorkerError, match="exited with status 3 as it started: no device"):
        list(Runner(CPU, workers=workers).run(one_by_one([Shell("a"), Shell("b")])))
