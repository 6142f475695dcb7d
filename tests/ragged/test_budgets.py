"""Counts on the emulator, for the ways to move misaligned data. The report's tests hold the built-in workloads."""

from pathlib import Path

import pytest

from lucid_triton import workloads
from lucid_triton.report.measure.budgets import EACH

WORKLOADS = {
    workload.name: workload for workload in workloads.read(Path(__file__).with_name("workloads.json"), validate=False)
}


@pytest.mark.parametrize("name", ["odd_features", "waveforms"])
def test_forward_counts_are_within_budget(gpu, name):
    x = WORKLOADS[name].empty()
    with gpu.record(32) as launches:
        y = WORKLOADS[name].call()(x)
    floor = y.nbytes + sum(tensor.nbytes for tensor in workloads.leaves(x))
    assert sum(launch.loads + launch.stores for launch in launches) / (floor / 512) <= 4.5
    assert sum(launch.instructions for launch in launches) / (floor / 16) <= EACH["instructions"]
    assert not any(launch.spills for launch in launches)
