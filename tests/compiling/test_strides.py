"""A dissolved view costs no copy, unless a reader could tell. The graphs run eagerly."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import lucid_triton as lucid

from .helpers import compiled

aten = torch.ops.aten


@pytest.fixture(autouse=True)
def _fused_attention():
    """The emulated card turns it off."""
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        yield


def as_heads(x):
    return x.unflatten(-1, (-1, 8)).transpose(1, 2)


heads = lucid.fuse(as_heads)
query_key_value = lucid.fuse(lambda x: [as_heads(part) for part in x.chunk(3, -1)])
image = lucid.fuse(lambda x: x.mT.unflatten(2, (2, -1)))


def merged(x):
    return x.transpose(1, 2).flatten(2)


def attend(x):
    return F.scaled_dot_product_attention(x, x, x)


def attention(x, weight):
    return merged(F.scaled_dot_product_attention(*query_key_value(x @ weight))) @ weight


def scaled_attention(x, weight):
    query, key, value = query_key_value(x @ weight)
    return merged(F.scaled_dot_product_attention(query + 1, key * 2, value)) @ weight


def normed_attention(x, weight):
    query, key, value = query_key_value(x @ weight)
    variance, mean = torch.var_mean(key, -1, keepdim=True)
    query, key = query * query.square().mean(-1, keepdim=True).rsqrt(), (key - mean) * variance.rsqrt()
    return merged(F.scaled_dot_product_attention(query, key, value)) @ weight


def convolution(x, weight):
    return F.conv2d(image(x @ weight), weight[..., None, None].contiguous()).flatten(2).mT.contiguous() @ weight


def checked(function, dynamic=False):
    """The backend, once the values, strides and gradients have matched an eager call's."""
    ours, backend = compiled(function, dynamic)
    generator = torch.Generator().manual_seed(0)
    for batch, length in ((3, 6), (5, 10)) if dynamic else ((3, 6),):
        shapes = (batch, length, 16), (16, 48)
        tensors = [torch.randn(shape, generator=generator, dtype=torch.float64).requires_grad_() for shape in shapes]
        results = [run(*tensors) for run in (ours, function)]
        torch.testing.assert_close(*results, check_stride=True)
        gradients = [torch.autograd.grad(y.sin().sum(), tensors, allow_unused=True) for y in results]
        torch.testing.assert_close(*gradients)
    assert len(backend.graphs) == 1 and backend.kept == 0
    return backend


def copies(backend):
    """Of the activations, before the first gradient arrives."""
    nodes = list(backend.graphs[0].nodes)
    forward = nodes[: nodes.index(backend.graphs[0].output_node().all_input_nodes[0])]
    return [node for node in forward if node.target is aten.clone.default and node.meta["val"].shape[0] != 16]


@pytest.mark.parametrize(
    ("function", "dynamic"), [(attention, False), (attention, True), (scaled_attention, False), (convolution, False)]
)
def test_a_library_reads_a_view_and_passes_its_order_on(function, dynamic):
    assert not copies(checked(function, dynamic))


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_statistics_of_a_norm_lie_in_the_order_of_the_view(dynamic):
    graph = checked(normed_attention, dynamic).graphs[0]
    roots = graph.find_nodes(op="call_function", target=aten.rsqrt.default)
    assert [root.meta["val"].stride(1) for root in roots] == [1, 1]  # of the heads


OBSERVERS = {
    "output": lambda x, _: attend(heads(x)),
    "arithmetic": lambda x, _: heads(x).cos(),
    "view": lambda x, _: heads(x).cos().view(-1, 96).sin(),
    "as_strided": lambda x, _: heads(x).cos().as_strided((7, 5), (3, 2), 1).sin(),
    "statistic": lambda x, _: (m := (h := heads(x)).mean(-1, True)) * m.view(-1)[1] + attend(h - m),
    "in place": lambda x, _: heads(x).mul_(2) + as_heads(x),
    "convolution": lambda x, weight: F.conv2d(image(x), weight.T[..., None, None].contiguous()).view(-1),
}


@pytest.mark.parametrize("name", OBSERVERS)
def test_other_readers_get_the_strides_of_an_eager_call(name):
    checked(OBSERVERS[name])


def operands(backend, name):
    (node,) = [node for node in backend.graphs[0].nodes if str(node.target).endswith(f"{name}.default")]
    return [each.meta["val"] for each in node.all_input_nodes]


@pytest.mark.parametrize("move", [lambda x: x[:, None, :, 1:9], lambda x: x[:, None, :, ::2]])
def test_attention_gets_only_whole_aligned_rows(move):
    fused = lucid.fuse(move)
    backend = checked(lambda x, _: F.scaled_dot_product_attention(*[fused(x)] * 3))
    assert all(each.is_contiguous() and not each.storage_offset() for each in operands(backend, "attention_for_cpu"))


def test_a_convolution_gets_the_channels_last_that_was_asked_for():
    def function(x, weight):
        x = lucid.copy(x.unflatten(2, (4, 4)), memory_format=torch.channels_last)
        return F.conv2d(x.cos(), weight[:, :6, None, None].contiguous())

    assert operands(checked(function), "convolution")[0].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_product_that_nothing_else_reads_becomes_the_result(is_shared):
    """A `rev` is a copy that Inductor never drops."""
    regrouped = lucid.fuse(lambda x: x.unflatten(-1, (2, 2)))

    def function(x):
        product = x @ x
        return regrouped(product), product if is_shared else x

    ours, backend = compiled(function)
    torch.testing.assert_close(ours(torch.eye(4)), function(torch.eye(4)))
    assert (torch.ops.prims.rev.default in backend.targets) == is_shared
