"""The oracle against NumPy on whole arrays, against torch's rounding, and against its own definition of a gradient."""

import ast
import itertools
import math
import sys
from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch

from lucid_triton import oracle
from lucid_triton.checking import compare
from lucid_triton.checking.arguments import PROMOTED
from lucid_triton.checking.generate import draw
from lucid_triton.oracle import Link
from lucid_triton.oracle.formats import FORMATS, converted, encode, promoted
from lucid_triton.workloads.tensors import DTYPES, for_each, leaves, randomize, to_numpy, to_torch

X = np.arange(1, 25).reshape(2, 3, 4)


def answer(x, op, **args):
    return oracle.values(np.asarray(x), [Link(op, args)])


def test_imports_no_index_logic_of_the_librarys():
    for path in Path(oracle.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                assert node.level == 1 or node.module in ("compat.rounding", "base.chains"), path
            elif isinstance(node, ast.Import | ast.ImportFrom):
                name = node.module if isinstance(node, ast.ImportFrom) else node.names[0].name
                assert name.partition(".")[0] in {"numpy", "einops", *sys.stdlib_module_names}, path


@pytest.mark.parametrize("mode", ["constant", "reflect", "symmetric", "edge", "wrap"])
@pytest.mark.parametrize("widths", [2, (3,), (1, 9), ((2, 0),), ((0, 7), (1, 1), (13, 2))])
def test_pad_is_numpys(mode, widths):
    np.testing.assert_array_equal(answer(X, "pad", pad_width=widths, mode=mode), np.pad(X, widths, mode), strict=True)


@pytest.mark.parametrize(
    ("op", "args", "expected"),
    [
        ("pad", {"pad_width": (0, 1, 2, 3, 4, 5)}, np.pad(X, ((0, 1), (2, 3), (4, 5)))),
        ("pad", {"pad_width": (1, (2, 3)), "axes": (-1, 0)}, np.pad(X, ((2, 3), (0, 0), (1, 1)))),
        (
            "pad",
            {"pad_width": 1, "axes": (1, 2), "mode": ("constant", "wrap"), "value": 7},
            np.pad(np.pad(X, ((0, 0), (0, 0), (1, 1)), "wrap"), ((0, 0), (1, 1), (0, 0)), constant_values=7),
        ),
        (
            "padding_nd",
            {"pre_padding": (-1, 2), "post_padding": (0, -3)},
            np.pad(X[:, 1:, :1], ((0, 0), (0, 0), (2, 0))),
        ),
        ("tile", {"reps": (2, 1, 3)}, np.kron(X, np.ones((2, 1, 3), int))),
        ("tile", {"reps": 2}, np.kron(X, np.ones((2, 2, 2), int))),
        *[("tile", {"reps": reps, "interleave": False}, np.tile(X, reps)) for reps in (2, (2, 3), (2, 1, 0, 3), ())],
        ("repeat", {"repeats": 3}, np.repeat(X, 3)),
        ("repeat", {"repeats": [2, 0, 1], "axis": -2}, np.repeat(X, [2, 0, 1], -2)),
        *[("triu", {"diagonal": k}, np.triu(X, k)) for k in range(-4, 6)],
        *[("tril", {"diagonal": k}, np.tril(X, k)) for k in range(-4, 6)],
        ("roll", {"shift": 5}, np.roll(X, 5)),
        ("roll", {"shift": (1, -6, 2), "axis": (1, 2, 2)}, np.roll(X, (1, -6, 2), (1, 2, 2))),
        ("flip", {}, np.flip(X)),
        ("flip", {"axis": (0, -1)}, np.flip(X, (0, -1))),
        ("transpose", {"axes": (2, 0, 1)}, X.transpose(2, 0, 1)),
        ("slice", {"start": (1, 3), "shape": (2, 2), "stride": (1, -2), "axes": (1, 2)}, X[:, 1:, ::-2]),
    ],
)
def test_ops_are_numpys(op, args, expected):
    np.testing.assert_array_equal(answer(X, op, **args), expected, strict=True)


@pytest.mark.parametrize(
    ("op", "args", "expected"),
    [
        ("pad", {"pad_width": (-2, 3), "mode": "reflect"}, [3, 4, 3, 2, 1]),
        ("pad", {"pad_width": (-1, 2), "mode": "wrap"}, [2, 3, 4, 2, 3]),
        ("pad", {"pad_width": (-5, 2)}, [0]),
        ("pad_to", {"shape": [7], "align": "center"}, [0, 1, 2, 3, 4, 0, 0]),
        ("pad_to", {"shape": [1], "align": "center"}, [2]),
        ("pad_to", {"shape": [3], "align": "end"}, [2, 3, 4]),
        ("pad_to", {"multiple": 3, "mode": "edge"}, [1, 2, 3, 4, 4, 4]),
        ("slice", {"mode": "FILL", "fill": 9}, [9, 9, 2, 4, 9, 9]),
        ("slice", {"mode": "clamp"}, [1, 1, 2, 4, 4, 4]),
        ("slice", {"mode": "wrap"}, [2, 4, 2, 4, 2, 4]),
        ("slice", {"mode": "reflect"}, [4, 2, 2, 4, 2, 2]),
    ],
)
def test_what_numpy_lacks(op, args, expected):
    window = {"start": [-3], "shape": [6], "stride": [2]} if op == "slice" else {}
    assert answer([1, 2, 3, 4], op, **args, **window).tolist() == expected


def test_each_stage_has_its_own_fill():
    steps = [Link("pad", {"pad_width": (1, 0), "value": 7}), Link("pad", {"pad_width": 1, "value": 8})]
    assert oracle.values(np.array([1]), steps).tolist() == [8, 7, 1, 8]


@pytest.mark.parametrize("axis", [-1, [1], [[1]]])
def test_a_new_axis_may_be_given_as_the_op_takes_it(axis):
    arrays = [np.array([1, 2]), np.array([3, 4])]
    graph = oracle.Graph([(x.shape, "int64") for x in arrays], [Link("stack", {"axis": axis}, (0, 1))])
    assert graph.values(arrays).tolist() == [[1, 3], [2, 4]]


def test_stack():
    arrays = [np.array([1, 2, 3]), np.array([4])]
    step = Link("pad_stack", {"value": 9, "multiple": 2, "align": "end"}, (0, 1))
    graph = oracle.Graph([(x.shape, "int64") for x in arrays], [step])
    assert graph.values(arrays).tolist() == [[9, 1, 2, 3], [9, 9, 9, 4]]
    assert [g.tolist() for g in graph.sums(np.arange(8).reshape(2, 4))] == [[1, 2, 3], [7]]


def test_a_gradient_sums_the_cells_that_read_each_position():
    for workload in (draw(Random(seed), large=False).workload for seed in range(400)):
        graph, shapes = workload.oracle, workload.input_shapes
        ends = np.cumsum([0, *map(math.prod, shapes)])
        sources = graph.moved([1 + np.arange(a, b).reshape(s) for a, b, s in zip(ends, ends[1:], shapes, strict=False)])
        upstream = for_each(lambda y: np.random.default_rng(y.size).integers(-99, 99, y.shape).astype(float), sources)
        sources, weights = (np.concatenate(leaves(each), None) for each in (sources, upstream))
        expected = np.bincount(np.abs(sources), np.sign(sources) * weights, ends[-1] + 1)[1:]
        np.testing.assert_array_equal(np.concatenate(graph.sums(upstream), None), expected, repr(workload))


@pytest.mark.parametrize("source", DTYPES)
def test_casts_round_as_in_torch(source):
    """On arbitrary bits, and on the ties of each narrow float."""
    x = randomize(torch.empty(4096 * 16, dtype=torch.uint8), 0)
    x = x > 127 if source == "bool" else x.view(getattr(torch, source))
    if source in ("float32", "float64"):
        ties = torch.arange(-4200, 4200, dtype=x.dtype)
        x = torch.cat([x, ties, ties + 1e-9, ties - 1e-9, torch.tensor([65520, math.inf, -math.inf], dtype=x.dtype)])
    floats = () if "complex" in source else ("float16", "float32", "float64", *FORMATS)
    for target in (*floats, "bool", "complex64", *(["int16"] if "int" in source else [])):
        result = to_torch(converted(to_numpy(x), source, target), dtype := getattr(torch, target))
        assert not (mismatch := compare(result, x.to(dtype), any_nan=True)), f"{target}: {mismatch}"


def test_dtypes_promote_as_in_torch():
    for names in itertools.product(PROMOTED, repeat=2):
        assert getattr(torch, promoted(names)) == torch.promote_types(*(getattr(torch, name) for name in names))


def test_a_gradient_rounds_through_a_cast_after_its_sums_but_not_between_them():
    def gradient(*steps):
        graph = oracle.Graph([((1,), "float32")], steps)
        return graph.gradients(encode(1, graph.dtype).repeat(graph.shape[0]))[0].item()

    narrow, copies = Link("copy", {"dtype": "bfloat16"}), Link("repeat", {"repeats": 257})
    assert (gradient(narrow, copies), gradient(copies, narrow)) == (256, 257)
    assert gradient(Link("repeat", {"repeats": 3}), narrow, copies) == 771


@pytest.mark.parametrize("name", FORMATS)
def test_fills_round_as_in_torch(name):
    dtype, carrier = getattr(torch, name), getattr(torch, FORMATS[name].carrier)
    exact = torch.arange(FORMATS[name].largest + 1).to(carrier).view(dtype).double()
    exact = exact[:: 1 + len(exact) // 256 * 2].tolist() + exact[:9].tolist() + exact[-9:].tolist()
    between = [a + (b - a) * share for a, b in zip(exact[-9:], exact[-8:], strict=False) for share in (0.25, 0.5, 0.75)]
    for value in [*exact, *between, exact[-17] / 2, 0.1, -0.0, -1e-60, -2.7, math.nan]:
        assert encode(value, name) == torch.tensor(value, dtype=dtype).view(carrier).item(), value
    with pytest.raises(ValueError, match="cannot hold"):
        encode(1e39, name)


def test_an_integer_fill_is_exact():
    assert answer([1], "pad", pad_width=(0, 1), value=2**53 + 1).tolist() == [1, 2**53 + 1]
