"""The untuned kernels keep to their budgets: a few workloads by default, and all with `--all-workloads`."""

import functools
import statistics
from dataclasses import replace
from pathlib import Path

import pytest

from lucid_triton import workloads
from lucid_triton.codegen import Config
from lucid_triton.engine import plans
from lucid_triton.report.measure import budgets
from lucid_triton.report.records import breaks

pytestmark = pytest.mark.usefixtures("gpu")

BLOCKS = 96
OTHER_SHAPES = workloads.read(Path(__file__).with_name("other_shapes.toml"))
BUDGETED = {w.name: w for w in workloads.builtin("core", "chains", "extra", "layout", "hard") + OTHER_SHAPES}
SMOKE = ["resnet_stem", "int8_pad_and_trim", "odd_triu", "upsample_2x", "bias_tile"]
SAMPLE = [*SMOKE, "blurpool_reflect", "keys_transposed", "narrow_reflect_14", "upsample_3x"]

# Cases that are known to break a budget, with the modelled share that each must still keep.
SHORT = {
    "small_planes-bfloat16 forward": 0.9,  # cache traffic, from loads of 4 bytes
    "small_planes-bfloat16 backward": 0.9,
    "bytes_reflected forward": 0.9,  # passes
    "causal_in_place forward": 0.9,  # instructions, over a floor of only the fills
}


def sampled(workload):
    from lucid_triton.report.measure import counted

    return counted.estimate(workload, BLOCKS)


@functools.cache
def as_reported(workload):
    from lucid_triton.report.measure import counted

    cases = counted.count(workload)
    assert [case.ours.note for case in cases if case.ours.status != "ok"] == []
    return {case.direction: case.ours for case in cases}


def over_budget(workload, runs):
    lines = []
    for direction, run in runs.items():
        faults, least = budgets.faults(workload, direction, run), SHORT.get(f"{workload.name} {direction}")
        if faults and (least is None or (run.figure("share") or 0) < least):
            lines.append(f"{workload.name} {direction}: {', '.join(faults)} in {run.modelled}, {run.counts}")
    return lines


def without_dram(runs):
    """A sample cannot tell which sectors blocks share."""
    return {direction: replace(run, counts=replace(run.counts, dram=1)) for direction, run in runs.items()}


@pytest.fixture
def everything(request):
    return request.config.getoption("--all-workloads")


@pytest.mark.parametrize("name", BUDGETED)
def test_each_case_keeps_to_its_budget(everything, name):
    """Unless all are asked for, only what looks over budget in a small sample is measured as the report does it."""
    if not everything and name not in SAMPLE:
        pytest.skip("needs --all-workloads")
    workload = BUDGETED[name]
    if everything or over_budget(workload, without_dram(sampled(workload))):
        assert over_budget(workload, as_reported(workload)) == []


def test_the_core_workloads_keep_to_the_budgets_for_the_mean(everything):
    if not everything:
        pytest.skip("needs --all-workloads")
    runs = [run for workload in workloads.builtin("core") for run in as_reported(workload).values()]
    means = {key: statistics.geometric_mean(run.figure(key) for run in runs) for key in budgets.MEAN}
    assert {key: mean for key, mean in means.items() if breaks(key, mean, budgets.MEAN[key])} == {}


def test_the_cases_known_to_be_short_exist():
    assert {case.split()[0] for case in SHORT} <= BUDGETED.keys()


@pytest.mark.smoke
@pytest.mark.parametrize("name", SMOKE)
def test_every_triton_lays_the_tiles_out_as_intended(name):
    """Another version may schedule a kernel's loads differently, but its accesses must stay wide."""
    for run in sampled(BUDGETED[name]).values():
        assert run.counts.cache <= budgets.EACH["cache"] and run.counts.requests <= 4.5
        assert run.modelled.share >= 0.7 and not run.counts.spills


def test_a_slower_kernel_is_caught():
    workload = replace(BUDGETED["int8_pad_and_trim"], name="slow")
    with plans.forcing(lambda transfer: Config("gather")):
        (line,) = over_budget(workload, without_dram(sampled(workload)))
    assert "forward: share" in line and "instructions" in line
