"""`accelerate` takes what it can, changes no result or error, and leaves nothing behind."""

import contextlib
import threading
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn.functional import pad as imported_pad
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import lucid_triton as lucid
from lucid_triton.codegen import heuristic
from lucid_triton.configs import entries, keys, lookup, store
from lucid_triton.engine import plans
from lucid_triton.torch import accelerate, disable, enable

from .helpers import assert_matches, assert_same, numbered, outcome

TARGET = lookup.Target("NVIDIA H100", "3.6.0")
TAKEN = [
    ("pad", lambda x: F.pad(x, (1, 2), value=3)),
    ("pad", lambda x: imported_pad(input=x, pad=[1, 2], mode="replicate")),
    ("pad", lambda x: nn.ReflectionPad1d(2)(x)),
    ("pad", lambda x: nn.CircularPad1d((4, 1))(x)),
    ("tile", lambda x: torch.tile(x, (2,))),
    ("tile", lambda x: torch.tile(input=x, dims=(2,))),
    ("tile", lambda x: x.tile(2)),
    ("tile", lambda x: x.tile(dims=(2, 1))),
    ("repeat", lambda x: x.repeat(2, 1, 2)),
    ("repeat", lambda x: x.repeat(x.shape)),
    ("repeat", lambda x: torch.Tensor.repeat(x, repeats=[1, 2])),
    ("repeat_interleave", lambda x: torch.repeat_interleave(x, 2, dim=0, output_size=6)),
    ("repeat_interleave", lambda x: x.repeat_interleave(torch.tensor([2, 0, 1]), 0)),
    ("repeat_interleave", lambda x: x.repeat_interleave(repeats=torch.tensor(2))),
    ("repeat_interleave", lambda x: x.repeat_interleave(np.int64(2), axis=1)),
    ("triu", lambda x: torch.triu(x, diagonal=1)),
    ("triu", lambda x: x.triu()),
    ("triu", lambda x: torch.triu(x.detach(), out=torch.empty_like(x))),
    ("tril", lambda x: torch.tril(x)),
    ("tril", lambda x: x.tril(-1)),
    ("triu_", lambda x: x.detach().clone().triu_(1)),
    ("tril_", lambda x: x.detach().clone().tril_(diagonal=1)),
]
UNUSUAL = {
    "a trim with circular": lambda x: F.pad(x, (-1, 2), "circular"),
    "a dtype that torch may lack": lambda x: F.pad(x.detach().to(torch.uint16), (1, 1)).float(),
    "a conjugate view": lambda x: torch.triu((x * 1j).conj()),
    "in place with a gradient": lambda x: x.clone().triu_(),
    "an out to resize": lambda x: torch.triu(x.detach(), out=torch.empty(0)),
    "counts alone": lambda x: torch.repeat_interleave(torch.tensor([1, 2])),
    "torch.ops": lambda x: torch.ops.aten.tril(x),
    "torch's own use of it": lambda x: torch.linalg.qr(x.detach()).R,
    "a subclass": lambda x: F.pad(x.as_subclass(Marked), (1, 1)).tril(),
    "meta": lambda x: torch.tensor(x.to("meta").tile(2).shape),
}


class Marked(torch.Tensor):
    pass


def accelerated(function, expected_moves=None, min_bytes=0):
    def run(x):
        with accelerate(min_bytes=min_bytes) as calls:
            result = function(x)
        assert expected_moves is None or calls.moves == expected_moves
        return result

    return run


@pytest.mark.parametrize(("name", "function"), TAKEN)
def test_every_spelling_is_taken_and_counted(name, function):
    x = numbered((3, 4))
    assert_matches(accelerated(function, {name: 1}), function, x)
    with torch.inference_mode():
        assert_same(accelerated(function, {name: 1})(x.clone()), function(x))


@pytest.mark.parametrize(("name", "function"), [*TAKEN, ("pad", lambda x: F.pad(x, (0, 0)))])
def test_a_small_call_is_left_to_torch(name, function):
    x = numbered((3, 4))
    assert_matches(accelerated(function, {}, min_bytes=2**20), function, x)
    with torch.inference_mode():
        assert_same(accelerated(function, {}, min_bytes=2**20)(x.clone()), function(x))


