"""The emulated card behaves as CUDA does, and notices the mistakes that a GPU would punish."""

import signal
import threading
import time

import pytest
import torch

import lucid_triton as lucid

from . import kernels

pytestmark = [pytest.mark.gpu, pytest.mark.card]

STEPS = {
    "product": lambda x: x @ x.T,
    "linear": lambda x: torch.nn.functional.linear(x, x, x[:, 0].contiguous()),
    "in place": lambda x: x.clone().add_(1).softmax(1),
    "mask and sort": lambda x: x[x > 0].sort().values,
    "unique": lambda x: x.round().unique(return_counts=True)[1],
    "nonzero into out": lambda x: torch.nonzero(x > 0, out=x.new_empty(0, dtype=torch.int64)),
    "bincount": lambda x: x.abs().long().flatten().bincount(),
    "accumulate": lambda x: x.clone().index_put_((x[:, 0].abs().long(),), x, accumulate=True),
    "compiled at run time": lambda x: x.prod(1),
    "solve": lambda x: torch.linalg.solve(x[:, :4], x),
    "batched inverse": lambda x: x[:, :4].reshape(4, 2, 2).inverse(),
    "spectrum": lambda x: torch.fft.rfft(x).abs(),
    "half to float": lambda x: x.half().softmax(1, dtype=torch.float32),
}


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_torchs_operators_have_values(step):
    x = torch.randn(4, 5, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(step(x.cuda()).cpu(), step(x))


def test_an_lstm_has_the_cpus_gradients():
    torch.manual_seed(0)
    lstm, x = torch.nn.LSTM(3, 4), torch.randn(5, 2, 3)
    expected = torch.autograd.grad(lstm(x)[0].square().sum(), list(lstm.parameters()))
    found = torch.autograd.grad(lstm.cuda()(x.cuda())[0].square().sum(), list(lstm.parameters()))
    torch.testing.assert_close(found, expected, check_device=False)


def test_random_numbers_follow_the_cuda_generator_alone():
    torch.manual_seed(1)
    first, second, state = torch.rand(8, device="cuda"), torch.rand(8, device="cuda"), torch.get_rng_state()
    torch.cuda.manual_seed(1)
    assert torch.rand(8, device="cuda").equal(first)
    assert not first.equal(second)
    assert torch.get_rng_state().equal(state)


def test_a_missing_wait_between_streams_reads_stale_values():
    x, side = torch.zeros(2, 3, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(1000)
        x.fill_(1)
    assert lucid.flip(x).sum().item() == 0
    torch.cuda.current_stream().wait_stream(side)
    assert lucid.flip(x).sum().item() == 6


def test_threads_that_wait_for_one_stream_keep_its_order():
    wrong = []

    def count(start):
        x = torch.full((2, 3), start, device="cuda")
        for step in range(1, 20):
            x = lucid.flip(x) + 1
            wrong.extend(x.ne(start + step).nonzero().tolist())

    threads = [threading.Thread(target=count, args=(100 * number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong


def test_two_streams_that_wait_for_each_other_can_be_waited_for_at_once():
    first, second, x = torch.cuda.Stream(), torch.cuda.Stream(), torch.ones(700, 700, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(second):
        products = [x @ x for _ in range(10)]
    first.wait_stream(second)
    second.wait_stream(first)
    threads = [threading.Thread(target=stream.synchronize, daemon=True) for stream in (second, first)]
    for thread in threads:
        thread.start()
        time.sleep(0.01)
    for thread in threads:
        thread.join(30)
    assert not any(thread.is_alive() for thread in threads) and products[-1][0, 0] == 700


def test_ctrl_c_during_a_kernel_is_no_fault_of_the_kernel():
    x = torch.ones(1000, 1000, device="cuda")
    flipped = [lucid.flip(x, 1) for _ in range(4)]
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.02, signal.raise_signal, [signal.SIGINT]).start()
        torch.cuda.synchronize()
        for _ in range(1000):
            time.sleep(0.01)
    signal.signal(signal.SIGINT, before)
    assert flipped[-1].sum() == 10**6


def test_a_capture_runs_nothing_until_it_is_replayed():
    x, graph = torch.zeros(2, 4, device="cuda"), torch.cuda.CUDAGraph()
    lucid.triu(x)
    with torch.cuda.graph(graph):
        y = lucid.triu(x.add_(1))
    assert x.sum().item() == 0
    graph.replay()
    graph.replay()
    assert y.sum().item() == 14


def test_queued_work_outlives_the_memory_that_it_reads():
    x = torch.ones(3 << 20, device="cuda")
    total = x.sum()
    del x
    torch.cuda.empty_cache()
    assert total.item() == 3 << 20


def test_the_profiler_records_the_host():
    with torch.profiler.profile() as profile:
        torch.ones(3, device="cuda").neg()
    assert "aten::neg" in {event.name for event in profile.events()}


def test_the_log_has_torchs_launches_and_tritons():
    from lucid_triton.emulator.card import log

    x = torch.ones(2048, device="cuda")
    with log.record() as launches:
        kernels.copy[(2,)](x, x + 1, 2048, 0, 1024, False)
    assert "elementwise" in launches[0].name
    assert (launches[1].name, launches[1].grid, launches[1].block) == ("copy", (2, 1, 1), (128, 1, 1))


def test_mistakes_fail_as_on_a_gpu(python):
    printed = python(
        """
        import ctypes, os, torch
        from tests.emulator import kernels

        def fails(step):
            try:
                step()
            except RuntimeError as error:
                print(str(error).splitlines()[0])

        def wait_in_capture():
            with torch.cuda.graph(torch.cuda.CUDAGraph()):
                x.sum().item()

        x, elsewhere = torch.ones(1024, device="cuda"), torch.ones(1024, device="cuda:1")
        if (child := os.fork()) == 0:
            ctypes.string_at(x.data_ptr(), 4)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        fails(lambda: torch.empty(1 << 40, device="cuda"))
        fails(wait_in_capture)
        kernels.copy[(1,)](x, elsewhere, 1024, 0, 1024, False)
        fails(torch.cuda.synchronize)
        fails(lambda: x + 1)
        """,
        LUCID_TRITON_CARD_GPUS="2",
    )
    host_read, too_large, wait, other_device, later = printed.splitlines()
    assert host_read == "-11"
    assert "out of memory" in too_large
    assert "captur" in wait
    assert "illegal memory access" in other_device
    assert later == other_device
