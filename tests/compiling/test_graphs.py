"""Which calls dissolve, and what the edited graphs hold. The graphs run eagerly."""

import pytest
import torch
import torch.nn.functional as F

import lucid_triton as lucid
import lucid_triton.torch as lt
from lucid_triton import tensorrt
from lucid_triton.engine.compiling import choice

from ..torch.helpers import FULL, assert_matches, assert_same, numbered
from ..torch.test_compile import CALLS
from .helpers import compiled

aten = torch.ops.aten


@pytest.mark.parametrize("name", CALLS if FULL else ["pad", "pad_to", "repeat", "triu", "copy", "fuse"])
def test_one_graph_serves_every_size(name):
    def function(x):
        return CALLS[name](x + 1)

    ours, backend = compiled(function, dynamic=True)
    for shape in (5, 6), (7, 9), (10, 3), (8, 4):
        assert_matches(ours, function, numbered(shape))
    assert len(backend.graphs) == 1 and (backend.kept == 0 or "counts" in name)


@pytest.mark.parametrize("mode", ["constant", "edge", "wrap", "reflect"])
def test_one_graph_serves_every_width_and_adds_without_atomics(mode):
    def function(x, before, after):
        return lucid.pad(x + 1, (before, after), mode, axes=0)

    ours, backend = compiled(function, dynamic=True)
    for length, *widths in (6, 2, 3), (9, 0, 1), (4, 3, 0), (7, 5, 5):
        assert_matches(lambda x, w=widths: ours(x, *w), lambda x, w=widths: function(x, *w), numbered((length,)))
    assert len(backend.graphs) == 1 and backend.kept == 0
    assert not [target for target in backend.targets if "put" in str(target) or "scatter" in str(target)]


@pytest.mark.parametrize("mode", ["reflect", "replicate", "constant"])
def test_one_graph_serves_widths_of_either_sign(mode):
    ours, backend = compiled(lambda x, *widths: lt.pad(x + 1, widths, mode), dynamic=True)
    for length, *widths in (9, 2, 3), (7, -2, 2), (8, 2, -3):
        x = numbered((2, length))
        assert_matches(lambda x, w=widths: ours(x, *w), lambda x, w=widths: F.pad(x + 1, w, mode), x)
    assert len(backend.graphs) == 1


def test_one_graph_serves_edge_pads_of_several_axes():
    def function(x, *widths):
        return lucid.pad(x + 1, widths, "edge")

    ours, backend = compiled(function, dynamic=True)
    for widths in (2, 3, 4, 5), (7, 0, -1, 9):
        assert_matches(lambda x, w=widths: ours(x, *w), lambda x, w=widths: function(x, *w), numbered((6, 7)))
    assert len(backend.graphs) == 1 and backend.kept == 0


