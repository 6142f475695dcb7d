"""The peers must do the same work as the library, or the comparison means nothing."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from lucid_triton import workloads
from lucid_triton.bench import idioms
from lucid_triton.checking import Reference, compare
from lucid_triton.report.measure import cases, floors
from lucid_triton.report.records import OURS, RunRecord
from lucid_triton.workloads import TensorSpec, Workload
from lucid_triton.workloads.tensors import for_each, to_numpy, to_torch


def made(op, shape=(2, 3, 5, 6), dtype="bfloat16", /, **args):
    return Workload(f"{op}-{args}", op, shape, dtype, args)


OTHER_FORMS = [
    made("pad", pad_width=1, value=-2.5),
    made("pad", (7,), pad_width=[2, 1], mode="reflect"),
    made("pad", (2, 2, 2, 2, 3, 4), pad_width=1, mode="edge", axes=[-1]),
    made("pad", pad_width=[0, 0, 1, 2, 0, 0, 0, 0], mode="wrap"),
    made("pad", pad_width=0),
    made("pad_to", (4, 5), multiple=4, align="center"),
    made("tile", reps=1),
    made("tile", (3,), reps=[2, 2], interleave=False),
    made("repeat", repeats=2),
    made("triu", (5, 6), "int8", diagonal=-1, value=7),
    made("roll", shift=4),
    made("roll", shift=1, axis=[0, -1]),
    made("flip"),
    made("fuse", steps=[{"op": "tril"}, {"op": "transpose"}]),
    made("pad_stack", (4, 6, 3), align="end", value=1),
    made("pad", pad_width={-1: [1, 2]}),
    made("rearrange", pattern="a b c d -> a (b c) d"),
    made("copy", (2, 3, 4, 5), "int8", dtype="float16", memory_format="channels_last"),
    replace(made("concatenate", (2, 3), "uint8", axis=None), others=(TensorSpec((4,), "int8"),)),
]


@pytest.mark.parametrize(
    "workload",
    [w.reduced() for w in workloads.builtin() if w.out is None] + OTHER_FORMS,
    ids=lambda w: w.name,
)
def test_torch_and_numpy_give_the_oracles_answer_in_new_memory(workload):
    reference = Reference(workload)
    assert compare(idioms.torch_function(workload, torch.device("cpu"))(reference.input), reference.output) is None
    if workload.converts and "bfloat16" in (workload.dtype, workload.results[-1].dtype):
        return  # NumPy lacks it
    arrays = [to_numpy(x) for x in workloads.leaves(reference.input)]
    result = idioms.array_function(workload, np)(arrays if workload.takes_list else arrays[0])
    assert compare(for_each(to_torch, result, [s.torch_dtype for s in workload.outputs]), reference.output) is None
    assert not any(np.shares_memory(each, arrays[0]) for each in workloads.leaves(result))
    if workload.op == "pad_stack":
        assert compare(idioms.pad_sequence(workload)(reference.input), reference.output) is None


@pytest.mark.parametrize(
    "workload",
    [
        made("pad", pad_width=1, mode="symmetric"),
        made("pad", pad_width=1, mode="reflect"),
        made("slice", (9,), start=[8], stride=[-1]),
    ],
    ids=lambda w: w.name,
)
def test_what_torch_lacks_is_unsupported(workload):
    with pytest.raises(idioms.NoEquivalent):
        idioms.torch_function(workload, torch.device("cpu"))


@pytest.mark.parametrize(
    ("workload", "forward", "backward"),
    [
        (made("pad", (4, 8), "float32", pad_width=[[8, 8], [8, 0]], value=3), 128, 128),
        (made("triu", (16, 16), "float32"), 24 * 32, 24 * 32),
        (made("slice", (64,), "float16", start=[0], stride=[2]), 128, 64),
        (made("slice", (64,), "float32", start=[0], stride=[16]), 128, 32),
        (made("tile", (32,), "int8", reps=3), 32, 96),
        (Workload("expanded", "flip", (9, 8), "float32", strides=(0, 1)), 32, 288),
        (Workload("offset", "flip", (8,), "float32", offset=1), 64, 32),
        (
            made("fuse", (64,), "float32", steps=[{"op": "tile", "reps": 4}, {"op": "pad", "pad_width": [0, -224]}]),
            32,
            128,
        ),
    ],
)
def test_the_floor_counts_only_the_sectors_that_are_needed(workload, forward, backward):
    upstream = torch.empty(workload.output_shape, dtype=workload.torch_dtype)
    assert floors.read_bytes(workload, "forward", [workload.empty()]) == forward
    assert floors.read_bytes(workload, "backward", [upstream]) == backward


def test_floors_of_casts_joins_and_calls_that_go_one_way():
    def totals(workload, **fields):
        return {way: tuple(floor) for way, floor in floors.exact(replace(workload, **fields)).items()}

    cast, half = made("copy", (64,), "float32", dtype="float16"), (TensorSpec((32,), "float16"),)
    assert totals(cast) == {"forward": (256, 128), "backward": (128, 256)}
    assert totals(cast, out={"strides": (2,)}) == {"forward": (256, 128)}
    assert totals(cast, upstream={"strides": (0,)}) == {"backward": (32, 256)}
    assert totals(made("tril", (8, 8), "float32"), out="input") == {"forward": (0, 28 * 4)}
    # The gradient of a piece that is only placed is a view, and moves nothing.
    assert totals(made("concatenate", (64,), "float16"), others=half) == {"forward": (192, 192)}
    assert totals(made("concatenate", (64,), "float32"), others=half) == {"forward": (320, 384), "backward": (128, 64)}
    twice = made("fuse", (64,), "float32", steps=[{"op": "stack", "of": ["x0", "x0"]}])
    assert totals(twice) == {"forward": (256, 512), "backward": (512, 256)}


@pytest.mark.parametrize(
    ("workload", "out"),
    [
        (made("copy", dtype="float32"), {"order": (3, 2, 1, 0)}),
        (made("stack", axis=1), {"offset": 3}),
        (made("flip"), {"row": (9, 1)}),
        (made("triu", diagonal=1), "input"),
    ],
)
def test_torch_writes_to_the_same_out(workload, out):
    reference = Reference(workload := replace(workload, out=out))
    expected = reference.output.clone()
    theirs = idioms.torch_function(workload, torch.device("cpu"))(reference.input)
    assert compare(theirs, expected) is None and theirs.stride() == workload.call()(reference.input).stride()


def test_even_a_quick_report_has_rows_for_every_op():
    quick = cases.one_per_op(workloads.builtin())
    names = {cases.make_case(workload, "forward", 1, {OURS: RunRecord("skipped")}).op for workload in quick}
    assert names >= {
        "pad",
        "tile",
        "repeat",
        "triu",
        "tril",
        "padding_nd",
        "slice",
        "roll",
        "flip",
        "pad_to",
        "pad_stack",
        "copy",
        "rearrange",
        "concatenate",
    }
    assert names >= {"pad, mode per axis", "repeat, per element", "pad + pad", "pad + roll", "repeat + pad"}
    assert len(names) == len(quick)


def test_size_sweeps_run_from_4_kb_to_1_gb():
    for op in ("pad", "tile", "tril"):
        sizes = [cases.dense_bytes(workload) for workload in cases.size_sweeps(quick=False) if workload.op == op]
        assert sizes == pytest.approx([4096 * 8**step for step in range(7)], rel=0.25)
