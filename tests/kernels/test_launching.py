"""The launcher and the compiler, against the real Triton."""

import pytest
import torch

import lucid_triton as lucid
from lucid_triton.runtime import compiler

triton = pytest.importorskip("triton")

CALLS = {
    "one kernel": lambda x: lucid.pad(x, 1),
    "a table": lambda x: lucid.pad_stack([x, x[:1]]),
}


@pytest.mark.smoke
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_launches_skip_tritons_python_layer(kernel_device, monkeypatch, call):
    x = torch.ones(2, 3, device=kernel_device)
    expected = call(x)
    layer = triton.runtime.driver.active.launcher_cls
    monkeypatch.setattr(layer, "__call__", lambda *_: pytest.fail("the launch went the slow way"))
    assert torch.equal(call(x), expected)


@pytest.mark.smoke
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_profilers_hooks_see_warm_launches(kernel_device, call):
    x, hooks, seen = torch.ones(2, 3, device=kernel_device), triton.knobs.runtime, []
    expected = call(x)
    chains = {
        hooks.launch_enter_hook: lambda launch: seen.append(launch.get()["name"]),
        hooks.launch_exit_hook: lambda launch: seen.append("done"),
    }
    for chain, hook in chains.items():
        chain.add(hook)
    try:
        assert torch.equal(call(x), expected)
    finally:
        for chain, hook in chains.items():
            chain.remove(hook)
    call(x)
    assert seen in (["gather", "done"], ["pad_stack", "done"])


@pytest.fixture
def kernel(kernel_device):
    with lucid.engine.plans.capture() as used:
        lucid.flip(torch.ones(3, device=kernel_device))
    return used[0].program.kernels[0]


@pytest.mark.parametrize(("suffix", "kept"), [("json", 0), ("cubin", 0), ("cubin", 1000)])
def test_a_damaged_cache_entry_is_compiled_again(kernel, tmp_path, monkeypatch, suffix, kept):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    size = len(compiler.compile_kernel(kernel).kernel)
    (path,) = tmp_path.glob(f"*/{kernel.name}.{suffix}")
    path.write_bytes(path.read_bytes()[:kept])
    assert len(compiler.compile_kernel(kernel).kernel) == size
    assert path.stat().st_size > kept


def test_a_cache_folder_that_cannot_be_made_is_named(kernel, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with pytest.raises(RuntimeError, match=r"file/cache.*TRITON_CACHE_DIR"):
        compiler.compile_kernel(kernel)


def test_show_compiles_even_if_tritons_interpreter_is_on(python):
    pytest.importorskip("triton")
    script = """
        import runpy, sys
        sys.argv = "lucid-triton show resnet_stem --stage ptx --direction forward --arch 90".split()
        runpy.run_module("lucid_triton", run_name="__main__")
    """
    assert "st.global" in python(script, TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
