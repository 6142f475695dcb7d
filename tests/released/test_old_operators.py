"""The operators that saved programs name still have their values and their derivatives."""

import pytest
import torch
import torch.nn.functional as F

import lucid_triton  # noqa: F401  (it registers them)

OLD, COUNTS = torch.ops.lucid_triton, torch.tensor([2, 0, 1])
JOINED = (
    "joins1 forward | input 0 float64 2 v1 2 | input 1 float64 2 v1 2 | read 0 float64 2 v1 2; lift 0"
    " | read 1 float64 2 v1 2 | concatenate 0 | read 2 float64 2 v1 2; permute 1 0"
)
CALLS = {
    "move": (
        lambda x: OLD.move(x, "v1 2 keeps_format; resample 1 fill 0.5", [3, 2, 4, -1, 1]),
        lambda x: F.pad(x, (1, 1), value=0.5),
    ),
    "move's gradient": (lambda x: OLD.move(x, "v1 2 transposed; repeat 1", [3, 1, 2]), lambda x: x.sum(1, True)),
    "join": (
        lambda x: OLD.join([x, 2 * x], JOINED, [3, 2, 3, 2, 3, 2, 3, 2, 6, 2])[0],
        lambda x: torch.cat([x, 2 * x]).T,
    ),
    "repeat": (lambda x: OLD.repeat(x, COUNTS, 0, None), lambda x: x[[0, 0, 2]]),
    "repeat, flat": (
        lambda x: OLD.repeat_on_gpu(x, COUNTS.repeat(2), None, 6),
        lambda x: x.flatten()[[0, 0, 2, 3, 3, 5]],
    ),
    "sum_repeats": (lambda x: OLD.sum_repeats(x, COUNTS, 0), lambda x: torch.stack([x[0] + x[1], 0 * x[0], x[2]])),
    "pad_stack": (
        lambda x: OLD.pad_stack([x, x[1:]], [3, 2], 7, "end"),
        lambda x: torch.stack([x, F.pad(x[1:], (0, 0, 1, 0), value=7)]),
    ),
    "unstack": (lambda x: OLD.unstack(x, [1, 0, 2], "start")[2], lambda x: x[2]),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_released_operator(name):
    ours, theirs = CALLS[name]
    batch = torch.arange(12.0, dtype=torch.float64).view(2, 3, 2)
    torch.testing.assert_close(ours(batch[1]), theirs(batch[1]))
    torch.testing.assert_close(torch.vmap(ours)(batch), torch.vmap(theirs)(batch))
    assert torch.autograd.gradcheck(ours, batch[1].requires_grad_(), check_forward_ad=True, check_batched_grad=True)
