"""`tune` as real processes on the emulator: Ctrl-C, a kill, and torchrun over loopback."""

import contextlib
import multiprocessing
import os
import re
import runpy
import signal
import socket
import sys
from pathlib import Path

import pytest

from lucid_triton.configs import store

from .samples import sweep_file

pytest.importorskip("triton")
MANY = 300  # cases: too many to finish before a signal arrives, even with every kernel compiled


def tune(folder, cases):
    return "tune", "--quick", "--device=emulated", "--workloads", str(sweep_file(folder, cases))


@contextlib.contextmanager
def running(module, *arguments):
    """`python -m module` in a process group of its own, and its output. Forking spares it the import of torch."""

    def main():
        os.setsid()
        os.dup2(writing, 1)
        os.dup2(writing, 2)
        os.chdir(Path(__file__).parents[2])
        os.environ.update(CUDA_VISIBLE_DEVICES="", GLOO_SOCKET_IFNAME="lo")
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.stdout = sys.stderr = os.fdopen(writing, "w", buffering=1)
        sys.argv = [module, *arguments]
        runpy.run_module(module, run_name="__main__")

    reading, writing = os.pipe()
    process = multiprocessing.get_context("fork").Process(target=main)
    process.start()
    os.close(writing)
    with open(reading) as output:
        try:
            yield process, output
            process.join()
        finally:
            process.terminate()


def read_until_a_case_is_done(output):
    seen = ""
    for line in output:
        if re.search(r"\[1/\d+\] .*: tuned", seen := seen + line):
            return
    pytest.fail(seen)


def just_past(entries):
    """A number of cases that takes in these, and two more."""
    return max(entry.sizes[0] for entry in entries)


def children(pid):
    return [
        int(child) for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
    ]


def test_resumes_after_ctrl_c_and_after_a_kill(tmp_path, gpu, command):
    """Workers hold the pipe too, so reading to its end shows that none outlives the command."""
    with running("lucid_triton", *tune(tmp_path, MANY)) as (process, output):
        read_until_a_case_is_done(output)
        os.killpg(process.pid, signal.SIGINT)
        rest = output.read()
    assert process.exitcode == 130 and "the same command resumes" in rest and "Traceback" not in rest
    first = store.everything()

    with running("lucid_triton", *tune(tmp_path, MANY)) as (process, output):
        read_until_a_case_is_done(output)
        process.kill()
        output.read()
    second = store.everything()
    assert first and set(first) < set(second)

    assert f"2 tuned, {len(second)} already stored" in command(*tune(tmp_path, just_past(second)))
    assert set(second) < set(store.everything())


def torchrun():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"


def test_two_ranks_share_the_cases_with_no_common_disk_and_resume_after_one_is_killed(tmp_path, cache):
    with running(*torchrun(), "-m", "lucid_triton", *tune(tmp_path, MANY)) as (process, output):
        read_until_a_case_is_done(output)
        ranks = children(process.pid)
        (victim,) = (pid for pid in ranks if b"RANK=1" in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"))
        os.kill(victim, signal.SIGKILL)
        output.read()
    before = store.everything()
    assert process.exitcode != 0 and before

    own_cache = 'if [ "$RANK" = 1 ]; then export LUCID_TRITON_CACHE="$LUCID_TRITON_CACHE-1"; fi; exec "$@"'
    python, cases = ("--no-python", "sh", "-c", own_cache, "sh", sys.executable), just_past(before) + 2
    with running(*torchrun(), *python, "-m", "lucid_triton", *tune(tmp_path, cases)) as (process, output):
        text = output.read()
    left = cases - len(before)
    assert process.exitcode == 0 and text.count(f"{left} tuned, {len(before)} already stored") == 1, text
    assert text.count("forward: tuned") == left and len(store.everything()) == cases
    assert [folder.name for folder in Path(f"{cache}-1").iterdir()] == ["source"], "rank 1 works, and stores nothing"
