"""Calls that the gate launches by itself, and the rule for small calls."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad

import lucid_triton as lucid
from lucid_triton.base import settings
from lucid_triton.base.card import is_emulated
from lucid_triton.codegen import heuristic
from lucid_triton.configs import lookup, store
from lucid_triton.emulator import card
from lucid_triton.engine import plans
from lucid_triton.torch import accelerate, warm
from lucid_triton.torch.blocks import blocks
from lucid_triton.torch.defaults import AT_ONCE_BYTES, GPU_MIN_BYTES, WAITS

from .helpers import Described, assert_same, numbered, outcome
from .test_accelerate import TARGET, measured

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not shutil.which("c++") or bool(torch.version.hip), reason="needs a C++ compiler, and CUDA"),
]
aten = torch.ops.aten

# On a 2x4x6 input.
CALLS = {
    "copy_": lambda x: x.mT.contiguous(),
    "roll": lambda x: x.roll(2, 2),
    "flip": lambda x: x.flip(1),
    "pad": lambda x: F.pad(x, (1, 2), "circular"),
    "constant_pad_nd": lambda x: aten.constant_pad_nd(x, [1, 2], -2.5),
    "cat": lambda x: torch.cat([x[..., 1:], x[..., :0], x], 2),
    "stack": lambda x: torch.stack([x, x], -1),
    "tile": lambda x: x.tile(2),
    "triu": lambda x: torch.triu(x, out=-x),
    "tril_": lambda x: x.clone().tril_(),
    "reflection_pad1d_backward": lambda x: aten.reflection_pad1d_backward(x, x[..., 2:], [2, 0]),
}


def goes_to_python(function, *args):
    entered = set()
    sys.setprofile(lambda frame, *_: entered.add(frame.f_globals.get("__name__", "")))
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return any(name.startswith("lucid_triton.torch") for name in entered)


def flip(x):
    return x.flip(1)


@pytest.fixture
def x():
    return numbered((2, 4, 6), "cuda")


@pytest.fixture
def calls(x):
    """An open block, in which `flip(x)` is warm."""
    with accelerate(min_bytes=0) as calls:
        flip(x)
        assert not goes_to_python(flip, x)
        calls.moves.clear()
        yield calls


def assert_flipped(result, x):
    assert result.tolist() == [matrix[::-1] for matrix in x.tolist()]


@pytest.mark.parametrize("name", CALLS)
def test_a_warm_call_runs_no_python_and_gives_what_torch_gives(x, name):
    function, other = CALLS[name], 100 - x
    with accelerate(min_bytes=0) as outer:
        function(x)
        with accelerate(min_bytes=0) as inner:
            assert not goes_to_python(function, x)
            result = function(other)
    assert (outer.moves, inner.moves) == ({name: 3}, {name: 2})
    assert_same(result, function(other))
    assert result._version == function(other)._version


def test_calls_that_differ_in_anything_are_told_apart(x):
    memory = numbered((49,), "cuda")
    variants = [
        *(lambda fill=fill: F.pad(x, (1, 2), value=fill) for fill in (None, 0.0, -0.0, 1.0)),
        *(lambda mode=mode: F.pad(x, (1, 2), mode) for mode in ("reflect", "replicate")),
        lambda: F.pad(x, (2, 1)),
        lambda: F.pad(x.view(torch.int32), (1, 2), value=1.0),
        lambda: F.pad(memory[1:].view(2, 4, 6), (1, 2)),
        lambda: F.pad(x.view(2, 6, 4).mT, (1, 2)),
        lambda: torch.empty_like(x).copy_(x[:1]),
        lambda: torch.empty_like(x).copy_(torch._neg_view(x[:1])),
        lambda: torch.stack([x, x], -1),
        lambda: torch.stack([x, -x], -1),
    ]
    with accelerate(min_bytes=0):
        results = [variant() for variant in variants * 2]
    for result, variant in zip(results, variants * 2, strict=True):
        assert_same(result.view(torch.int32), variant().view(torch.int32))


def test_a_sum_in_two_kernels_gets_its_scratch():
    upstream, pad = torch.ones(1, 1, 1 << 16, device="cuda"), [0, (1 << 16) - 2]
    with accelerate(min_bytes=0):
        with plans.capture() as ran:
            aten.replication_pad1d_backward(upstream, upstream[..., :2], pad)
        results = [aten.replication_pad1d_backward(upstream, upstream[..., :2], pad) for _ in range(2)]
        assert not goes_to_python(aten.replication_pad1d_backward, upstream, upstream[..., :2], pad)
    assert ran[0].program.scratch_bytes and results[1].tolist() == [[[1, 65535]]]


def test_it_launches_on_the_current_stream(x, calls):
    late, side = torch.zeros_like(x), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        if not is_emulated(x.device):  # whose streams always lag
            torch.cuda._sleep(100_000_000)
        result = flip(late.copy_(x))
        side.synchronize()
        assert_flipped(result, x)
    assert calls.moves == {"flip": 1}


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_it_launches_on_its_tensors_gpu(x, calls):
    there = x.to("cuda:1")
    flip(there)
    for current, tensor in (0, there), (1, x), (1, there):
        with torch.cuda.device(current):
            assert not goes_to_python(flip, tensor)
            result = flip(tensor)
            assert (torch.cuda.current_device(), result.device) == (current, tensor.device)
        assert_flipped(result, x)


def test_it_is_captured_in_a_graph(x, calls):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = flip(x)
    x.neg_()
    graph.replay()
    assert_flipped(result, x)
    assert calls.moves == {"flip": 1}


def test_every_threads_calls_are_right_and_counted(x, calls):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda number: flip(x + number), range(40)))
    for number, result in enumerate(results):
        assert_flipped(result, x + number)
    assert calls.moves == {"flip": 40}


def test_a_thread_with_no_context_yet_can_make_a_warm_call(x, calls):
    flip(x)  # its result's memory is then cached, so the next call needs nothing of CUDA before its launch
    with ThreadPoolExecutor(1) as pool:
        assert_flipped(pool.submit(flip, x).result(), x)
    assert calls.moves == {"flip": 2} and not blocks.failed


def test_threads_that_begin_an_epoch_together_leave_calls_warm(x, calls, monkeypatch):
    gate, other = warm.warm.gate, x[:1]
    epoch_of = gate.epoch_of

    def overtaken(watched):
        monkeypatch.undo()
        epoch = epoch_of(watched)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(flip, other).result()
        return epoch

    plans.cache.clear()
    monkeypatch.setattr(gate, "epoch_of", overtaken)
    flip(x)
    assert not goes_to_python(flip, x) and not goes_to_python(flip, other)


def test_a_source_that_overlaps_the_result_is_torchs_to_refuse():
    memory = numbered((64,), "cuda")

    def copy(start):
        return outcome(lambda: memory[:16].view(4, 4).copy_(memory[start : start + 16].view(4, 4).T))

    expected = copy(4)
    with accelerate(min_bytes=0) as calls:
        copy(32), copy(32)
        assert copy(4) == expected and not goes_to_python(copy, 32)
    assert calls.moves == {"copy_": 3}


def test_out_may_be_the_input_or_another_tensor_in_turn(x):
    with accelerate(min_bytes=0):
        for is_in_place in (True, False, True, False):
            source = x.clone()
            result = torch.triu(source, out=source if is_in_place else -x)
            assert result.equal(x.cpu().triu().cuda())


def test_a_lazy_clone_stays_lazy(x, calls):
    lazy = x._lazy_clone()
    assert_flipped(flip(lazy), x)
    assert torch._C._is_cow_tensor(lazy) and not calls.moves


def test_gradients_and_tangents_are_not_lost(x):
    with accelerate(min_bytes=0):
        leaf = x.clone().requires_grad_()
        with torch.no_grad():
            x.triu(), leaf.triu(), leaf.triu()
        for _ in range(2):
            assert leaf.triu().grad_fn.name() == "MoveBackward"
        x.triu()
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(forward_ad.make_dual(x.clone(), x).triu()).tangent
    assert_same(tangent, x.triu())


def test_a_changed_table_holds_from_the_next_call(monkeypatch, tmp_path, x, calls):
    monkeypatch.setattr(lookup, "target_of", lambda device: TARGET)
    monkeypatch.setenv("LUCID_TRITON_CACHE", str(tmp_path))
    with plans.capture() as ran:
        flip(x)
    flip(x)
    store.keep(measured(ran[0].transfer, torch_seconds=1e-6))
    assert goes_to_python(flip, x) and not goes_to_python(flip, x)
    assert calls.moves == {"flip": 2}
    monkeypatch.setenv("LUCID_TRITON_TUNING", "off")
    flip(x)
    assert calls.moves == {"flip": 3}


def test_the_gate_watches_every_condition_of_a_plan(monkeypatch):
    monkeypatch.setenv("LUCID_TRITON_BACKEND", "auto")
    monkeypatch.setenv("LUCID_TRITON_TUNING", "on")
    with plans.forcing(heuristic):
        found = [settings.raw(name) if type(at) is dict else getattr(at, name) for at, name in warm._CONDITIONS]
        assert tuple(found) == plans.conditions()


def test_a_chooser_and_record_see_a_warm_call(x, calls, tmp_path):
    chosen = []
    with plans.forcing(lambda transfer: chosen.append(transfer) or heuristic(transfer)):
        flip(x)
    flip(x)
    with lucid.record(tmp_path / "calls.toml"):
        flip(x), flip(x)
    assert len(chosen) == 1 and "count = 2" in (tmp_path / "calls.toml").read_text()


@pytest.mark.parametrize("name", ["launch_enter_hook", "launch_exit_hook"])
def test_tritons_launch_hooks_see_a_warm_call(x, calls, monkeypatch, name):
    hooks, seen = pytest.importorskip("triton").knobs.runtime, []
    getattr(hooks, name).add(seen.append)
    try:
        flip(x), flip(x)
    finally:
        getattr(hooks, name).remove(seen.append)
    assert len(seen) == 2 and not goes_to_python(flip, x)
    monkeypatch.setattr(hooks, name, seen.append)
    flip(x)
    assert len(seen) == 3


def test_a_warm_call_can_be_skipped(x, calls):
    with accelerate(min_bytes=0, skip=["flip"]):
        flip(x)
    assert not calls.moves
    flip(x)
    assert calls.moves == {"flip": 1}


# These run in a process on the dry card, where large tensors cost nothing.


def counted(function, times):
    """Each in a block of its own, as in a loop that opens one for each step."""
    moves = []
    for _ in range(times):
        with accelerate() as calls:
            function()
        moves.append(dict(calls.moves))
    return moves


def rows(nbytes):
    return torch.empty(1, nbytes // 4096, 1024, device="cuda")


def check_small_calls():
    tiny, small, large = rows(GPU_MIN_BYTES - 4096), rows(GPU_MIN_BYTES), rows(AT_ONCE_BYTES)
    assert counted(lambda: flip(large), 1) == [{"flip": 1}]
    assert counted(lambda: flip(small), WAITS + 2) == [{}] * WAITS + [{"flip": 1}] * 2
    leaf = small.clone().requires_grad_()
    for step, moves in (
        (lambda: flip(tiny), {}),
        (lambda: F.pad(leaf, (2, 0), "reflect").backward(torch.empty(1, 256, 1026).cuda()), {"reflection_pad1d": 1}),
        (lambda: aten.upsample_nearest1d_backward(small, [1024], [1, 256, 512]), {}),
        (lambda: torch.cat(small.mT.chunk(128, 1)), {}),  # its kernel needs a table from the host
    ):
        assert counted(step, WAITS + 1)[-1] == moves
        with Described() as described:
            step()
        assert sum(move.request is not None for move in described.moves) == len(moves)

    counted(lambda: small.roll(1, 2), WAITS)
    with accelerate() as calls, torch.cuda.graph(torch.cuda.CUDAGraph()):
        flip(small), small.roll(1, 2)
    assert calls.moves == {"flip": 1}  # a capture is no time to compile
    assert counted(lambda: small.roll(1, 2), 1) == [{"roll": 1}]


def check_freed_storage():
    """torch's own kernel may then run on it, which only the dry card survives."""

    def copy(freed=None):
        tensors = [torch.empty(6, 4, device="cuda"), torch.empty(4, 6, device="cuda").T]
        if freed is not None:
            tensors[freed].untyped_storage().resize_(92)
        return outcome(lambda: tensors[0].copy_(tensors[1]))

    with accelerate(min_bytes=0) as calls:
        copy(), copy(), copy(freed=0), copy(freed=1)
        assert not goes_to_python(copy) and not blocks.failed
    assert calls.moves == {"copy_": 3}


def check_one_off_calls():
    small = rows(2 * GPU_MIN_BYTES)
    with accelerate() as calls:
        for shift in range(10_000):
            assert not goes_to_python(small.roll, shift, 2)
            if shift % 100 == 0:
                flip(small)
        assert not goes_to_python(flip, small)
    assert calls.moves == {"flip": 101 - WAITS} and 4096 <= warm.warm.gate.calls_kept() <= 8192


@pytest.mark.card
def test_small_calls_one_off_calls_and_freed_storage(python):
    script = """
        from tests.torch import test_warm

        test_warm.check_small_calls()
        test_warm.check_one_off_calls()
        test_warm.check_freed_storage()
    """
    python(script, **card.environment(dry=True))


@pytest.mark.card
def test_without_a_compiler_python_keeps_the_same_rule(python):
    script = """
        from unittest import mock
        from lucid_triton.compat import gate
        from tests.torch import test_warm

        with mock.patch.object(gate, "built_library", side_effect=FileNotFoundError("no compiler")):
            test_warm.check_small_calls()
        assert test_warm.warm.warm.gate is None
    """
    python(script, **card.environment(dry=True))
