"""One case of the fuzzer: a workload, and where its result and its upstream gradient lie."""

import contextlib
import re
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..codegen import Config
from ..ops import OPS
from ..workloads import Step, Workload, leaves
from ..workloads.tensors import randomize, whole_storage
from .compare import Mismatch, compare, poison
from .configs import preferring
from .races import written_once
from .reference import Reference

LAYOUTS = ("contiguous", "offset", "reversed", "gaps")
IMPORTS = "import torch, lucid_triton as lucid; from lucid_triton.checking.configs import Config, preferring"


@dataclass(frozen=True)
class Case:
    workload: Workload
    out: str | None = None  # one of LAYOUTS for `out=`, or "input" for a call in place
    upstream: str | None = None  # one of LAYOUTS or "expanded"; by default like the result
    config: Config | None = None  # for each kernel that can take it

    def check(self, device: torch.device | str = "cpu") -> Mismatch | None:
        """Values from arbitrary bits, NaN payloads included, and then gradients."""
        with preferring(self.config) if self.config else contextlib.nullcontext():
            return written_once(lambda: self._check(device))

    def _check(self, device: torch.device | str) -> Mismatch | None:
        reference, workload = Reference(self.workload, device), self.workload
        for seed, tensor in enumerate(leaves(reference.input) if workload.dtype != "bool" else []):
            randomize(whole_storage(tensor).view(torch.uint8), seed)
        mismatch = self._check_out(reference) if self.out else reference.check_values()
        if mismatch or not workload.differentiable:
            return mismatch
        upstream = randomize(self._laid_out(self.upstream).empty(device), 1, whole_up_to=2) if self.upstream else None
        return reference.check_gradients(upstream=upstream)

    def line(self, device: torch.device | str = "cpu") -> str:
        """The case as one line of Python, to run after `IMPORTS`."""
        if self.config:
            return f"with preferring({self.config!r}): {replace(self, config=None).line(device)}"
        workload = self.workload
        tensors = [_tensor(tensor, device) for tensor in leaves(workload.empty("meta"))]
        out = self.out and ("x" if self.out == "input" else _tensor(self._laid_out(self.out).empty("meta"), device))
        call, keyword = "x", f", out={out}" if out else ""
        for step in workload.steps:
            call = _call(step, call)
        call = f"lucid.fuse(lambda x: {call})(x{keyword})" if workload.op == "fuse" else f"{call[:-1]}{keyword})"
        if workload.differentiable and not self.out:
            tensors = [f"{tensor}.requires_grad_()" for tensor in tensors]
            upstream = self.upstream and _tensor(self._laid_out(self.upstream).empty("meta"), device)
            call += f"; y.backward({upstream or 'torch.ones_like(y)'})"
        return f"x = {'[' + ', '.join(tensors) + ']' if workload.op == 'pad_stack' else tensors[0]}; y = {call}"

    def _check_out(self, reference: Reference) -> Mismatch | None:
        """The result is right, and the storage around it is as it was."""
        expected, out = reference.output.clone(), reference.input
        if self.out != "input":
            out = self._laid_out(self.out).empty(reference.device)
            poison(whole_storage(out))
        storage = whole_storage(out).clone()
        storage.as_strided(out.shape, out.stride(), out.storage_offset()).copy_(expected)
        if self.workload.call()(reference.input, out=out) is not out:
            return Mismatch("the call did not return `out`")
        return compare(out, expected) or compare(whole_storage(out), storage, "cells of the storage of `out`")

    def _laid_out(self, layout: str | None) -> Workload:
        """A tensor of the result's shape, described as the input of a workload."""
        shape = self.workload.output_shape
        layouts: dict[str | None, dict[str, Any]] = {
            "offset": {"offset": 1},
            "reversed": {"order": tuple(reversed(range(len(shape))))},
            "gaps": {"row": (shape[-1] + 5, 2) if shape else None},
            "expanded": {"strides": (0,) * len(shape)},
        }
        return Workload("", "", shape, self.workload.dtype, **layouts.get(layout, {}))


def _tensor(tensor: torch.Tensor, device: torch.device | str) -> str:
    count, where = len(whole_storage(tensor)), "" if str(device) == "cpu" else f", device={str(device)!r}"
    values = f"torch.arange(1, {count + 1}{where}).to({tensor.dtype})"
    if tensor.is_contiguous() and tensor.numel() == count:
        return f"{values}.view({tuple(tensor.shape)})"
    return f"{values}.as_strided({tuple(tensor.shape)}, {tensor.stride()}, {tensor.storage_offset()})"


def _call(step: Step, operand: str) -> str:
    args = [operand, *(f"{name}={value!r}" for name, value in step.args.items())]
    text = ", ".join(re.sub(r"(?<=[=-])(nan|inf)$", r"torch.\1", arg) for arg in args)
    return f"{OPS[step.op].module.replace('lucid_triton', 'lucid')}.{step.op}({text})"