def test_gradients_are_counted_too():
    x = numbered((3, 4)).requires_grad_()
    with accelerate(min_bytes=0) as calls:
        x.triu().tile(2).backward(torch.ones(3, 8))
    assert calls.moves == {"triu": 1, "tile": 1, "triu_backward": 1, "tile_backward": 1}


def test_the_librarys_own_calls_are_not_taken_again():
    x = numbered((3, 4)).requires_grad_()
    with accelerate(min_bytes=0) as calls, plans.capture() as ran:
        torch.autograd.grad(lucid.pad(x.T, 1, "reflect"), x, torch.ones(6, 5))
    assert (calls.moves, len(ran)) == ({}, 2)


def test_keywords_are_told_apart_by_name():
    x = numbered((1, 1, 1, 1, 2))
    calls = [lambda x: x.repeat_interleave(2, dim=4), lambda x: x.repeat_interleave(2, output_size=4)]
    for function in calls * 2:
        assert_matches(accelerated(function, {"repeat_interleave": 1}), function, x)


@pytest.mark.parametrize("mode", ["constant", "reflect", "circular"])
def test_our_gradient_outlasts_the_block(mode):
    x = numbered((3, 4)).requires_grad_()
    with accelerate(min_bytes=0):
        y = F.pad(x, (2, 1), mode)
    with plans.capture() as ran:
        y.sum().backward()
    assert len(ran) == 1
    assert_same(x.grad, torch.autograd.grad(F.pad(x, (2, 1), mode).sum(), x)[0])


def test_min_bytes_is_held_against_the_result_and_the_last_block_sets_it():
    x = numbered((3, 4))
    with accelerate(min_bytes=96) as outer:
        F.pad(x, (0, 3)), F.pad(x, (0, 4)), x.T.contiguous(), x.repeat(2, 1).flip(0)
        with accelerate(min_bytes=97) as inner:
            x.repeat(2, 1)
        x.tile(2)
    assert (outer.moves, inner.moves) == ({"pad": 1, "repeat": 1, "flip": 1, "tile": 1}, {})


def test_by_default_no_cpu_tensor_is_taken():
    x = torch.ones(4096, 2048)
    with accelerate() as calls:
        x.triu(), x.repeat(1, 1), F.pad(x, (1, 0)), x.flip(0)
    assert not calls.moves


@pytest.mark.parametrize(("min_bytes", "error"), [(-1, ValueError), (1.5, TypeError), (True, TypeError)])
def test_a_bad_min_bytes_is_refused(min_bytes, error):
    with pytest.raises(error, match="min_bytes must be"):
        enable(min_bytes=min_bytes)


@pytest.mark.parametrize(
    ("skip", "moves"),
    [
        (["pad"], {"tile": 1, "tile_backward": 1, "triu_": 1}),
        (("tile", "triu"), {"pad": 1, "pad_backward": 1}),
        ("triu_", {"pad": 1, "pad_backward": 1, "tile": 1, "tile_backward": 1}),
        ({"pad_backward", "tile"}, {"reflection_pad1d": 1, "triu_": 1}),
    ],
)
def test_skip_leaves_an_operator_to_torch_with_its_parts_and_its_gradient(skip, moves):
    x, upstream, mask = numbered((3, 4)).requires_grad_(), torch.ones(3, 14), torch.ones(2, 2)
    with accelerate(min_bytes=0, skip=skip), accelerate(min_bytes=0) as calls:
        F.pad(x, (2, 1), "reflect").tile(2).backward(upstream)
        mask.triu_()
    assert calls.moves == moves and x.grad.tolist() == [[2, 4, 6, 2]] * 3


def test_enable_takes_skip_until_it_is_replaced():
    x = numbered((3, 4))
    try:
        first = enable(min_bytes=0, skip=["copy_"])
        x.T.contiguous().flip(0)
        second = enable(min_bytes=0)
        x.T.contiguous()
    finally:
        disable()
    assert (first.moves, second.moves) == ({"flip": 1}, {"copy_": 1})


@pytest.mark.parametrize(
    ("skip", "error", "text"),
    [
        (["contiguous"], ValueError, "copy_ stands for"),
        (["unfold"], ValueError, "im2col for F.unfold"),
        ([torch.roll], TypeError, "'roll'"),
        (None, TypeError, "list"),
    ],
)
def test_a_bad_skip_is_refused(skip, error, text):
    with pytest.raises(error, match=text), accelerate(skip=skip):
        pass


