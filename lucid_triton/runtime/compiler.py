"""From generated source to a compiled kernel."""

import atexit
import contextlib
import functools
import hashlib
import linecache
import threading
from typing import Any

from ..base import settings
from ..base.files import write_atomically
from ..codegen import Kernel

# Loaded kernels are never dropped: a captured CUDA graph may still point to one. Their number is bounded by the
# structures in use, not the sizes.
_loaded: dict[tuple[object, ...], Any] = {}
_lock = threading.RLock()


@atexit.register
def _abandon() -> None:
    """Triton unloads a kernel when it is collected, which prints errors once Python has begun to shut down."""
    for compiled in _loaded.values():
        compiled.module = None


def import_triton() -> Any:
    try:
        import triton
    except ImportError as error:
        raise RuntimeError("the kernels need Triton 3.6 or later, which is not installed (Linux only)") from error
    return triton


@functools.lru_cache(maxsize=1024)
def _define(source: str, name: str, backend: str) -> Any:
    """Runs the text in memory. The file is for debuggers and profilers, so its state cannot affect results."""
    path = settings.cache_folder() / "source" / f"{name}_{hashlib.sha256(source.encode()).hexdigest()[:16]}.py"
    with contextlib.suppress(OSError):
        if not path.is_file() or path.read_bytes() != source.encode():
            write_atomically(path, source)
    linecache.cache[str(path)] = (len(source), None, source.splitlines(keepends=True), str(path))
    namespace: dict[str, Any] = {"__name__": "lucid_triton_kernel"}
    exec(compile(source, path, "exec"), namespace)
    namespace["HAS_PTX"] = import_triton().language.constexpr(backend == "cuda")  # the target may not be this machine
    return namespace[name]


def function_of(kernel: Kernel, backend: str = "cuda") -> Any:
    """The kernel's `triton.jit` function, for Triton's backend of that name or, if that is on, its interpreter."""
    interpreted = import_triton().knobs.runtime.interpret
    with _lock:
        return _define(kernel.source, kernel.name, "interpreter" if interpreted else backend)


def compile_kernel(kernel: Kernel, target: Any = None) -> Any:
    """Triton's `CompiledKernel`, from its disk cache if it is there.

    With a `target` (Triton's `GPUTarget`) this needs no driver; without, it compiles for the current device.
    """
    triton = import_triton()
    target = target or triton.runtime.driver.active.get_current_target()
    constants = kernel.constants
    signature = {p.name: "constexpr" if p.name in constants else p.type for p in kernel.parameters}
    facts = {
        (i,): [["tt.divisibility", p.divisor]]
        for i, p in enumerate(kernel.parameters)
        if p.divisor > 1 and p.name not in constants
    }
    source = triton.compiler.ASTSource(function_of(kernel, target.backend), signature, constants, facts)
    options = {"num_warps": kernel.warps, "num_stages": 1, "enable_fp_fusion": False, "sanitize_overflow": False}
    return triton.compile(source, target, options)


def load_kernel(kernel: Kernel, driver: Any, device: int) -> Any:
    """The compiled kernel, loaded on `device`, which must be current."""
    signature = tuple((p.type, p.divisor) for p in kernel.parameters)
    key = (kernel.source, signature, kernel.warps, tuple(kernel.constants.values()), driver, device)
    with _lock:
        if key not in _loaded:
            compiled = compile_kernel(kernel)
            compiled[1, 1, 1]  # asking for a launcher loads the binary
            _loaded[key] = compiled
        return _loaded[key]


def loaded_kernels() -> int:
    """How many distinct kernels this process has loaded."""
    return len(_loaded)
