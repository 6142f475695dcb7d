"""What a compiled backward pass is given, and what it gives."""

import pytest
import torch
import torch.nn.functional as F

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


@lucid.fuse
def with_shared_part(own, shared):
    return F.pad(torch.cat([own, shared.expand(len(own), -1)], 1), (0, 1))


def test_a_gradient_that_is_a_view_in_eager_mode_is_one_when_compiled():
    tensors, upstream = [numbered(shape).requires_grad_() for shape in ((3, 5), (1, 2))], numbered((3, 8))
    run, _ = compiled(lambda own, shared: with_shared_part(own, shared * 2))
    found = torch.autograd.grad(run(*tensors), tensors, upstream)
    expected = torch.autograd.grad(with_shared_part(tensors[0], tensors[1] * 2), tensors, upstream)
    torch.testing.assert_close(found, expected, rtol=0, atol=0, check_stride=True)
    assert found[0].data_ptr() == upstream.data_ptr()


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
