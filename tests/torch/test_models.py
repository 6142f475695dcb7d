"""Real architectures, built small with random weights, under `accelerate`."""

import math
from collections import Counter

import pytest
import torch

from lucid_triton.base.card import is_emulated
from lucid_triton.engine import plans
from lucid_triton.torch import accelerate

from .helpers import FULL, Described

transformers = pytest.importorskip("transformers")


def swin():
    """Pads the image to whole patches, and the patches to whole windows."""
    config = transformers.SwinConfig(
        image_size=22, patch_size=4, embed_dim=8, depths=[2], num_heads=[2], window_size=4, drop_path_rate=0.0
    )
    return transformers.SwinModel(config), (2, 3, 22, 22), lambda output: output.last_hidden_state


def encodec():
    """An audio codec's encoder, whose causal convolutions pad by reflection."""
    config = transformers.EncodecConfig(
        hidden_size=8, num_filters=4, upsampling_ratios=[2], num_lstm_layers=1, codebook_size=4, pad_mode="reflect"
    )
    return transformers.EncodecModel(config).encoder, (2, 1, 101), lambda output: output


class Llama(torch.nn.Module):
    """Rotary embeddings by slices and joins, and grouped heads by copies."""

    def __init__(self):
        super().__init__()
        sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 4, "num_key_value_heads": 2}
        config = transformers.LlamaConfig(**sizes, num_hidden_layers=1, vocab_size=4, attn_implementation="eager")
        self.model = transformers.LlamaModel(config)

    def forward(self, embeddings):
        return self.model(inputs_embeds=embeddings)


def llama():
    return Llama(), (2, 6, 16), lambda output: output.last_hidden_state


@pytest.mark.parametrize(
    ("build", "taken"),
    [
        (swin, {"pad", "roll", "copy_", "slice_backward"}),
        (encodec, {"pad", "pad_backward"}),
        (llama, {"cat", "copy_", "slice_backward"}),
    ],
)
def test_the_slow_moves_are_taken_and_nothing_changes(device, request, build, taken):
    emulated = device == "cpu" or is_emulated(torch.device(device))
    if request.node.callspec.params["device"] == "kernels" and emulated and not FULL:
        pytest.skip("the emulator takes a minute; set LUCID_TRITON_TEST_FULL=1")
    torch.manual_seed(0)
    model, shape, pick = build()
    model.to(device, torch.float64)
    x = torch.randn(shape, device=device, dtype=torch.float64, requires_grad=True)

    def step():
        y = pick(model(x))
        upstream = torch.linspace(-1, 1, y.numel(), device=y.device, dtype=y.dtype).reshape(y.shape)
        return y, torch.autograd.grad(y, [x, *model.parameters()], upstream, allow_unused=True)

    expected, expected_gradients = step()
    with Described(min_bytes=0) as described:
        step()
    with plans.capture() as launched, accelerate(min_bytes=0) as calls:
        result, gradients = step()

    assert calls.moves.total() == len(launched) > 0
    assert taken <= calls.moves.keys()
    slow = Counter(described.written)
    ours = Counter(math.prod(result.shape) * result.dtype.itemsize for plan in launched for result in plan.results)
    assert sum((slow & ours).elements()) >= 0.9 * sum(slow.elements())
    assert expected.std() > 1e-3 < expected_gradients[0].std()
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(gradients, expected_gradients)