def test_enable_lasts_until_disable():
    x = numbered((3, 4))
    first, second = enable(), enable(min_bytes=0)
    try:
        with accelerate():
            x.tril()
        x.flip(0)
    finally:
        disable()
    x.tril(), disable()
    assert (first.moves, second.moves) == ({}, {"flip": 1})
    assert is_off()


def test_blocks_that_are_still_open_end_in_silence_with_the_process(python):
    printed = python("""
        import atexit, os, torch
        os.dup2(1, 2)

        @atexit.register
        def late():
            with accelerate(min_bytes=0):
                print(torch.arange(3).flip(0).tolist())

        from lucid_triton.torch import accelerate, enable

        def steps():
            with accelerate():
                yield

        enable(min_bytes=0), next(unfinished := steps())
    """)
    assert printed == "[2, 1, 0]\n"


@pytest.mark.parametrize("name", UNUSUAL)
def test_an_unusual_call_gives_torchs_result(name):
    assert_matches(accelerated(UNUSUAL[name]), UNUSUAL[name], numbered((3, 4)))


@pytest.mark.parametrize(
    "refused",
    [
        lambda: F.pad(torch.ones(2, 3), (3, 0), "reflect"),
        lambda: F.pad(torch.ones(2, 3), (1, 0), value=torch.tensor(1.0, requires_grad=True)),
        lambda: torch.ones(2, 3).triu(2**63),
        lambda: torch.ones(2, 3).repeat_interleave(np.array([2])),
    ],
)
def test_an_error_comes_from_torch(refused):
    with accelerate(min_bytes=0):
        error = outcome(refused)
    assert isinstance(error, tuple)
    assert error == outcome(refused)


def test_a_bad_setting_is_refused_at_the_door(monkeypatch):
    monkeypatch.setenv("LUCID_TRITON_BACKEND", "cuda")
    with pytest.raises(ValueError, match="LUCID_TRITON_BACKEND is 'cuda'"), accelerate():
        pytest.fail("the block ran")


def test_autocast_is_kept():
    def reflect(x):
        with torch.autocast("cpu"):
            return F.pad(x, (1, 1), "reflect")

    assert_matches(accelerated(reflect, {"reflection_pad1d": 1}), reflect, numbered((3, 4), dtype=torch.bfloat16))


def is_off():
    with plans.capture() as ran:
        numbered((3, 4)).tril().T.contiguous()
    return not ran


def test_it_nests_and_leaves_nothing_behind_even_after_an_error():
    x = torch.ones(2, 2)
    with pytest.raises(KeyError), accelerate(min_bytes=0) as outer:
        with accelerate(min_bytes=0) as inner:
            x.tril()
        x.triu()
        raise KeyError
    assert is_off()
    assert (outer.moves, inner.moves) == ({"tril": 1, "triu": 1}, {"tril": 1})


def test_it_covers_other_threads_whose_blocks_may_end_in_any_order():
    x = torch.ones(2, 2)
    first, second = accelerate(), accelerate(min_bytes=0)
    first.__enter__()
    calls = second.__enter__()
    first.__exit__(None, None, None)
    worker = threading.Thread(target=lambda: x.tril())
    worker.start()
    worker.join()
    second.__exit__(None, None, None)
    assert calls.moves == {"tril": 1}
    assert is_off()


