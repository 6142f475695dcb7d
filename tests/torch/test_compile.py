"""`torch.compile`, `torch.export` and `torch.jit.trace`."""

import operator

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import lucid_triton as lucid
import lucid_triton.torch as lt
from lucid_triton import tensorrt

from .helpers import assert_matches, assert_same, numbered


@lucid.fuse
def chain(x):
    return lucid.roll(x.pad((1, 2), value=3.5), 2, 1).transpose(0, 1)


CALLS = {
    "pad": lambda x: lucid.pad(x, ((1, 2), (x.shape[0], -1)), ("reflect", "constant"), 2.5),
    "pad_to": lambda x: lucid.pad_to(x, multiple=4, align="center"),
    "tile": lambda x: lucid.tile(x, 2),
    "repeat": lambda x: lucid.repeat(x, x.shape[0]),
    "triu": lambda x: lucid.triu(x, x.shape[1] - x.shape[0], value=float("-inf")),
    "out": lambda x: lucid.tril(x.detach(), out=torch.empty_like(x)),
    "roll, flip, transpose": lambda x: lucid.transpose(lucid.flip(lucid.roll(x, 3))),
    "slice": lambda x: tensorrt.slice(x, (0, 1), (2, x.shape[1]), (1, 2), mode="wrap"),
    "padding_nd": lambda x: tensorrt.padding_nd(x[None, None], (1, 1), (2, -1)),
    "pad by axis": lambda x: lucid.pad(x, {-1: (1, x.shape[0]), 0: 1}, value=((0, 1.5), (2, 2))),
    "copy": lambda x: lucid.copy(x.T[None, None], dtype=torch.float16, memory_format=torch.channels_last),
    "copy to out": lambda x: lucid.copy(x.detach(), out=x.new_empty(x.shape[::-1], dtype=torch.float16).T),
    "rearrange": lambda x: lucid.rearrange(lucid.reshape(x, -1), "(a b) -> b (2 a c)", b=x.shape[1], c=x.shape[0]),
    "fuse": chain,
    "Tensor": lambda x: lucid.Tensor(x).pad(1).torch(),
    "torch.pad": lambda x: lt.pad(lt.pad(x, [1, x.shape[0]], value=1.5), (2, 1), "reflect"),
    "torch.pad in half": lambda x: lt.pad(x.half(), (1, 1), value=0.1),
    "torch.pad that trims": lambda x: lt.pad(x.T, (0, -1)),
    "torch.tile": lambda x: lt.repeat(lt.tile(x, (2,)), x.shape[0], 1, 1),
    "torch.repeat_interleave": lambda x: lt.repeat_interleave(x, 2, -1, output_size=2 * x.shape[1]),
    "torch.repeat_interleave of counts": lambda x: lt.repeat_interleave(
        x, torch.full_like(x[:, 0], 2, dtype=torch.int64), 0, output_size=2 * x.shape[0]
    ),
    "torch.roll, torch.flip": lambda x: lt.flip(lt.roll(lt.roll(x, 2), (1, x.shape[0]), (0, 1)).T, [0]),
    "torch.tril": lambda x: lt.tril(lt.triu(x, -1), 1),
    "jacrev": lambda x: torch.func.jacrev(lambda x: lucid.pad(x, 1, "edge"))(x.detach()),
}


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("name", CALLS)
def test_one_whole_graph_serves_every_size(name):
    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(CALLS[name], backend=backend, fullgraph=True, dynamic=True)
    for shape in (5, 6), (7, 9), (10, 3):
        assert_matches(compiled, CALLS[name], numbered(shape))
    assert backend.frame_count == 1


def test_a_chain_is_one_operator():
    backend = CompileCounterWithBackend("eager")
    torch.compile(chain, backend=backend, fullgraph=True)(numbered((3, 4)))
    assert [node.target for node in backend.graphs[0].graph.nodes if node.op.startswith("call")] == [
        torch.ops.lucid_triton.map.default,
        operator.getitem,
    ]


def test_widths_passed_in_stay_symbolic_and_fills_do_not():
    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lucid.pad, backend=backend, fullgraph=True, dynamic=True)
    x = numbered((5, 6))
    for width in (2, 3, 4):
        assert_same(compiled(x, width, value=7), lucid.pad(x, width, value=7))
    assert backend.frame_count == 1
    for value in (0.5, 1.5):
        assert_same(compiled(x, 2, value=value), lucid.pad(x, 2, value=value))


