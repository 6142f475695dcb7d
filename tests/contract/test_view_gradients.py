"""Where torch's gradient of a permute is only a view of the upstream one, so is ours."""

import einops
import pytest
import torch

import lucid_triton as lucid
from lucid_triton.engine import plans

PATTERNS = ["b h t d -> b t (h d)", "b h t d -> d t h b", "b h t d -> (b h) t d", "b h (t i) d -> b h i t d"]


def gradient(function, x, upstream):
    x = x.detach().requires_grad_()
    (found,) = torch.autograd.grad(function(x), x, upstream)
    return found, found.untyped_storage().data_ptr() == upstream.untyped_storage().data_ptr()


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("layout", ["contiguous", "reversed", "expanded"])
def test_it_is_a_view_exactly_where_torchs_is(device, pattern, layout):
    torch.manual_seed(0)
    x, sizes = torch.randn(2, 3, 4, 5, device=device), {"i": 2} if "i" in pattern else {}
    shape = einops.rearrange(x, pattern, **sizes).shape
    upstream = {
        "contiguous": torch.randn(shape, device=device),
        "reversed": torch.randn(shape[::-1], device=device).permute(*reversed(range(len(shape)))),
        "expanded": torch.randn((), device=device).expand(shape),
    }[layout]
    theirs, is_view = gradient(lambda x: einops.rearrange(x, pattern, **sizes).contiguous(), x, upstream)
    with plans.capture() as passes:
        ours, ours_is_view = gradient(lambda x: lucid.rearrange(x, pattern, **sizes), x, upstream)
    assert torch.equal(ours, theirs) and ours_is_view == is_view and len(passes) == 2 - is_view


def test_a_copy_passes_its_gradient_on_unless_it_converts():
    x, upstream = torch.ones(3, 4).t(), torch.ones(4, 3)
    assert gradient(lucid.copy, x, upstream)[1]
    assert not gradient(lambda x: lucid.copy(x, dtype=torch.float64), x, upstream.double())[1]
    assert [each.origin for each in lucid.explain("copy", x).gradient] == ["views"]


def test_the_view_can_be_differentiated_again():
    x = torch.arange(24.0, dtype=torch.float64).view(2, 3, 4).requires_grad_()
    assert torch.autograd.gradgradcheck(lambda x: lucid.rearrange(x, "a b c -> c (a b)") ** 2, x)
