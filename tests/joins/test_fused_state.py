"""A fused call gives what its function gives at that moment, or names what it cannot follow."""

import concurrent.futures
import gc
import random
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad

import lucid_triton as lucid
from lucid_triton.api import tree as memory
from lucid_triton.api.stand_in import Hollow

from ..torch.helpers import assert_matches, numbered


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


class Stop(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, gradient):
        return None


class Shift(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = 1
        self.register_buffer("width", torch.tensor(2))

    def forward(self, x):
        return x.roll(self.shift, 1)[:, : self.width].contiguous() if self.training else x.clone()


def compiled(fn, **options):
    torch.compiler.reset()
    return torch.compile(fn, backend="eager", **options)


@pytest.mark.parametrize("wrap", [lambda fn: fn, lambda fn: compiled(lambda x: fn(x))], ids=["eager", "compiled"])
def test_it_follows_a_modules_state(wrap):
    module, x = Shift(), numbered((2, 5))
    fused = wrap(lucid.fuse(module))
    changes = [
        module.train,
        module.eval,
        module.train,
        lambda: setattr(module, "shift", 2),
        lambda: module.width.add_(1),
    ]
    for change in changes:
        change()
        assert_matches(fused, module, x)


def test_it_follows_closures_and_random_numbers():
    sizes, x = np.array([1, 0]), numbered((3, 7))

    def fn(x):
        return F.pad(x.roll(random.randrange(3), 1), tuple(sizes)).roll(int(torch.randint(3, ())), 0)

    fused = lucid.fuse(fn)
    for seed in range(20):
        sizes[1], found = seed % 3, []
        for each in fn, fused:
            random.seed(seed)
            torch.manual_seed(seed)
            found.append(each(x))
        assert torch.equal(*found)


def test_equal_arguments_of_other_kinds_are_told_apart():
    x, filled, indexed = numbered((2, 2)), lucid.fuse(lambda x, v: x.pad(1, value=v)), lucid.fuse(lambda x, i: x[i])
    assert [filled(x, value)[0, 0].signbit().item() for value in (0.0, -0.0, 0)] == [False, True, False]
    assert [filled(x, value)[0, 0].item() for value in (np.float64(5e-324), np.int64(1))] == [0, 1]
    for index in 1, True, torch.tensor(1), torch.tensor(True), np.uint8(1):
        assert torch.equal(indexed(x, index), x[index])
    with pytest.raises(TypeError, match="must be an integer"):
        indexed(x, 1.0)


def test_it_reads_the_values_of_a_tensor_that_it_uses_as_a_size():
    def fn(x, sizes):
        first, second = sizes
        return x.roll(first, 0)[:second] if sizes[0] else x.flip(int(sizes[1]))

    fused, x = lucid.fuse(fn), numbered((4, 3))
    for sizes in [1, 2], [2, 3], [0, 1], [1, 2]:
        assert torch.equal(fused(x, torch.tensor(sizes)), fn(x, torch.tensor(sizes)))


QUESTIONS = {
    "isinstance": lambda q, k: isinstance(q, torch.Tensor) and torch.is_tensor(k.flip(0)),
    "identity": lambda q, k: q is k,
    "equal calls": lambda q, k: q.view(-1) is q.view(-1),
    "no change": lambda q, k: k.contiguous() is k and k.float() is k and k.flatten(1) is k,
    "requires_grad": lambda q, k: k.flip(0).requires_grad and not k.long().requires_grad,
    "parameter": lambda q, k: isinstance(k, torch.nn.Parameter) and not isinstance(k.t(), torch.nn.Parameter),
    "attribute": lambda q, k: getattr(k, "flagged", False),
    "grad mode": lambda q, k: torch.is_grad_enabled(),
}


@pytest.mark.parametrize("question", QUESTIONS.values(), ids=QUESTIONS)
def test_it_takes_torchs_branch(question):
    def fn(q, k):
        return torch.cat([q, k.flip(0)] if question(q, k) else [k, q])

    fused, q, flagged = lucid.fuse(fn), numbered((2, 2)), numbered((2, 2))
    flagged.flagged = True
    for k in 2 * [q, q + 1, (q + 1).T, torch.nn.Parameter(q + 1), flagged]:
        for enabled in True, False:
            with torch.set_grad_enabled(enabled):
                assert torch.equal(fused(q, k), fn(q, k))


def test_it_takes_torchs_branch_when_compiled():
    def fn(q, k):
        holds = QUESTIONS["isinstance"](q, k) and QUESTIONS["identity"](q, k)
        return torch.cat([*q.t().split(1), k.flip(0)[: len(k[:1])]] if holds else [k, q])

    fused, q = lucid.fuse(fn), numbered((2, 2))
    whole = compiled(lambda q, k: fused(q, k), fullgraph=True)
    for k in q + 1, q:
        assert torch.equal(whole(q, k), fn(q, k))


def partly(mode):
    def fn(x):
        with mode():
            fixed, same = x.flip(0), x.contiguous()
        return torch.cat([fixed, x.roll(1, 1), same])

    return fn


GRADIENTS = {
    "no_grad": partly(torch.no_grad),
    "inference_mode": partly(torch.inference_mode),
    "detach": lambda x: torch.stack([x.detach(), x, x.data.flip(0)]),
}


@pytest.mark.parametrize("fn", GRADIENTS.values(), ids=GRADIENTS)
def test_a_part_without_a_gradient_has_none(fn):
    for _ in range(2):
        assert_matches(lucid.fuse(fn), fn, numbered((2, 3)))


def test_nor_has_it_one_when_compiled():
    fn = GRADIENTS["no_grad"]
    assert_matches(compiled(lucid.fuse(fn)), fn, numbered((2, 3)))


def test_the_result_has_a_gradient_where_the_functions_has():
    x = numbered((2, 3)).requires_grad_()
    assert not lucid.fuse(torch.no_grad()(lambda x: x.flip(0)))(x).requires_grad
    with torch.no_grad():
        assert lucid.fuse(torch.enable_grad()(lambda x: x.flip(0)))(x).requires_grad
        assert not lucid.fuse(lambda x: x.flip(0))(x).requires_grad
    with torch.inference_mode():
        assert torch.equal(lucid.fuse(lambda x: Reverse.apply(x).flip(0))(x + 1), x.flip(0) + 1)


def test_under_transforms_a_gradient_is_cut_as_in_torch():
    fn, x = GRADIENTS["no_grad"], numbered((2, 2, 3))
    assert_matches(torch.vmap(lucid.fuse(fn)), torch.vmap(fn), x)
    detaching = GRADIENTS["detach"]
    torch.testing.assert_close(*(torch.func.jvp(f, (x,), (x,)) for f in (lucid.fuse(detaching), detaching)))
    with forward_ad.dual_level(), pytest.raises(TypeError, match="change of grad mode"):
        lucid.fuse(fn)(forward_ad.make_dual(x, x))


def hooked(register):
    module = torch.nn.Flatten(0)
    getattr(module, register)(lambda module, given, gradients: (-given[0],))
    return module


OWN_GRADIENTS = {
    "unnamed": (lambda x, own=(Reverse,): own[0].apply(x).flip(0), "autograd.Function"),
    "unnamed, no op": (lambda x, own=(Stop,): own[0].apply(x).flip(0), "autograd.Function"),
    "module's hook": (lambda x: hooked("register_full_backward_hook")(x), "backward hook"),
    "module's older hook": (lambda x: hooked("register_backward_hook")(x), "backward hook"),
    "tensor's hook": (lambda x: (x.register_hook(torch.neg), x.flip(0))[1], "register_hook"),
    "retain_grad": (lambda x: (x.retain_grad(), x.flip(0))[1], "retain_grad"),
}


@pytest.mark.filterwarnings("ignore:Using a non-full backward hook")
@pytest.mark.parametrize(("fn", "words"), OWN_GRADIENTS.values(), ids=OWN_GRADIENTS)
def test_a_gradient_of_the_functions_own_is_refused(fn, words):
    with pytest.raises(TypeError, match=words):
        lucid.fuse(fn)(numbered((2, 3)).requires_grad_())


def reversed_gradient(x):
    return Reverse.apply(x)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: Reverse.apply(x).flip(0),
        lambda x: reversed_gradient(x.flip(0)).t(),
        lambda x: torch.cat([Stop.apply(x), x]),
    ],
)
def test_an_autograd_function_that_it_names_gives_its_gradient(fn):
    fused = lucid.fuse(fn)
    for each in fused, fused, compiled(lambda x: fused(x)):
        assert_matches(each, lambda x: fn(x).contiguous(), numbered((2, 3)))


