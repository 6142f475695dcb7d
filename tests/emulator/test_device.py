"""Recording, counting, threads, and what installing the emulator does to a process."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from . import kernels
from .kernels import sample

emulator = pytest.importorskip("lucid_triton.emulator")


def copy(x, shift=0):
    y = torch.zeros_like(x)
    kernels.copy[(len(x) // 1024,)](x, y, len(x), shift, 1024, False)
    return y


@pytest.mark.smoke
def test_counts_of_a_perfect_copy(gpu):
    x = sample((1 << 16,), torch.float32)
    with gpu.record() as launches:
        copy(x)
    (launch,) = launches
    assert (launch.name, launch.grid, launch.threads) == ("copy", (64, 1, 1), 128)
    assert launch.dram_bytes == launch.cache_bytes == launch.loaded_bytes + launch.stored_bytes == 2 * x.nbytes
    assert launch.loads == launch.stores == x.nbytes / 512
    assert launch.load_widths == launch.store_widths == (16,)
    assert 8 <= launch.registers <= 32
    assert launch.spills == 0


def test_a_misaligned_copy_costs_requests_and_sectors(gpu):
    x = sample((4099,), torch.float32)
    with gpu.record() as launches:
        copy(x[:4096], shift=3)
    (launch,) = launches
    assert launch.load_widths == (4,)
    assert launch.loads == 4096 / 32
    assert launch.dram_bytes == 2 * 4 * 4096 + 32 < launch.cache_bytes


@pytest.mark.parametrize(("stages", "most"), [(1, 12), (3, 48)])
def test_a_loop_is_counted_by_its_body(gpu, stages, most):
    x, y = sample((128 * 512,), torch.float32), torch.zeros(128 * 512)
    with gpu.record() as launches:
        kernel = kernels.loop[(1,)](x, y, 128, stages)
    assert torch.equal(x, y)
    assert 4 <= launches[0].instructions / 128 / 128 <= most
    assert kernel.n_regs == launches[0].registers


def test_a_sample_runs_a_few_blocks_and_scales_their_counts(gpu):
    x = torch.ones(1 << 16)
    with gpu.record(sample=8) as launches:
        written = copy(x).view(64, 1024).all(1)
    assert (written.sum(), written[0], written[-1]) == (8, True, True)
    assert launches[0].dram_bytes == 2 * x.nbytes
    with pytest.raises(ValueError, match="sample must be"), gpu.record(sample=0):
        pass


def test_recordings_nest(gpu):
    x = torch.ones(4096)
    with gpu.record() as outer:
        with gpu.record(sample=2) as inner:
            assert not copy(x).all()
        assert copy(x).all()
    copy(x)
    assert (len(outer), len(inner)) == (2, 1)


def test_idle_launches_do_nothing(gpu):
    x = torch.ones(1024)
    with gpu.record() as launches, gpu.idle():
        with gpu.idle():
            assert not copy(x).any()
        assert not copy(x).any()
    assert launches == []
    assert copy(x).all()


@pytest.mark.smoke
def test_each_thread_gets_its_own_results_faults_and_records(gpu):
    def work(i):
        x = torch.full((1024 * (i + 1),), float(i))
        with gpu.record() as launches:
            for _ in range(10):
                assert torch.equal(copy(x), x)
                if i == 3:
                    with pytest.raises(emulator.KernelFault):
                        copy(x, shift=16)
        return [launch.grid[0] for launch in launches]

    x = copy(torch.ones(1024))
    with gpu.record() as unclaimed, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [[i + 1] * 10 for i in range(8)]
        pool.submit(copy, x).result()
    assert len(unclaimed) == 1


def test_one_device_per_process(gpu):
    assert emulator.install() is emulator.install(90) is emulator.installed() is gpu
    assert kernels.triton.runtime.driver.active.emulated
    with pytest.raises(RuntimeError, match="already emulates sm_90"):
        emulator.install(80)


FRESH_PROCESS = """
import ctypes, os, sys, pytest, torch
from lucid_triton import emulator
from tests.emulator import kernels

ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
with pytest.MonkeyPatch.context() as patch, pytest.raises(RuntimeError, match="needs a C compiler.*no-such-cc"):
    patch.setenv("CC", "no-such-cc")
    emulator.install()
with pytest.MonkeyPatch.context() as patch, pytest.raises(RuntimeError, match="real CUDA driver.*fresh process"):
    patch.setattr(torch.cuda, "is_initialized", lambda: True)
    emulator.install()
assert emulator.installed() is None

before = dict(os.environ)
emulator.install(80)
y = torch.zeros(3, dtype=torch.int32)
assert "sm_80" in kernels.coordinates[(3,)](y).asm["ptx"]
assert y.tolist() == [0, 1, 2]
assert os.environ == before

for name in [name for name in sys.modules if name.startswith("lucid_triton")]:
    del sys.modules[name]
import lucid_triton as lucid
from lucid_triton import emulator as again

assert again.installed() is again.install() is not emulator.installed() and again.install().capability == 80
os.environ["LUCID_TRITON_BACKEND"] = "triton"
with again.install().record() as launches:
    assert lucid.flip(y).tolist() == [2, 1, 0]
    kernels.coordinates[(3,)](y.zero_())  # loaded before the second import
assert y.tolist() == [0, 1, 2] and list(map(type, launches)) == [again.Launch] * 2
"""


@pytest.mark.smoke
def test_a_fresh_process_beside_a_driver_that_has_no_device(tmp_path):
    """As on a GPU machine with every device hidden, where torch still loads libcuda.so.1."""
    source, library, temporary = tmp_path / "hidden.c", tmp_path / "libcuda.so.1", tmp_path / "temporary"
    names = "cuInit cuLaunchKernelEx cuModuleLoadData cuCtxGetCurrent cuDeviceGetAttribute cuPointerGetAttribute"
    source.write_text("".join(f"int {name}() {{ return 100; }}\n" for name in names.split()))
    flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", library], check=True)
    temporary.mkdir()
    result = subprocess.run(
        [sys.executable, "-c", FRESH_PROCESS, library],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "TMPDIR": str(temporary)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert list(temporary.iterdir()) == []
