"""The files in `kernels/` are what the generator writes today, and run on their own."""

import ast
import importlib.util

import pytest
import torch

from lucid_triton.checking import compare

from . import gallery


def test_the_folder_is_current():
    """Compared as syntax trees, since the files go through a formatter."""
    found = {path.name: ast.dump(ast.parse(path.read_text())) for path in gallery.FOLDER.glob("*.py")}
    expected = {name: ast.dump(ast.parse(text)) for name, text in gallery.files().items()}
    stale = sorted(name for name in found.keys() | expected.keys() if found.get(name) != expected.get(name))
    assert not stale, "run `make kernels`"


@pytest.mark.parametrize(("name", "pointee"), [("pad_reflect", torch.int16), ("fuse", torch.int32)])
def test_a_file_runs_through_a_stock_launch(kernel_device, tmp_path, name, pointee):
    workload = gallery.workload_of(name).reduced()
    (kernel,) = dict(gallery.programs_of(workload))["forward"].kernels
    path = tmp_path / "standalone.py"
    path.write_text(gallery.module("A test.", kernel, gallery.launcher(kernel)))
    spec = importlib.util.spec_from_file_location("standalone", path)
    standalone = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(standalone)

    x = workload.random(kernel_device)
    y = x.new_zeros(workload.output_shape)
    standalone.launch(x.view(pointee), y.view(pointee))
    assert not compare(y, workload.expected(x))
