"""Calls Triton's C launcher without the Python layer above it. Checked on Triton 3.6, 3.8 and 3.9.

That layer costs more than the launcher does. `CompiledKernel.run` has one signature in every supported Triton, and the
layer below does not. So this watches what `run` hands down, and skips `run` only if that has a form which it knows.
It also says what a launch needs when the driver is called with no Triton at all.
"""

import copy
import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Grid = tuple[int, int, int]
Start = Callable[[Grid, int, tuple[int, ...]], object]  # takes the grid, the stream and the kernel's arguments

# This is text so that the call can name each argument, since joining them from tuples costs a third of the launch.
_DIRECTLY = """
def directly(grid, stream, arguments):
    try:
        hooked = hooks.launch_enter_hook.calls or hooks.launch_exit_hook.calls
    except AttributeError:  # something has taken the place of a chain of hooks
        hooked = True
    if hooked:
        return in_full(grid, stream, arguments)
    x, y, z = grid
    return launch(x, y, z, stream, {})
"""
_SCRATCH = ("global_scratch_size", "profile_scratch_size", "gsan_enabled")
_ATTRIBUTES = ("launch_cooperative_grid", "launch_pdl")
HIDDEN_ARGUMENTS = (0, 0)  # Triton ends every kernel's parameters with two pointers to scratch memory


class BareKernel(NamedTuple):
    """A loaded kernel, as CUDA's driver launches it."""

    function: int
    threads: int
    shared_bytes: int


class BareLaunch(NamedTuple):
    kernel: BareKernel
    grid: Grid
    buffers: Sequence[int]  # which one each pointer takes
    numbers: Sequence[int]  # the arguments that follow


def bare_kernel(compiled: Any) -> BareKernel | None:
    """None unless a plain `cuLaunchKernel` does all that Triton's launcher would."""
    metadata = compiled.metadata
    if metadata.target.backend != "cuda" or metadata.num_ctas != 1:
        return None
    if any(getattr(compiled.run, name, 0) for name in (*_SCRATCH, *_ATTRIBUTES)):
        return None
    return BareKernel(compiled.function, 32 * metadata.num_warps, metadata.shared)


@functools.cache
def driver_launch() -> ctypes.c_void_p:
    return ctypes.cast(ctypes.CDLL("libcuda.so.1").cuLaunchKernel, ctypes.c_void_p)


def without_hooks(hooks: Any) -> list[tuple[object, str, object]] | None:
    """The attributes, with their holders and values, that show that `triton.knobs.runtime` has no launch hook.

    None if it has one.
    """
    chains = {name: getattr(hooks, name) for name in ("launch_enter_hook", "launch_exit_hook")}
    if any(getattr(chain, "calls", True) for chain in chains.values()):
        return None
    in_place = [(hooks, name, chain) for name, chain in chains.items()]
    return [*in_place, *((chain, "calls", []) for chain in chains.values())]


def starter(compiled: Any, hooks: Any) -> Start:
    """`hooks` is `triton.knobs.runtime`. While a profiler has a launch hook there, launches take Triton's own way."""
    run, handles = compiled.run, (compiled.function, compiled.packed_metadata, None, None, None)

    def in_full(grid: Grid, stream: int, arguments: tuple[int, ...]) -> object:
        return compiled[grid](*arguments, stream=stream)

    if not hasattr(run, "launch") or any(getattr(run, name, 0) for name in _SCRATCH):
        return in_full
    seen: list[tuple[Any, ...]] = []
    spy, launch = copy.copy(run), run.launch
    spy.launch = lambda *arguments: seen.append(arguments)
    spy(-1, -2, -3, -4, *handles, -5, -6)
    if len(seen) != 1 or seen[0][:4] != (-1, -2, -3, -4) or (-5, -6) not in (seen[0][-1], seen[0][-2:]):
        return in_full
    nested = seen[0][-1] == (-5, -6)
    fixed = {f"fixed{i}": value for i, value in enumerate(seen[0][4 : -1 if nested else -2])}
    names = {"hooks": hooks, "in_full": in_full, "launch": launch, **fixed}
    exec(_DIRECTLY.format(", ".join([*fixed, "arguments" if nested else "*arguments"])), names)
    return names["directly"]
