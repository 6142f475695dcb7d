"""What a compiled backward pass is given, and what it gives."""

import pytest
import torch

import lucid_triton as lucid
import lucid_triton.torch as lt

from ..torch.helpers import numbered
from .helpers import compiled


def saved_memory(y):
    return {each.untyped_storage().data_ptr() for each in y.grad_fn.saved_tensors}


@pytest.mark.gpu
def test_an_activation_before_a_pad_is_computed_again_and_not_saved():
    x = numbered((4, 9), "cuda").requires_grad_()
    run = torch.compile(lambda x: lt.pad(x.tanh(), (2, 2), "reflect"), fullgraph=True)
    assert saved_memory(run(x)) == {x.data_ptr()}


def test_a_result_is_not_saved_for_the_sake_of_its_symbolic_size():
    x, y = (numbered(shape).requires_grad_() for shape in ((3, 5), (24, 5)))
    run, _ = compiled(lambda x, y: (lt.repeat_interleave(x * 2, 8, 0) * y).sum(-1), dynamic=True)
    assert saved_memory(run(x, y)) == {x.data_ptr(), y.data_ptr()}


def test_gradients_that_are_slices_of_one_tensor_get_memory_of_their_own():
    x, y = (torch.ones(4, requires_grad=True) for _ in range(2))
    run, _ = compiled(lambda x, y: (lt.pad(x, (1, 0)) + lt.pad(y, (0, 1))).square().sum())
    for _ in range(2):
        run(x, y).backward()
    assert (x.grad.tolist(), y.grad.tolist()) == ([8, 8, 8, 4], [4, 8, 8, 8])


def test_a_result_that_lies_right_already_gets_no_copy():
    run, backend = compiled(lambda x: lt.roll(x * 2, 1, 0).sin())
    run(numbered((4, 6)))
    assert torch.ops.aten.clone.default not in backend.targets


@pytest.mark.parametrize(("widths", "count"), [((1, 1, 1, 1), 1), ((1, 0), 0)])
def test_inductor_is_told_to_store_a_long_sum_once_it_is_rounded(widths, count):
    run, backend = compiled(lambda x: lt.pad(x * 2, widths, "reflect"))
    run(numbered((2, 4, 5), dtype=torch.bfloat16).requires_grad_())
    stored = [node.meta["val"] for node in backend.graphs[0].nodes if "inductor_realize_to_strides" in node.meta]
    assert [(each.shape, each.dtype) for each in stored] == [((2, 4, 5), torch.bfloat16)] * count


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_saved_copy_is_no_view(layout):
    """torch 2.11 cannot compile a saved view that has symbolic strides."""
    move = lucid.fuse(lambda x: x.permute(1, 2, 0, 3).contiguous(memory_format=layout))
    run, backend = compiled(lambda x: move(x * 2).cumprod(0), dynamic=True)
    run(numbered((6, 2, 5, 8)).requires_grad_())
    (reader,) = backend.graphs[0].find_nodes(op="call_function", target=torch.ops.aten.cumprod.default)[:1]
    assert reader.args[0].kwargs == {"memory_format": layout}
