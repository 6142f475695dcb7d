"""Calls Triton's C launcher without the Python layer above it, which costs more than the launcher does.

`CompiledKernel.run` has one signature in every supported Triton, and the layer below does not. So this watches what
`run` hands down, and skips `run` only if that has a form which it understands.
"""

import copy
from collections.abc import Callable
from typing import Any

Start = Callable[[int, int, int], object]  # (stream, address to read, address to write)


def starter(compiled: Any, grid: tuple[int, int, int], numbers: tuple[int, ...]) -> Start:
    (x, y, z), run, function, metadata = grid, compiled.run, compiled.function, compiled.packed_metadata

    def through(launcher: Any) -> Start:
        return lambda on, src, dst: launcher(x, y, z, on, function, metadata, None, None, None, src, dst, *numbers)

    needs = ("global_scratch_size", "profile_scratch_size", "gsan_enabled")
    if not hasattr(run, "launch") or any(getattr(run, name, 0) for name in needs):
        return through(run)
    seen: list[tuple[Any, ...]] = []
    spy, launch = copy.copy(run), run.launch
    spy.launch = lambda *arguments: seen.append(arguments)
    through(spy)(-1, -2, -3)
    own = (-2, -3, *numbers)
    if len(seen) == 1 and seen[0][:4] == (x, y, z, -1):
        if seen[0][-1] == own:
            fixed = seen[0][4:-1]
            return lambda on, src, dst: launch(x, y, z, on, *fixed, (src, dst, *numbers))
        if seen[0][-len(own) :] == own:
            fixed = seen[0][4 : -len(own)]
            return lambda on, src, dst: launch(x, y, z, on, *fixed, src, dst, *numbers)
    return through(run)
