"""Sweep files: what they expand to, how they may be saved, and what a mistake says."""

import json
import math
import re
from pathlib import Path
from random import Random

import pytest

from lucid_triton import workloads
from lucid_triton.checking.generate import draw
from lucid_triton.workloads import Workload, WorkloadError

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
    page = (Path(__file__).parents[2] / "docs/sweep-files.md").read_text()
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
    ],
)
def test_a_mistake_names_the_file_the_entry_and_the_field(read, changes, field, hint):
    with pytest.raises(WorkloadError) as error:
        read(text(name='"good"') + text(**changes).removeprefix("version = 1"))
    assert f"sweep.toml: entry 2 ('stem'): field '{field}'" in str(error.value)
    assert hint in str(error.value)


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
