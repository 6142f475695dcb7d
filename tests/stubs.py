"""Writes `functions.pyi` and `methods.pyi` of `lucid_triton/api` from the table of ops: `make stubs`."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

from lucid_triton.ops import OPS

FOLDER = Path(__file__).parents[1] / "lucid_triton/api"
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
METHODS_HEADER = """
# Written by `make stubs` from the table of ops.
# ruff: noqa: E501, F403, F405
from typing import Self

import torch

from ..ops.types import *

class Methods:"""


def declared(operation, given, returns, aliased=False):
    """The op's definition for one kind of input; with none `given`, as a method."""
    node = ast.parse(inspect.getsource(operation.function)).body[0]
    summary = ast.Constant(ast.get_docstring(node).splitlines()[0])
    node.decorator_list, node.body = [], [ast.Expr(summary)]
    first = (node.args.posonlyargs or node.args.args)[0]
    first.annotation = given and ast.Name(f"Sequence[{given}]" if operation.listed else given)
    first.arg, node.returns = first.arg if given else "self", ast.Name(returns)
    if not operation.view:
        node.args.kwonlyargs.append(
            ast.arg("out", ast.Name(f"{'Tensor' if given else 'Methods'} | torch.Tensor | None"))
        )
        node.args.kw_defaults.append(ast.Constant(None))
    if aliased:  # the input, and so all that follows it, goes by keyword
        first.arg, given = operation.alias, node.args
        given.kwonlyargs[:0], given.kw_defaults[:0] = given.args, [None, *given.defaults]
        given.args, given.defaults = [], []
    return ast.unparse(node)


def texts():
    """By path."""
    public = sorted(name for name, operation in OPS.items() if operation.module == "lucid_triton")
    parts = [HEADER, f"__all__ = {public}"]
    for operation in OPS.values():
        for kinds in ("torch.Tensor", "torch.Tensor"), ("Tensor | ArrayLike", "Tensor"):
            parts.append("@overload\n" + declared(operation, *kinds))
            if operation.alias:
                parts.append("@overload\n" + declared(operation, *kinds, aliased=True))
    methods = [declared(operation, None, "Self") for operation in OPS.values() if not operation.listed | operation.view]
    lines = [f"    {line}" for each in methods for line in each.splitlines()]
    return {FOLDER / "functions.pyi": "\n".join(parts), FOLDER / "methods.pyi": "\n".join([METHODS_HEADER, *lines])}


if __name__ == "__main__":
    for path, text in texts().items():
        path.write_text(text)
        subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", path], check=True)
