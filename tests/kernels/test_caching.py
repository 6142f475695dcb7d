"""New shapes compile little, caches stay bounded, and a call allocates only its result."""

import math

import pytest
import torch

import lucid_triton as lucid
from lucid_triton import ops
from lucid_triton.codegen import generate, heuristic
from lucid_triton.engine import plans
from lucid_triton.maps import IndexMap, Layout, lower
from lucid_triton.runtime.compiler import loaded_kernels

OPS = {
    "pad": lambda m: ops.padding.pad(m, (1, 2), axes=-1),
    "reflect": lambda m: ops.padding.pad(m, 3, "reflect", axes=(-2, -1)),
    "pad_to": lambda m: ops.padding.pad_to(m, multiple=64, axes=-1),
    "tile": lambda m: ops.repetition.tile(m, 2),
    "numpy's tile": lambda m: ops.repetition.tile(m, (2, 3), interleave=False),
    "repeat": lambda m: ops.repetition.repeat(m, 3, -1),
    "triu": lambda m: ops.triangles.triu(m, 1),
    "slice": lambda m: ops.slicing.slice(m, [1], [m.shape[-1] // 2], [2], axes=[-1]),
    "roll": lambda m: ops.reordering.roll(m, 5, -1),
}


def compiles_for(index_map):
    """What Triton's cache would key on."""
    shapes = (index_map.shape, index_map.input_shape)[:: 1 if index_map.transposed else -1]
    layouts = (Layout(shape, tuple(math.prod(shape[i + 1 :]) for i in range(len(shape)))) for shape in shapes)
    transfer = lower(index_map, *layouts, torch.float16)
    kernels = generate(transfer, heuristic(transfer)).kernels
    return {(k.source, k.warps, tuple((p.type, p.divisor) for p in k.parameters)) for k in kernels}


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    "shape", [lambda n: (8, n), lambda n: (n, n), lambda n: (4, 512, n)], ids=["8,n", "n,n", "big"]
)
def test_new_lengths_generate_few_kernels_both_ways(op, shape):
    maps = [OPS[op](IndexMap.identity(shape(length))) for length in (*range(1000, 2000, 37), 1024, 1536)]
    assert len(set().union(*(compiles_for(m) | compiles_for(m.transpose) for m in maps))) <= 16


@pytest.mark.emulated
def test_a_thousand_lengths_load_few_kernels(gpu):
    before = loaded_kernels()
    with gpu.idle():
        shapes = [lucid.pad(torch.empty(4, length), (1, 2), axes=-1).shape for length in range(1000, 2000)]
    assert shapes == [(4, length + 3) for length in range(1000, 2000)]
    assert loaded_kernels() - before <= 16


def test_the_caches_drop_their_oldest_entries(monkeypatch):
    for cache in [plans.cache]:
        monkeypatch.setattr(cache, "capacity", 10)
    for length in range(1, 40):
        assert lucid.pad(torch.ones(length), 1).sum() == length
    assert len(plans.cache) <= 10


CALL = """
    import torch, triton, lucid_triton as lucid
    from lucid_triton.cli.options import activate
    device, misses = activate("auto").torch, []
    triton.knobs.compilation.listener = lambda cache_hit, **_: misses.append(not cache_hit)
    print(lucid.pad(torch.tensor([1, 2, 3], device=device), (2, 7), "symmetric", out=None).tolist()[:3], sum(misses))
"""


def test_a_second_process_compiles_nothing_even_if_the_cache_folder_is_unusable(python, tmp_path):
    pytest.importorskip("triton")
    (tmp_path / "file").touch()
    own = {"TRITON_CACHE_DIR": str(tmp_path / "triton")}
    assert python(CALL, LUCID_TRITON_CACHE=str(tmp_path / "cache"), **own) == "[2, 1, 1] 1\n"
    assert len(list(tmp_path.glob("cache/source/*.py"))) == 1
    assert python(CALL, LUCID_TRITON_CACHE=str(tmp_path / "file" / "cache"), **own) == "[2, 1, 1] 0\n"


def test_everything_on_the_cpu_works_without_triton(python):
    script = """
        import sys
        sys.modules["triton"] = None
        import lucid_triton as lucid
        x = lucid.Tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True, device="cpu")
        lucid.fuse(lambda a: a.pad(1, "edge").tile(2).tril())(x).backward()
        print(x.grad.tolist())
    """
    assert python(script) == "[[10.0, 0.0], [16.0, 10.0]]\n"


@pytest.mark.parametrize(
    "call",
    [
        lambda x: lucid.pad(x, 1, "reflect"),
        lambda x: lucid.tile(x, 2),
        lambda x: lucid.triu(x),
        lucid.fuse(lambda x: lucid.roll(lucid.pad(x, 1), 1, 0)),
    ],
)
def test_a_warm_call_only_allocates_its_result(kernel_device, call):
    """So there is no copy of a strided input, no copy to the device and no sync."""
    x = torch.ones(9, 20, device=kernel_device).T
    call(x)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        call(x)
    outermost = [event.name for event in profile.events() if event.cpu_parent is None and "::" in event.name]
    assert outermost == ["aten::empty_strided"]


def test_lazy_zeros_do_not_take_the_plan_of_a_real_tensor(kernel_device):
    lucid.pad(torch.ones(3, device=kernel_device), 1, value=2)
    assert lucid.pad(torch._efficientzerotensor(3, device=kernel_device), 1, value=2).tolist() == [2, 0, 0, 0, 2]
