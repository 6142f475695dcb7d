"""The compiled size test in front of `accelerate`'s Python kernels, and doing without it."""

import functools
import math
import shutil
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from lucid_triton.compat import gate
from lucid_triton.torch import accelerate
from lucid_triton.torch.blocks import blocks
from lucid_triton.torch.moves import GPU_MIN_BYTES

from .helpers import Described, numbered

aten = torch.ops.aten
CALLS = {
    "copy_": lambda x: x.mT.contiguous(),
    "cat": lambda x: torch.cat([x.mT, x.mT[:1]]),
    "stack": lambda x: torch.stack([x, x]),
    "pad": lambda x: F.pad(x, (1, 2, -1, 0)),
    "constant_pad_nd": lambda x: aten.constant_pad_nd(x, [1, 2, 3, -1]),
    "replication_pad2d": lambda x: aten.replication_pad2d(x, [1, 2, 3, 0]),
    "reflection_pad2d_backward": lambda x: aten.reflection_pad2d_backward(x, x[..., 1:], [1, 0, 0, 0]),
    "repeat": lambda x: x.repeat(2, 1, 1, 1, 3),
    "triu": lambda x: x.triu(),
    "roll": lambda x: x.roll(1, 2),
    "select_backward": lambda x: aten.select_backward(x, [3, *x.shape], 0, 1),
    "upsample_nearest2d": lambda x: F.interpolate(x, scale_factor=(2, 3)),
}
needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")


@needs_compiler
@pytest.mark.parametrize("name", [*CALLS, "repeat_interleave"])
def test_a_call_comes_to_python_from_min_bytes_on(name):
    x, function = numbered((2, 3, 4, 6)), CALLS.get(name, lambda x: x.repeat_interleave(3, 1))
    with Described() as described:
        function(x)
    nbytes, entered = described.moves[0].nbytes, set()
    with accelerate(min_bytes=nbytes) as calls:
        function(x)
    assert calls.moves == {name: 1}
    with accelerate(min_bytes=nbytes + 1) as calls:
        sys.setprofile(lambda frame, event, _: entered.add(frame.f_code.co_name) if event == "call" else None)
        try:
            function(x)
        finally:
            sys.setprofile(None)
    assert not calls.moves and not entered & {"counted", "uncounted"}
    assert ("count" in entered) == bool(calls)


@needs_compiler
def test_a_gpus_calls_have_limits_of_their_own():
    """CPU tensors, sent in under a GPU's dispatch keys to operators whose own kernel is the same on every device."""
    cuda, side = torch.DispatchKeySet(torch.DispatchKey.CUDA), math.isqrt(GPU_MIN_BYTES)
    copy = functools.partial(aten.copy_.default.redispatch, cuda.add(torch.DispatchKey.BackendSelect))
    pad = functools.partial(aten.pad.default._handle.redispatch_boxed, cuda.add(torch.DispatchKey.AutogradCUDA))
    large, small = torch.ones(side, side, dtype=torch.uint8), numbered((2, 4)).requires_grad_()
    with accelerate() as calls:
        copy(torch.empty_like(large[1:]), large.T[1:])
        torch.empty_like(large).copy_(large.T)
        assert not calls.moves
        copy(torch.empty_like(large), large.T)
        assert calls.moves == {"copy_": 1}
    for deterministic in False, True:
        torch.use_deterministic_algorithms(deterministic)
        try:
            with accelerate() as calls:
                result = pad(small, [1, 1], "reflect")
        finally:
            torch.use_deterministic_algorithms(False)
        assert (calls, calls.moves.total()) == ({"pad": 1}, deterministic)
        assert result.equal(F.pad(small, (1, 1), "reflect"))


@needs_compiler
def test_an_interrupt_while_a_call_is_counted_reaches_the_caller(monkeypatch):
    def interrupted(name):
        raise KeyboardInterrupt

    with accelerate() as calls:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(blocks, "count_call", interrupted)
            torch.ones(2).tile(2)
        torch.ones(2).tile(2)
    assert calls == {"tile": 1}


@needs_compiler
def test_a_damaged_build_is_replaced_and_a_folder_that_cannot_be_made_is_no_obstacle(tmp_path, monkeypatch):
    built = gate._load()._name
    monkeypatch.setattr(gate, "_compile", lambda target: shutil.copy(built, target))
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    gate.folder().mkdir()
    (damaged := gate.folder() / Path(built).name).write_text("damaged")
    assert gate._load().configure and damaged.read_bytes() == Path(built).read_bytes()
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(damaged))
    assert gate._load().configure


def test_without_a_compiler_it_warns_once_gives_the_same_and_leaves_nothing_behind(python, tmp_path):
    python(
        """
        import pytest, torch
        from lucid_triton.torch import accelerate, moves
        from tests.torch import test_moves, test_threads

        kernels = lambda: [torch._C._dispatch_dump(f"aten::{name}") for name in moves.MOVERS]
        before = kernels()
        with pytest.warns(UserWarning, match="C.. compiler") as said:
            for min_bytes, taken in (None, {}), (40, {"tile": 1, "copy_": 1}):
                with accelerate(min_bytes=min_bytes) as calls:
                    assert (torch.ones(2, 2).triu().tile(3).T.contiguous() * 2).sum() == 18
                assert (calls, calls.moves) == ({"triu": 1, "tile": 1}, taken)
        assert len(said) == 1
        test_moves.test_random_calls_fare_as_in_torch("copy")
        with test_threads.ThreadPoolExecutor(test_threads.THREADS) as pool:
            test_threads.test_copies_are_right_while_blocks_open_and_close(pool)
        with accelerate():  # the first to close with no other thread alive
            pass
        assert kernels() == before
        """,
        CXX="false",
        TORCH_EXTENSIONS_DIR=str(tmp_path),
    )
