import pytest
from typer.testing import CliRunner

from lucid_triton.cli import app
from lucid_triton.configs import store

from .fake_gpu import FakeGpu


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    """An empty store, and no shipped table."""
    monkeypatch.setenv("LUCID_TRITON_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(store, "SHIPPED", tmp_path / "shipped")
    return tmp_path / "cache"


@pytest.fixture
def fake(monkeypatch):
    pytest.importorskip("triton")
    return FakeGpu(monkeypatch)


@pytest.fixture
def command():
    def run(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run
