"""One case of the fuzzer: a workload, and where its result and its upstream gradient lie."""

import contextlib
import re
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..base.chains import Link
from ..codegen import Config
from ..ops import OPS
from ..workloads import TensorSpec, Workload, leaves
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
        for seed, tensor in enumerate(leaves(reference.input)):
            if tensor.dtype != torch.bool:
                randomize(whole_storage(tensor).view(torch.uint8), seed)
        mismatch = self._check_out(reference) if self.out else reference.check_values()
        if mismatch or not workload.differentiable:
            return mismatch
        if not self.upstream:
            return reference.check_gradients()
        given = [randomize(spec.empty(device), 1 + n, whole_up_to=2) for n, spec in enumerate(self._upstream_specs())]
        return reference.check_gradients(upstream=tuple(given) if len(given) > 1 else given[0])

    def line(self, device: torch.device | str = "cpu") -> str:
        """The case as one line of Python, to run after `IMPORTS`."""
        if self.config:
            return f"with preferring({self.config!r}): {replace(self, config=None).line(device)}"
        workload = self.workload
        tensors = [_tensor(spec, device) for spec in workload.inputs]
        out = self.out and ("x" if self.out == "input" else _tensor(_laid_out(workload.outputs[0], self.out), device))
        keyword = f", out={out}" if out else ""
        if workload.op == "fuse":
            call = f"lucid.fuse({_function(workload)})({'*' * workload.takes_list}x{keyword})"
        else:
            call = f"{_call(workload.chain.links[0], 'x')[:-1]}{keyword})"
        if workload.differentiable and not self.out:
            tensors = [f"{tensor}.requires_grad_()" for tensor in tensors]
            given = ", ".join(_tensor(spec, device) for spec in self._upstream_specs()) if self.upstream else ""
            if len(workload.outputs) > 1:
                call += f"; torch.autograd.backward(y, [{given or '*map(torch.ones_like, y)'}])"
            else:
                call += f"; y.backward({given or 'torch.ones_like(y)'})"
        return f"x = {'[' + ', '.join(tensors) + ']' if workload.takes_list else tensors[0]}; y = {call}"

    def _check_out(self, reference: Reference) -> Mismatch | None:
        """The result is right, and the storage around it is as it was."""
        expected, out, any_nan = reference.output.clone(), reference.input, self.workload.converts
        if self.out != "input":
            out = _laid_out(self.workload.outputs[0], self.out).empty(reference.device)
            poison(whole_storage(out))
        storage = whole_storage(out).clone()
        storage.as_strided(out.shape, out.stride(), out.storage_offset()).copy_(expected)
        if self.workload.call()(reference.input, out=out) is not out:
            return Mismatch("the call did not return `out`")
        mismatch = compare(out, expected, any_nan=any_nan)
        return mismatch or compare(whole_storage(out), storage, "cells of the storage of `out`", any_nan)

    def _upstream_specs(self) -> list[TensorSpec]:
        return [_laid_out(spec, self.upstream) for spec in self.workload.outputs]


def _laid_out(spec: TensorSpec, layout: str | None) -> TensorSpec:
    layouts: dict[str | None, dict[str, Any]] = {
        "offset": {"offset": 1},
        "reversed": {"order": tuple(reversed(range(len(spec.shape))))},
        "gaps": {"row": (spec.shape[-1] + 5, 2) if spec.shape else None},
        "expanded": {"strides": (0,) * len(spec.shape)},
    }
    return replace(spec, **layouts.get(layout, {}))


def _tensor(spec: TensorSpec, device: torch.device | str) -> str:
    tensor = spec.empty("meta")
    count, where = len(whole_storage(tensor)), "" if str(device) == "cpu" else f", device={str(device)!r}"
    values = f"torch.arange(1, {count + 1}{where}).to({tensor.dtype})"
    if tensor.is_contiguous() and tensor.numel() == count:
        return f"{values}.view({tuple(tensor.shape)})"
    return f"{values}.as_strided({tuple(tensor.shape)}, {tensor.stride()}, {tensor.storage_offset()})"


def _function(workload: Workload) -> str:
    """A chain as a lambda. A result that is taken more than once gets a name."""
    count, uses = len(workload.inputs), [number for link in workload.chain.links for number in link.taken]
    uses += workload.chain.results
    texts, named = [f"x{number}" for number in range(count)] if count > 1 else ["x"], list[str]()
    for link in workload.chain.links:
        text = _call(link, f"[{', '.join(link.picked(texts))}]" if link.joins else link.picked(texts))
        if uses.count(len(texts)) > 1:
            named.append(f"s{len(named)} := {text}")
            text = named[-1].split()[0]
        texts.append(text)
    if len(results := workload.chain.results) > 1:
        text = f"({', '.join(texts[number] for number in results)})"
    return f"lambda {', '.join(texts[:count])}: " + (f"({', '.join([*named, text])})[-1]" if named else text)


def _call(link: Link, operand: str) -> str:
    args = [re.sub(r"(?<![\w'])(nan|inf)\b", r"torch.\1", f"{name}={value!r}") for name, value in link.args.items()]
    return f"{OPS[link.op].module.replace('lucid_triton', 'lucid')}.{link.op}({', '.join([operand, *args])})"
