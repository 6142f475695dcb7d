"""A recording must give a sweep the very launches that the model makes."""

import contextlib
import math

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode

import lucid_triton as lucid
from lucid_triton import workloads
from lucid_triton.configs.keys import key_of
from lucid_triton.configs.store import TuningWarning
from lucid_triton.engine import plans
from lucid_triton.tuning.cases import cases_of


def images(*shape):
    return torch.randn(shape or (2, 4, 6, 10)).contiguous(memory_format=torch.channels_last)


def accelerated(call):
    def run(x):
        with lucid.torch.accelerate():
            return call(x)

    return run


CALLS = {
    "channels last": (images, lambda x: lucid.pad(x, 1, mode="reflect", axes=(2, 3))),
    "infinite fill": (lambda: torch.randn(5, 7).half(), lambda x: lucid.tril(x, -1, value=-math.inf)),
    "complex fill": (lambda: torch.randn(5, dtype=torch.complex64), lambda x: lucid.pad(x, 2, value=1 + 2j)),
    "view with gaps": (lambda: torch.randn(6, 20)[:, 4:13], lambda x: lucid.tile(x, 2, interleave=False)),
    "expanded": (lambda: torch.ones(1, 8, dtype=torch.bool).expand(5, 8), lambda x: lucid.roll(x, 3, 1)),
    "transposed": (lambda: torch.randn(6, 9).T, lambda x: lucid.repeat(x, torch.tensor(3), axis=0)),
    "pad_to": (images, lambda x: lucid.pad_to(x, multiple=4, axes=(2, 3))),
    "slice": (images, lambda x: lucid.tensorrt.slice(x, (-1,), (7,), (2,), mode="clamp", axes=(3,))),
    "padding_nd": (images, lambda x: lucid.tensorrt.padding_nd(x, (-1, 3), (3, -2))),
    "chain": (images, lucid.fuse(lambda x: lucid.flip(lucid.pad(x, 1, mode="wrap"), 2).transpose(0, 1))),
    "split chain": (lambda: torch.randn(4, 6), lucid.fuse(lambda x: lucid.repeat(lucid.pad(x, 1), 2).pad(3))),
    "fill by axis": (images, lambda x: lucid.pad(x, {-1: (1, 2), 1: 1}, value=(3, -math.inf))),
    "triangle in a chain": (images, lucid.fuse(lambda x: F.pad(x, (0, 0, 1, 1)).tile(1, 1, 1, 1, 2).triu())),
    "copy": (lambda: torch.randn(6, 9).T, lambda x: lucid.copy(x, dtype=torch.float16)),
    "copy to a format": (lambda: torch.randn(2, 3, 4, 5), lambda x: lucid.copy(x, memory_format=torch.channels_last)),
    "rearrange": (images, lambda x: lucid.rearrange(x, "b c (h p) w -> b h (w p c)", p=2)),
    "reshapes and casts": (images, lucid.fuse(lambda x: x.roll(1, 2).half().reshape(8, 3, 20).mT.float())),
    "plain join": (images, lambda x: lucid.concatenate([x, x[:, :1], x[:, :1]], 1)),
    "flat join": (images, lambda x: lucid.concatenate([x, x[0]], None)),
    "join of two dtypes": (images, lambda x: lucid.stack([x.half(), x, x.detach().int()], 2)),
    "fused join": (images, lambda x: lucid.fuse(lambda a, b: F.pad(torch.cat([a[:, :1], b, a], 1), (1, 1)))(x, 2 * x)),
    "torch cat": (images, lambda x: lucid.torch.cat([x, x], 2)),
    "torch flip": (images, accelerated(lambda x: x.flip(2))),
    "torch pad": (images, accelerated(lambda x: F.pad(x, (1, 2, 0, 1), value=3))),
    "torch reflect": (images, accelerated(torch.nn.ReflectionPad2d(1))),
    "torch circular": (images, accelerated(lambda x: F.pad(x, (1, 1, 1, 1), mode="circular"))),
    "torch repeat": (lambda: torch.randn(3, 5), accelerated(lambda x: x.repeat(2, 1, 3))),
    "torch interleave": (images, accelerated(lambda x: x.repeat_interleave(2, dim=1))),
    "torch flat interleave": (lambda: torch.randn(3, 5), accelerated(lambda x: x.repeat_interleave(2))),
    "torch triu": (lambda: torch.randn(3, 6, 5), accelerated(lambda x: x.triu(1))),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_file_has_every_launch_of_the_call_and_its_gradient(h100, tmp_path, name):
    make, call = CALLS[name]
    x = make()
    x.requires_grad_(x.dtype != torch.bool)
    call(x)  # a warm call is recorded too
    with lucid.record(tmp_path / "calls.toml"), plans.capture() as ran:
        y = call(x)
        if y.requires_grad:
            torch.autograd.grad(y, x, torch.ones_like(y))
    recorded = {case.key for workload in workloads.read(tmp_path / "calls.toml") for case in cases_of(workload)}
    assert ran and recorded == {key_of(plan.transfer) for plan in ran}


def slice_gradient(x):
    with lucid.torch.accelerate(min_bytes=0):
        torch.ops.aten.slice_backward(x.mT, (2, 4, 10, 13), 3, 1, 13, 2)


def copy_in_a_model(x):
    with lucid.torch.accelerate(min_bytes=0):
        torch.empty(2, 4, 10, 7).half()[..., :-1].mT.copy_(x)


ONE_WAY = {
    "out": lambda x: lucid.copy(x, out=torch.empty(2, 4, 10, 7).half()[..., :-1].mT),
    "out of a join": lambda x: lucid.concatenate([x, x], out=torch.empty(4, 4, 6, 11)[..., :-1]),
    "in place": lambda x: lucid.triu(x, out=x),
    "a copy in a model": copy_in_a_model,
    "a slice's gradient": slice_gradient,
}


@pytest.mark.parametrize("name", ONE_WAY)
def test_a_call_with_out_or_a_gradient_alone_is_one_launch_in_the_file(h100, tmp_path, name):
    x = images()
    with lucid.record(tmp_path / "calls.toml"), plans.capture() as ran:
        ONE_WAY[name](x)
    (workload,) = workloads.read(tmp_path / "calls.toml")
    assert [case.key for case in cases_of(workload)] == [key_of(plan.transfer) for plan in ran]


def test_an_upstream_gradient_unlike_the_result_gets_an_entry(h100, tmp_path):
    x = images()
    with lucid.record(tmp_path / "calls.toml"), plans.capture() as ran:
        lucid.pad(x.requires_grad_(), 1, "edge").sum().backward()
    whole, gradient = workloads.read(tmp_path / "calls.toml")
    assert gradient.upstream == {"strides": (0, 0, 0, 0)}
    assert [cases_of(whole)[0].key, cases_of(gradient)[0].key] == [key_of(plan.transfer) for plan in ran]


def test_several_results_get_an_entry_and_so_does_the_gradient_of_only_some(h100, tmp_path):
    x = images()
    with lucid.record(tmp_path / "calls.toml"), plans.capture() as ran:
        first, _, last = lucid.fuse(lambda x: (x.flip(3), x, x[:, 1:]))(x.requires_grad_())
        (first.sum() + last.sum()).backward()
    whole, gradient = workloads.read(tmp_path / "calls.toml")
    assert len(whole.outputs) == 3 and gradient.upstream == [{"strides": (0, 0, 0, 0)}] * 2
    assert [cases_of(whole)[0].key, cases_of(gradient)[0].key] == [key_of(plan.transfer) for plan in ran]


@pytest.mark.parametrize("kind", ["cpu", "meta", "fake"])
def test_entries_have_counts_lines_and_only_the_gradients_that_are_needed(tmp_path, kind):
    def model(x):
        with torch.no_grad():
            lucid.tile(x, 2)
        for _ in range(3):
            y = F.pad(x, (1, 1), "reflect")
        y.roll(1, 0).backward(torch.ones_like(y))

    tensors = FakeTensorMode() if kind == "fake" else torch.device(kind)
    with tensors, lucid.record(tmp_path / "calls.toml"), lucid.torch.accelerate(min_bytes=0):
        model(torch.ones(4, 5, requires_grad=True))
    tile, pad, *others = workloads.read(tmp_path / "calls.toml")
    lines = [
        [int(line.rpartition("test_record.py:")[2]) - model.__code__.co_firstlineno for line in each.source]
        for each in (tile, pad)
    ]
    assert (lines, tile.count, pad.count) == ([[2], [4]], 1, 3)
    assert (tile.output_shape, pad.output_shape) == ((8, 10), (4, 7))
    assert [len(cases_of(each)) for each in (tile, pad, *others)] == [1, 2, 1, 1]  # and a roll each way


def test_the_librarys_own_call_on_a_fake_tensor_keeps_its_gradient(tmp_path):
    with FakeTensorMode(), lucid.record(tmp_path / "calls.toml"):
        lucid.tile(torch.ones(4, 5, requires_grad=True), 2)
        lucid.concatenate([torch.ones(3), torch.ones(4, requires_grad=True)])
        lucid.tile(torch.ones(4, 6), 2)
    assert [call.gradient for call in workloads.read(tmp_path / "calls.toml")] == [True, True, False]


def test_from_recording_a_model_to_deploying_its_table(h100, scripted, command, tmp_path, monkeypatch):
    model = torch.nn.Sequential(
        torch.nn.ReflectionPad2d(1), torch.nn.Conv2d(2, 2, 3, bias=False), torch.nn.ReflectionPad2d(1)
    )
    x = torch.randn(1, 2, 6, 6)
    with lucid.record(calls := tmp_path / "calls.toml"), lucid.torch.accelerate():
        for _ in range(3):
            expected = model(x)
    assert calls.read_text().count("[[workload]]") == 1
    assert [outcome.status for outcome in scripted.tune(workloads.read(calls)).values()] == ["tuned"] * 2
    command("table", "export", tmp_path / "table.json")
    monkeypatch.setenv("LUCID_TRITON_CACHE", str(tmp_path / "deployed"))
    command("table", "import", tmp_path / "table.json")
    with lucid.torch.accelerate(), plans.capture() as ran:
        y = model(x)
        y.backward(torch.ones_like(y))
    assert torch.equal(y, expected) and [plan.choice.origin for plan in ran] == ["tuned"] * 3


def test_an_exception_keeps_the_calls_so_far_but_not_one_that_was_refused(tmp_path):
    with contextlib.suppress(ValueError), lucid.record(tmp_path / "calls.toml"):
        lucid.tile([1, 2], 2)
        lucid.pad(torch.ones(3, dtype=torch.int8), 1, value=300)
    lucid.triu(torch.ones(2, 2))
    assert [workload.op for workload in workloads.read(tmp_path / "calls.toml")] == ["tile"]


def test_an_empty_recording_warns_and_leaves_the_old_file(tmp_path):
    (path := tmp_path / "calls.toml").write_text("old")
    with pytest.warns(TuningWarning, match="needs lucid_triton.torch.accelerate"), lucid.record(path):
        F.pad(torch.ones(3), (1, 1))
    assert path.read_text() == "old"


@pytest.mark.parametrize(("name", "error"), [("a.json", ValueError), (".", OSError), ("file/a.toml", OSError)])
def test_a_bad_path_is_refused_before_the_model_runs(tmp_path, name, error):
    (tmp_path / "file").touch()
    with pytest.raises(error), lucid.record(tmp_path / name):
        pytest.fail("the model ran")
