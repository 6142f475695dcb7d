import pytest
import torch

from lucid_triton.checking import Reference, compare, fits, poison, poisoned
from lucid_triton.workloads import Workload
from lucid_triton.workloads.tensors import DTYPES

REFLECT = Workload("a", "pad", (2, 3, 8), "float32", {"pad_width": 2, "mode": "reflect", "axes": [2]})


def test_a_mismatch_shows_its_count_and_first_coordinates():
    expected = torch.zeros(3, 400, dtype=torch.int32)
    result = expected.clone()
    result[1, 2:] = 7
    mismatch = compare(result.mT.contiguous().mT, expected)
    assert str(mismatch).startswith("398 of 1,200 values differ: [1, 2] is 7, not 0; [1, 3] is 7, not 0")
    assert len(mismatch.first) == 5


def test_bits_are_compared():
    nans = torch.tensor([0x7FC00000, 0x7FC00001], dtype=torch.int32).view(torch.float32)
    assert compare(nans, nans.clone()) is None
    assert compare(nans, nans.flip(0))
    assert compare(torch.tensor(0.0), torch.tensor(-0.0)).first == (((), 0.0, -0.0),)
    assert compare(torch.tensor([1 + 2j]).conj(), torch.tensor([1 - 2j])) is None
    assert compare(torch.tensor([1 + 2j]), torch.tensor([1 - 2j]))


def test_shape_and_dtype_are_compared():
    assert "shape (1, 2), not" in str(compare(torch.zeros(1, 2), torch.zeros(2)))
    assert "torch.int32 of" in str(compare(torch.zeros(2, dtype=torch.int32), torch.zeros(2)))


@pytest.mark.parametrize("name", DTYPES)
def test_allocations_are_poisoned(name):
    zeros = torch.zeros(64, dtype=getattr(torch, name))
    with poisoned():
        fresh = torch.empty_like(zeros)
    assert not torch.are_deterministic_algorithms_enabled()
    assert str(compare(fresh, zeros)).startswith("64 of 64")
    assert compare(poison(zeros), fresh) is None


def test_a_reference_accepts_another_right_implementation():
    assert Reference(REFLECT).check(lambda x: torch.nn.functional.pad(x, (2, 2), "reflect")) is None


def test_a_skipped_cell_is_caught_after_a_good_call():
    reference = Reference(REFLECT)

    def skips_a_cell(x):
        out = torch.empty(2, 3, 12)
        out.view(-1)[:-1] = reference.output.reshape(-1)[:-1]
        return out

    assert reference.check_values() is None
    assert str(reference.check_values(skips_a_cell)).startswith("1 of 72 values differ: [1, 2, 11] is nan")


def test_a_wrong_gradient_is_caught_behind_right_values():
    def forgets_the_borders(x):
        return torch.cat([x.detach()[..., [2, 1]], x, x.detach()[..., [6, 5]]], -1)

    assert "gradients differ" in str(Reference(REFLECT).check(forgets_the_borders))


def test_fits():
    assert fits(REFLECT, torch.device("cpu"))
    assert not fits(Workload("a", "tile", (1,), "int8", {"reps": 2**50}), torch.device("cpu"))
