"""ONNX's own node cases, as the installed `onnx` package generates them."""

import importlib

import numpy as np
import pytest
import torch

from lucid_triton import oracle
from lucid_triton.api.functions import FUNCTIONS
from lucid_triton.oracle import Link

onnx = pytest.importorskip("onnx")


def pad(x, pads, value=None, axes=None, mode=b"constant"):
    pairs, value = np.reshape(pads, (2, -1)).T, 0 if value is None else value.item()
    return Link("pad", {"pad_width": pairs, "mode": mode.decode(), "value": value, "axes": axes})


def tile(x, repeats):
    return Link("tile", {"reps": repeats, "interleave": False})


def trilu(x, k=0, upper=1):
    return Link("triu" if upper else "tril", {"diagonal": k})


def slice_(x, starts, ends, axes=None, steps=None):
    axes = range(len(starts)) if axes is None else axes
    steps = [1] * len(starts) if steps is None else steps
    picked = [range(x.shape[axis])[a:b:step] for axis, a, b, step in zip(axes, starts, ends, steps, strict=True)]
    starts, counts = [r.start for r in picked], [len(r) for r in picked]
    return Link("slice", {"start": starts, "shape": counts, "stride": steps, "axes": list(axes)})


def center_crop_pad(x, shape, axes=None):
    return Link("pad_to", {"shape": shape, "axes": axes, "align": "center"})


TRANSLATIONS = {"Pad": pad, "Tile": tile, "Trilu": trilu, "Slice": slice_, "CenterCropPad": center_crop_pad}


def load_cases():
    """Importing an op's module appends its cases to a list in the parent package."""
    parent = importlib.import_module("onnx.backend.test.case.node")
    for module in ("pad", "tile", "trilu", "slice", "center_crop_pad"):
        importlib.import_module(f"{parent.__name__}.{module}")
    nodes = ((case, case.model.graph.node) for case in parent._NodeTestCases)
    return {case.name: case for case, node in nodes if len(node) == 1 and node[0].op_type in TRANSLATIONS}


CASES = load_cases()


def translated(name):
    """The input, the step and the expected output."""
    (node,) = CASES[name].model.graph.node
    ((inputs, (expected,)),) = CASES[name].data_sets
    given = iter(inputs)
    inputs = [next(given) if present else None for present in node.input]
    attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    return inputs[0], TRANSLATIONS[node.op_type](*inputs, **attributes), expected


def test_every_op_has_cases():
    assert {case.model.graph.node[0].op_type for case in CASES.values()} == set(TRANSLATIONS)


@pytest.mark.parametrize("name", CASES)
def test_the_library(name, device):
    x, step, expected = translated(name)
    result = FUNCTIONS[step.op](torch.tensor(x, device=device), **step.args)
    np.testing.assert_array_equal(result.cpu().numpy(), expected, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_the_oracle(name):
    x, step, expected = translated(name)
    np.testing.assert_array_equal(oracle.values(x, [step]), expected, strict=True)
