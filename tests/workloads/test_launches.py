"""What tuning needs of random calls: the oracle's answer for each launch, and a recording with the same launches."""

from random import Random

import pytest
import torch

from lucid_triton import workloads
from lucid_triton.checking import compare
from lucid_triton.checking.generate import draw
from lucid_triton.configs.keys import key_of
from lucid_triton.engine import plans
from lucid_triton.workloads.answers import answers
from lucid_triton.workloads.planning import planned
from lucid_triton.workloads.recorded import workloads_of
from lucid_triton.workloads.tensors import random_whole


def drawn(op):
    return [draw(Random(seed), [op], large=False).workload for seed in range(90 if op == "fuse" else 15)]


def keys(workload):
    return [key_of(task.transfer) for task in planned(workload).tasks if not task.empty]


@pytest.mark.parametrize("op", ["fuse", "copy", "concatenate", "stack"])
def test_the_oracles_answer_for_a_launch_is_what_the_cpu_path_writes(op):
    tasks = [task for workload in drawn(op) for task in planned(workload).tasks if task.tunable and not task.empty]
    assert tasks
    for task in tasks:
        sources = [random_whole(each.allocate("cpu"), seed) for seed, each in enumerate(task.sources)]
        on_cpu = plans.task_of(
            task.part,
            *(
                tuple(each._replace(device=torch.device("cpu")) for each in side)
                for side in (task.sources, task.results)
            ),
        )
        results = [each.allocate("cpu") for each in on_cpu.results]
        on_cpu.without_kernels()(*sources, *results)
        for result, answer in zip(results, answers(task, sources), strict=True):
            assert not (mismatch := compare(result, answer, any_nan=True)), f"{task.transfer.describe()}: {mismatch}"


@pytest.mark.parametrize("op", ["fuse", "copy", "rearrange", "concatenate", "pad"])
def test_a_recording_read_back_has_the_same_launches(tmp_path, op):
    for workload in drawn(op):
        workloads.write(tmp_path / "calls.toml", workloads_of(planned(workload).forward))
        (recorded,) = workloads.read(tmp_path / "calls.toml")
        assert keys(recorded) == keys(workload), workload