def test_slices_of_symbolic_size_are_views():
    parts = lucid.fuse(lambda x: (x[:, x.shape[1] // 2 :], x[1::2], *x.chunk(2, 1)))

    def function(x):
        return torch.cat([part.flatten() for part in parts(x + 1)])

    ours, backend = compiled(function, dynamic=True)
    for shape in (5, 6), (8, 9):
        assert_matches(ours, function, numbered(shape))
    assert len(backend.graphs) == 1 and backend.targets.count(aten._unsafe_masked_index.default) == 1  # for the step


def test_windows_are_not_saved_for_the_backward_pass():
    patches = lucid.fuse(lambda x: F.unfold(x, 3, padding=1))
    ours, _ = compiled(lambda x: patches(x.sin()).sin())
    x, saved = numbered((1, 2, 6, 6)).requires_grad_(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.numel()), lambda _: None):
        ours(x)
    assert max(saved) == 2 * 8 * 8


def test_the_gradient_of_a_pad_that_outgrows_its_axis_takes_one_more_graph():
    def function(x):
        return lucid.pad(x + 1, (9, 4), "reflect")

    ours, backend = compiled(function, dynamic=True)
    for length in (12, 10, 5, 2, 3, 20):
        assert_matches(ours, function, numbered((length,)))
    assert len(backend.graphs) == 2


def test_strides_passed_in():
    def function(x, start, stride):
        return tensorrt.slice(x + 1, (start,), (5,), (stride,), mode="fill")

    ours, backend = compiled(function, dynamic=True)
    for numbers in (-2, 3), (3, 2), (7, 1):
        assert_matches(lambda x, n=numbers: ours(x, *n), lambda x, n=numbers: function(x, *n), numbered((9,)))
    assert len(backend.graphs) == 1 and backend.kept == 0


def reflected(x):
    return lt.pad(x, (1, 1), "reflect")


NEIGHBOURS = {  # each with whether the call stays
    "alone": (reflected, True),
    "between products": (lambda x: lt.roll(x @ x, 1, 0) @ x.new_ones(8, 8), True),
    "after arithmetic": (lambda x: reflected(x + 1), False),
    "before arithmetic": (lambda x: reflected(x).T + 1, False),
    "beside arithmetic": (lambda x: (reflected(x), x + 1), False),
    "after another move": (lambda x: reflected(reflected(x)), False),
    "a crop": (lambda x: lt.pad(x, (-1, 0)), False),
    "a join of products": (lambda x: lt.cat([x @ x, x @ x.T]), False),
}


@pytest.mark.parametrize("name", NEIGHBOURS)
def test_only_a_large_call_that_stands_alone_stays(name, kernel_device, monkeypatch):
    monkeypatch.setattr(choice, "LEAST_BYTES", 256)
    function, stays = NEIGHBOURS[name]
    ours, backend = compiled(function)
    x = numbered((8, 8), kernel_device) % 3
    torch.testing.assert_close(ours(x), function(x), rtol=0, atol=0)
    assert backend.kept == stays


def test_a_small_call_dissolves_unless_that_could_change_the_bits_of_a_nan():
    for dtype, stays in (torch.float32, False), (torch.bfloat16, True):
        ours, backend = compiled(reflected)
        ours(numbered((2, 3), dtype=dtype))
        assert backend.kept == stays


def test_a_product_reads_a_view_with_no_copy():
    transposed = lucid.fuse(lambda x: x.T.contiguous())

    def function(x):
        return transposed(x).view(2, 2, 3)[1:] @ x[None]

    ours, backend = compiled(function)
    assert_same(ours(numbered((3, 4))), function(numbered((3, 4))))
    assert backend.kept == 0 and aten.clone.default not in backend.targets


@pytest.mark.parametrize(
    "move",
    [
        lambda x: lucid.pad(x.to(torch.complex64), 1, "edge"),
        lambda x: lucid.pad(x.to(torch.float8_e4m3fn), 1).float(),
        lambda x: lucid.copy(x.double(), dtype=torch.float16),
        lambda x: lucid.triu(x, 2**40),
    ],
)
def test_what_inductor_could_get_wrong_stays(move):
    ours, backend = compiled(lambda x: move(x + 1))
    assert_same(ours(numbered((2, 3))), move(numbered((2, 3)) + 1))
    assert backend.kept == 1


def test_a_bad_fill_keeps_its_error():
    ours, _ = compiled(lambda x: lucid.pad(x + 1, 1, value=300))
    with pytest.raises(ValueError, match="the fill value 300 overflows int8"):
        ours(torch.ones(3, dtype=torch.int8))


def test_a_call_under_checkpointing_is_run_again():
    def block(x):
        return F.silu(lt.roll(x + 1, 1, 1))

    ours, backend = compiled(lambda x: torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False))
    x = numbered((2, 3)).requires_grad_()
    torch.testing.assert_close(*[torch.autograd.grad(f(x).sum(), x) for f in (ours, block)])
    roll, *_ = backend.graphs[0].find_nodes(op="call_function", target=aten.index.Tensor)
    assert "recompute" in roll.meta


def test_a_strict_export_takes_indexing():
    cropped = lucid.fuse(lambda x: x[:, 2:])

    class Model(torch.nn.Module):
        def forward(self, x):
            return cropped(x + 1)

    x = numbered((3, 6))
    assert torch.export.export(Model(), (x,), strict=True).module()(x).equal(x[:, 2:] + 1)


SLICES = {
    "halves": lambda x: torch.cat([-x[:, x.shape[1] // 2 :], x[:, : x.shape[1] // 2]], 1),
    "alternating": lambda x: torch.cat([x[:, 1::3].flip(0), -x[:, ::3], x[:, 2:6:3]], 1),
    "slices of slices": lambda x: torch.cat([x[:1, ::2], -x[2:, 1::2], x[:1, 1::2], x[2:, ::2]], 1),
    "slices of slices that overlap": lambda x: torch.cat([x[:1, :5], x[2:], x[:1, 3:], x[2:]], 1),
    "one is summed": lambda x: torch.cat([x[:, :2].repeat(1, 3), x[:, 3:].half()], 1),
    "overlapping": lambda x: torch.cat([x[:, :5], x[:, 4::2], x[:, ::2]], 1),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", SLICES.values(), ids=SLICES)
def test_the_gradients_of_slices_go_to_their_places(function, dynamic):
    fused = lucid.fuse(function)
    run, _ = compiled(lambda x: fused(x * 2), dynamic)
    for length in 12, 17:
        assert_matches(run, lambda x: function(x * 2), numbered((3, length)))
