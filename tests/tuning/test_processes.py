"""`tune` as real processes on the emulator: Ctrl-C, a kill, and torchrun over loopback."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from lucid_triton.tuning import store

from .samples import sweep_file

pytest.importorskip("triton")
CASES = 8


@contextlib.contextmanager
def running(folder, *launcher):
    arguments = ["-m", "lucid_triton", "tune", "--quick", "--device=emulated", "--workloads", sweep_file(folder, CASES)]
    environment = {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo", "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(
        [sys.executable, *launcher, *arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def read_until_a_case_is_done(process):
    seen = ""
    for line in process.stdout:
        if re.search(r"\[1/\d+\] .*: tuned", seen := seen + line):
            return
    pytest.fail(seen)


def children(pid):
    return [
        int(child) for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
    ]


def test_resumes_after_ctrl_c_and_after_a_kill(tmp_path, gpu, command):
    """Workers hold the pipe too, so reading to its end shows that none outlives the command."""
    with running(tmp_path) as process:
        read_until_a_case_is_done(process)
        os.killpg(process.pid, signal.SIGINT)
        output = process.communicate(timeout=120)[0]
    assert process.returncode == 130 and "the same command resumes" in output and "Traceback" not in output
    first = store.everything()

    with running(tmp_path) as process:
        read_until_a_case_is_done(process)
        process.kill()
        process.communicate(timeout=120)
    second = store.everything()
    assert 0 < len(first) < len(second) < CASES and set(first) < set(second)

    output = command("tune", "--quick", "--workloads", sweep_file(tmp_path, CASES))
    assert f"{CASES - len(second)} tuned, {len(second)} already stored" in output
    assert set(second) < set(store.everything())


def torchrun():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"


def test_two_ranks_share_the_cases_with_no_common_disk_and_resume_after_one_is_killed(tmp_path, cache):
    with running(tmp_path, *torchrun()) as process:
        read_until_a_case_is_done(process)
        ranks = children(process.pid)
        (victim,) = (pid for pid in ranks if b"\0RANK=1\0" in b"\0" + Path(f"/proc/{pid}/environ").read_bytes())
        os.kill(victim, signal.SIGKILL)
        process.communicate(timeout=120)
    before = store.everything()
    assert process.returncode != 0 and 0 < len(before) < CASES - 1

    own_cache = 'if [ "$RANK" = 1 ]; then export LUCID_TRITON_CACHE="$LUCID_TRITON_CACHE-1"; fi; exec "$@"'
    with running(tmp_path, *torchrun(), "--no-python", "sh", "-c", own_cache, "sh", sys.executable) as process:
        output = process.communicate(timeout=600)[0]
    left = CASES - len(before)
    assert process.returncode == 0 and output.count(f"{left} tuned, {len(before)} already stored") == 1, output
    assert len(re.findall(r"forward: tuned", output)) == left and len(store.everything()) == CASES
    assert [folder.name for folder in Path(f"{cache}-1").iterdir()] == ["source"], "rank 1 works, and stores nothing"
