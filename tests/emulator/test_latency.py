"""The latency model, on kernels whose waits and bank conflicts are known, and against the PTX emulator."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from lucid_triton.base.gpus import GPUS, SECTOR

from . import kernels
from .kernels import sample

triton = pytest.importorskip("triton")
tl = triton.language
latency = pytest.importorskip("lucid_triton.emulator.latency")
sass = pytest.importorskip("lucid_triton.emulator.sass")
disassembly, execution, waits = sass.disassembly, sass.execution, latency.waits


def profiled(gpu, launch, blocks=2):
    with gpu.record(blocks, profile=True) as launches:
        launch()
    assert not launches[0].unprofiled
    return launches[0]


def copy(gpu, elements, block=1024):
    x, y = torch.empty(elements), torch.empty(elements)
    return profiled(gpu, lambda: kernels.copy[(elements // block,)](x, y, elements, 0, block, False))


@pytest.mark.smoke
def test_a_large_copy_takes_one_trip_and_runs_at_copy_speed(gpu):
    launch = copy(gpu, 1 << 25)
    found = latency.model([launch.profile], 8 << 25)
    assert (found.limit, found.trips, found.passes) == ("dram", 1, 4)
    assert found.share > 0.99 and found.waves == (1 << 15) / 132 / 16
    assert (launch.profile.sectors, launch.profile.moved_bytes) == (256, 8192)
    assert 32 * launch.profile.issued * launch.profile.blocks == pytest.approx(launch.instructions, rel=0.1)


def test_a_small_grid_waits_and_small_blocks_start_too_slowly(gpu):
    few = latency.model([copy(gpu, 132 << 10).profile], 8 * 132 << 10)
    assert few.limit == "latency" and few.share == pytest.approx(1200 / 3050, rel=0.15)  # 4 KiB in flight on each
    tiny = latency.model([copy(gpu, 1 << 25, 128).profile], 8 << 25)
    assert tiny.limit == "block starts" and tiny.share == pytest.approx(1024 * 1.65 / 3050, rel=0.01)


def test_another_launch_adds_its_own_time(gpu):
    large = copy(gpu, 1 << 25).profile
    found = latency.model([large, large], 8 << 25)
    assert found.limit == "other launches" and found.share == pytest.approx(0.5, rel=0.01)


def test_loads_in_series_each_take_a_trip(gpu):
    x, y = torch.empty(12 * 512), torch.empty(12 * 512)
    assert profiled(gpu, lambda: kernels.loop[(1,)](x, y, 12, 1)).profile.trips == 12


def test_an_address_that_is_loaded_takes_a_trip_of_its_own(gpu):
    pieces, y = [torch.empty(128) for _ in range(3)], torch.empty(3, 128)
    table = torch.tensor([piece.data_ptr() for piece in pieces])
    profile = profiled(gpu, lambda: kernels.through_table[(3,)](table, y)).profile
    assert (profile.trips, profile.sectors) == (2, 4 + 16 + 16)


@pytest.mark.parametrize(("stride", "passes"), [(0, 1), (4, 1), (8, 2), (128, 32), (132, 1)])
def test_a_warp_takes_a_pass_for_each_word_in_its_busiest_bank(stride, passes):
    access = execution.Access(np.ones((1, 32), bool), stride * np.arange(32)[None])
    assert waits._bank_passes(access) == passes
    assert waits._bank_passes(access._replace(lanes=np.arange(32)[None] < 16)) == max(1, passes // 2)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_the_sass_finds_the_addresses_that_the_ptx_does(gpu, dtype):
    """Sectors are scattered by arithmetic of every kind, so any slip in it changes their number."""
    keys = (sample((4 * 128,), torch.int64) * 7654321 + torch.arange(4 * 128) ** 3).to(dtype)
    x, y = torch.empty(1 << 12), torch.empty(4 * 128)
    assert all(tensor.data_ptr() % 32 == 0 for tensor in (keys, x, y))
    launch = profiled(gpu, lambda: kernels.scattered[(4,)](keys, x, y, 13), blocks=None)
    assert 4 * launch.profile.sectors * SECTOR == launch.cache_bytes
    assert 4 * launch.profile.moved_bytes == launch.loaded_bytes + launch.stored_bytes


def test_what_is_not_modelled_is_said_and_the_counts_stay(gpu, monkeypatch):
    monkeypatch.delitem(sass.arithmetic._OPCODES, "ISETP")
    x, y = torch.ones(1024), torch.zeros(1024)
    with gpu.record(profile=True) as launches:
        kernels.copy[(1,)](x, y, 1024, 0, 1024, False)
    assert launches[0].profile is None and launches[0].unprofiled.startswith("not modelled: ISETP")
    assert launches[0].stored_bytes == 4096 and y.all()


def test_kernels_are_disassembled_together_and_once_unless_the_listing_is_damaged(gpu, monkeypatch, tmp_path):
    originals, copies = [copy(gpu, 1 << 12, block).files for block in (128, 1024)], []
    for number, files in enumerate(originals):
        copies.append({suffix: str(tmp_path / f"{number}{suffix}") for suffix in (".cubin", ".ptx")})
        for suffix, path in copies[-1].items():
            Path(path).write_bytes(Path(files[suffix]).read_bytes())
    runs, run = [], subprocess.run
    monkeypatch.setattr(
        subprocess, "run", lambda *args, **options: runs.extend(set(args[0]) & {"-b"}) or run(*args, **options)
    )
    sass.disassemble(copies)
    sass.disassemble(copies)
    second = sass.function(copies[1][".cubin"])
    whole = disassembly.listing(second)
    assert len(runs) == 1
    next(tmp_path.glob("1.*.listing")).write_text("EXIT")
    assert disassembly.listing(second) == whole and len(runs) == 2


def test_a_cubin_is_read_as_cuobjdump_reads_it(gpu):
    cubin = copy(gpu, 1 << 12).files[".cubin"]
    found = sass.function(cubin)
    usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin], text=True)
    assert f"REG:{found.registers} STACK:{found.stack_bytes} " in usage
    assert (found.capability, found.shared_bytes, found.parameters[:3]) == (90, 0, ((0, 8), (8, 8), (16, 4)))


@triton.jit
def interleave(src, dst):
    """Each request fills a quarter of every sector that it stores to."""
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    for k in tl.static_range(4):
        tl.store(dst + 4 * i + k, tl.load(src + k * 256 * tl.num_programs(0) + i))


def test_stores_that_fill_part_of_a_sector_are_held_back_by_l2(gpu):
    x, y = torch.empty(1 << 24, dtype=torch.int64), torch.empty(1 << 24, dtype=torch.int64)
    profile = profiled(gpu, lambda: interleave[(1 << 14,)](x, y)).profile
    assert (profile.moved_bytes, profile.l2_bytes) == (2 * 8192, 8192 + 4 * 8192)
    found = latency.model([profile], x.nbytes + y.nbytes)
    assert found.limit == "l2" and found.share == pytest.approx(1.8 / 2.5, rel=0.01)


def test_one_profile_serves_every_gpu(gpu):
    profile = copy(gpu, 1 << 25, 512).profile
    found = {name: latency.model([profile], 8 << 25, each) for name, each in GPUS.items()}
    assert [each.limit for each in found.values()] == ["dram", "dram", "latency", "latency"]
    assert found["B200"].share < found["H200"].share < found["H100"].share
    assert found["A100"].waves == (1 << 16) / 108 / 16
