"""The compiled size test in front of `accelerate`'s Python kernels, and doing without it."""

import shutil
import sys

import pytest
import torch
import torch.nn.functional as F

from lucid_triton.base import libraries
from lucid_triton.compat import gate
from lucid_triton.torch import accelerate

from .helpers import Described, numbered

aten = torch.ops.aten
CALLS = {
    "copy_": lambda x: x.mT.contiguous(),
    "cat": lambda x: torch.cat([x.mT, x.mT[:1]]),
    "stack": lambda x: torch.stack([x, x], 4),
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
    assert not calls.moves and "kernel" not in entered


@needs_compiler
def test_a_kept_gate_that_was_cut_short_is_built_again(tmp_path, monkeypatch):
    whole = gate._built()
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    monkeypatch.setattr(libraries, "_compile", lambda sources, arguments, target: target.write_bytes(b"built again"))
    gate.folder().mkdir()
    (gate.folder() / whole.name).write_bytes(whole.read_bytes()[: whole.stat().st_size // 2])
    assert gate._built().read_bytes().startswith(b"built again")


@needs_compiler
def test_blocks_work_after_interrupted_set_ups_and_after_a_fresh_import(python):
    python("""
        import gc, sys, pytest, torch
        from lucid_triton.torch import accelerate

        def works():
            gc.collect()
            x = torch.ones(2, 2, requires_grad=True)
            with accelerate(min_bytes=0) as calls:
                x.tile(2).flip(0).backward(torch.ones(2, 4))
            assert calls.moves == {"tile": 1, "flip": 2, "tile_backward": 1} and x.grad.sum() == 8

        def interrupted(*args, **kwargs):
            register(*args, **kwargs)
            if next(registered) in (0, 9, 40):
                raise KeyboardInterrupt

        import lucid_triton.torch.installing
        register, registered = torch.library.Library.impl, iter(range(10**6))
        torch.library.Library.impl = interrupted
        for _ in range(3):
            with pytest.raises(KeyboardInterrupt), accelerate(min_bytes=0):
                pass
            gc.collect()
            assert torch.ones(2, 2).T.tile(2).triu().sum() == 7
        works()
        for name in [name for name in sys.modules if name.startswith("lucid_triton") and "emulator" not in name]:
            del sys.modules[name]
        from lucid_triton.torch import accelerate
        works()
    """)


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
                assert calls.moves == taken
        assert len(said) == 1
        test_moves.test_random_calls_fare_as_in_torch("copy")
        with test_threads.ThreadPoolExecutor(test_threads.THREADS) as pool:
            test_threads.test_copies_are_right_while_blocks_open_and_close(pool)
        with accelerate(min_bytes=0):  # the first to close with no other thread alive
            pass
        assert kernels() == before
        """,
        CXX="false",
        TORCH_EXTENSIONS_DIR=str(tmp_path),
    )
