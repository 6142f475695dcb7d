"""CPU kernels for the fused LSTM cell, which torch has only for CUDA. The card takes the cell's values from these."""

import torch
from torch import Tensor

_library = torch.library.Library("aten", "IMPL")


def register() -> None:
    _library.impl("_thnn_fused_lstm_cell", _forward, "CPU")
    _library.impl("_thnn_fused_lstm_cell_backward_impl", _backward, "CPU")


def _forward(input_gates: Tensor, hidden_gates: Tensor, old_cell: Tensor, *biases: Tensor | None) -> tuple[Tensor, ...]:
    gates = sum((bias for bias in biases if bias is not None), input_gates + hidden_gates)
    i, f, g, o = gates.chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    cell = f * old_cell + i * g
    return o * cell.tanh(), cell, torch.cat([i, f, g, o], 1)


def _backward(
    to_hidden: Tensor | None, to_cell: Tensor | None, old_cell: Tensor, cell: Tensor, gates: Tensor, has_bias: bool
) -> tuple[Tensor, ...]:
    (i, f, g, o), squashed = gates.chunk(4, 1), cell.tanh()
    to_hidden = torch.zeros_like(cell) if to_hidden is None else to_hidden
    total = to_hidden * o * (1 - squashed**2) + (0 if to_cell is None else to_cell)
    parts = total * g * i * (1 - i), total * old_cell * f * (1 - f), total * i * (1 - g**2)
    to_gates = torch.cat([*parts, to_hidden * squashed * o * (1 - o)], 1)
    return to_gates, total * f, to_gates.sum(0)
