"""torch's key for a stored graph follows this library's code."""

import pytest
import torch
from torch._functorch._aot_autograd import autograd_cache

import lucid_triton as lucid
from lucid_triton.engine import tracing


class Padding(torch.nn.Module):
    def forward(self, x):
        return lucid.pad(x + 1, 1)


class Found(BaseException):
    """Ends a compile as soon as its key is known."""


@pytest.fixture
def key_of(monkeypatch):
    """The key of a function's graph, where the library's source has the given digest."""
    real = autograd_cache.autograd_cache_key

    def report(*arguments, **keywords):
        raise Found(real(*arguments, **keywords)[0])

    def key_of(function, digest):
        torch.compiler.reset()
        monkeypatch.setattr(tracing, "digest", lambda: digest)
        with pytest.raises(Found) as found:
            torch.compile(function, fullgraph=True)(torch.ones(3))
        return found.value.args[0]

    monkeypatch.setattr(autograd_cache, "autograd_cache_key", report)
    with torch._inductor.config.patch(unsafe_marked_cacheable_functions={"own": "setting"}):
        yield key_of


def test_an_upgrade_changes_the_keys_of_our_graphs_and_of_no_others(key_of):
    others = key_of(torch.sin, "older")
    assert key_of(Padding(), "older") == key_of(Padding(), "older") != key_of(Padding(), "newer")
    assert key_of(torch.sin, "newer") == others


def test_an_upgrade_changes_the_key_of_an_exported_program(key_of):
    program = torch.export.export(Padding(), (torch.ones(3),)).module()
    assert key_of(program, "older") == key_of(program, "older") != key_of(program, "newer")
    assert torch._inductor.config.unsafe_marked_cacheable_functions["own"] == "setting"
