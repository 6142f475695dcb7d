"""When our kernels cannot run a call, `accelerate` leaves to torch as little as it can, and says so once."""

import json
import warnings

import pytest
import torch
import torch.nn.functional as F

from lucid_triton.engine import plans
from lucid_triton.runtime import launch
from lucid_triton.torch import accelerate, running

from .helpers import assert_same, numbered, outcome


@pytest.mark.parametrize("error", [RuntimeError("no C compiler"), json.JSONDecodeError("Expecting value", "", 0)])
def test_without_a_working_triton_it_warns_once_and_goes_on(kernel_device, monkeypatch, error):
    attempts = []

    def broken(*args, **kwargs):
        attempts.append(args)
        raise error

    plans.cache.clear()
    x = torch.ones(2, 2, device=kernel_device)
    with monkeypatch.context() as patch:
        patch.setattr(launch, "launcher", broken)
        expected = f"leaves triu and every later call .*{type(error).__name__}"
        with pytest.warns(UserWarning, match=expected) as said, accelerate(min_bytes=0) as calls:
            assert x.triu().triu().tril_().T.contiguous().flip(0).sum() == 2
    assert (len(said), len(attempts), calls.moves) == (1, 2, {})  # the call's kernel, then the plainest one
    with accelerate(min_bytes=0) as calls:  # a new block tries again
        result = x.triu()
    assert calls.moves == {"triu": 1} and result.equal(x.triu())


def test_a_cache_folder_that_triton_cannot_use_is_named_once(kernel_device, monkeypatch, tmp_path):
    x = numbered((3, 2, 5), kernel_device, torch.complex128)
    (tmp_path / "file").touch()
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "file"))
    with pytest.warns(UserWarning, match=str(tmp_path / "file")) as said, accelerate(min_bytes=0) as calls:
        results = [x.flip(0, 2).roll(1, 1) for _ in range(2)]  # kernels that no other test has loaded
    assert (len(said), calls.moves) == (1, {})
    assert_same(results[1], x.flip(0, 2).roll(1, 1))


@pytest.mark.parametrize("stage", ["planning", "compiling"])
def test_one_failing_call_leaves_the_others_on(kernel_device, monkeypatch, stage):
    module, name = (running, "new_plan") if stage == "planning" else (launch, "launcher")
    failures, original = iter([ZeroDivisionError("a fault of ours")]), getattr(module, name)

    def fails_first(*args):
        for failure in failures:
            raise failure
        return original(*args)

    plans.cache.clear()
    monkeypatch.setattr(module, name, fails_first)
    x = numbered((3, 4), kernel_device)
    with pytest.warns(UserWarning, match="leaves this call of flip") as said, accelerate(min_bytes=0) as calls:
        results = [x.flip(0), x.flip(0), x.flip(1), x.triu()]
    assert (len(said), calls.moves) == (1, {"flip": 1, "triu": 1})
    torch.testing.assert_close(results, [x.flip(0), x.flip(0), x.flip(1), x.triu()])


@pytest.mark.gpu
def test_a_kernel_that_cannot_load_during_a_capture_is_tried_again_after_it(monkeypatch):
    def refuse(*_):
        raise RuntimeError("warm up first")

    plans.cache.clear()
    x, graph = numbered((3, 4), "cuda"), torch.cuda.CUDAGraph()
    expected = x.flip(0)
    with accelerate(min_bytes=0) as calls:
        with monkeypatch.context() as patch, pytest.warns(UserWarning, match="warm up"), torch.cuda.graph(graph):
            patch.setattr(launch, "launcher", refuse)
            captured = x.flip(0)
        later = x.flip(0)
    graph.replay()
    assert calls.moves == {"flip": 1} and captured.equal(expected) and later.equal(expected)


def test_a_failing_gradient_goes_to_torchs_formula(monkeypatch):
    monkeypatch.setattr(running, "gradient_of", lambda *_: 1 / 0)
    x = numbered((1, 4)).requires_grad_()
    with pytest.warns(UserWarning, match="this call of pad_backward") as said, accelerate(min_bytes=0) as calls:
        for _ in range(2):
            F.pad(x, (2, 0), "replicate").sum().backward()
    assert (len(said), calls.moves, x.grad.tolist()) == (1, {"pad": 2}, [[6, 2, 2, 2]])


def test_running_out_of_memory_is_torchs_error_and_passes():
    x = torch.ones(1, 4)
    with warnings.catch_warnings(action="error"), accelerate(min_bytes=0) as calls:
        error = outcome(lambda: x.repeat(2**44, 1024))
        x.repeat(2, 1)
    assert "allocate memory" in error[1] and error == outcome(lambda: x.repeat(2**44, 1024))
    assert calls.moves == {"repeat": 1}


def test_a_torch_without_a_private_name_loses_only_accelerate(python):
    python("""
        import pytest, torch
        del torch._C._dynamo.eval_frame._FrameExecStrategy, torch._C._dispatch_keyset_full_after
        import lucid_triton
        assert lucid_triton.torch.roll(torch.arange(3), 1).tolist() == [2, 0, 1]
        with pytest.warns(UserWarning, match="does nothing"), lucid_triton.torch.accelerate() as calls:
            assert torch.ones(2, 2).tril().sum() == 3
        assert not calls.moves
    """)
