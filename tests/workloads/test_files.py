"""Sweep files: what they expand to, how they may be saved, and what a mistake says."""

import json
import math
import re
from pathlib import Path
from random import Random

import pytest
import torch

from lucid_triton import workloads
from lucid_triton.checking import Reference, fits
from lucid_triton.checking.generate import draw
from lucid_triton.workloads import Workload, WorkloadError

MANUAL = Path(__file__).parents[2] / "docs/sweep-files.md"
FIELDS = {"name": '"stem"', "op": '"pad"', "shape": "[2, 3, 8, 8]", "dtype": '"float16"', "args": "{ pad_width = 1 }"}


def text(**changes):
    fields = "".join(f"{name} = {value}\n" for name, value in (FIELDS | changes).items() if value is not None)
    return f"version = 1\n\n[[workload]]  # größe\n{fields}"


@pytest.fixture
def read(tmp_path):
    def read(content, name="sweep.toml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return workloads.read(tmp_path / name)

    return read


def test_the_examples_in_the_docs(read):
    page = MANUAL.read_text()
    cases = read(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    assert len(workloads.select(cases, ["stem"])) == 96
    assert len(workloads.select(cases, ["stem-8-*", "fuse"])) == 33
    (case,) = workloads.select(cases, ["stem-8-56-float16-contiguous-reflect"])
    assert case.output_shape == (8, 64, 58, 58)
    assert read(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1], "list.json")[0].op == "triu"


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ("[[4], [2, 3]]", [(4,), (2, 3)]),
        ("[{ each = [1, 8] }, 3]", [(1, 3), (8, 3)]),
        ("[{ from = 5, to = 7 }]", [(5,), (6,), (7,)]),
        ("[{ from = 4, to = 13, step = 4 }]", [(4,), (8,), (12,)]),
        ("[{ from = 4, to = 36, times = 3 }]", [(4,), (12,), (36,)]),
        ("[{ each = [1, { from = 7, to = 8 }] }]", [(1,), (7,), (8,)]),
        ("[[4], [4], [4.0], ['4']]", [(4,)]),
        ("[]", [()]),
        ("[1e12]", [(10**12,)]),
    ],
)
def test_shapes_expand(read, shape, expected):
    cases = read(text(shape=shape))
    assert [case.shape for case in cases] == expected
    assert len({case.name for case in cases}) == len(cases)


def test_a_named_size_is_the_same_everywhere(read):
    cases = read(text(sizes="{ n = [2, 5] }", shape='["n", "n"]', args='{ pad_width = [0, "n"] }'))
    assert [case.output_shape for case in cases] == [(4, 4), (10, 10)]


def test_a_list_of_modes_is_one_mode_per_axis(read):
    (case,) = read(text(args='{ pad_width = 1, axes = [2, 3], mode = ["Constant", "WRAP"] }'))
    assert case.args["mode"] == ["constant", "wrap"]


def test_layouts(read):
    cases = read(text(layout='["contiguous", "channels-last", "transposed"]', offset="[0, 1]"))
    strides = [(192, 64, 8, 1), (192, 1, 24, 3), (192, 64, 1, 8)]
    assert [(c.empty().stride(), c.empty().storage_offset()) for c in cases] == [
        (s, o) for s in strides for o in (0, 1)
    ]


