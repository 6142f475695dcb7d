"""Ranks on machines of their own: two processes over gloo, each with a fake GPU."""

import multiprocessing
import os
import signal
import socket

import pytest
import torch

from lucid_triton.configs import store
from lucid_triton.tuning import ranks

from .samples import H100, sweep_file


@pytest.fixture
def run_ranks(fake, command, tmp_path, monkeypatch):
    """Runs `tune` on three cases. Rank 1 first calls `prepare`, and has no sweep file."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shared = {"TORCHELASTIC_RUN_ID": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}

    def rank(number, prepare, status):
        os.environ.update(shared, RANK=str(number), GLOO_SOCKET_IFNAME="lo")
        prepare()
        file = tmp_path / "none.toml" if number else sweep_file(tmp_path, 3)
        (tmp_path / f"{number}.txt").write_text(command("tune", "--quick", "--workloads", file, status=status))

    def run(prepare, status=0):
        fork = multiprocessing.get_context("fork").Process
        processes = [fork(target=rank, args=(0, tuple, status)), fork(target=rank, args=(1, prepare, 0))]
        for process in processes:
            process.start()
        for process in processes:
            process.join(120)
            process.kill()
        return (tmp_path / "0.txt").read_text()

    return run


def test_each_gpu_model_gets_every_case(fake, run_ranks):
    output = run_ranks(lambda: setattr(fake, "target", H100._replace(gpu="NVIDIA A100")))
    assert output.count("3 tuned, 0 already stored") == 2
    assert [entry.gpu for entry in store.everything()] == ["NVIDIA A100"] * 3 + [H100.gpu] * 3


def test_rank_0_keeps_its_results_and_ends_when_another_machine_dies(fake, run_ranks):
    def doom():
        fake.target = H100._replace(gpu="NVIDIA A100")
        fake.sabotage = lambda transfer, config: transfer.size > 36 and signal.raise_signal(signal.SIGKILL)

    output = run_ranks(doom, status=1)
    assert "lost touch with another rank" in output and "2 left: the same command resumes" in output
    assert [entry.gpu for entry in store.everything()] == ["NVIDIA A100"] + [H100.gpu] * 3


def test_each_rank_takes_a_gpu_of_its_own(monkeypatch):
    current = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", current.append)
    for name, value in {"TORCHELASTIC_RUN_ID": "1", "WORLD_SIZE": "3", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    assert ranks.own_device(torch.device("cuda")) == torch.device("cuda", 1) and current == [1]
    monkeypatch.setenv("LOCAL_RANK", "2")
    with pytest.raises(ranks.RankError, match="local rank 2 has no GPU of its own"):
        ranks.own_device(torch.device("cuda"))
