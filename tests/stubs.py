"""Writes `lucid_triton/api/functions.pyi` from the table of ops: `make stubs`."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

from lucid_triton.ops import OPS

PATH = Path(__file__).parents[1] / "lucid_triton/api/functions.pyi"
HEADER = """
# Written by `make stubs` from the table of ops.
# mypy: disable-error-code="overload-overlap, overload-cannot-match"
# ruff: noqa: E501, F403, F405
from collections.abc import Callable
from typing import Any, overload

import torch
from numpy.typing import ArrayLike

from ..ops.types import *
from .tensor import Tensor

FUNCTIONS: dict[str, Callable[..., Any]]
"""


def declared(operation, given, returns):
    """The op's definition for one kind of input; with none `given`, as a method."""
    node = ast.parse(inspect.getsource(operation.function)).body[0]
    summary = ast.Constant(ast.get_docstring(node).splitlines()[0])
    node.decorator_list, node.body = [], [ast.Expr(summary)]
    first = (node.args.posonlyargs or node.args.args)[0]
    first.annotation = given and ast.Name(f"Sequence[{given}]" if operation.listed else given)
    first.arg, node.returns = first.arg if given else "self", ast.Name(returns)
    if not operation.view:
        node.args.kwonlyargs.append(ast.arg("out", ast.Name("Tensor | torch.Tensor | None")))
        node.args.kw_defaults.append(ast.Constant(None))
    return ast.unparse(node)


def text():
    public = sorted(name for name, operation in OPS.items() if operation.module == "lucid_triton")
    parts = [HEADER, f"__all__ = {public}"]
    for operation in OPS.values():
        for kinds in ("torch.Tensor", "torch.Tensor"), ("Tensor | ArrayLike", "Tensor"):
            parts.append("@overload\n" + declared(operation, *kinds))
    methods = [
        declared(operation, None, "Tensor") for operation in OPS.values() if not operation.listed | operation.view
    ]
    return "\n".join([*parts, "class Methods:", *(f"    {line}" for each in methods for line in each.splitlines())])


if __name__ == "__main__":
    PATH.write_text(text())
    subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", PATH], check=True)
