import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from lucid_triton import workloads
from lucid_triton.workloads import Workload, WorkloadError, leaves
from lucid_triton.workloads.entries import validate
from lucid_triton.workloads.tensors import DTYPES

BUILTIN = {workload.name: workload for workload in workloads.builtin()}


def test_the_built_in_workloads_are_valid_and_grouped():
    sizes = {group: len(workloads.builtin(group)) for group in workloads.GROUPS}
    assert sizes == {"core": 24, "chains": 3, "extra": 10, "layout": 17, "hard": 16, "launch": 3}
    assert len(BUILTIN) == sum(sizes.values())
    for workload in BUILTIN.values():
        validate(workload)


def test_select():
    def names(*patterns):
        return [workload.name for workload in workloads.select(list(BUILTIN.values()), patterns)]

    assert names() == list(BUILTIN)
    assert names("rope_*", "roll", "rope_even") == ["rope_pairs", "rope_even", "swin_roll", "rope_table"]
    assert names("launch") == ["label_shift", "rope_table", "bool_mask"]
    with pytest.raises(WorkloadError, match="no workload matches 'stem'; there are: resnet_stem"):
        names("launch", "stem")


def test_inputs_have_their_layout():
    assert BUILTIN["blurpool_reflect"].empty("meta").is_contiguous(memory_format=torch.channels_last)
    x, parent = BUILTIN["mla_values"].reduced().empty(), torch.empty(1, 32, 128, 256, dtype=torch.bfloat16)
    assert (x.stride(), x.storage_offset(), x.untyped_storage().nbytes()) == (parent.stride(), 128, parent.nbytes)


def test_a_slice_runs_to_the_end_and_counts_repeat():
    x, steps = torch.arange(5), [{"op": "pad", "pad_width": [0, 1]}, {"op": "slice", "start": [1], "stride": [2]}]
    for op, args, expected in [("fuse", {"steps": steps}, [1, 3, 0]), ("repeat", {"repeats": [0, 2]}, [1, 1, 3, 3])]:
        workload = Workload("a", op, (5,), "int64", args)
        assert workload.expected(x).tolist() == workload.call()(x).tolist() == expected


def test_the_tensors_of_a_stack_differ_in_size():
    shapes = [tuple(tensor.shape) for tensor in BUILTIN["speech_batch"].empty("meta")]
    assert len(shapes) == 256
    assert len(set(shapes)) > 100
    assert min(shapes) >= (100, 80)
    assert max(shapes) == (1500, 80)


@pytest.mark.parametrize("dtype", DTYPES)
def test_random_inputs_are_seeded_finite_and_varied(dtype):
    first, again, other = (Workload("a", "flip", (9, 50), dtype, row=(64, 3)).random(seed=s) for s in (0, 0, 1))
    assert first.tolist() == again.tolist() != other.tolist()
    assert np.isfinite(np.array(first.tolist(), complex)).all()


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x.permute(2, 0, 1),
        lambda x: x[:, 1:, 3:9],
        lambda x: x[1:, ::2, 1::3].mT,
        lambda x: x[:1].expand(7, 6, 20),
        lambda x: x.unfold(2, 4, 1),
        lambda x: x[2, 3, 5],
    ],
)
def test_a_recorded_call_keeps_its_strides_and_alignment(tmp_path, view):
    x = view(torch.empty(4, 6, 20, dtype=torch.float16))
    workloads.write(tmp_path / "a.toml", [Workload.of(x, "repeat", {"repeats": np.int64(2), "axis": None})])
    (workload,) = workloads.read(tmp_path / "a.toml")
    again = workload.empty()
    assert (again.shape, again.stride(), again.dtype) == (x.shape, x.stride(), x.dtype)
    assert again.data_ptr() % 16 == x.data_ptr() % 16
    assert workload.args == {"repeats": 2}


@pytest.mark.parametrize("name", ["resnet_stem", "efficientnet_same", "odd_tile", "swin_shift", "speech_batch"])
def test_a_small_shape_is_derived(name):
    real = BUILTIN[name]
    small = Workload(name, real.op, real.shape, real.dtype, real.args, order=real.order).reduced()
    assert 2**17 < math.prod(small.output_shape) <= 2**19
    innermost = real.order[-1] if real.order else -1
    assert small.shape[innermost] == real.shape[innermost]
    assert leaves(small.empty())[0].dtype == real.torch_dtype


def test_the_other_inputs_shrink_with_the_first():
    real = BUILTIN["unet_skip_cat"]
    assert real.reduced().input_shapes == [(1, 64, 64, 64), (1, 32, 64, 64)]
    assert replace(real, small=None).reduced().input_shapes == [(2, 32, 64, 64), (2, 16, 64, 64)]


def test_a_derived_shape_keeps_the_call_valid():
    args = {"start": [3000], "shape": [8], "stride": [1], "axes": [0]}
    small = Workload("a", "slice", (4096, 4099), "int8", args).reduced()
    assert small.shape == (4096, 67)