def test_a_module_that_it_names_or_holds_gives_the_gradient_of_its_hook():
    inner, x = torch.nn.Flatten(0), numbered((2, 3))
    outer = torch.nn.Sequential(torch.nn.Sequential(inner), torch.nn.ZeroPad1d(1))
    for fn in lambda x: inner(x).flip(0), outer, outer.forward:
        fused = lucid.fuse(fn)
        assert_matches(fused, fn, x)
        with inner.register_full_backward_hook(lambda module, given, gradients: (-given[0],)):
            assert_matches(fused, fn, x)


def test_a_loop_over_a_tensor_is_right_when_compiled():
    fused, x = lucid.fuse(lambda x: torch.cat([x.flatten(), *[x[0] for _ in x], *x])), numbered((3, 2))
    assert torch.equal(compiled(lambda x: fused(x))(x), torch.cat([x.flatten(), *x[:1].repeat(3, 1), *x]))


@pytest.mark.parametrize("name", ["unnamed", "unnamed, no op"])
def test_the_compiler_does_not_lose_such_a_gradient(name):
    fused = lucid.fuse(OWN_GRADIENTS[name][0])
    with pytest.raises(TypeError, match=r"autograd\.Function"):
        compiled(lambda x: fused(x) + 1)(numbered((2, 3)).requires_grad_())