def test_subclasses_and_modes_get_torchs_own_functions():
    seen = []

    class Logged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            seen.append(function)
            return super().__torch_function__(function, types, args, kwargs)

    class Log(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    x = numbered((3, 3))
    logged = x.as_subclass(Logged)
    with accelerate(min_bytes=0) as calls:
        result = torch.tril(logged)
        with Log():
            torch.tril(x).flip(0)
    assert type(result) is Logged and calls.moves == {"tril": 2, "flip": 1}
    assert seen == [torch.tril, torch.tril, torch.Tensor.flip] and seen[0] is seen[1] is torch.tril


@pytest.mark.parametrize("min_bytes", [0, 2**20])
def test_a_subclass_sees_none_of_our_questions(min_bytes):
    class Strict(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            assert function is F.layer_norm
            return torch.ops.aten.native_layer_norm.default._handle.redispatch_boxed(cpu, *args, None, None, 1e-5)[0]

    x, cpu = numbered((3, 4)).requires_grad_(), torch.DispatchKeySet(torch.DispatchKey.CPU)
    upstream = numbered((6, 3)).T
    with accelerate(min_bytes=min_bytes) as calls:
        result = F.layer_norm(x.detach().T.as_subclass(Strict), (3,))
        gradient = F.pad(x, (1, 1), "reflect").grad_fn(upstream.as_subclass(Strict))
    assert bool(calls.moves["copy_"]) == (min_bytes == 0)
    assert_same(result, F.layer_norm(x.detach().T, (3,)))
    assert_same(gradient, F.pad(x, (1, 1), "reflect").grad_fn(upstream))


MOVES = {
    "copy": lambda x: x.mT.contiguous(),
    "cat": lambda x: torch.cat([x.mT, x.mT]),
    "stack": lambda x: torch.stack([x, x], -1),
    "pad": lambda x: F.pad(x, (1, 1)),
    "circular pad": lambda x: F.pad(x, (1, 1, 0, 1), "circular"),
    "repeat": lambda x: x.repeat(1, 1, 1, 2),
    "repeat_interleave": lambda x: x.repeat_interleave(torch.tensor([2, 1], device=x.device), 0),
    "triu": torch.triu,
    "roll": lambda x: x.roll(1, 3),
    "flip of rows": lambda x: x.flip(1),
    "flip within rows": lambda x: x.flip(3),
    "shuffle": lambda x: F.pixel_shuffle(x, 2),
    "cast": lambda x: x[..., ::2].half(),
}


@pytest.mark.parametrize("name", MOVES)
def test_a_true_byte_other_than_1_fares_as_in_torch(device, name):
    x = (numbered((2, 4, 4, 4), device, torch.uint8) % 4 * 85).view(torch.bool)
    assert_same(accelerated(MOVES[name])(x).view(torch.uint8), MOVES[name](x).view(torch.uint8))


@pytest.mark.parametrize("name", MOVES)
def test_a_lazy_clone_stays_lazy_where_it_does_in_torch(name):
    def observed():
        x = numbered((2, 4, 4, 4)).requires_grad_()
        clone, y = x.detach()._lazy_clone(), MOVES[name](x)
        result, upstream = MOVES[name](clone), torch.ones_like(y)._lazy_clone()
        (gradient,) = torch.autograd.grad(y, x, upstream)
        return torch._C._is_cow_tensor(clone), torch._C._is_cow_tensor(upstream), result.tolist(), gradient.tolist()

    with accelerate(min_bytes=0):
        result = observed()
    assert result == observed()


@pytest.mark.parametrize("function", [TAKEN[i][1] for i in (0, 1, 2, 4, 8, 12, 16, 18)])
def test_a_node_can_be_called_and_a_gradient_has_torchs_version(function):
    def observed():
        x = numbered((3, 4)).requires_grad_()
        y = function(x)
        upstream = numbered(y.shape)
        gradients = y.grad_fn(upstream), *torch.autograd.grad(y, x, upstream)
        return [(gradient.tolist(), gradient._version, gradient.requires_grad) for gradient in gradients]

    with accelerate(min_bytes=0) as calls:
        result = observed()
    assert calls.moves.total() == 3 and result == observed()


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_a_pads_gradient_has_a_gradient_of_zeros_as_in_torch(mode):
    def observed():
        x = numbered((3, 4)).requires_grad_()
        found = []
        for weight in torch.tensor(2.0), torch.tensor(2.0, requires_grad=True):
            (first,) = torch.autograd.grad((F.pad(x + 1, (1, 2), mode) * weight).sum(), x, create_graph=True)
            found += first.tolist(), torch.autograd.grad(first.square().sum(), x)[0].tolist()
        return found

    with accelerate(min_bytes=0) as calls:
        result = observed()
    assert calls.moves["pad_backward"] >= 2 and result == observed()


@pytest.mark.parametrize(
    "function", [lambda x: x.repeat(1, 1), lambda x: x.tile(1), lambda x: x.repeat_interleave(1, 0)]
)
def test_the_gradient_of_a_repetition_by_one_is_a_view_as_in_torch(function):
    x, upstream = numbered((3, 4)).requires_grad_(), numbered((4, 3)).T
    with accelerate(min_bytes=0):
        (gradient,) = torch.autograd.grad(function(x), x, upstream)
    assert (gradient.data_ptr(), gradient.stride()) == (upstream.data_ptr(), upstream.stride())


def test_a_dispatch_mode_sees_the_same_operators():
    class Log(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.append(operator)
            return operator(*args, **(kwargs or {}))

    logs, x = [], numbered((3, 4)).requires_grad_()
    for block in contextlib.nullcontext(), accelerate(min_bytes=0):
        logs.append(seen := [])
        with block as calls, Log():
            torch.autograd.grad(F.pad(x.T.contiguous().tile(2), (1, 1), "reflect")[1:].triu().sum(), x)
    assert logs[0] == logs[1]
    assert calls.moves["reflection_pad1d_backward"] == 1


def test_a_default_device_is_no_obstacle():
    x = numbered((3, 3))
    with accelerate(min_bytes=0) as calls, torch.device("meta"):
        result = F.pad(torch.triu(x), (1, 1), value=2) * 0.5
    assert calls.moves == {"triu": 1, "pad": 1}
    assert_same(result, F.pad(x.triu(), (1, 1), value=2) * 0.5)


def test_other_libraries_wrappers_and_kernels_keep_running(monkeypatch):
    def wrap(name):
        function = getattr(torch, name)
        monkeypatch.setattr(torch, name, lambda x: seen.append(name) or function(x))

    seen, x = [], numbered((3, 3))
    wrap("tril")
    with torch.library._scoped_library("aten", "IMPL") as library, warnings.catch_warnings(action="ignore"):
        theirs = torch.library.get_kernel("aten::triu", "CPU").call_boxed
        library.impl("triu", lambda *args: seen.append("kernel") or theirs(*args), "CPU", with_keyset=True)
        with accelerate(min_bytes=2**20):
            wrap("triu")
            torch.triu(torch.tril(x))
        torch.triu(x)
    assert seen == ["tril", "triu", "kernel", "triu", "kernel"]


class Blocked(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, gradient: None)


@pytest.mark.parametrize(("name", "function"), [TAKEN[i] for i in (0, 1, 3, 8, 12, 16)])
def test_no_gradient_stays_no_gradient(name, function):
    def gradient():
        x = numbered((3, 4)).requires_grad_()
        Blocked.apply(function(x)).sum().backward()
        return x.grad

    with accelerate(min_bytes=0):
        result = gradient()
    torch.testing.assert_close(result, gradient())


@pytest.mark.parametrize("function", [lambda x: x.repeat(3, 1), lambda x: x.tile(1, 1), torch.triu])
@pytest.mark.parametrize("rows", [1, 3])
def test_a_sparse_gradient_fares_as_in_torch(function, rows):
    def gradient():
        x = numbered((rows, 4)).requires_grad_()
        F.embedding(torch.tensor([0, 0]), function(x), sparse=True).sum().backward()
        return x.grad.layout, x.grad.to_dense().tolist()

    with accelerate(min_bytes=0):
        result = outcome(gradient)
    assert result == outcome(gradient)


TRANSFORMS = {
    "vmap": lambda f: lambda x: torch.vmap(f)(torch.stack([x, -x])),
    "jvp": lambda f: lambda x: torch.func.jvp(f, (x,), (x,))[1],
    "jacrev": torch.func.jacrev,
    "functionalize": torch.func.functionalize,
    "batched gradients": lambda f: lambda x: torch.autograd.functional.jacobian(f, x, vectorize=True),
    "second derivatives": lambda f: lambda x: torch.autograd.functional.hessian(lambda x: f(x).square().sum(), x),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_give_torchs_results(name):
    function = TRANSFORMS[name](lambda x: F.pad(x.T.contiguous().roll(1, 0).tril(), (1, 1), "reflect")[1:].tile(2))
    with accelerate(min_bytes=0) as calls:
        result = function(numbered((2, 3)))
    assert calls.moves
    assert_same(result, function(numbered((2, 3))))


def mixed(x):
    return torch.Tensor.tile(torch.triu(F.pad(x, (1, 1), "reflect")).repeat(2, 1), (2,)).tril_()


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_compiled_code_is_shared_with_code_outside(backend):
    torch.compiler.reset()
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(mixed, backend=counter, fullgraph=True)
    assert_matches(accelerated(compiled), mixed, numbered((3, 4)))
    assert_matches(compiled, mixed, numbered((3, 4)))
    assert not any("lucid_triton" in graph.code for graph in counter.graphs)
    assert counter.frame_count == 1


def test_code_compiled_before_the_block_is_reused():
    torch.compiler.reset()
    compiled = torch.compile(mixed, backend="aot_eager", fullgraph=True)
    assert_matches(compiled, mixed, numbered((3, 4)))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_matches(accelerated(compiled), mixed, numbered((3, 4)))


def test_the_compiler_works_on_symbolic_sizes_inside_a_block_and_after():
    def scaled(x):
        return mixed(x).T.contiguous() * x.shape[0]

    for wrap in (lambda f: accelerated(f)), (lambda f: f):
        torch.compiler.reset()
        compiled = torch.compile(scaled, backend="aot_eager", fullgraph=True, dynamic=True)
        assert_matches(wrap(compiled), scaled, numbered((3, 4)))


def test_a_frame_that_the_compiler_gives_up_on_compiles_nothing_of_ours():
    def loop(x):
        for _ in range(2):
            torch._dynamo.graph_break()
            x = torch.triu(F.pad(x, (1, 1))).tile(2)
        return x

    frames = []
    for wrap in (lambda f: f), (lambda f: accelerated(f)):
        torch.compiler.reset()
        counter = CompileCounterWithBackend("eager")
        assert_matches(wrap(torch.compile(loop, backend=counter)), loop, numbered((3, 4)))
        frames.append(counter.frame_count)
    assert frames[0] == frames[1]


def scriptable(x):
    return torch.triu(F.pad(x, (1, 1))).repeat(2, 1)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_torchscript_gives_torchs_results():
    assert_matches(accelerated(torch.jit.script(scriptable)), scriptable, numbered((3, 4)))


def test_export_still_sees_torchs_ops():
    with accelerate(min_bytes=0):
        program = torch.export.export(nn.ReflectionPad1d(1), (numbered((3, 4)),))
    assert "aten.pad" in program.graph_module.code and "lucid_triton" not in program.graph_module.code


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_may_be_recomputed_after_the_block(reentrant):
    def layer(x):
        y = F.pad(x * x, (1, 1), "reflect")[:, 1:-1].sin()
        return F.pad(y.repeat_interleave(torch.tensor([2, 0, 1]), 0).tril().repeat(2, 1), (1, 1), "circular").cos()

    x = numbered((3, 4)).requires_grad_()
    with accelerate(min_bytes=0) as calls:
        loss = checkpoint(layer, x, use_reentrant=reentrant).sum()
    loss.backward()
    assert calls.moves
    torch.testing.assert_close(x.grad, torch.autograd.grad(layer(x).sum(), x)[0])


def measured(transfer, torch_seconds):
    """The entry of a sweep that timed our kernel at 2 microseconds."""
    config = heuristic(transfer)
    return entries.Entry(
        name="mask",
        gpu=TARGET.gpu,
        triton=TARGET.triton,
        basis="measured",
        effort="full",
        date="2026-01-01T00:00:00+00:00",
        structure=transfer.describe(),
        sizes=transfer.sizes,
        transfer=keys.key_of(transfer),
        default=config,
        best=entries.Winner.of(config, transfer),
        general=entries.Winner.of(config, transfer),
        torch_seconds=torch_seconds,
        trials=(entries.Trial(str(config), "ok", samples=(2e-6,)),),
    )


@pytest.mark.parametrize("name", ["triu", "triu_"])
@pytest.mark.parametrize(("torch_seconds", "taken"), [(1e-6, 0), (3e-6, 1)])
def test_a_table_that_timed_torch_ahead_leaves_the_call_to_torch(
    kernel_device, monkeypatch, tmp_path, name, torch_seconds, taken
):
    def ones_kept():
        return getattr(torch.ones(4, 4, device=kernel_device), name)().sum()

    monkeypatch.setenv("LUCID_TRITON_CACHE", str(tmp_path))
    monkeypatch.setattr(lookup, "target_of", lambda device: TARGET)
    with plans.capture() as launched, accelerate(min_bytes=0):
        ones_kept()
    store.keep(measured(launched[0].transfer, torch_seconds))
    with plans.capture() as launched, accelerate(min_bytes=0) as calls:
        assert ones_kept() == 10
    assert calls.moves.total() == len(launched) == taken
