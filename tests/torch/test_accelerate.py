"""`accelerate` takes what it can, changes no result or error, and leaves nothing behind."""

import copy
import pickle
import random
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn.functional import pad as imported_pad
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

from lucid_triton.codegen import heuristic
from lucid_triton.configs import entries, keys, lookup, store
from lucid_triton.engine import plans
from lucid_triton.runtime import launch
from lucid_triton.torch import accelerate

from .helpers import assert_matches, assert_same, laid_out, numbered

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
LEFT = {
    "a trim with circular": lambda x: F.pad(x, (-1, 2), "circular"),
    "a dtype that torch may lack": lambda x: F.pad(x.detach().to(torch.uint16), (1, 1)).float(),
    "a conjugate view": lambda x: torch.triu((x * 1j).conj()),
    "in place with a gradient": lambda x: x.clone().triu_(),
    "an out to resize": lambda x: torch.triu(x.detach(), out=torch.empty(0)),
    "counts alone": lambda x: torch.repeat_interleave(torch.tensor([1, 2])),
    "vmap": lambda x: torch.vmap(lambda row: row.repeat(2))(x),
    "a subclass": lambda x: F.pad(x.as_subclass(Marked), (1, 1)).tril(),
    "meta": lambda x: torch.tensor(x.to("meta").tile(2).shape),
}


class Marked(torch.Tensor):
    pass


def accelerated(function, expected_calls):
    def run(x):
        with accelerate() as calls:
            result = function(x)
        assert calls == expected_calls
        return result

    return run


@pytest.mark.parametrize(("name", "function"), TAKEN)
def test_every_spelling_is_taken_and_counted(name, function):
    assert_matches(accelerated(function, {name: 1}), function, numbered((3, 4)))


@pytest.mark.parametrize("name", LEFT)
def test_what_it_cannot_handle_goes_to_torch(name):
    assert_matches(accelerated(LEFT[name], {}), LEFT[name], numbered((3, 4)))


def outcome(function):
    try:
        return function()
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        return type(error), str(error)


def careless_call(rng):
    """Often one that torch refuses."""
    dtype = rng.choice([torch.float32, torch.float32, torch.float16, torch.bool, torch.uint8, torch.int64])
    x = laid_out(numbered([rng.choice((0, 1, 2, 2, 3, 3, 4)) for _ in range(rng.randint(0, 5))], dtype=dtype), rng)
    integer = lambda least=0: rng.choice([*range(least, 4)] * 10 + [-1, -5, True, 1.0, None, torch.tensor(1), (1,)])  # noqa: E731
    sizes = [integer() for _ in range(rng.randint(0, 5))]
    mode = rng.choice(["constant", "constant", "reflect", "replicate", "circular", "symmetric"])
    widths = [integer(-2 if mode == "constant" else 0) for _ in range(rng.choice((0, 1, 2, 2, 4, 4, 6, 8)))]
    value = rng.choice([None] * 8 + [0, 0.0, 1.5, -0.5, -1, 255.5, 65510, 1e40, float("nan"), 1j, True])
    repeats = rng.choice([integer(), [2], torch.tensor([rng.randint(-1, 5) for _ in range(rng.randint(0, 3))])])
    dim, size, diagonal = rng.choice([None, integer(-3)]), rng.choice([None, None, integer()]), integer(-3)
    return rng.choice(
        [lambda: F.pad(x, widths, mode, value)] * 5
        + [
            lambda: torch.tile(x, sizes),
            lambda: x.repeat(*sizes),
            lambda: x.repeat_interleave(repeats, dim, output_size=size),
            lambda: x.triu(diagonal),
            lambda: x.clone().tril_(diagonal),
        ]
    )


def test_results_and_errors_are_torchs_own():
    rng, taken = random.Random(0), 0
    for _ in range(2000):
        function = careless_call(rng)
        with accelerate() as calls:
            result = outcome(function)
        if calls:
            taken += 1
            assert_same(result, outcome(function))
    assert taken > 300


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
    with accelerate():
        error = outcome(refused)
    assert isinstance(error, tuple)
    assert error == outcome(refused)


def test_a_bad_setting_is_refused_at_the_door(monkeypatch):
    monkeypatch.setenv("LUCID_TRITON_BACKEND", "cuda")
    before = attributes()
    with pytest.raises(ValueError, match="LUCID_TRITON_BACKEND is 'cuda'"), accelerate():
        pass
    assert attributes() == before


def test_autocast_is_kept():
    def reflect(x):
        with torch.autocast("cpu"):
            return F.pad(x, (1, 1), "reflect")

    assert_matches(accelerated(reflect, {"pad": 1}), reflect, numbered((3, 4), dtype=torch.bfloat16))


def attributes():
    return [{name: id(value) for name, value in vars(owner).items()} for owner in (torch, torch.Tensor, torch._C._nn)]


def test_it_nests_and_leaves_nothing_behind_even_after_an_error():
    x, before = torch.ones(2, 2), attributes()
    with pytest.raises(KeyError), accelerate() as outer:
        kept = torch.triu
        with accelerate() as inner:
            x.tril()
        kept(x)
        raise KeyError
    assert attributes() == before
    assert_same(kept(x), x.triu())
    assert (outer, inner) == ({"tril": 1, "triu": 1}, {"tril": 1})


