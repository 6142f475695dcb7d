"""After `lucid-triton warm`, the same calls compile nothing."""

import contextlib

import pytest
import torch

import lucid_triton as lucid
from lucid_triton import workloads
from lucid_triton.codegen import heuristic
from lucid_triton.engine import plans
from lucid_triton.runtime import compiler
from lucid_triton.runtime.compiler import identity_of
from lucid_triton.tuning import compilers, warming
from lucid_triton.tuning.cases import cases_of


def test_the_calls_then_find_every_kernel_in_the_disk_cache(kernel_device, command, tmp_path, monkeypatch):
    triton = pytest.importorskip("triton")
    x = torch.ones(3, 50, device=kernel_device, requires_grad=True)
    monkeypatch.setenv("LUCID_TRITON_BACKEND", "triton")
    with lucid.record(calls := tmp_path / "calls.toml"):
        lucid.pad(x.to("meta"), 1, "wrap", axes=1)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    monkeypatch.setattr(compiler, "_loaded", {})
    assert "2 kernels for 1 workloads" in command("warm", "--workloads", calls)

    hits = []
    monkeypatch.setattr(compiler, "_loaded", {})
    monkeypatch.setattr(triton.knobs.compilation, "listener", lambda cache_hit, **_: hits.append(cache_hit))
    plans.cache.clear()
    lucid.pad(x, 1, "wrap", axes=1).backward(torch.ones(3, 52, device=kernel_device))
    plans.cache.clear()  # its plans point at kernels that are about to be dropped
    assert hits == [True, True]


def test_it_covers_calls_in_any_order_although_near_shapes_share_a_config(h100, tmp_path):
    shapes = [(rows, width) for rows in (3000, 4001) for width in range(130, 250, 7)]
    with lucid.record(calls := tmp_path / "calls.toml"):
        for shape in shapes:
            lucid.pad(torch.empty(shape, device="meta"), 1, "reflect")
    programs = warming.programs_of(workloads.read(calls), [h100.target])
    compiled = {identity_of(kernel) for program in programs for kernel in program.kernels}
    for order in shapes, shapes[::-1]:
        plans.cache.clear()
        made = [plans.planned(lambda shape=shape: lucid.pad(torch.empty(shape), 1, "reflect")) for shape in order]
        assert {identity_of(kernel) for plan in made for kernel in plan.program.kernels} <= compiled


def test_without_the_gpu_it_compiles_the_tuned_kernels_and_the_heuristics(
    h100, scripted, command, tmp_path, monkeypatch
):
    with lucid.record(calls := tmp_path / "calls.toml"):
        lucid.tile(x := torch.ones(64, 96), 2)
    scripted.seconds = lambda transfer, config: 1e-5 if config == heuristic(transfer) else 5e-6
    scripted.tune(workloads.read(calls), "quick")
    tuned, (case,) = lucid.explain("tile", x, 2).forward[0], cases_of(*workloads.read(calls))
    assert tuned.origin == "tuned" and tuned.config != heuristic(case.task.transfer)
    seen = []
    monkeypatch.setattr(warming, "compile_kernel", lambda kernel, target: seen.append((kernel.source, target.arch)))
    monkeypatch.setattr(compilers, "processes", contextlib.nullcontext)
    assert "2 kernels for 1 workloads on sm_80" in command("warm", "--workloads", calls, "--arch", "80")
    assert any(source in tuned.source and arch == 80 for source, arch in seen)


def test_bad_usage(command, tmp_path):
    pytest.importorskip("triton")
    assert "cannot be read" in command("warm", "--workloads", tmp_path / "none.toml", status=2)
    assert "--arch must be one of" in command("warm", "--only", "resnet_stem", "--arch", "hopper", status=2)