def test_a_fill_or_an_axis_passed_in_is_compiled_in():
    def model(x, value, dim):
        return lt.repeat_interleave(lt.pad(x, (1, 1), value=value), 2, dim)

    compiled, x = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True), numbered((2, 3, 4, 5))
    for arguments in (2.5, 2), (7, 3):
        assert_same(compiled(x, *arguments), model(x, *arguments))


def test_compiled_autograd_takes_the_gradient_of_an_eager_call():
    x = numbered((3, 4)).requires_grad_()
    loss = lt.repeat_interleave(lt.pad(x, (1, 1), "reflect"), torch.tensor([1, 2, 0]), 0).sum()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
        loss.backward()
    assert x.grad.tolist() == [[1, 2, 2, 1], [2, 4, 4, 2], [0, 0, 0, 0]]


def test_sizes_that_depend_on_data():
    def positives(x):
        return lt.tile(lt.repeat_interleave(lt.pad(x[x > 0], (1, 1)), 2), (2,))

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(positives, backend="aot_eager", fullgraph=True)
        for x in (numbered((4,)) - 2, -numbered((4,))):
            assert_same(compiled(x), positives(x))


def test_a_bad_argument_keeps_its_error():
    with pytest.raises(ValueError, match=r"pad: pad_width \(-4, -4\) gives axis 0 a negative size"):
        torch.compile(lambda x: lucid.pad(x, (-4, -4)), backend="eager")(torch.ones(3))


def test_inductor_launches_our_kernels(kernel_device, monkeypatch):
    def padded(x):
        return lt.pad(x, (2, 1, 1, 2), "reflect")

    monkeypatch.setattr("lucid_triton.engine.compiling.choice.LEAST_BYTES", 0)

    x = numbered((2, 3, 4, 5), kernel_device).contiguous(memory_format=torch.channels_last)
    with torch._inductor.config.patch({"cpp.vec_isa_ok": False}):  # spares compiling its probes for vector units
        assert_matches(torch.compile(padded, fullgraph=True), padded, x)


class Model(torch.nn.Module):
    def forward(self, x):
        return lucid.triu(chain(lt.pad(x, (2, x.shape[0]), "reflect")), value=float("-inf"))


@pytest.mark.parametrize("strict", [False, True])
def test_an_export_with_dynamic_shapes_saves_and_loads(strict, tmp_path):
    sizes = {"x": dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)}
    program = torch.export.export(Model(), (numbered((3, 4)),), dynamic_shapes=sizes, strict=strict)
    torch.export.save(program.run_decompositions(), tmp_path / "model.pt2")
    assert_matches(torch.export.load(tmp_path / "model.pt2").module(), Model(), numbered((5, 7)))


def test_a_bare_import_registers_the_operator_and_loads_no_compiler(python):
    python("""
        import sys, torch, lucid_triton
        assert torch.ops.lucid_triton.move(torch.ones(1), "v1 1; repeat 0", [1, 2]).tolist() == [1, 1]
        lucid_triton.torch.pad(torch.ones(1, 2, 3, 4), (1, 1))
        assert not {"torch._dynamo", "sympy", "triton"} & set(sys.modules), "slow imports"
    """)


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no TorchScript")
@pytest.mark.filterwarnings("ignore")
def test_a_jit_trace_holds_for_its_shape_and_says_so_for_another():
    traced = torch.jit.trace(lambda x: lucid.pad(x, 1, "edge"), torch.ones(2, 3, 2, 2))
    assert_same(traced(numbered((2, 3, 2, 2))), lucid.pad(numbered((2, 3, 2, 2)), 1, "edge"))
    with pytest.raises(RuntimeError, match="traced for the shape"):
        traced(torch.ones(3, 3, 2, 2))


def test_a_nan_fill_keeps_its_sign():
    fill = -float("nan")
    padded = torch.compile(lambda x: lucid.pad(x, (1, 0), value=fill), backend="eager", fullgraph=True)(torch.ones(1))
    assert padded[0].isnan() and padded[0].signbit()