def test_it_covers_other_threads_whose_blocks_may_end_in_any_order():
    x, before = torch.ones(2, 2), attributes()
    first, second = accelerate(), accelerate()
    first.__enter__()
    calls = second.__enter__()
    first.__exit__(None, None, None)
    worker = threading.Thread(target=lambda: x.tril())
    worker.start()
    worker.join()
    second.__exit__(None, None, None)
    assert calls == {"tril": 1}
    assert attributes() == before


def test_a_function_held_by_a_model_copies_and_pickles_as_torchs_own():
    with accelerate():
        pickled, copied = pickle.dumps(torch.triu), copy.deepcopy(torch.tril)
    assert pickle.loads(pickled) is torch.triu
    assert copied is torch.tril


def test_function_modes_see_their_calls_and_a_default_device_is_no_obstacle():
    handled, seen = {torch.triu, torch.Tensor.tril}, []

    class Log(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function in handled)
            return function(*args, **(kwargs or {}))

    x = numbered((3, 3))
    with accelerate(), Log():
        torch.triu(x).tril()
    assert seen == [True, True]
    with accelerate() as calls, torch.device("meta"):
        result = F.pad(torch.triu(x), (1, 1), value=2)
    assert calls == {"triu": 1, "pad": 1}
    assert_same(result, F.pad(x.triu(), (1, 1), value=2))


def mixed(x):
    return torch.Tensor.tile(torch.triu(F.pad(x, (1, 1), "reflect")).repeat(2, 1), (2,)).tril_()


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_compiled_code_stays_with_torch(backend):
    torch.compiler.reset()
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(mixed, backend=counter, fullgraph=True)
    assert_matches(accelerated(compiled, {}), mixed, numbered((3, 4)))
    assert_matches(compiled, mixed, numbered((3, 4)))
    assert not any("lucid_triton" in graph.code for graph in counter.graphs)
    frames = counter.frame_count
    for _ in range(3):
        assert_matches(accelerated(compiled, {}), compiled, numbered((3, 4)))
    assert counter.frame_count == frames  # a new block compiles nothing again


def test_a_frame_that_the_compiler_gives_up_on_stays_with_torch():
    def loop(x):
        for _ in range(2):
            torch._dynamo.graph_break()
            x = torch.triu(F.pad(x, (1, 1))).tile(2)
        return x

    frames = []
    for wrap in (lambda f: f), (lambda f: accelerated(f, {})):
        torch.compiler.reset()
        counter = CompileCounterWithBackend("eager")
        assert_matches(wrap(torch.compile(loop, backend=counter)), loop, numbered((3, 4)))
        frames.append(counter.frame_count)
    assert frames[0] == frames[1]


def test_the_compiler_is_unharmed_by_starting_inside_a_block(python):
    python("""
        import torch, lucid_triton
        def f(x):
            return torch.Tensor.tile(torch.triu(torch.nn.functional.pad(x, (1, 1))).repeat(2, 1), (2,))
        x = torch.ones(3, 3)
        with lucid_triton.torch.accelerate():
            assert torch.compile(f, backend="eager", fullgraph=True)(x).equal(f(x))
        assert torch.compile(lambda x: f(x), backend="eager", fullgraph=True)(x).equal(f(x))
    """)


def scriptable(x):
    return torch.triu(F.pad(x, (1, 1))).repeat(2, 1)


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_torchscript_and_export_still_see_torchs_ops():
    x = numbered((3, 4))
    with accelerate() as calls:
        result = torch.jit.script(scriptable)(x)
        program = torch.export.export(nn.ReflectionPad1d(1), (x,))
    assert_same(result, scriptable(x))
    assert not calls
    assert "lucid_triton" not in program.graph_module.code


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_may_be_recomputed_after_the_block(reentrant):
    def layer(x):
        y = F.pad(x * x, (1, 1), "reflect")[:, 1:-1].sin()
        return F.pad(y.repeat_interleave(torch.tensor([2, 0, 1]), 0).tril().repeat(2, 1), (1, 1), "circular").cos()

    x = numbered((3, 4)).requires_grad_()
    with accelerate() as calls:
        loss = checkpoint(layer, x, use_reentrant=reentrant).sum()
    loss.backward()
    assert calls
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
    with plans.capture() as launched, accelerate():
        ones_kept()
    store.keep(measured(launched[0].transfer, torch_seconds))
    with plans.capture() as launched, accelerate() as calls:
        assert ones_kept() == 10
    assert calls.total() == len(launched) == taken


@pytest.mark.parametrize("kind", [RuntimeError, OSError])
def test_without_a_working_triton_it_warns_once_and_goes_on(monkeypatch, kind):
    def missing():
        raise kind("the kernels need Triton")

    monkeypatch.setenv("LUCID_TRITON_BACKEND", "triton")
    monkeypatch.setattr(launch, "import_triton", missing)
    plans.cache.clear()
    with pytest.warns(UserWarning, match="leaves .* to torch: the kernels need Triton") as said, accelerate() as calls:
        assert torch.ones(2, 2).triu().triu().tril_().repeat_interleave(torch.tensor([2, 1]), 0).sum() == 3
    assert (len(said), calls) == (3, {})
    monkeypatch.delenv("LUCID_TRITON_BACKEND")
    assert_matches(
        accelerated(lambda x: x.triu(), {"triu": 1}), torch.triu, numbered((3, 4))
    )  # a new block tries again
