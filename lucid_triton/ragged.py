"""The ragged ops under their first names. They are ordinary ops now: see `lucid_triton.explain` for their kernels."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from .api.conversion import plain
from .api.dispatch import call
from .api.functions import pad_stack
from .codegen import Config, Kernel, Work, generate, heuristic
from .codegen.ragged import Collapse, Expansion, Slots, Table
from .engine.context import context
from .engine.passes import Plan
from .maps import Layout
from .ops import repetition
from .ops.repetition import is_per_element

__all__ = ["capture", "examples", "is_per_element", "pad_stack", "repeat"]


class Launched(NamedTuple):
    kernel: Kernel
    config: Config
    blocks: int
    numbers: tuple[int, ...]


def repeat(a: Any, repeats: Any, axis: Any = None, *, output_size: Any = None, out: Any = None) -> Any:
    """`numpy.repeat` with a count for each element. `output_size`, their sum, spares counts on a GPU a sync."""
    return call(repetition.repeat, a, (repetition.per_element(repeats, plain(output_size)), axis), out)


@contextlib.contextmanager
def capture() -> Iterator[list[Launched]]:
    """Collects the launches of the ragged ops."""
    launches: list[Launched] = []

    def note(plan: Plan, sources: object) -> None:
        for each in plan.passes:
            if each.program and each.choice and not each.task.part.path:
                launches.extend(Launched(k, each.choice.config, k.grid[0], k.numbers) for k in each.program.kernels)

    with context.observing(note):
        yield launches


def examples() -> dict[str, dict[str, Kernel]]:
    """A kernel of each op in each direction. Nothing is compiled or allocated."""
    few, many = Layout((64, 512, 256), (512 * 256, 256, 1)), Layout((64, 2560, 256), (2560 * 256, 256, 1))
    table, slots = Table(512, 2560, 0), Slots(Layout((256, 30000), (30000, 1)), 4, 16, 1 << 27, 0, False, True)
    works: dict[str, tuple[Work, Work]] = {
        "repeat_counts": (Expansion(few, many, 1, 2, table), Collapse(many, few, 1, 2, "float16", table, 12)),
        "pad_stack": (slots, slots._replace(fill=None)),
    }
    return {
        name: {way: generate(w, heuristic(w)).kernels[0] for way, w in zip(("forward", "backward"), both, strict=True)}
        for name, both in works.items()
    }
