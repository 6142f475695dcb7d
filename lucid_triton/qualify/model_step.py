"""One step of a model. `qualify` times it on a GPU, and benchmarks/model_savings.py models the same step."""

import contextlib
import importlib

import torch

from .architectures import MODELS


class ModelStep:
    """A forward pass, and a backward pass and AdamW if the model trains. A tiny model stands in unless `full`."""

    def __init__(self, name: str, device: torch.device, full: bool) -> None:
        library, build = MODELS[name]
        module = importlib.import_module(library)
        torch.manual_seed(0)
        with device:
            built = build(module, full)
        self.on_gpu, self._trains = device.type == "cuda", built.trains
        self._autocasts = self.on_gpu and built.trains and built.autocast
        dtype = torch.bfloat16 if self.on_gpu and not built.trains else torch.float32
        self._model = built.model.to(device, dtype).train(built.trains).requires_grad_(built.trains)
        self._input = built.input.to(dtype) if built.input.is_floating_point() else built.input
        self._parameters = list(self._model.parameters())
        self._optimizer = torch.optim.AdamW(self._parameters, lr=1e-6, fused=self.on_gpu)
        self._upstream: torch.Tensor | None = None
        precision = "bfloat16 autocast" if self._autocasts else str(dtype).removeprefix("torch.")
        size = "" if full else "A tiny model like "
        self.description = f"{size}{built.description}; input {list(built.input.shape)}, {precision}"

    def __call__(self) -> None:
        self.results()
        if self._trains:
            self._optimizer.step()

    def results(self) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """The output and the gradients. The loss weights the output at random, since a norm would hide a plain sum."""
        self._optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16) if self._autocasts else contextlib.nullcontext():
            output = self._model(self._input)
        output = output if isinstance(output, torch.Tensor) else output[0]
        if self._trains:
            if self._upstream is None:
                self._upstream = torch.randn_like(output)
            output.backward(self._upstream)
        return output.detach(), [parameter.grad for parameter in self._parameters if parameter.grad is not None]
