"""Runs a transfer through torch's strided copies, for CPU tensors and those of any device without Triton."""

import torch

from ...maps import Transfer
from . import boxes, host, triangles
from .gather import Gather
from .moves import CARRIERS, Move
from .passes import Executor, in_passes


def prepare(transfer: Transfer) -> Executor:
    """A function of (src, dst) that carries out `transfer`, whose offsets count from each tensor's first element."""
    return _in_one_pass(transfer) if transfer.strided and not transfer.casts else in_passes(transfer, _in_one_pass)


def _in_one_pass(transfer: Transfer) -> Executor:
    moves = plan(transfer)
    host_moves = host.adapt(transfer, moves, plan)
    carrier, sums = CARRIERS[transfer.itemsize], transfer.sums

    def bits(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_complex():
            tensor = torch.view_as_real(tensor.detach()) if sums else tensor.detach()
        return tensor.view(carrier)  # a view as integers is outside the graph

    def run(src: torch.Tensor, dst: torch.Tensor) -> None:
        src, dst = bits(src), bits(dst)
        for move in host_moves if dst.is_cpu else moves:
            move(src, dst)

    return run


def plan(transfer: Transfer) -> list[Move]:
    """A few strided moves where the transfer's structure allows, and a gather by index otherwise."""
    has_band = any(step.rule == "band" for step in transfer.steps())
    moves = triangles.plan(transfer) if has_band else boxes.plan(transfer)
    return [Gather(transfer)] if moves is None else moves
