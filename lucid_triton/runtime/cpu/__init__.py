"""Runs a transfer through torch's strided copies, for CPU tensors and those of any device without Triton."""

from collections.abc import Callable

import torch

from ...maps import Transfer
from . import boxes, host, triangles
from .gather import Gather
from .moves import CARRIERS, Move, View

Executor = Callable[[torch.Tensor, torch.Tensor], None]


def prepare(transfer: Transfer) -> Executor:
    """A function of (src, dst) that carries out `transfer`, whose offsets count from each tensor's first element."""
    moves = plan(transfer)
    host_moves = host.adapt(transfer, moves, plan)
    carrier, sums = CARRIERS[transfer.itemsize], transfer.sums

    def bits(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_complex():
            tensor = torch.view_as_real(tensor.detach()) if sums else tensor.detach()
        return tensor.view(carrier)  # a view as integers is outside the graph

    def run(src: torch.Tensor, dst: torch.Tensor) -> None:
        src, dst = bits(src), bits(dst)
        if transfer.src_digits:
            src = View.of(transfer.src_digits).read(src).contiguous()
        unravelled = View.of(transfer.dst_digits).read(dst) if transfer.dst_digits else None
        if unravelled is not None:
            dst = dst.new_empty(unravelled.shape)
        for move in host_moves if dst.is_cpu else moves:
            move(src, dst)
        if unravelled is not None:
            unravelled.copy_(dst)

    return run


def plan(transfer: Transfer) -> list[Move]:
    """A few strided moves where the transfer's structure allows, and a gather by index otherwise."""
    has_band = any(step.rule == "band" for step in transfer.steps())
    moves = triangles.plan(transfer) if has_band else boxes.plan(transfer)
    return [Gather(transfer)] if moves is None else moves
