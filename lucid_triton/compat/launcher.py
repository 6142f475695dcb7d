"""Calls Triton's C launcher without the Python layer above it. Checked on Triton 3.6, 3.8 and 3.9.

That layer costs more than the launcher does. `CompiledKernel.run` has one signature in every supported Triton, and the
layer below does not. So this watches what `run` hands down, and skips `run` only if that has a form which it knows.
"""

import copy
from collections.abc import Callable
from typing import Any

Grid = tuple[int, int, int]
Start = Callable[[Grid, int, tuple[int, ...]], object]  # takes the grid, the stream and the kernel's arguments


def starter(compiled: Any, hooks: Any) -> Start:
    """`hooks` is `triton.knobs.runtime`. While a profiler has a launch hook there, launches take Triton's own way."""
    run, handles = compiled.run, (compiled.function, compiled.packed_metadata, None, None, None)

    def in_full(grid: Grid, stream: int, arguments: tuple[int, ...]) -> object:
        return compiled[grid](*arguments, stream=stream)

    needs = ("global_scratch_size", "profile_scratch_size", "gsan_enabled")
    if not hasattr(run, "launch") or any(getattr(run, name, 0) for name in needs):
        return in_full
    seen: list[tuple[Any, ...]] = []
    spy, launch = copy.copy(run), run.launch
    spy.launch = lambda *arguments: seen.append(arguments)
    spy(-1, -2, -3, -4, *handles, -5, -6)
    if len(seen) != 1 or seen[0][:4] != (-1, -2, -3, -4) or (-5, -6) not in (seen[0][-1], seen[0][-2:]):
        return in_full
    nested = seen[0][-1] == (-5, -6)
    fixed = seen[0][4 : -1 if nested else -2]

    def directly(grid: Grid, stream: int, arguments: tuple[int, ...]) -> object:
        before, after = hooks.launch_enter_hook, hooks.launch_exit_hook  # each a chain, a function or None
        if getattr(before, "calls", before) or getattr(after, "calls", after):
            return in_full(grid, stream, arguments)
        x, y, z = grid
        return launch(x, y, z, stream, *fixed, arguments) if nested else launch(x, y, z, stream, *fixed, *arguments)

    return directly