def test_hooks_on_a_fused_module_and_on_its_input_run():
    module, x = hooked("register_full_backward_hook"), numbered((2, 3)).requires_grad_()
    x.register_hook(lambda gradient: 2 * gradient)
    lucid.fuse(module)(x).sum().backward()
    assert x.grad.tolist() == [[-2] * 3] * 2


def swallowing(x):
    try:
        return x.relu()
    except TypeError:
        return x


@pytest.mark.parametrize(
    ("fn", "words"),
    [
        (swallowing, "relu"),
        (lambda x: x if x == x[0, 0] else x.flip(0), "eq"),
        (lambda x: (x.__setitem__(0, 1), x)[1], "__setitem__"),
        (lambda x: (setattr(x, "seen", True), x)[1], r"setting a tensor's \.seen"),
        (lambda x: x.requires_grad_(), "requires_grad_"),
        (lambda x: torch.as_tensor(x, dtype=torch.int64), "operator aten"),
        (lambda x: x.as_subclass(torch.Tensor), "operator aten"),
        (lambda x: torch.ones(2, 3).copy_(x), "copy_"),
        (lambda x: x.flip(x.data_ptr() % 2), "data_ptr"),
        (lambda x: x if x in {numbered((1,)): 1} else x.flip(0), "as a key"),
        (lambda x: x.real, r"\.real"),
        (lambda x: concurrent.futures.ThreadPoolExecutor(1).submit(x.flip, 0).result(), "another thread"),
    ],
)
def test_no_way_around_the_stand_ins_passes_in_silence(fn, words):
    for _ in range(2):
        with pytest.raises(TypeError, match=words):
            lucid.fuse(fn)(numbered((2, 3)))


