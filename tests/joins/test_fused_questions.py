"""What a function can ask or do without its stand-ins noticing is answered as torch would, or refused."""

import collections
import functools
import gc
import operator
import sys
import threading
import types
import weakref

import pytest
import torch
from torch.utils.weak import WeakTensorKeyDictionary

import lucid_triton as lucid

from ..torch.helpers import numbered
from .test_fused_code import agree


def test_a_type_may_be_compared_with_plain_types():
    def fn(x):
        x = torch.cat(x) if type(x) in (list, tuple) else x
        return x["a"] if type(x) is dict else x.flip(0)

    fused, x = lucid.fuse(fn), numbered((2,))
    for given in x, [x, x + 1], {"a": x}:
        agree(fused, fn, given)


def is_plain(x):
    return type(x) is torch.Tensor


def asker():
    return type


def applied(function, x):
    return function(x)


def weight():
    return HOLDER.weight


class Asker:
    @property
    def weight(self):
        return HOLDER.weight

    def __call__(self, x):
        return type(x) is torch.Tensor


HOLDER = types.SimpleNamespace(weight=numbered((2,)), listed=[], module=torch.nn.Linear(1, 2), asks=False)
HOLDER.listed.append(HOLDER.weight)
HOLDER.pair = collections.namedtuple("Pair", "first second")(HOLDER.weight, None)
HOLDER.weak = WeakTensorKeyDictionary({HOLDER.weight: 1})
kind_of = HOLDER.kind_of = type
HOLDER.askers, PARTIAL = {"kind": type}, functools.partial(type)
HOLDER.helpers = [lambda x: type(x) is torch.Tensor]
HOLDER.decorated = torch.no_grad()(lambda x: type(x) is torch.Tensor)
UNSEEN = {
    "type": (lambda x: is_plain(x), "type"),
    "type of a result": (lambda x: type(x.flip(0)) in (torch.Tensor,), "type"),
    "another name": (lambda x: kind_of(x) is torch.Tensor, "type"),
    "a local name": (lambda x: (ask := type) and ask(x) is torch.Tensor, "type"),
    "a default": (lambda x, ask=type: ask(x) is torch.Tensor, "type"),
    "an attribute's name": (lambda x: HOLDER.kind_of(x) is torch.Tensor, "type"),
    "an item's name": (lambda x: HOLDER.askers["kind"](x) is torch.Tensor, "type"),
    "a result's name": (lambda x: asker()(x) is torch.Tensor, "type"),
    "partial": (lambda x: PARTIAL(x) is torch.Tensor, "type"),
    "map": (lambda x: torch.Tensor in map(kind_of, [x]), "type"),
    "passed on": (lambda x: applied(type, x) is torch.Tensor, "type"),
    "in a list of helpers": (lambda x: HOLDER.helpers[0](x), "type"),
    "in a decorated helper": (lambda x: HOLDER.decorated(x), "type"),
    "a weak key": (lambda x: x in HOLDER.weak, "id"),
    "an override": (lambda x: torch.overrides.has_torch_function((x,)), "type"),
    "in an object": (lambda x: Asker()(x), "type"),
    "id": (lambda x: id(x) == id(HOLDER.weight), "id"),
    "attribute": (lambda x: x is HOLDER.weight, "`is`"),
    "item": (lambda x: HOLDER.listed[0] is not x, "`is`"),
    "each": (lambda x: any(x is each for each in HOLDER.listed), "`is`"),
    "operator": (lambda x: operator.is_(x, HOLDER.weight), "`is`"),
    "a function's result": (lambda x: x is weight(), "`is`"),
    "a property": (lambda x: x is Asker().weight, "`is`"),
    "a named tuple": (lambda x: x is HOLDER.pair.first, "`is`"),
    "getattr": (lambda x: x is getattr(HOLDER, "weight"), "`is`"),  # noqa: B009
}


@pytest.mark.parametrize(("question", "words"), UNSEEN.values(), ids=UNSEEN)
def test_a_question_that_a_stand_in_would_answer_wrongly_is_refused(question, words):
    fused, before = lucid.fuse(lambda x: x.flip(0) if HOLDER.asks and question(x) else x), sys.gettrace()
    HOLDER.asks = False
    assert fused(HOLDER.weight).tolist() == [1, 2]
    HOLDER.asks = True
    with pytest.raises(TypeError, match=f"{words}.*cannot be fused.*\\.py, line"):
        fused(HOLDER.weight)
    assert sys.gettrace() is before


def test_such_a_question_about_anything_else_is_answered():
    def fn(self, x, size):
        return x.flip(0) if type(size) is int and type(x.shape[0]) is int and x is not self.bias else x

    fused = lucid.fuse(fn)
    for size in 1, (1,):
        agree(fused, fn, HOLDER.module, HOLDER.weight, size)
    with pytest.raises(TypeError, match="pass both as arguments"):
        fused(HOLDER.module, HOLDER.module.bias, 1)


