"""What `fuse` learns from a function's code: when it need not run, and when patches and modes change its ops."""

import functools
import sys
import types
import weakref
from unittest import mock

import einops
import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import lucid_triton as lucid
from lucid_triton.api import bytecode
from lucid_triton.api.remembering import Remembering

from ..torch.helpers import assert_matches, numbered

SHIFT = 1


def rolled(x, axis=0):
    return torch.roll(x, SHIFT, axis)


def pure(x, width, *, mode="constant"):
    return F.pad(rolled(x), (width, x.shape[1] // 2), mode)


@pytest.fixture
def runs(monkeypatch):
    """Lists each run of a fused function on eager tensors."""
    started, start = [], Remembering.start
    monkeypatch.setattr(Remembering, "start", lambda *given: (started.append(1), start(*given))[1])
    return started


def agree(fused, fn, *args, **kwargs):
    for _ in range(2):
        torch.testing.assert_close(fused(*args, **kwargs), fn(*args, **kwargs), rtol=0, atol=0)


def test_a_pure_function_runs_once_for_each_kind_of_call(runs):
    fused, flipped = lucid.fuse(pure), lucid.fuse(lambda x: x.flip(0))
    for shape in (2, 3), (2, 4), (2, 3):
        agree(fused, pure, numbered(shape), 1)
        agree(flipped, torch.flipud, numbered(shape))
    assert len(runs) == 3
    assert_matches(lambda x: fused(x, 1), lambda x: pure(x, 1), numbered((2, 3)))


def test_it_follows_whatever_it_names(monkeypatch):
    x, here = numbered((3, 4)), sys.modules[__name__]
    changes = [
        lambda: monkeypatch.setattr(here, "SHIFT", 2),
        lambda: monkeypatch.setattr(rolled, "__defaults__", (1,)),
        lambda: monkeypatch.setitem(pure.__kwdefaults__, "mode", "reflect"),
        lambda: monkeypatch.setattr(here, "rolled", lambda x: x.flip(0)),
        lambda: monkeypatch.setattr(F, "pad", lambda x, *_: x.t()),
    ]
    for change in changes:
        fused = lucid.fuse(pure)
        agree(fused, pure, x, 1)
        change()
        agree(fused, pure, x, 1)


def test_it_follows_its_closure_its_arguments_and_autocast():
    def fn(x, sizes, other):
        return F.pad(x.roll(shift, 1), sizes, "reflect") if other is not x else x

    fused, x = lucid.fuse(fn), numbered((3, 4)).bfloat16()
    for shift in 1, 2:  # noqa: B007  (`fn` reads it)
        for sizes in (1, 1), [1, 2]:
            for other in x, x + 1:
                agree(fused, fn, x, sizes, other)
                agree(fused, fn, other=other, sizes=sizes, x=x)
        with torch.autocast("cpu"):
            agree(fused, fn, x, (1, 1), x + 1)


def test_a_change_to_a_list_that_it_is_given_is_made_on_every_call():
    def fn(x, shifts):
        shifts[0] += 1
        return x.roll(shifts[0], 0)

    fused = lucid.fuse(fn)
    for shifts in [0], [0], [0]:
        assert (fused(numbered((3,)), shifts).tolist(), shifts) == ([3, 1, 2], [1])


def test_a_pure_method_follows_its_instance_and_its_class(runs):
    class Shift(torch.nn.Module):
        def forward(self, x):
            return x.roll(self.shift, 0)

    module, x = Shift(), numbered((4,))
    fused = lucid.fuse(module)
    for module.shift in 1, 2, 1:
        agree(fused, module, x)
    assert len(runs) == 2
    Shift.shift = property(lambda self: 3)
    agree(fused, module, x)


class Layers(torch.nn.Module):
    axis = 0

    def __init__(self):
        super().__init__()
        self.settings, self.pad = types.SimpleNamespace(shift=1), torch.nn.ZeroPad1d(1)

    def shifted(self, x):
        return x.roll(self.settings.shift, self.axis)

    def forward(self, x):
        return self.pad(self.shifted(x))


class Mirrored(torch.nn.ZeroPad1d):
    def forward(self, x):
        return x.flip(0)


CHANGES = {
    "inner attribute": lambda model, patch: setattr(model.settings, "shift", 2),
    "inner object": lambda model, patch: setattr(model, "settings", types.SimpleNamespace(shift=2)),
    "layer's attribute": lambda model, patch: setattr(model.pad, "padding", (0, 2)),
    "layer": lambda model, patch: setattr(model, "pad", Mirrored(1)),
    "layer's forward": lambda model, patch: setattr(model.pad, "forward", torch.flipud),
    "layer's class": lambda model, patch: patch(torch.nn.ZeroPad1d, "forward", Mirrored.forward),
    "layer's call": lambda model, patch: patch(torch.nn.ZeroPad1d, "__call__", Mirrored.forward),
    "hook": lambda model, patch: model.pad.register_forward_hook(lambda _, given, result: result.flip(0)),
    "pre-hook": lambda model, patch: model.pad.register_forward_pre_hook(lambda _, given: given[0].flip(0)),
    "own method": lambda model, patch: setattr(model, "shifted", torch.flipud),
    "class's method": lambda model, patch: patch(Layers, "shifted", Mirrored.forward),
    "own constant": lambda model, patch: setattr(model, "axis", 1),
    "class's constant": lambda model, patch: patch(Layers, "axis", 1),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize(
    "form", [lambda model: model, lambda model: model.forward, lambda model: lambda x: model(x)], ids=range(3)
)
def test_a_pure_function_follows_the_objects_that_it_reads(form, change, runs, monkeypatch):
    model, x = type("Model", (Layers,), {})(), numbered((3, 4))
    fused, before = lucid.fuse(form(model)), model(x)
    agree(fused, model, x)
    assert len(runs) == 1
    change(model, monkeypatch.setattr)
    assert not model(x).equal(before)
    agree(fused, model, x)


def test_a_sequence_of_pure_layers_is_pure(runs):
    model, x = torch.nn.Sequential(torch.nn.ZeroPad1d((1, 0)), Mirrored(0), torch.nn.Flatten(0)), numbered((2, 3))
    fused = lucid.fuse(model)
    agree(fused, model, x)
    assert len(runs) == 1
    for change in lambda: setattr(model[0], "padding", (0, 1)), lambda: model.append(model[0]), lambda: model.pop(1):
        change()
        agree(fused, model, x)


def test_a_method_serves_each_class_and_keeps_no_instance(runs):
    class Derived(Layers):
        shifted = Mirrored.forward

    fused, models = lucid.fuse(Layers.forward), [Layers(), Derived(), Layers()]
    for number in range(3):
        agree(fused, Layers.forward, models[number], numbered((3, 4)))
    kept = weakref.ref(models.pop(0))
    assert (len(runs), kept()) == (2, None)


def test_a_module_follows_a_new_forward_of_its_class():
    class Shift(torch.nn.Module):
        def forward(self, x):
            return x.roll(1, 0)

    module, x = Shift(), numbered((4,))
    fused = lucid.fuse(module)
    agree(fused, module, x)
    Shift.forward = lambda self, x: x.flip(0)
    for each in fused, lucid.fuse(module):
        agree(each, module, x)


def test_a_module_follows_its_originals_class():
    class Token(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.token = torch.nn.Parameter(torch.ones(1))

        def forward(self, x):
            return torch.cat([self.token, x])

    module, x = Token(), numbered((3,)).float()
    fused = lucid.fuse(module)
    agree(fused, module, x)
    torch.nn.utils.parametrize.register_parametrization(module, "token", torch.nn.Tanh())
    agree(fused, module, x)
    module.__class__ = Mirrored
    agree(fused, module, x)


def test_a_descriptor_that_gives_its_class_a_default_is_read_on_every_call():
    class Scaled:
        def __get__(self, owner, kind):
            return 0 if owner is None else vars(owner)["shift"] * owner.scale

        def __set__(self, owner, value):
            vars(owner)["shift"] = value

    class Shift:
        shift = Scaled()

        def move(self, x):
            return x.roll(self.shift, 0)

    owner, fused = Shift(), lucid.fuse(Shift.move)
    owner.shift = 1
    for owner.scale in 1, 2:
        agree(fused, Shift.move, owner, numbered((4,)))


def test_state_that_changes_during_a_call_is_not_kept_under_its_old_value(monkeypatch):
    def fn(self, x):
        return x.roll(self.shift, 0)

    owner, x, fused, start = type("Owner", (), {})(), numbered((4,)), lucid.fuse(fn), Remembering.start
    owner.shift = 1
    with monkeypatch.context() as patch:  # as another thread might
        patch.setattr(Remembering, "start", lambda *given: (setattr(owner, "shift", 2), start(*given))[1])
        fused(owner, x)
    owner.shift = 1
    agree(fused, fn, owner, x)


def test_it_follows_an_attribute_of_a_tensor_that_is_named_like_an_op():
    def fn(x):
        return x.roll(x.pad, 0)

    fused, x = lucid.fuse(fn), numbered((4,))
    for x.pad in 1, 2:
        agree(fused, fn, x)


def test_arguments_that_only_look_alike_are_told_apart():
    usual = (1, 1)

    def fn(x, sizes):
        return F.pad(x, sizes) if sizes is usual else x

    fused, x = lucid.fuse(fn), numbered((4,))
    for sizes in usual, tuple(list(usual)):  # noqa: C414  (an equal tuple that is another object)
        agree(fused, fn, x, sizes)

    def named(a=None, b=None):
        return b.flip(0) if a else b.roll(1, 0)

    fused = lucid.fuse(named)
    agree(fused, named, b=x)
    agree(fused, named, ("b",), x)


def test_a_call_in_inference_mode_leaves_later_gradients_alone():
    def fn(x):
        return torch.cat([x, x.detach()])

    fused, x = lucid.fuse(fn), numbered((2,)).float()
    with torch.inference_mode(), torch.enable_grad():
        fused(x)
    assert_matches(fused, fn, x)


def test_a_wrapper_is_not_taken_for_the_function_that_it_wraps():
    @functools.wraps(einops.rearrange)
    def wrapper(x, pattern):
        return einops.rearrange(x, pattern).roll(shift, 0)

    def fn(x):
        return wrapper(x, "a b -> b a")

    fused = lucid.fuse(fn)
    for shift in 1, 2:  # noqa: B007  (`wrapper` reads it)
        agree(fused, fn, numbered((2, 3)))


PATCHED = {  # each with a function that calls it
    "flip": lambda x: x.flip(0),
    "triu": lambda x: x.triu(1),
    "unflatten": lambda x: x.unflatten(1, (2, 2)),
    "split": lambda x: x.split(1)[1],
    "__getitem__": lambda x: x[:, 1:],
    "__neg__": lambda x: -x,
    "permute": lambda x: einops.rearrange(x, "a b -> b a"),
}


@pytest.mark.parametrize("name", PATCHED)
def test_it_follows_a_patched_method_of_tensors(name):
    fn, usual, x = PATCHED[name], getattr(torch.Tensor, name), numbered((3, 4))
    fused, unpatched = lucid.fuse(fn), fn(x)
    agree(fused, fn, x)
    with mock.patch.object(torch.Tensor, name, lambda x, *given: usual(x.roll(1, 0), *given)):
        assert not fn(x).equal(unpatched)
        for each in fused, lucid.fuse(fn):
            agree(each, fn, x)
    assert fused(x).equal(unpatched)


def test_a_programs_own_method_of_tensors_comes_before_ours(monkeypatch):
    fused, x = lucid.fuse(lambda x: x.pad((1, 0, 0, 0))), numbered((2, 3))
    assert fused(x).shape == (3, 3)
    monkeypatch.setattr(torch.Tensor, "pad", lambda x, widths: F.pad(x, widths), raising=False)
    assert fused(x).shape == (2, 4)


def test_it_follows_a_patched_method_when_compiled(monkeypatch):
    fused, x = lucid.fuse(PATCHED["flip"]), numbered((3, 4))
    # The compiler keeps torch's methods as it first finds them, for all later tests.
    assert torch.compile(lambda x: fused(x), backend="eager")(x).equal(x.flip(0))
    monkeypatch.setattr(torch.Tensor, "flip", lambda x, dim: x.roll(1, dim))
    torch.compiler.reset()
    assert torch.compile(lambda x: fused(x), backend="eager", fullgraph=True)(x).equal(x.roll(1, 0))


def test_it_follows_a_mode_that_changes_a_method():
    class Unflipped(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            return args[0] if function is torch.Tensor.flip else function(*args, **kwargs or {})

    fused, x = lucid.fuse(lambda x: x.flip(0)), numbered((2,))
    assert fused(x).tolist() == [2, 1]
    torch.compiler.reset()
    with Unflipped():
        assert fused(x).tolist() == torch.compile(lambda x: fused(x), backend="eager")(x).tolist() == [1, 2]


FLIP = torch.ops.aten.flip.default


def replaces_result(self, function, types, args=(), kwargs=None):
    return args[0].clone() if function is FLIP else function(*args, **kwargs or {})


def replaces_stored_result(self, function, types, args=(), kwargs=None):
    result = function(*args, **kwargs or {})
    if function is FLIP:
        result = result * 2
    return result


def replaces_arguments(self, function, types, args=(), kwargs=None):
    if function is FLIP:
        args = args[0], []
    return function(*args, **kwargs or {})


def changes_result(self, function, types, args=(), kwargs=None):
    result = function(*args, **kwargs or {})
    if function is FLIP:
        result.neg_()
    return result


def assigns_to_result(self, function, types, args=(), kwargs=None):
    result = function(*args, **kwargs or {})
    if function is FLIP:
        result[0] = 7
    return result


def lists(self, function, types, args=(), kwargs=None):
    self.seen.append(function)
    return function(*args, **(kwargs or {}))


def lists_afterwards(self, function, types, args=(), kwargs=None):
    kwargs = kwargs or {}
    result = function(*args, **kwargs)
    if function is not torch.ops.aten.copy_.default:
        self.seen += [function]
    return result


def hands_result_on(self, function, types, args=(), kwargs=None):
    result = function(*args, **kwargs or {})
    if function is FLIP:
        torch.clamp_(result, max=1)
    return result


def dispatch_mode(handler):
    return type("Mode", (TorchDispatchMode,), {"__torch_dispatch__": handler, "__module__": __name__, "seen": []})()


@pytest.mark.parametrize(
    "handler",
    [replaces_result, replaces_stored_result, replaces_arguments, changes_result, assigns_to_result, hands_result_on],
)
def test_it_follows_a_dispatch_mode_that_changes_an_op(handler):
    fn, x = PATCHED["flip"], numbered((2,))
    fused = lucid.fuse(fn)
    assert fused(x).tolist() == [2, 1]
    with dispatch_mode(handler):
        got, expected = fused(x), fn(x)
    assert got.tolist() == expected.tolist() != [2, 1]


@pytest.mark.parametrize("handler", [lists, lists_afterwards])
def test_a_dispatch_mode_that_only_lists_sees_one_operator(handler):
    x = numbered((2,))
    with dispatch_mode(handler) as mode:
        result = lucid.fuse(lambda x: x.flip(0).pad(1))(x)
    assert (result.tolist(), [each.namespace for each in mode.seen]) == ([0, 2, 1, 0], ["lucid_triton"])


def test_only_instructions_that_are_known_to_be_harmless_are_pure():
    def usual(x, *sizes, **named):
        first, *rest = [size // 2 for size in x.shape if size and not named]
        if first is None:
            raise named[f"{first!r:>4}"]
        return x[1:, ::2].view(*sizes, sum(-each for each in rest), **{"a": first, **named})

    def with_a_manager(x, manager):
        with manager:
            return x

    assert not any(bytecode.read(code).reaches_out for code in bytecode.with_nested(usual.__code__))
    assert bytecode.read(with_a_manager.__code__).reaches_out


def test_a_join_of_a_tuple_is_followed_when_compiled():
    def rotate_half(x):
        return torch.cat((-x[..., 2:], x[..., :2]), -1)

    fused, x = lucid.fuse(rotate_half), torch.arange(8.0).view(2, 4)
    torch.compiler.reset()
    assert torch.compile(lambda x: fused(x), backend="eager", fullgraph=True)(x).equal(rotate_half(x))
