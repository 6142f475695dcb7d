"""What a long-running program does to the library: freed storage, forks, compiled autograd and odd arguments."""

import enum
import gc
import os
import signal
import threading
import weakref

import pytest
import torch

import lucid_triton as lucid
import lucid_triton.torch as lt

CALLS = {
    "tril": lucid.tril,
    "pad": lambda x: lucid.pad(x, 1, "reflect"),
    "torch's pad": lambda x: lt.pad(x, (1, 1)),
    "fused": lucid.fuse(lambda t: t.flip().pad(1)),
    "counts": lambda x: lucid.repeat(x, [1, 0, 2, 1], 0),
    "pad_stack": lambda x: lucid.pad_stack([x, x]),
    "conjugate": lambda x: lucid.flip(x.conj()),
    "out": lambda x: lucid.flip(torch.ones_like(x), out=x),
    "in place": lambda x: lucid.triu(x, out=x),
}


@pytest.mark.parametrize("kept", [0, 40])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_storage_smaller_than_the_view_is_refused_by_a_warm_call_too(device, call, kept):
    x = torch.ones(5, 4, dtype=torch.complex64, device=device)[1:]
    call(x)
    x.untyped_storage().resize_(kept)
    with pytest.raises(ValueError, match=f"needs 160 bytes of storage, and its storage has {kept}"):
        call(x)


def test_freed_arguments_and_gradients_are_refused(device):
    x, numbers = torch.ones(2, device=device, requires_grad=True), torch.ones(2, dtype=torch.int64)
    y, upstream = lucid.pad(x, 1, "edge"), torch.ones(4, device=device)
    numbers.untyped_storage().resize_(0)
    upstream.untyped_storage().resize_(0)
    for call in lambda: lucid.repeat(x, numbers), lambda: lucid.pad(x, numbers), lambda: y.backward(upstream):
        with pytest.raises(ValueError, match="freed or resized"):
            call()


def test_no_cache_keeps_a_tensor_alive():
    alive = []
    for n in range(2, 12):
        x, counts = torch.ones(n, requires_grad=True), torch.ones(n, dtype=torch.int64)
        fused = lucid.fuse(lambda t, x=x: t.pad(x.shape[0] % 3))
        for y in fused(x), lucid.repeat(x, counts), lucid.pad_stack([x, x]), lucid.pad(x, counts[:2]):
            y.sum().backward()
            alive += map(weakref.ref, (x, counts, y))
    del x, counts, y, fused
    gc.collect()
    assert not any(each() is not None for each in alive)


def test_a_long_sum_of_copies_does_not_drift():
    x = torch.ones(2, requires_grad=True)
    y = lucid.repeat(x, [2**25, 1])
    y.backward(torch.ones(()).expand(y.shape))
    assert x.grad.tolist() == [2**25, 1]


@pytest.mark.parametrize(
    "call",
    [lambda x: lucid.pad(x, 2, "reflect"), lambda x: lucid.repeat(x, [2, 0, 1]), lambda x: lucid.pad_stack([x, x[1:]])],
)
def test_compiled_autograd_takes_the_backward_pass_of_an_eager_call(call):
    x = torch.arange(3.0, requires_grad=True)
    (expected,) = torch.autograd.grad(call(x).square().sum(), x)
    lucid.engine.plans.cache.clear()
    loss = call(x).square().sum()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager", fullgraph=True)):
        loss.backward()
    assert torch.equal(x.grad, expected)


def test_an_enum_means_its_value_under_every_transform():
    mode, width = enum.Enum("Mode", {"WRAP": "wrap"}, type=str).WRAP, enum.IntEnum("Width", {"ONE": 1}).ONE
    x = torch.arange(6.0).view(2, 3)

    def padded(row):
        return lucid.pad(row, width, mode, width)

    expected = lucid.pad(x, 1, "wrap", axes=1)
    assert torch.equal(torch.vmap(padded)(x), expected)
    assert torch.equal(torch.compile(padded, backend="eager", fullgraph=True)(x[0]), expected[0])
    assert torch.equal(lucid.fuse(padded)(x[0]), expected[0])


@pytest.mark.emulated
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_works_whatever_another_thread_held_at_the_fork(gpu):
    x, stop = torch.ones(40, 40), threading.Event()
    expected = x.triu()

    def loop():
        while not stop.is_set():
            lucid.engine.plans.cache.clear()
            lucid.triu(x)

    lucid.triu(x)
    thread = threading.Thread(target=loop)
    thread.start()
    try:
        for _ in range(5):
            if not (child := os.fork()):
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(60)
                try:
                    os._exit(not torch.equal(lucid.triu(x), expected))
                finally:
                    os._exit(2)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.set()
        thread.join()


def test_the_package_can_be_dropped_and_imported_again(python):
    script = """
        import gc, sys, warnings, torch
        from torch.autograd.functional import jacobian
        warnings.simplefilter("error")
        x = torch.arange(3.0)
        for _ in range(3):
            import lucid_triton as lucid
            from lucid_triton.engine import plans
            gc.collect()
            with plans.capture() as used:  # which sees a call only if the operator runs this import's engine
                print(torch.vmap(lambda row: lucid.pad(row, 1, "edge"))(x[None]).tolist(), len(used), end=" ")
            print(jacobian(lambda x: lucid.pad_stack([x, x[1:]]), x, vectorize=True).sum().item())
            for name in [name for name in sys.modules if name.startswith("lucid_triton")]:
                del sys.modules[name]
    """
    assert python(script) == "[[0.0, 0.0, 1.0, 2.0, 2.0]] 1 5.0\n" * 3
