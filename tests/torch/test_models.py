"""Real architectures, built small with random weights, under `accelerate`."""

import pytest
import torch

from lucid_triton.engine import plans
from lucid_triton.torch import accelerate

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


def mobilenet():
    """TensorFlow's "same" padding before each convolution."""
    config = transformers.MobileNetV1Config(image_size=64, depth_multiplier=1 / 32, tf_padding=True)
    return transformers.MobileNetV1Model(config), (2, 3, 64, 64), lambda output: output.last_hidden_state


@pytest.mark.parametrize("build", [swin, encodec, mobilenet])
def test_our_kernels_run_and_change_nothing(kernel_device, build):
    torch.manual_seed(0)
    model, shape, pick = build()
    model.to(kernel_device, torch.float64)
    x = torch.randn(shape, device=kernel_device, dtype=torch.float64, requires_grad=True)

    def step():
        y = pick(model(x))
        upstream = torch.linspace(-1, 1, y.numel(), device=y.device, dtype=y.dtype).reshape(y.shape)
        return y, torch.autograd.grad(y, [x, *model.parameters()], upstream, allow_unused=True)

    expected, expected_gradients = step()
    with plans.capture() as launched, accelerate() as calls:
        result, gradients = step()

    forward = [plan for plan in launched if not plan.index_map.transposed]
    assert len(forward) == calls.total() >= calls["pad"] >= 3
    assert len(launched) > len(forward)
    assert all(plan.program for plan in launched)
    assert expected.std() > 1e-3 < expected_gradients[0].std()
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(gradients, expected_gradients)
