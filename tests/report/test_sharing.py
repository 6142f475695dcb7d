"""Processes that share a card."""

import itertools
import os
import subprocess
import sys

import pytest

from lucid_triton.bench import sharing

pytest.importorskip("fcntl")

# It loads the one file, which starts far sooner than the package does.
WORKER = """
import pathlib, runpy, sys, time
sharing, name, log = runpy.run_path(sys.argv[1]), sys.argv[2], pathlib.Path(sys.argv[3])

def work(kind, seconds):
    for edge in "+-":
        with log.open("a") as file:
            print(edge, kind, name, file=file)
        time.sleep(seconds)

sharing["join"]()
print("joined", flush=True)
input()
for _ in range(int(name)):
    work("prepare", 0.004 * int(name))
    with sharing["alone"](), sharing["alone"]():
        work("time", 0.002)
"""


def test_each_times_alone_once_all_have_prepared(tmp_path):
    log, pipes = tmp_path / "log", {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = os.environ | {sharing.SETTING: str(tmp_path / "card")}
    commands = [[sys.executable, "-c", WORKER, sharing.__file__, rounds, log] for rounds in "234"]
    workers = [subprocess.Popen(command, env=environment, **pipes) for command in commands]
    assert all(worker.stdout.readline() for worker in workers)
    for worker in workers:
        worker.stdin.write(b"\n")
        worker.stdin.flush()
    assert all(worker.communicate(timeout=60) and not worker.returncode for worker in workers)
    events = [line.split() for line in log.read_text().splitlines()]
    busy = itertools.accumulate(1 if edge == "+" else -1 for edge, _, _ in events)
    assert {(edge, count) for (edge, kind, _), count in zip(events, busy, strict=True) if kind == "time"} == {
        ("+", 1),
        ("-", 0),
    }
    assert [kind for _, kind, _ in events[:6]] == ["prepare"] * 6 and len(events) == 4 * (2 + 3 + 4)
