"""The worked examples of lucid's and TensorRT's manuals: results, and gradients after `out.backward()`."""

import numpy as np
import pytest

import lucid_triton as lucid
from lucid_triton import Tensor, tensorrt

M = [[1, 2], [3, 4]]
T = [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
PADDED = [[0, 0, 0, 0, 0, 0], [0, 0, 1, 2, 0, 0], [0, 0, 3, 4, 0, 0], [0, 0, 0, 0, 0, 0]]
EXAMPLES = {
    "pad a vector": ("pad", [1, 2, 3], {"pad_width": (2, 3)}, [0, 0, 1, 2, 3, 0, 0, 0], [1, 1, 1]),
    "pad by pairs": ("pad", M, {"pad_width": ((1, 1), (2, 2))}, PADDED, [[1, 1], [1, 1]]),
    "pad by flat widths": ("pad", M, {"pad_width": (1, 1, 2, 2)}, PADDED, [[1, 1], [1, 1]]),
    "tile a vector": ("tile", [1, 2, 3], {"reps": 2}, [1, 1, 2, 2, 3, 3], [2, 2, 2]),
    "tile a matrix": (
        "tile",
        M,
        {"reps": (2, 3)},
        [[1, 1, 1, 2, 2, 2]] * 2 + [[3, 3, 3, 4, 4, 4]] * 2,
        [[6, 6], [6, 6]],
    ),
    "triu": ("triu", T, {}, [[1, 2, 3], [0, 5, 6], [0, 0, 9]], [[1, 1, 1], [0, 1, 1], [0, 0, 1]]),
    "triu above the diagonal": (
        "triu",
        T,
        {"diagonal": 1},
        [[0, 2, 3], [0, 0, 6], [0, 0, 0]],
        [[0, 1, 1], [0, 0, 1], [0, 0, 0]],
    ),
    "padding_nd": (
        "padding_nd",
        [[[[-3, -2, -1, 10, -25], [-4, -9, -1, 10, -25], [0, 1, 2, -2, -1]]]],
        {"pre_padding": (-1, 3), "post_padding": (3, -2)},
        [[[[0, 0, 0, -4, -9, -1], [0, 0, 0, 0, 1, 2], *[[0] * 6] * 3]]],
        [[[[0, 0, 0, 0, 0], [1, 1, 1, 0, 0], [1, 1, 1, 0, 0]]]],
    ),
    "slice": (
        "slice",
        [[0, 2, 4], [1, 3, 5]],
        {"start": (1, 0), "shape": (1, 2), "stride": (1, 2)},
        [[1, 5]],
        [[0, 0, 0], [1, 0, 1]],
    ),
}


@pytest.mark.parametrize("as_method", [False, True], ids=["function", "method"])
@pytest.mark.parametrize(("op", "data", "arguments", "result", "gradient"), EXAMPLES.values(), ids=EXAMPLES)
def test_result_and_gradient(device, as_method, op, data, arguments, result, gradient):
    a = Tensor(data, requires_grad=True, device=device)
    home = Tensor if as_method else tensorrt if op in ("padding_nd", "slice") else lucid
    out = getattr(home, op)(a, **arguments)
    out.backward()
    assert type(out) is Tensor
    assert out.tolist() == result
    assert np.asarray(a.grad).tolist() == gradient


@pytest.mark.smoke
def test_what_the_manual_prints(device, capsys):
    a = Tensor([1, 2, 3], requires_grad=True, device=device)
    out = lucid.pad(a, pad_width=(2, 3))
    print(out)
    out.backward()
    print(a.grad)
    assert capsys.readouterr().out == "Tensor([0. 0. 1. 2. 3. 0. 0. 0.], grad=None)\n[1. 1. 1.]\n"
    assert a.grad.device == a.device