@pytest.mark.parametrize("name", [name for name in UNSEEN if name not in ("a weak key", "an override")])
def test_it_is_answered_when_compiled(name):
    def fn(x):
        return x.flip(0) if UNSEEN[name][0](x) else x.clone()

    fused = lucid.fuse(fn)
    for x in HOLDER.weight, HOLDER.weight + 1:
        torch.compiler.reset()
        assert torch.compile(lambda x: fused(x), backend="eager", fullgraph=True)(x).equal(fn(x))


@pytest.mark.parametrize("wrap", [lambda fn: fn, functools.partial(torch.compile, backend="eager")])
def test_a_tensors_class_is_torchs(wrap):
    def fn(x):
        return x.roll(len(x.__class__.__name__), 0).roll(int(x.flip(0).__class__ is torch.Tensor), 0)

    fused = lucid.fuse(fn)
    for x in numbered((11,)), torch.nn.Parameter(numbered((11,))):
        torch.compiler.reset()
        agree(wrap(lambda x: fused(x)), fn, x)


COMPILED = {
    "parameter": lambda x: isinstance(x, torch.nn.Parameter),
    "attribute": lambda x: getattr(x, "flagged", False) and x.flagged and hasattr(x, "flagged"),
    "no copy": lambda x: x.contiguous() is x,
}


@pytest.mark.parametrize("question", COMPILED.values(), ids=COMPILED)
def test_what_a_stand_in_answers_is_the_same_when_compiled(question):
    def fn(x):
        return x.flip(0) if question(x) else x.clone()

    fused, special = lucid.fuse(fn), torch.nn.Parameter(numbered((3,)))
    special.flagged = True
    for x in special, numbered((6,))[::2]:
        torch.compiler.reset()
        agree(torch.compile(lambda x: fused(x), backend="eager"), fn, x)


def test_a_change_to_an_argument_is_refused_when_compiled():
    cache = numbered((3,))
    fused = lucid.fuse(lambda x: (x.flip(0), cache.zero_())[0])
    torch.compiler.reset()
    with pytest.raises(TypeError, match="in place"):
        torch.compile(lambda x: fused(x), backend="eager")(cache)


class Picky(torch.nn.Module):
    def forward(self, x):
        return x.flip(0) if type(x) is torch.Tensor else x


LATER = {
    "layer": lambda model: setattr(model, "inner", Picky()),
    "layer in a layer": lambda model: model.inner.append(torch.nn.Sequential(Picky())),
    "forward": lambda model: setattr(model.inner, "forward", Picky().forward),
    "hook": lambda model: model.inner[0].register_forward_hook(lambda _, given, x: x.roll(is_plain(x) + 0, 0)),
    "method": lambda model: setattr(model, "first", lambda x: x.flip(0) if kind_of(x) is torch.Tensor else x),
}


@pytest.mark.parametrize("change", LATER.values(), ids=LATER)
def test_code_that_comes_after_the_first_call_is_watched_too(change):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = torch.nn.Sequential(torch.nn.ZeroPad1d(1))

        def first(self, x):
            return x

        def forward(self, x):
            return self.inner(self.first(x))

    model, x = Model(), numbered((2, 2))
    fused = lucid.fuse(model)
    agree(fused, model, x)
    change(model)
    with pytest.raises(TypeError, match=r"type\(\) or id"):
        fused(x)


def test_each_container_is_watched_for_its_own_layers():
    x, first = numbered((2, 2)), torch.nn.Sequential(torch.nn.ZeroPad1d(1))
    fused = lucid.fuse(first)
    agree(fused, first, x)
    first.append(Picky())
    for each in fused, lucid.fuse(torch.nn.Sequential(Picky())):
        with pytest.raises(TypeError, match=r"type\(\) or id"):
            each(x)


def test_another_objects_method_may_be_named_like_a_tensors():
    fused, x = lucid.fuse(lambda x, layer: layer.pad(x)), numbered((2,))
    assert fused(x, types.SimpleNamespace(pad=torch.flipud)).tolist() == [2, 1]
    with pytest.raises(TypeError, match=r"type\(\) or id"):
        fused(x, types.SimpleNamespace(pad=lambda x: x if type(x) is torch.Tensor else x.flip(0)))


def test_the_type_of_a_list_of_tensors_may_be_asked():
    def fn(tensors):
        return type(tensors)(each.flip(0) for each in tensors)

    agree(lucid.fuse(fn), fn, [numbered((2,)), numbered((3,))])


def test_a_helper_is_watched_again_after_much_use_outside():
    fused, x = lucid.fuse(lambda x, ask: x.flip(0) if applied(ask, x) else x), numbered((2,))
    for _ in range(2):
        assert fused(x, len).tolist() == [2, 1]
    assert sum(applied(len, [1]) for _ in range(200)) == 200
    with pytest.raises(TypeError, match=r"type\(\) or id"):
        fused(x, type)


