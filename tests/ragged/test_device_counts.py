"""Counts that live on the device, where the host cannot check them without waiting."""

import contextlib
import io
import pickle

import numpy as np
import pytest
import torch

import lucid_triton as lucid
from lucid_triton.engine import plans
from lucid_triton.engine.stacking import Concatenating

from .helpers import capture, check_repeat, names, noise, repeat_each

pytestmark = pytest.mark.gpu


@contextlib.contextmanager
def never_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.smoke
@pytest.mark.parametrize("sized", [True, False])
@pytest.mark.parametrize("shape", [(300,), (300, 64)])
def test_values_and_gradients(shape, sized):
    counts = torch.from_numpy(np.random.default_rng(0).integers(0, 4, 600, np.int32)).to("cuda")[::2]
    size = int(counts.sum()) if sized else None
    launches = check_repeat(noise(shape, device="cuda"), counts, 0, output_size=size)
    assert names(launches).count("index_counts") == 1


def test_one_count_serves_every_element():
    check_repeat(noise(9, device="cuda"), torch.tensor([2], device="cuda"), output_size=18)


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("on_host", [True, False])
def test_no_sync(on_host):
    x = torch.ones(3, device="cuda", requires_grad=True)
    counts = [2, 0, 1] if on_host else torch.tensor([2, 0, 1], device="cuda")
    with never_waiting():
        y = repeat_each(x, counts, output_size=None if on_host else 3)
        y.backward(y.detach())
    assert x.grad.tolist() == [2, 0, 1]


@pytest.mark.parametrize(("counts", "message"), [([3, -1, 2], "count 1 is -1"), ([2**62] * 3, "too large")])
def test_without_output_size_bad_counts_are_an_ordinary_error(counts, message):
    with capture() as launches, pytest.raises(ValueError, match=message):
        repeat_each(torch.ones(3, device="cuda"), torch.tensor(counts, device="cuda"))
    assert not launches


BAD = [
    [1, 1, 1],
    [400, 400, 400],
    [700, -200, 100],
    [-(2**40), 2**40, 600],
    [2**63 - 1, 2**63 - 1, 602],
    [2**32, 0, 600],
]


@pytest.fixture
def asserted(monkeypatch):
    """The flags that the device would assert. A failed assertion would end the process's use of it."""
    flags = []
    monkeypatch.setattr(torch, "_assert_async", lambda flag, message: flags.append(flag))
    return flags


@pytest.mark.parametrize("width", [0, 1])
@pytest.mark.parametrize("counts", [*BAD, [100, 0, 500]])
def test_with_output_size_bad_counts_fail_an_assertion(asserted, counts, width):
    repeat_each(torch.ones(3, width, device="cuda"), torch.tensor(counts, device="cuda"), 0, output_size=600)
    assert list(map(bool, asserted)) == [counts not in BAD]


@pytest.mark.card
@pytest.mark.parametrize(("shape", "total"), [((3,), 9003), ((3, 64), 600)])
@pytest.mark.parametrize("counts", BAD)
def test_bad_counts_reach_nothing_outside_the_tensors(asserted, counts, total, shape):
    """A GPU reports the assertion late. The emulated card faults on any access outside a tensor's memory."""
    x = torch.ones(shape, device="cuda", requires_grad=True)
    y = repeat_each(x, torch.tensor(counts, device="cuda"), 0, output_size=total)
    assert len(y) == total and y.eq(1).all()
    assert torch.autograd.grad(y, x, torch.ones_like(y))[0].cpu().shape == shape


class _WithoutTensors(pickle.Pickler):
    def persistent_id(self, value):
        assert not isinstance(value, torch.Tensor | torch.UntypedStorage)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: repeat_each(x, [2, 0, 1]),
        lambda x: repeat_each(x, torch.tensor([2, 0, 1], device=x.device)),
        lambda x: repeat_each(x, torch.tensor([2, 0, 1], device=x.device), output_size=3),
        lambda x: lucid.pad_stack([x] * 20),
        lambda x: lucid.concatenate([x, x.int()] * 40),
        lambda x: lucid.concatenate([x, x]),
        lambda x: lucid.pad(x, 1, "edge"),
    ],
)
def test_a_task_that_has_run_can_go_to_a_process_that_has_no_gpu(call):
    x = torch.ones(3, device="cuda", requires_grad=True)
    with plans.capture() as used:
        y = call(x)
        y.backward(y.detach())
    for task in (each.task for each in used if each.task.tunable or isinstance(each.task.ragged, Concatenating)):
        _WithoutTensors(sent := io.BytesIO()).dump(task)
        received = pickle.loads(sent.getvalue())
        assert received.transfer.key_fields() == task.transfer.key_fields()
        tensors = [each.allocate(torch.device("cpu")) for each in (*task.sources, *task.results)]
        assert not any(buffer.is_cuda for buffer in received.screening_buffers(*tensors))
