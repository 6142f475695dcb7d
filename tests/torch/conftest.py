import pytest

from lucid_triton.engine import plans
from lucid_triton.runtime import launch


@pytest.fixture
def without_launches(monkeypatch):
    """Calls are planned and their results allocated, but nothing is compiled or run, so hundreds take a second."""
    plans.cache.clear()
    monkeypatch.setattr(launch, "launcher", lambda *_: lambda *_: None)
    yield
    plans.cache.clear()
