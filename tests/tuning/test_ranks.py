"""Ranks on machines of their own: two processes over gloo, each with a scripted GPU."""

import contextlib
import gc
import multiprocessing
import os
import signal
import socket

import pytest
import torch

from lucid_triton.cli.tune import summarize
from lucid_triton.configs import store
from lucid_triton.runner import Device
from lucid_triton.tuning import ranks

from .samples import H100, rows


@pytest.fixture
def run_ranks(scripted, tmp_path):
    """Tunes three cases, and gives what rank 0 prints. Rank 1 first calls `prepare`, and has no workloads."""
    from lucid_triton.tuning.sweep import Sweep

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shared = {"TORCHELASTIC_RUN_ID": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}

    def rank(number, prepare):
        gc.freeze()  # a forked process cannot free what earlier tests left on the GPU
        os.environ.update(shared, RANK=str(number), GLOO_SOCKET_IFNAME="lo")
        prepare()
        sweep = Sweep([] if number else rows(tmp_path, 3), ranks.TorchrunRanks(scripted.target), "quick")
        with (tmp_path / f"{number}.txt").open("w") as file, contextlib.redirect_stdout(file):
            try:
                list(sweep.run(scripted.runner(), make_bench=scripted.bench))
            except ranks.RankError as error:
                print(error)
            for target in sweep.ranks.targets:
                summarize(target, list(sweep.outcomes(target)))

    def run(prepare):
        fork = multiprocessing.get_context("fork").Process
        processes = [fork(target=rank, args=(0, tuple)), fork(target=rank, args=(1, prepare))]
        for process in processes:
            process.start()
        for process in processes:
            process.join(60)
            process.kill()
        return (tmp_path / "0.txt").read_text()

    return run


def test_each_gpu_model_gets_every_case(scripted, run_ranks):
    output = run_ranks(lambda: setattr(scripted, "target", H100._replace(gpu="NVIDIA A100")))
    assert output.count("3 tuned, 0 already stored") == 2
    assert [entry.gpu for entry in store.everything()] == ["NVIDIA A100"] * 3 + [H100.gpu] * 3


def test_rank_0_keeps_its_results_and_ends_when_another_machine_dies(scripted, run_ranks):
    def doom():
        scripted.target = H100._replace(gpu="NVIDIA A100")
        scripted.sabotage = lambda transfer, config: transfer.size > 36 and signal.raise_signal(signal.SIGKILL)

    output = run_ranks(doom)
    assert "lost touch with another rank" in output and "2 left: the same command resumes" in output
    assert [entry.gpu for entry in store.everything()] == ["NVIDIA A100"] + [H100.gpu] * 3


@pytest.mark.gpu
def test_each_rank_takes_a_gpu_of_its_own(monkeypatch):
    count = torch.cuda.device_count()
    variables = {"TORCHELASTIC_RUN_ID": "1", "WORLD_SIZE": "99", "LOCAL_RANK": str(count - 1)}
    for name, value in (variables | {"LUCID_TRITON_BACKEND": "auto"}).items():
        monkeypatch.setenv(name, value)
    try:
        assert ranks.own_device(Device("cuda")).index == torch.cuda.current_device() == count - 1
    finally:
        torch.cuda.set_device(0)
    monkeypatch.setenv("LOCAL_RANK", str(count))
    with pytest.raises(ranks.RankError, match=f"local rank {count} has no GPU of its own"):
        ranks.own_device(Device("cuda"))
