import types

import pytest
from typer.testing import CliRunner

from lucid_triton.cli import app
from lucid_triton.configs import lookup, store
from lucid_triton.engine import passes, plans
from lucid_triton.runtime import launch

from .samples import H100


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    """An empty store, and no shipped table."""
    monkeypatch.setenv("LUCID_TRITON_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(store, "SHIPPED", tmp_path / "shipped")
    return tmp_path / "cache"


@pytest.fixture
def h100(monkeypatch):
    """CPU tensors get the plans of a GPU named `target`, and `ran` lists those. The CPU path spares compiling them."""

    def launcher(task, program, device):
        move = task.without_kernels()
        return lambda sizes, *tensors: move(*tensors)

    pytest.importorskip("triton")
    monkeypatch.setenv("LUCID_TRITON_BACKEND", "triton")
    monkeypatch.setattr(lookup, "target_of", lambda device: gpu.target)
    monkeypatch.setattr(launch, "home", lambda device: device)
    monkeypatch.setattr(passes, "launcher", launcher)
    with plans.capture() as ran:
        gpu = types.SimpleNamespace(target=H100, ran=ran)
        yield gpu


@pytest.fixture
def scripted():
    pytest.importorskip("triton")
    from .scripted import ScriptedGpu

    return ScriptedGpu()


@pytest.fixture
def short_searches(monkeypatch):
    """Each trial of real kernels is a compile."""
    pytest.importorskip("triton")
    monkeypatch.setattr("lucid_triton.tuning.tuner._SHORT_TRIALS", 2)


@pytest.fixture
def command():
    def run(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run