def test_watching_leaves_another_threads_stores_alone():
    class Settings:
        @property
        def __dict__(self):
            """Looked at while a site is checked, which is when another thread could run."""
            thread = threading.Thread(target=advance)
            thread.start()
            thread.join()
            return {}

        def shift(self):
            return 1

    def advance():
        nonlocal step
        step += 1
        stores.append(step)

    step, stores, settings = 0, [], Settings()
    fused = lucid.fuse(lambda x: x.roll(settings.shift() + 0 * step, 0))
    for _ in range(3):
        assert fused(numbered((2,))).tolist() == [2, 1]
    assert step == len(stores) > 3


def test_a_module_that_it_has_named_is_not_kept():
    fused = lucid.fuse(lambda x: layer(x) if HOLDER.weight.ndim else x)
    layer = torch.nn.ZeroPad1d(1)
    kept = weakref.ref(layer)
    assert fused(numbered((2,))).shape == (4,)
    layer = torch.flipud
    assert fused(numbered((2,))).tolist() == [2, 1]
    gc.collect()
    assert kept() is None


def test_a_function_that_is_passed_to_a_later_call_is_watched_too():
    fused, x = lucid.fuse(lambda x, ask: x.flip(0) if ask(x) is torch.Tensor else x), numbered((2,))
    assert fused(x, len).tolist() == [1, 2]
    for ask in type, lambda x: type(x):
        with pytest.raises(TypeError, match=r"type\(\) or id"):
            fused(x, ask)


def test_a_type_that_is_not_a_tensors_may_share_a_line_with_one():
    class Base(torch.nn.Module):
        def forward(self, x):
            return x.flip(0)

    class Derived(Base):
        def forward(self, x):
            return type(self).again(self, super().forward(x), isinstance(x, type))

        def again(self, x, is_class):
            return x.roll(1 + is_class, 0)

    agree(lucid.fuse(Derived()), Derived(), numbered((3,)))


def test_a_debugger_still_sees_the_lines_of_a_watched_call():
    def fn(x):
        y = applied(torch.flipud, x)
        return y.roll(HOLDER.weight.ndim, 0)

    def tracer(frame, event, _):
        if frame.f_code is fn.__code__ and event == "line":
            lines.append(frame.f_lineno - fn.__code__.co_firstlineno)
        return tracer

    fused, x, lines, before = lucid.fuse(fn), numbered((3,)), [], sys.gettrace()
    sys.settrace(tracer)
    try:
        results = [fused(x).tolist() for _ in range(2)]
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(before)
    assert (results, lines) == (2 * [[1, 3, 2]], [1, 2, 1, 2])


def assign(cache):
    cache[0] = 5


def replace(cache):
    cache.data = torch.zeros(2)


def add(cache):
    cache += 1


@pytest.mark.parametrize("change", [assign, add, lambda cache: cache[1:].zero_(), lambda c: torch.neg(c, out=c)])
def test_an_inference_tensor_that_changes_while_it_is_read_is_refused(change):
    with torch.inference_mode():
        cache = torch.ones(2)
        fused = lucid.fuse(lambda x: (x.flip(0), change(cache))[0])
        assert fused(numbered((2,))).tolist() == [2, 1]
        for x in cache, cache[1:]:
            with pytest.raises(TypeError, match="in place"):
                fused(x)


@pytest.mark.parametrize(
    "change", [lambda c: c.data.zero_(), lambda c: c.numpy().fill(0), lambda c: assign(c.data), lambda c: replace(c)]
)
def test_a_change_that_leaves_the_version_alone_is_refused(change):
    cache = torch.ones(2)
    for x in cache, torch.ones(2):
        with pytest.raises(TypeError, match="in place"):
            lucid.fuse(lambda x: (torch.cat([cache, x]), change(cache))[0])(x)


def test_a_change_through_an_earlier_alias_is_refused():
    x = torch.ones(2)
    for alias in x.numpy(), x.data:
        with pytest.raises(TypeError, match="in place"):
            lucid.fuse(lambda x: (x.flip(0), assign(alias))[0])(x)  # noqa: B023


def test_a_module_may_count_its_calls_in_inference_mode():
    def fn(self, x):
        self.calls += 1
        return x.flip(0)

    with torch.inference_mode():
        owner = types.SimpleNamespace(calls=0, cache=numbered((2,)))
        agree(lucid.fuse(fn), fn, owner, owner.cache)
    assert owner.calls == 4


def test_what_a_first_call_imports_is_not_watched(python):
    script = """
        import torch, lucid_triton as lucid
        flipped = lucid.fuse(lambda x: x.flip(2).permute(0, 3, 1, 2).flip(1).contiguous())
        print(flipped(torch.zeros(1, 8, 4, 17)[..., :16]).shape[1])
        import sympy
        """
    assert python(script) == "16\n"