@pytest.mark.parametrize(
    "content",
    [
        text().encode("utf-8-sig"),
        text().encode("utf-16"),
        text().replace("\n", "\r\n"),
        text().replace("\n", "\r"),
        text().replace("[[workload]]", "[workload]"),
        text(op='" PAD "'),
        text(args="{ pad_width = 1.0 }"),
        text(args='{ pad_width = "1" }'),
        text().replace(" = ", "\N{NO-BREAK SPACE}= "),
        *(text(dtype=f'"{name}"') for name in ("fp16", "FLOAT16", "half", "torch.float16", "F16")),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(read, content):
    assert read(content) == [Workload("stem", "pad", (2, 3, 8, 8), "float16", {"pad_width": 1})]


def joined(others):
    return {"op": '"stack"', "args": "{}", "others": others}


def fused(steps):
    return {"op": '"fuse"', "args": f"{{ steps = [{steps}] }}"}


@pytest.mark.parametrize(
    ("changes", "field", "hint"),
    [
        ({"dtype": '"flaot16"'}, "dtype", "did you mean 'float16'"),
        ({"dtype": None}, "dtype", "missing"),
        ({"dtype": "[]"}, "dtype", "at least one"),
        ({"op": '"conv"'}, "op", "use pad"),
        ({"shap": "[1]"}, "shap", "did you mean 'shape'"),
        ({"mode": '"edge"'}, "mode", "under 'args'"),
        ({"shape": "[2, -1]"}, "shape", "-1"),
        ({"shape": "[2, 1.5]"}, "shape", "1.5"),
        ({"shape": "[true]"}, "shape", "True"),
        ({"shape": '"2x3"'}, "shape", "a list"),
        ({"shape": '["batch", 3]'}, "shape", "'batch'"),
        ({"shape": "[[1, 8], 3]"}, "shape", "each"),
        ({"shape": "[{ from = 8, to = 2 }]"}, "shape.to", "8 or more"),
        ({"shape": "[{ from = 1, to = 9, step = 0 }]"}, "shape.step", "1 or more"),
        ({"shape": "[{ from = 0, to = 9, times = 2 }]"}, "shape.from", "1 or more"),
        ({"shape": "[{ from = 1, to = 9, stp = 2 }]"}, "shape", "did you mean 'step'"),
        ({"small": "[1, 2]"}, "small", "4 whole numbers"),
        ({"small": "[1, 1, 1, 1]", "args": "{ pad_width = -1 }"}, "small", "[1, 1, 1, 1]"),
        ({"order": "[0, 1, 2, 2]"}, "order", "once"),
        ({"row": "[10, 4]"}, "row", "cannot hold"),
        ({"shape": "[4]", "layout": '"channels_last"'}, "layout", "3 axes"),
        ({"layout": '"transposed"', "strides": "[1, 1, 1, 1]"}, "strides", "combined"),
        ({"args": "3"}, "args", "table"),
        ({"args": "{}"}, "args.pad_width", "missing"),
        ({"args": "{ pad_widht = 1 }"}, "args.pad_widht", "did you mean 'pad_width'"),
        ({"args": '{ pad_width = 1, mdoe = "wrap" }'}, "args.mdoe", "did you mean 'mode'"),
        ({"args": '{ pad_width = 1, op = "tile" }'}, "args.op", "unknown argument"),
        ({"args": '{ pad_width = 1, mode = "mirror" }'}, "args", "mirror"),
        ({"args": "{ pad_width = [1, 2, 3] }"}, "args", "pad_width"),
        ({"args": '{ pad_width = 1, value = "big" }'}, "args", "'big'"),
        ({"op": '"tile"', "args": '{ reps = 2, interleave = "false" }'}, "args.interleave", "true or false"),
        ({"op": '"fuse"'}, "args.steps", "list of tables"),
        ({"op": '"fuse"', "args": '{ steps = [{ op = "flip" }, { op = "roll" }] }'}, "args.steps[2].shift", "missing"),
        ({"op": '"slice"', "args": "{ start = [0], stride = [0], axes = [1] }"}, "args", "stride"),
        ({"op": '"slice"', "args": "{ start = 0, stride = 2 }"}, "args", "must have 4 entries each"),
        ({"op": '"slice"', "args": "{ start = 0, stride = 2, axes = 4 }"}, "args", "axes 4 is out of range"),
        ({"op": '"slice"', "args": '{ start = "a", stride = 2, axes = 1 }'}, "args", "start must be an integer"),
        ({"op": '"repeat"', "args": "{ repeats = [1, 2], axis = 9 }"}, "args", "axis 9 is out of range"),
        ({"op": '"repeat"', "args": "{ repeats = [1, true] }"}, "args", "repeats must be an integer"),
        ({"op": '"repeat"', "shape": "[1e12]", "args": "{ repeats = [1, 2] }"}, "args", "at most 100,000,000"),
        (fused('{ op = "flip" }, { op = "repeat", repeats = [1, 2] }'), "args.steps[2]", "cannot be fused"),
        (fused('{ op = "flip" }, { op = "flip", axis = 7 }'), "args.steps[2]", "axis 7 is out of range"),
        (fused('{ op = "flip", of = "y" }'), "args.steps", "names no input"),
        (fused('{ op = "flip", of = 0 }'), "args.steps[1].of", "expected a name"),
        (fused('{ op = "stack", of = "x0" }'), "args.steps", "a list of names"),
        (fused('{ op = "flip", as = "x0" }'), "args.steps", "is taken"),
        (fused('{ op = "flip" }, { op = "flip", of = "x0" }'), "args.steps", "no step takes step 1"),
        (fused('{ op = "flip" }') | {"others": "[{ shape = [2] }]"}, "args.steps", "no step takes x1"),
        (fused('{ op = "copy", dtype = "flaot16" }'), "args.steps[1].dtype", "did you mean 'float16'"),
        (fused('{ op = "rearrange", pattern = "a -> a" }'), "args.steps[1]", "does not fit"),
        ({"others": "[{ shape = [2] }]"}, "others", "not for pad"),
        (joined("{ shape = [2] }"), "others", "a list of tables"),
        (joined("[{ shape = [2] }]"), "args", "tensors[1] has shape"),
        (joined("[{ count = 2 }]"), "others[1].shape", "missing"),
        (joined("[{ shape = [2], stride = [1] }]"), "others[1].stride", "did you mean 'strides'"),
        (joined("[{ shape = [2], order = [1] }]"), "others[1].order", "each of the 1 axes"),
        (joined("[{ shape = [2], count = 100000 }]"), "others", "at most 100,000"),
        ({"out": '"input"'}, "out", "out has shape"),
        ({"out": "{ strides = [0, 0, 0, 0] }"}, "out", "overlap"),
        ({"upstream": "{ order = [0] }"}, "upstream.order", "list of 4"),
        ({"upstream": "{}", "dtype": '"int8"'}, "upstream", "has none"),
        ({"upstream": "{}", "out": "{}"}, "upstream", "cannot be combined"),
        (fused("{ axis = 1 }"), "args.steps[1].op", "missing"),
        (fused('{ op = "flip" }, ' * 1001), "args.steps", "at most 1,000"),
        ({"op": '"pad_stack"', "shape": "[10000000, 8]", "args": "{}"}, "shape", "at most 100,000"),
        ({"op": '"pad_stack"', "small": "[0, 1, 1, 1]", "args": "{}"}, "small", "the number of tensors"),
        ({"shape": str([1] * 70)}, "shape", "at most 60"),
        ({"op": '"tile"', "args": f"{{ reps = {[1] * 70}, interleave = false }}"}, "args", "at most 60"),
        ({"shape": "[1e18, 1e18]"}, "shape", "too large to address"),
        ({"strides": "[9e18, 1, 1, 1]"}, "strides", "more memory than can be addressed"),
        ({"offset": "9e18"}, "offset", "more memory than can be addressed"),
        ({"shape": f"[0x{'f' * 5000}]"}, "shape", "more than 1,024 bits"),
        ({"shape": f'["{"9" * 5000}"]'}, "shape", "a whole number below"),
        ({"dtype": "2026-01-01"}, "dtype", "put text in quotes"),
    ],
)
def test_a_mistake_names_the_file_the_entry_and_the_field(read, changes, field, hint):
    with pytest.raises(WorkloadError) as error:
        read(text(name='"good"') + text(**changes).removeprefix("version = 1"))
    assert f"sweep.toml: entry 2 ('stem'): field '{field}'" in str(error.value)
    assert hint in str(error.value) and len(str(error.value)) < 1000


@pytest.mark.parametrize(
    ("content", "name", "hint"),
    [
        ("", "a.toml", "'version': is missing"),
        ("version = 1", "a.toml", "no workloads"),
        (text().replace("version = 1", "version = 2"), "a.toml", "reads version 1"),
        (text().replace("[[workload]]", "[[workloads]]"), "a.toml", "did you mean 'workload'"),
        (text(shape="[2, 3"), "a.toml", "not valid TOML.*line"),
        (text().encode("latin-1"), "a.toml", "line 3 is not UTF-8"),
        ('[{"op": "pad"', "a.json", "not valid JSON.*line"),
        ('[{"op": "pad", "op": "tile"}]', "a.json", "'op' appears 2 times"),
        (text(shape=f"[{'9' * 5000}]"), "a.toml", "a number with thousands of digits"),
        ('[{"name": "\\ud800"}]', "a.json", "field 'name'.*not a character"),
        ("[3]", "a.json", "entry 1: expected a table"),
        ("[" * 100_000, "a.json", "nested too deeply"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_damaged_file(read, content, name, hint):
    with pytest.raises(WorkloadError, match=f"{name}: .*{hint}"):
        read(content, name)


def test_a_missing_file(tmp_path):
    with pytest.raises(WorkloadError, match=r"absent\.toml: cannot be read"):
        workloads.read(tmp_path / "absent.toml")


@pytest.mark.parametrize("shape", ["[{ from = 1, to = 100_001 }]", "[" + "{ from = 1, to = 1e18 }, " * 4 + "]"])
def test_too_many_cases_are_refused_before_they_are_expanded(read, shape):
    with pytest.raises(WorkloadError, match=r"more than the 100,000 allowed; entry 1 \('stem'\)"):
        read(text(shape=shape, dtype='"a mistake that expanding would find first"'))


def test_reading_makes_no_tensor_of_a_stack_and_no_count_of_a_pattern(read, monkeypatch):
    monkeypatch.delattr(Workload, "inputs")
    monkeypatch.delattr(Workload, "chain")
    (stack,) = read(text(op='"pad_stack"', shape="[100000, 9]", args="{ multiple = 8 }"))
    (counts,) = read(text(op='"repeat"', shape="[99999999, 2]", args="{ repeats = [3, 0], axis = 0 }"))
    assert (stack.output_shape, counts.output_shape) == ((100_000, 16), (150_000_000, 2))
    assert math.prod(stack.reduced().output_shape) <= 1 << 19


def test_a_mistake_does_not_wait_for_a_long_range_before_it(read):
    late = text(shape="[{ each = [9, 8, 0] }]", args='{ pad_width = 1, mode = "edge" }')  # only its last case is bad
    with pytest.raises(WorkloadError, match=r"entry 2 .*mirror"):
        read(late + text(args='{ pad_width = 1, mode = "mirror" }').removeprefix("version = 1"))


FAR = 2**70
TAKEN = [
    ("fuse", {"steps": [{"op": "transpose", "axes": [0, 2]}, {"op": "transpose", "axes": [-1, 1]}]}),
    ("slice", {"start": 0, "stride": 2, "axes": 1}),
    ("slice", {"start": 1, "shape": 2, "stride": 1, "axes": [-1], "fill": 1e99}),
    *(
        ("slice", {"start": [-FAR, 1], "shape": [5, 3], "stride": [FAR // 2 + 1, 2**62], "axes": [1, 2], "mode": mode})
        for mode in ("fill", "clamp", "wrap", "reflect")
    ),
    *(
        ("pad", {"pad_width": [[FAR + 1, 1 - FAR], [-FAR, FAR + 3]], "axes": [1, 2], "mode": mode})
        for mode in ("constant", "edge", "reflect", "symmetric")
    ),
    ("pad", {"pad_width": 1, "mode": "edge", "value": "unused"}),
    ("pad", {"pad_width": 1, "value": "1+0j"}),
    ("pad", {"pad_width": 1, "value": 2**60 + 2**36 + 1}),
    ("pad", {"pad_width": 1, "axes": []}),
    ("roll", {"shift": [2**63, -1, FAR], "axis": [1, 2, 1]}),
    ("triu", {"diagonal": -FAR, "value": 1}),
    ("pad_stack", {"align": "center"}),
    ("pad", {"pad_width": {"-1": [1, 2], "0": 1}, "value": [[1], [2, "-inf"], [3, 4]]}),
    ("copy", {"dtype": "torch.BF16", "memory_format": "torch.preserve_format"}),
    ("rearrange", {"pattern": "a b (c d) -> d (a j) b c", "c": 2.0, "j": "3"}),
    ("concatenate", {"axis": "none"}),
]


@pytest.mark.parametrize(("op", "args"), TAKEN)
def test_the_oracle_takes_what_the_library_takes(read, op, args):
    layout = {"strides": [1, 4]} if op == "pad_stack" else {}
    (case,) = read(json.dumps([{"op": op, "shape": [2, 3, 4], "dtype": "float32", "args": args} | layout]), "a.json")
    assert Reference(case.reduced()).check() is None


def test_the_manuals_joins(read):
    (source,) = [
        block for block in re.findall(r"```toml\n(.*?)```", MANUAL.read_text(), re.DOTALL) if "others" in block
    ]
    cache, causal = read(source)
    assert cache.input_shapes[1:] == [(16, 8, 1, 128)] and cache.output_shape == (16, 8, 2049, 128)
    assert (causal.output_shape, causal.result_dtype) == ((1, 24, 7, 482, 834), torch.float32)
    assert Reference(causal.reduced()).check() is None


def test_a_chain_too_large_for_the_oracle_only_in_its_middle_is_skipped(read):
    (case,) = read(text(**fused('{ op = "pad", pad_width = 5000 }, { op = "pad", pad_width = -5000 }')))
    assert case.output_shape == case.shape and not fits(case, torch.device("cpu"))


def test_duplicates_are_dropped_and_names_made_distinct(read):
    entry = {"name": "a", "op": "flip", "shape": [4, 2], "dtype": "int8"}
    entries = [entry, entry | {"name": "b", "order": [0, 1]}, entry | {"shape": [5]}, entry | {"shape": [6]}]
    assert [(w.name, w.shape) for w in read(json.dumps(entries), "a.json")] == [
        ("a", (4, 2)),
        ("a-2", (5,)),
        ("a-3", (6,)),
    ]


def test_what_is_written_reads_back(tmp_path):
    odd = [
        Workload('a "b"\\\n\x7f <c> 😀', "pad", (3,), "complex64", {"pad_width": (1, 2), "value": 1 - 2j}),
        Workload("b", "pad", (3,), "float32", {"pad_width": 1, "value": -math.inf}),
        Workload("c", "pad", (), "uint64", {"pad_width": 1, "value": 2**64 - 1}),
    ]
    cases = list(dict.fromkeys([*odd, *workloads.builtin(), *(draw(Random(seed)).workload for seed in range(300))]))
    workloads.write(tmp_path / "calls.toml", cases + cases)
    found = workloads.read(tmp_path / "calls.toml")
    assert found == cases
    assert found[0].name == odd[0].name
    assert [w.small for w in found] == [w.small for w in cases]