def test_a_tensor_that_it_closes_over_is_read_anew_and_gets_its_gradient():
    token, x = torch.nn.Parameter(torch.zeros(1, 3)), numbered((2, 3))
    fused = lucid.fuse(lambda x: torch.cat([token, x, token]))
    for value in 1, 2:
        token.data.fill_(value)
        assert fused(x)[:, 0].tolist() == [value, 1, 4, value]
    assert torch.autograd.grad(fused(x).sum(), token)[0].tolist() == [[2, 2, 2]]


def test_a_tensor_that_changes_while_it_is_read():
    def fn(x):
        joined = torch.cat([cache, x])
        cache.zero_()
        return joined

    cache = torch.ones(1)
    for x in torch.ones(1), cache:
        with pytest.raises(TypeError, match="in place"):
            lucid.fuse(fn)(x)
    with torch.inference_mode():
        cache = torch.ones(1)
        assert lucid.fuse(fn)(torch.ones(1)).tolist() == [1, 1]


@pytest.mark.parametrize("keep", [lambda x: lambda: x, weakref.ref], ids=["strongly", "weakly"])
def test_a_stand_in_that_is_kept_is_never_mistaken_for_a_later_tensor(keep):
    kept, x = [], numbered((2,))
    assert lucid.fuse(lambda x: (kept.append(keep(x)), x.flip(0))[1])(x).tolist() == [2, 1]
    assert lucid.fuse(lambda x: x if kept[0]() is x else x.flip(0))(x).tolist() == [2, 1]


@pytest.mark.parametrize(
    "use",
    [
        lambda old, x: old.flip(0),
        lambda old, x: old + 1,
        lambda old, x: old.tolist(),
        lambda old, x: old.shape,
        lambda old, x: lucid.pad(old, 1),
        lambda old, x: lucid.fuse(lambda x: x.flip(0))(old),
        lambda old, x: lucid.fuse(lambda x: torch.cat([x, old]))(x),
        lambda old, x: lucid.fuse(lambda x: old)(x),
    ],
)
def test_a_stand_in_that_is_kept_says_so_when_it_is_used(use):
    kept, x = [], numbered((2,))
    lucid.fuse(lambda x: (kept.append(x), x.flip(0))[1])(x)
    with pytest.raises(TypeError, match="kept from inside a fused function"):
        use(kept[0], x)


def test_a_search_for_live_tensors_finds_no_stand_in():
    lucid.fuse(lambda x: x.flip(0))(torch.ones(2))
    assert not [each for each in gc.get_objects() if type(each) is Hollow]


def test_a_fused_call_on_real_tensors_inside_another():
    other, flip = numbered((3,)), lucid.fuse(lambda x: x.flip(0))
    fused = lucid.fuse(lambda x: torch.cat([flip(x), flip(other)]))
    assert [fused(other[:2]).tolist() for _ in range(2)] == 2 * [[2, 1, 3, 2, 1]]


def test_threads_share_a_function():
    fused = lucid.fuse(lambda x, shift: x.roll(shift, 0).view(x.shape[0], 1).flip(0))

    def work(seed):
        cases = [(numbered((2 + (seed + n) % 3,)), n % 4) for n in range(200)]
        return all(torch.equal(fused(x, shift), x.roll(shift, 0)[:, None].flip(0)) for x, shift in cases)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_what_is_remembered_is_bounded(monkeypatch):
    monkeypatch.setattr(memory, "MOST_REMEMBERED", 20)
    fused, x = lucid.fuse(lambda x, shift: x.roll(shift, 0).flip(0)), numbered((50,))
    for shift in range(30):
        assert torch.equal(fused(x, shift), x.roll(shift, 0).flip(0))
        assert len(memory.tree.root.next) <= 1
        assert all(len(node.next) <= 5 for node in memory.tree.root.next.values())


def test_a_subclass_keeps_its_own_meanings():
    class Mirrored(torch.Tensor):
        def flip(self, dim):
            return self.roll(1, dim)

    result = lucid.fuse(lambda x: x.flip(0))(numbered((3,)).as_subclass(Mirrored))
    assert (type(result), result.tolist()) == (Mirrored, [3, 1, 2])
