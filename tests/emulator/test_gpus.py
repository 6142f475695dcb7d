"""The GPUs that the latency model knows."""

import pytest

from lucid_triton.base import gpus


@pytest.mark.parametrize(
    ("name", "architecture", "expected"),
    [
        ("NVIDIA H100 80GB HBM3", 90, "H100"),
        ("NVIDIA A100-SXM4-40GB", 80, "A100"),
        ("NVIDIA GH200 480GB", 90, "H200"),
        ("NVIDIA H20-3e", 90, "H200"),
        ("NVIDIA GB300", 103, "B200"),
        ("b200", None, "B200"),
        ("", 100, "B200"),
        ("NVIDIA L40S", 89, "A100"),
        ("NVIDIA GeForce RTX 5090", 120, "A100"),
        ("AMD Instinct MI300X", "gfx942", "H100"),
        ("", None, "H100"),
    ],
)
def test_a_device_is_modelled_as_the_nearest_gpu(name, architecture, expected):
    assert gpus.nearest(name, architecture) is gpus.GPUS[expected]


def test_a_faster_gpu_needs_more_loads_in_flight():
    def share(gpu, block_bytes):
        return gpu.share_of_copy(gpu.multiprocessors * 1600, 16, block_bytes, gpu.copy_life)

    assert [round(share(gpu, 2048), 2) for gpu in gpus.GPUS.values()] == [1, 0.85, 0.75, 0.68]
    assert [share(gpu, 8192) for gpu in gpus.GPUS.values()] == [1] * 4


def test_an_a100_holds_fewer_blocks_of_shared_memory():
    assert [gpu.resident_blocks(4, 32, 32 << 10) for gpu in (gpus.A100, gpus.H100)] == [4, 6]
