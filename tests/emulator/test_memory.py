"""Which accesses the emulator lets through, and which it calls faults."""

import gc
import types
import weakref

import pytest
import torch

from . import kernels
from .kernels import sample

pytestmark = pytest.mark.usefixtures("gpu")
emulator = pytest.importorskip("lucid_triton.emulator")


def copy_bytes(source, target, n, shift):
    """Launch with integer pointers, as the library's runtime does."""
    example = torch.zeros(64, dtype=torch.int8)
    kernel = kernels.copy.warmup(example, example, 5, 3, 128, False, grid=(1,))
    kernel[(1, 1, 1)](source, target, n, shift, 128, False)


@pytest.mark.smoke
@pytest.mark.parametrize(("n", "lie", "message"), [(2048, False, "outside"), (1024, True, "misaligned 16-byte")])
def test_a_fault_names_its_instruction(n, lie, message):
    x = sample((2048,), torch.float32)
    with pytest.raises(emulator.KernelFault, match=f"{message}.*ld.global"):
        kernels.copy[(2,)](x, torch.empty_like(x), n, 3, 1024, lie)


def test_a_store_past_the_end_writes_nothing():
    buffer = bytearray(64)
    x, y = torch.ones(64, dtype=torch.int8), torch.frombuffer(buffer, dtype=torch.int8, count=32)
    with pytest.raises(emulator.KernelFault, match=r"outside.*st\.global"):
        copy_bytes(x.data_ptr(), y.data_ptr(), 33, 0)
    assert not any(buffer)


def test_a_tensor_that_was_not_passed_is_out_of_bounds():
    buffer = bytearray(64)
    x, _neighbour = (torch.frombuffer(buffer, dtype=torch.int8, count=16, offset=at) for at in (0, 32))
    y = torch.zeros(16, dtype=torch.int8)
    with pytest.raises(emulator.KernelFault, match="outside"):
        copy_bytes(x.data_ptr(), y.data_ptr(), 16, 32)


@pytest.mark.smoke
def test_a_pointer_may_be_rounded_down_but_an_access_may_not():
    x, y = torch.frombuffer(bytearray(range(64)), dtype=torch.int8, offset=5), torch.zeros(9, dtype=torch.int8)
    base, skipped = x.data_ptr() & -16, x.data_ptr() % 16
    copy_bytes(base, y.data_ptr(), 9, skipped)
    assert y.tolist() == list(range(5, 14))
    with pytest.raises(emulator.KernelFault, match="outside"):
        copy_bytes(base, y.data_ptr(), 9, skipped - 1)


def test_a_null_pointer_may_be_passed_but_not_read():
    y = torch.zeros(9, dtype=torch.int8)
    copy_bytes(0, y.data_ptr(), 0, 0)
    with pytest.raises(emulator.KernelFault, match="outside"):
        copy_bytes(0, y.data_ptr(), 9, 0)


def test_a_tensor_that_no_frame_holds_is_found():
    holder = types.SimpleNamespace(x=sample((9,), torch.int8), y=torch.zeros(9, dtype=torch.int8))
    copy_bytes(holder.x.data_ptr(), holder.y.data_ptr(), 9, 0)
    assert torch.equal(holder.x, holder.y)


def test_pointer_table():
    rows, y = [torch.full((128,), float(i)) for i in range(300)], torch.zeros(300, 128)
    table = torch.tensor([row.data_ptr() for row in rows])
    kernels.through_table[(300,)](table, y)
    assert torch.equal(y, torch.stack(rows))
    table[7] += 4
    with pytest.raises(emulator.KernelFault, match="outside"):
        kernels.through_table[(300,)](table, y)


def test_a_launch_keeps_no_tensor_alive():
    row, y = torch.ones(128), torch.zeros(1, 128)
    kernels.through_table[(1,)](torch.tensor([row.data_ptr()]), y)  # compiling leaves cycles of its own
    gc.collect()
    gc.disable()
    try:
        kernels.through_table[(1,)](torch.tensor([row.data_ptr()]), y)
        references = weakref.ref(row), weakref.ref(y)
        del row, y
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_grid_limit():
    with pytest.raises(RuntimeError, match="invalid argument"):
        kernels.coordinates[(1, 65536)](torch.zeros(1, dtype=torch.int32))


def test_one_store_reaches_tensors_with_unmapped_memory_between_them(gpu):
    """Small tensors lie all over the heap, and a large one is mapped far above it."""
    x, pieces = torch.arange(128.0), [torch.zeros(128) for _ in range(100)] + [torch.empty(1 << 25)]
    kernels.into_table[(len(pieces),)](x, torch.tensor([piece.data_ptr() for piece in pieces]))
    assert all(torch.equal(piece[:128], x) for piece in pieces)
