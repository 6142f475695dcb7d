"""Small calls that between them reach every branch of every strategy."""

from lucid_triton.checking.case import Case
from lucid_triton.workloads import Workload


def call(op, shape, dtype, /, *, out=None, upstream=None, layout=None, **args):
    return Case(Workload("", op, shape, dtype, args, **layout or {}), out=out, upstream=upstream)


def pad(shape, dtype, widths, mode="constant", **rest):
    """`widths` are for the last axes."""
    return call("pad", shape, dtype, pad_width=widths, mode=mode, axes=list(range(-len(widths), 0)), **rest)


def chain(shape, dtype, *steps):
    return call("fuse", shape, dtype, steps=[{"op": op, **args} for op, args in steps])


ONE = [[1, 1], [1, 1]]
CHANNELS_LAST, TRANSPOSED = {"order": (0, 2, 3, 1)}, {"order": (0, 2, 1)}

# By the strategy that each is meant for, in one direction or both.
CASES = {
    "gather": {
        "several periods": pad((5, 3, 4), "float32", [[7, 2], [2, 9]], "symmetric"),
        "no view has the map's shape": call("roll", (5, 6, 7), "float64", layout=TRANSPOSED, shift=11),
        "16-byte elements": pad((9, 5), "complex128", [[2, 1]], value=3 - 4j),
    },
    "words": {
        "channels last": pad((2, 16, 9, 11), "bfloat16", ONE, "reflect", layout=CHANNELS_LAST),
        "load once, store many": call("tile", (3, 1, 40), "float32", reps=[1, 9, 1], interleave=False),
        "triangle": call("tril", (3, 48, 48), "int8", diagonal=-2, value=7),
        "triangle in place": call("triu", (3, 24, 24), "float16", diagonal=3, out="input"),
        "4-byte words": pad((7, 6, 10), "uint8", [[1, 0], [4, 2]], value=200),
        "sliding windows": call("unfold", (3, 400), "bfloat16", axis=1, size=40, step=16),
    },
    "interleave": {
        "pairs": call("repeat", (9, 24), "bfloat16", repeats=2, axis=1),
        "one in four": call("slice", (9, 64), "float16", start=[1], stride=[4], axes=[1]),
        "whole vectors": call("repeat", (9, 5), "int8", repeats=32, axis=1),
        "threads that store in pairs": call("tile", (3, 4, 32), "float16", reps=[1, 2, 3]),
    },
    "triangle": {
        "odd matrices": call("triu", (41, 7, 9), "float16", diagonal=1, value=-1.5),
        "in place": call("tril", (70, 5, 5), "int8", out="input"),
    },
    "replicate": {
        "an odd row": call("tile", (1, 37), "bfloat16", reps=[83, 1], interleave=False),
        "a padded plane": chain(
            (3, 3), "int8", ("pad", {"pad_width": 1, "value": 4}), ("tile", {"reps": [131, 1, 1], "interleave": False})
        ),
    },
    "rows": {
        "constant": pad((3, 5, 75), "float16", [[1, 2], [3, -2]], value=2.5),
        "reflect": pad((2, 40, 70), "bfloat16", ONE, "reflect"),
        "edge, off alignment": pad((3, 6, 45), "float32", [[2, 0], [1, 3]], "edge", layout={"offset": 1}),
        "bytes into a view": pad((4, 131), "int8", [[5, 2]], "wrap", out="gaps"),
        "a border with a long sum": pad((2, 5, 40), "float16", [[1, 0], [6, 2]], "edge"),
        "8-byte elements": pad((5, 21), "float64", [[1, 2]], "symmetric"),
        "few channels": pad((2, 3, 5, 40), "float16", ONE, "reflect", layout=CHANNELS_LAST),
        "two runs": call("roll", (3, 101), "float16", shift=47, axis=1),
        "odd tile": call("tile", (5, 67), "float16", reps=[2, 3], interleave=False),
        "a long row, summed": call("tile", (1, 9001), "float32", reps=[9, 1], interleave=False),
        "triangle": call("triu", (70, 77), "bfloat16", diagonal=2),
        "triangle in place": call("tril", (2, 75, 75), "int8", value=3, out="input"),
        "two fills": chain(
            (3, 50), "int16", ("pad", {"pad_width": [1, 1, 45, 1], "value": 1}), ("pad", {"pad_width": 3, "value": 2})
        ),
        "windows that slide along a padded row": chain(
            (3, 90),
            "float16",
            ("pad", {"pad_width": [[2, 3]], "axes": [1], "value": 4}),
            ("unfold", {"axis": 1, "size": 88, "step": 3}),
            ("negative", {}),
        ),
    },
    "staged": {
        "bytes": pad((130, 7, 7), "int8", [[-1, 3], [3, -2]], value=-3),
        "reflect": pad((70, 5, 7), "bfloat16", ONE, "reflect"),
        "wrap, off alignment": pad((40, 3, 6), "float32", ONE, "wrap", layout={"offset": 3}),
        "8-byte elements": pad((30, 3, 3), "float64", ONE, "edge"),
        "float8 sums": pad((130, 5), "float8_e4m3fn", [[2, 1]], "reflect"),
        "three times": call("tile", (70, 3, 5), "float16", reps=[1, 3, 3]),
        "runs shorter than a block": call("slice", (300, 63), "float16", start=[0], stride=[2], axes=[1]),
        "ends that share their gathers": pad((70, 3, 6), "float16", [[2, 0], [1, 3]], "edge"),
        "planes longer than a run": pad((35, 31, 24), "bfloat16", [[2, 1], [1, 2]], "symmetric"),
        "outer jobs": call("tile", (83, 5), "float16", reps=[3, 3], interleave=False),
        "a cast and a fill": chain(
            (70, 5, 7),
            "bfloat16",
            ("copy", {"dtype": "float32"}),
            ("pad", {"pad_width": 1, "axes": [1, 2], "value": 0.1}),
        ),
    },
    "borders": {
        "edge, ends that share their gathers": pad((37, 5, 6), "float16", [[2, 1], [1, 3]], "edge"),
        "odd volumes, off alignment": pad((19, 4, 6, 5), "bfloat16", [[1, 2], *ONE], "reflect", layout={"offset": 3}),
        "wrapped bytes, with a filled axis": pad(
            (35, 2, 6, 9), "int8", [[1, 0], [2, 2], [3, 1]], ["constant", "wrap", "wrap"]
        ),
        "ends that are summed apart": pad((21, 3, 14), "float16", [[1, 2], [6, 3]], "edge"),
        "a cast, few channels": chain(
            (20, 5, 6, 3),
            "float16",
            ("copy", {"dtype": "float32"}),
            ("pad", {"pad_width": 2, "axes": [1, 2], "mode": "symmetric"}),
        ),
    },
    "transpose": {
        "odd": pad((2, 37, 45), "bfloat16", ONE, "reflect", layout=TRANSPOSED),
        "upsampling": call("tile", (2, 24, 5, 6), "float16", reps=[1, 1, 2, 3], layout=CHANNELS_LAST),
        "into a view": call("triu", (2, 20, 34), "float32", layout=TRANSPOSED, out="gaps"),
        "aligned": pad((2, 32, 48), "int8", [[16, 0], [0, 16]], value=1, layout=TRANSPOSED),
    },
    "permute": {
        "odd matrices": chain((2, 301, 75), "float16", ("transpose", {"axes": [0, 2, 1]})),
        "padded bytes": pad((2, 37, 45), "int8", ONE, value=-3, layout=TRANSPOSED | {"offset": 3}),
    },
    "reduce": {
        "down columns": call("tile", (1, 24), "bfloat16", reps=[300, 1], interleave=False),
        "along rows": call("repeat", (5,), "float32", repeats=400, axis=0),
        "odd columns": call("tile", (1, 7), "float16", reps=[301, 1], interleave=False),
        "odd columns, folded": call("tile", (1, 7), "float16", reps=[1200, 1], interleave=False),
        "a long edge": pad((3, 2), "complex64", [[0, 299]], "edge"),
        "many windows": call("unfold", (2, 150), "float32", axis=1, size=70),
    },
}
