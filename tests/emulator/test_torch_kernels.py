"""torch's own kernels in the latency model. Each test holds on the oldest and the newest torch."""

import pytest
import torch

from lucid_triton.base.gpus import B200, H100

torch_kernels = pytest.importorskip("lucid_triton.emulator.card.torch_kernels")
latency = pytest.importorskip("lucid_triton.emulator.latency")
model_call, NotModelled = torch_kernels.model_call, torch_kernels.NotModelled


def empty(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="cuda")


@pytest.mark.gpu
@pytest.mark.card
class TestOnTheCard:
    def test_cudas_own_copies_and_fills_take_time_and_a_view_takes_none(self):
        x = empty(2048, 2048)
        clone = model_call(x.clone, 2 * x.nbytes)
        assert (clone.kernels, clone.share) == (("copy",), pytest.approx(1))
        assert clone.seconds == pytest.approx(2 * x.nbytes / 3050e9)
        assert model_call(x.zero_, x.nbytes).seconds == pytest.approx(clone.seconds / 2, rel=0.1)
        assert model_call(x[0, :8].clone, 32).seconds == pytest.approx(H100.shortest_kernel * 1e-9)
        assert model_call(x.t, 1) == (0, 1, "", ())

    def test_a_roll_takes_a_launch_for_each_axis_and_uses_less_of_a_faster_gpu(self):
        x = empty(2048, 2048)
        one, two = (model_call(lambda axes=axes: x.roll([3] * len(axes), axes), 2 * x.nbytes) for axes in ([0], [0, 1]))
        assert two.kernels == ("roll_cuda_kernel",) * 2 and two.seconds == pytest.approx(2 * one.seconds, rel=0.05)
        assert one.limit == "latency" and 0.2 < one.share < 0.4  # two bytes in flight for each thread
        assert model_call(lambda: x.roll(3, 0), 2 * x.nbytes, B200).share < 0.7 * one.share

    def test_a_stack_on_the_last_axis_is_held_back_by_l2(self):
        x = empty(2048, 2048)
        found = model_call(lambda: torch.stack([x, x], -1), 4 * x.nbytes)
        assert found.limit == "l2" and found.share == pytest.approx(1.8 / 4.5, rel=0.05)

    @pytest.mark.parametrize(
        ("shape", "call"),
        [
            ((3, 2, 5, 7), lambda x: torch.nn.functional.pad(x, (1, 2, 2, 1), "reflect")),  # 80 threads in a block
            ((1, 2, 24, 40), lambda x: torch.nn.functional.interpolate(x, scale_factor=1.5)),  # indexes with floats
        ],
    )
    def test_the_threads_of_a_launch_move_each_element_once(self, shape, call):
        from lucid_triton.emulator.card import log

        x = empty(*shape)
        with log.record(with_code=True) as launches:
            y = call(x)
        profile = latency.profile(launches[0].start, torch_kernels._KnownValues([]), with_floats=True)
        assert profile.blocks * profile.moved_bytes == pytest.approx(2 * y.nbytes)
        assert profile.blocks * profile.l2_bytes >= x.nbytes + y.nbytes

    def test_an_indexed_move_needs_its_indices(self):
        x = empty(512, 8192)

        def gathered(columns, known=True):
            index = columns.cuda().expand(512, -1)
            values = {index: columns.expand(512, -1)} if known else None
            return model_call(lambda: x.gather(1, index), 2 * x.nbytes, values=values)

        assert gathered(torch.arange(8192)).limit == "latency"
        assert gathered(torch.arange(8192) * 64 % 8191).limit == "l1"  # each thread reads another line
        with pytest.raises(NotModelled, match=r"gather.*depend on values that are not known"):
            gathered(torch.arange(8192), known=False)

    def test_data_that_decides_nothing_need_not_be_known(self):
        """The one kernel for every pair of dtypes branches on its data for some pairs, and not for this one."""
        x = empty(1024, 1024)
        assert 0.1 < model_call(lambda: x.to(torch.int8), 1.5 * x.nbytes).share < 0.6

    @pytest.mark.parametrize(
        ("call", "reason"),
        [
            (lambda x: x[0] @ x[0], "cuBLAS"),
            (lambda x: x.cpu(), "to or from the device"),
            (lambda x: torch.ops.aten.reflection_pad2d_backward(x, x, [0] * 4), "reflection_pad2d_backward"),
        ],
    )
    def test_what_cannot_be_modelled_is_refused_with_the_reason(self, call, reason):
        x = empty(2, 8, 8)
        with pytest.raises(NotModelled, match=reason):
            model_call(lambda: call(x), x.nbytes)

    def test_bad_arguments_are_named_before_the_call_runs(self):
        x = empty(4)
        with pytest.raises(ValueError, match="floor must be a positive"):
            model_call(pytest.fail, 0)
        with pytest.raises(ValueError, match=r"shape \(4,\) must be a CPU tensor like it"):
            model_call(pytest.fail, 1, values={x: torch.zeros(3)})


def test_it_says_that_it_needs_the_card(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match="lucid-triton emulate"):
        model_call(pytest.fail, 1)
