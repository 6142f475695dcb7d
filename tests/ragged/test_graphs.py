"""CUDA graphs around the calls that read a table, and around a first call."""

import gc

import pytest
import torch
from torch._inductor.utils import is_cudagraph_unsafe_fx_node
from torch.nn.utils.rnn import pad_sequence

import lucid_triton as lucid

from .helpers import repeat_each

pytestmark = pytest.mark.gpu


def captured(function):
    function()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function()
    return graph, result


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lucid.pad_stack, lambda pieces: pad_sequence(pieces, batch_first=True)),
        (lucid.concatenate, torch.cat),
        (
            lambda pieces: lucid.repeat(pieces[2], [2, 0, 1]),
            lambda pieces: pieces[2].repeat_interleave(torch.tensor([2, 0, 1], device="cuda")),
        ),
    ],
)
def test_a_graph_keeps_its_table_while_later_calls_upload_theirs(ours, theirs):
    pieces = [torch.zeros(1 + number % 5, device="cuda") for number in range(70)]
    graph, result = captured(lambda: ours(pieces))
    gc.collect()
    others = [piece + 1 for piece in pieces]
    for _ in range(3):
        ours(others)
        lucid.repeat(others[2], [0, 1, 2])
        torch.cuda.synchronize()
    for number, piece in enumerate(pieces):
        piece.copy_(torch.arange(len(piece)) + 10 * number)
    graph.replay()
    assert torch.equal(result, theirs(pieces))


@pytest.mark.parametrize(
    ("where", "size", "capturable"), [("cpu", 4, False), ("list", 4, False), ("cuda", None, False), ("cuda", 4, True)]
)
def test_the_compiler_may_capture_a_repeat_only_if_the_host_never_reads_its_counts(where, size, capturable):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    counts = [2, 0, 2] if where == "list" else torch.tensor([2, 0, 2], device=where)
    compiled = torch.compile(lambda x, n: repeat_each(x, n, output_size=size), backend=backend, fullgraph=True)
    torch.compiler.reset()
    assert compiled(torch.arange(3, device="cuda"), counts).tolist() == [0, 0, 2, 2]
    (node,) = [node for node in graphs[0].graph.nodes if "lucid_triton" in str(node.target)]
    assert is_cudagraph_unsafe_fx_node(node) != capturable


@pytest.mark.parametrize("where", ["cpu", "cuda"])
def test_each_call_has_its_own_counts_under_reduce_overhead(where):
    torch.compiler.reset()
    compiled = torch.compile(lambda x, n: repeat_each(x, n, output_size=4), mode="reduce-overhead", fullgraph=True)
    for counts in [2, 0, 2], [1, 2, 1], [0, 4, 0], [3, 1, 0]:
        torch.compiler.cudagraph_mark_step_begin()
        x = torch.tensor([1.0, 2.0, 3.0], device="cuda", requires_grad=True)
        y = compiled(x, torch.tensor(counts, device=where))
        assert y.tolist() == x.detach().cpu().repeat_interleave(torch.tensor(counts)).tolist()
        assert torch.autograd.grad(y, x, torch.ones_like(y))[0].tolist() == counts


@pytest.mark.card
def test_a_first_call_during_a_capture_works_or_says_to_warm_up(python):
    script = """
        import contextlib, torch, lucid_triton as lucid
        from lucid_triton.runtime import compiler
        x, graph = torch.zeros(3, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = lucid.pad(x, 1, "edge")
        x.copy_(torch.arange(3))
        graph.replay()
        print(y.tolist())

        compiler.relaxed_capture = contextlib.nullcontext  # as with a driver that refuses in any capture
        with contextlib.suppress(RuntimeError), torch.cuda.graph(torch.cuda.CUDAGraph()):
            try:
                lucid.flip(x)
            except RuntimeError as error:
                print(error)
        print(lucid.flip(x).tolist())
    """
    worked, refused, warmed = python(script, LUCID_TRITON_CARD_LOADS_IN_CAPTURE="0").splitlines()
    assert worked == "[0.0, 0.0, 1.0, 2.0, 2.0]"
    assert "warm up first" in refused
    assert warmed == "[2.0, 1.0, 0.0]"
