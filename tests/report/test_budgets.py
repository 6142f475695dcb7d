"""The untuned kernels of the built-in workloads keep to their count budgets."""

import importlib
import statistics
from dataclasses import replace
from pathlib import Path

import pytest

from lucid_triton import workloads
from lucid_triton.codegen import Config
from lucid_triton.engine import plans
from lucid_triton.report.measure import budgets

BLOCKS = 96
OTHER_SHAPES = Path(__file__).with_name("other_shapes.toml")


@pytest.fixture
def counted(gpu):
    return importlib.import_module("lucid_triton.report.measure.counted")


@pytest.fixture
def counts_of(counted):
    """From a small sample. A workload that seems over budget is counted again as the report does it."""

    def counts_of(workload, in_full=False):
        found = counted.estimate(workload, BLOCKS)
        if in_full or any(budgets.faults(workload, direction, counts) for direction, counts in found.items()):
            cases = counted.count(workload)
            assert [case.ours.note for case in cases if case.ours.status != "ok"] == []
            found = {case.direction: case.ours.counts for case in cases}
        return found

    return counts_of


def over_budget(workload, found):
    faults = {direction: budgets.faults(workload, direction, counts) for direction, counts in found.items()}
    return [f"{workload.name} {way}: {', '.join(names)} in {found[way]}" for way, names in faults.items() if names]


def means_over_budget(found):
    cases = [counts for directions in found for counts in directions.values()]
    means = {key: statistics.geometric_mean(getattr(counts, key) for counts in cases) for key in budgets.MEAN}
    return {key: mean for key, mean in means.items() if round(mean, 2) > budgets.MEAN[key]}


def test_the_core_workloads_keep_to_the_budgets_for_each_case_and_for_the_mean(counts_of):
    found = {workload: counts_of(workload) for workload in workloads.builtin("core")}
    assert [line for workload in found for line in over_budget(workload, found[workload])] == []
    if means_over_budget(found.values()):
        assert means_over_budget(counts_of(workload, in_full=True) for workload in found) == {}


@pytest.mark.parametrize("workload", workloads.builtin("chains"), ids=lambda workload: workload.name)
def test_chains_keep_to_the_same_budgets(counts_of, workload):
    assert over_budget(workload, counts_of(workload)) == []


@pytest.mark.parametrize("workload", workloads.builtin("extra"), ids=lambda workload: workload.name)
def test_further_ops_keep_to_the_budgets_that_a_sample_can_show(counted, workload):
    """Their blocks share sectors or differ in size, so their DRAM traffic is left to the report."""
    found = {direction: replace(counts, dram=1) for direction, counts in counted.estimate(workload, BLOCKS).items()}
    assert over_budget(workload, found) == []


@pytest.mark.parametrize("workload", workloads.read(OTHER_SHAPES), ids=lambda workload: workload.name)
def test_other_shapes_keep_to_the_budgets(counts_of, workload):
    assert over_budget(workload, counts_of(workload)) == []


@pytest.mark.smoke
@pytest.mark.parametrize("name", ["resnet_stem", "int8_pad_and_trim", "odd_triu", "upsample_2x", "bias_tile"])
def test_every_triton_lays_the_tiles_out_as_intended(counts_of, name):
    (workload,) = workloads.select(workloads.builtin(), [name])
    assert over_budget(workload, counts_of(workload)) == []


def test_a_slower_kernel_is_caught(counts_of):
    (workload,) = workloads.select(workloads.builtin(), ["int8_pad_and_trim"])
    with plans.forcing(lambda transfer: Config("gather")):
        found = counts_of(workload)
    assert "requests, instructions" in over_budget(workload, found)[0]
    assert {"requests", "instructions"} <= means_over_budget([found]).keys()
