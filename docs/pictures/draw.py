"""Draws each op, and its gradient, from what the op really gives: `make pictures`."""

import html
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

import lucid_triton as lucid

FOLDER = Path(__file__).parent

# By op: the call, and the shapes of its inputs x and y. Only the last two axes are drawn.
CALLS: dict[str, tuple[str, list[tuple[int, ...]]]] = {
    "pad": ('pad(x, ((1, 0), (1, 2)), "reflect")', [(2, 3)]),
    "pad_to": ("pad_to(x, multiple=(3, 4))", [(2, 3)]),
    "pad_stack": ("pad_stack([x, y])", [(4,), (2,)]),
    "tile": ("tile(x, (2, 3))", [(2, 2)]),
    "repeat": ("repeat(x, [2, 0, 3], axis=1)", [(2, 3)]),
    "triu": ("triu(x)", [(3, 3)]),
    "tril": ("tril(x, -1)", [(3, 3)]),
    "roll": ("roll(x, 1, axis=1)", [(2, 4)]),
    "flip": ("flip(x, 1)", [(2, 4)]),
    "unfold": ("unfold(x, 0, 3, step=2)", [(7,)]),
    "negative": ("negative(x)", [(2, 3)]),
    "copy": ("copy(x.T)", [(2, 3)]),
    "rearrange": ('rearrange(x, "h (w p) -> (h p) w", p=2)', [(2, 4)]),
    "concatenate": ("concatenate([x, y], axis=1)", [(2, 2), (2, 1)]),
    "stack": ("stack([x, y], axis=1)", [(3,), (3,)]),
    "padding_nd": ("tensorrt.padding_nd(x, (0, 1), (1, -1))", [(1, 1, 2, 3)]),
    "slice": ('tensorrt.slice(x, (0, 2), (2, 4), (1, -1), mode="clamp")', [(2, 3)]),
}

CELL, MARGIN, ARROW, HEADING = 26, 12, 84, 30  # pixels
FILL = "#eeeeee"


def picture(op: str) -> str:
    """An input's elements count up from 1, each with a colour that follows it. So does the upstream gradient."""
    call, shapes = CALLS[op]
    sizes = [torch.Size(shape).numel() for shape in shapes]
    numbers = torch.arange(1.0, sum(sizes) + 1).split(sizes)
    inputs = [each.reshape(shape).requires_grad_() for each, shape in zip(numbers, shapes, strict=True)]
    result = eval(call, vars(lucid) | dict(zip("xy", inputs, strict=False)))
    upstream = torch.arange(1.0, result.numel() + 1).view(result.shape)
    gradients = torch.autograd.grad(result, inputs, upstream)

    height = CELL * max(len(_plane(each)) for each in (*inputs, result))
    half = _width(inputs) + ARROW + _width([result])
    parts = [
        f'<text x="{MARGIN}" y="20" text-anchor="start" font-family="monospace">{html.escape(call)}</text>',
        *_half(MARGIN, height, inputs, result, inputs, result, "forward →"),
        *_half(MARGIN + half + 2 * CELL, height, gradients, upstream, inputs, result, "← gradient"),
    ]
    width, height = max(2 * (MARGIN + half + CELL), 2 * MARGIN + 8 * len(call)), HEADING + height + MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" '
            'font-size="13" text-anchor="middle">',
            f'<rect width="{width}" height="{height}" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _half(
    left: int,
    height: int,
    before: Sequence[torch.Tensor],
    after: torch.Tensor,
    inputs: Sequence[torch.Tensor],
    result: torch.Tensor,
    arrow: str,
) -> Iterator[str]:
    """`before` and `after` give the numbers, and the forward pass's `inputs` and `result` the colours."""
    for numbers, sources in zip(before, inputs, strict=True):
        yield from _grid(left, height, numbers, sources)
        left += _width([numbers]) + MARGIN
    yield f'<text x="{left - MARGIN + ARROW // 2}" y="{HEADING + height // 2 + 4}">{arrow}</text>'
    yield from _grid(left - MARGIN + ARROW, height, after, result)


def _grid(left: int, height: int, numbers: torch.Tensor, sources: torch.Tensor) -> Iterator[str]:
    rows = list(zip(_plane(numbers), _plane(sources), strict=True))
    top = HEADING + (height - CELL * len(rows)) // 2
    for row, cells in enumerate(rows):
        for column, (number, source) in enumerate(zip(*cells, strict=True)):
            x, y = left + CELL * column, top + CELL * row
            colour = f"hsl({abs(source) * 137 % 360}, 70%, 82%)" if source else FILL
            yield f'<rect x="{x}" y="{y}" width="{CELL}" height="{CELL}" fill="{colour}" stroke="#777777"/>'
            yield f'<text x="{x + CELL // 2}" y="{y + 18}">{number}</text>'


def _plane(tensor: torch.Tensor) -> list[list[int]]:
    return tensor.detach().reshape(-1, tensor.shape[-1]).long().tolist()


def _width(tensors: Sequence[torch.Tensor]) -> int:
    return sum(CELL * tensor.shape[-1] + MARGIN for tensor in tensors) - MARGIN


if __name__ == "__main__":
    for name in CALLS:
        (FOLDER / f"{name}.svg").write_text(picture(name), encoding="utf-8")
