"""The files in `kernels/` are what the generator writes today, and run on their own."""

import ast
import importlib.util

import torch

from lucid_triton.checking import compare
from lucid_triton.codegen import generate, heuristic
from lucid_triton.tuning.cases import cases_of

from . import gallery


def test_the_folder_is_current():
    """Compared as syntax trees, since the files go through a formatter."""
    found = {path.name: ast.dump(ast.parse(path.read_text())) for path in gallery.FOLDER.glob("*.py")}
    expected = {name: ast.dump(ast.parse(text)) for name, text in gallery.files().items()}
    stale = sorted(name for name in found.keys() | expected.keys() if found.get(name) != expected.get(name))
    assert not stale, "run `make kernels`"


def test_a_file_runs_through_a_stock_launch(kernel_device, tmp_path):
    workload = gallery.workload_named("vae_downsample").reduced()
    task = cases_of(workload)[0].task
    config = heuristic(task.transfer)
    pointee = getattr(torch, generate(task.transfer, config).kernels[0].parameters[0].type.replace("*i", "int"))
    path = tmp_path / "standalone.py"
    path.write_text(gallery.module(workload, task, config))
    spec = importlib.util.spec_from_file_location("standalone", path)
    standalone = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(standalone)

    x = workload.random(kernel_device)
    y = x.new_zeros(workload.output_shape)
    standalone.launch(x.view(pointee), y.view(pointee))
    assert not compare(y, workload.expected(x))
