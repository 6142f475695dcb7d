"""From generated source to a compiled kernel."""

import atexit
import contextlib
import errno
import functools
import hashlib
import linecache
import os
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from ..base import settings
from ..base.files import write_atomically
from ..base.locks import Lock
from ..codegen import Kernel
from ..compat.capture import relaxed_capture
from ..compat.launcher import Start, starter


class Loaded(NamedTuple):
    compiled: Any  # Triton's `CompiledKernel`
    start: Start


class CacheError(RuntimeError):
    """Triton cannot use its cache folder, and so cannot compile."""


# Loaded kernels are never dropped: a captured CUDA graph may still point to one. Their number is bounded by the
# structures in use, not the sizes.
_loaded: dict[tuple[object, ...], Loaded] = {}
_lock = Lock()
_ELF_TABLES = struct.Struct("<32xQQ6xHHHH")  # where the tables that end the file lie, and their sizes


@atexit.register
def _abandon() -> None:
    """Triton unloads a kernel when it is collected, which prints errors once Python has begun to shut down."""
    for compiled, _ in _loaded.values():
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
    # Left to itself, ptxas saves registers by putting loads after the first wait for DRAM. Any stated limit stops that.
    options["maxnreg"] = min(kernel.registers, 2048 // kernel.warps)  # or all that a block can have; AMD ignores it
    with cache_errors():
        try:
            return _whole(triton.compile(source, target, options))
        except (ValueError, KeyError, TypeError, AttributeError, StopIteration, FileNotFoundError):
            with _lock, triton.knobs.compilation.scope():  # that is how a damaged entry of the cache shows
                triton.knobs.compilation.always_compile = True
                return _whole(triton.compile(source, target, options))


def _whole(compiled: Any) -> Any:
    """The driver would crash on a binary that a full disk or a kill has cut short."""
    binary = compiled.kernel
    if binary[:4] != b"\x7fELF" or len(binary) < 64:
        raise ValueError("the kernel's binary is not an ELF file")
    segments, sections, segment_size, segment_count, section_size, section_count = _ELF_TABLES.unpack_from(binary)
    if len(binary) < max(segments + segment_size * segment_count, sections + section_size * section_count):
        raise ValueError("the kernel's binary is cut short")
    return compiled


@contextlib.contextmanager
def cache_errors() -> Iterator[None]:
    """Names the cause where Triton fails on a file in, or on the way to, its cache folder."""
    try:
        yield
    except (OSError, ImportError) as error:
        folder = os.path.abspath(import_triton().knobs.cache.dir)
        path = getattr(error, "filename", None) or getattr(error, "path", None)
        full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        if not full and not (path and os.path.commonpath([folder, path := os.path.abspath(path)]) in (folder, path)):
            raise
        raise CacheError(
            f"Triton cannot use its cache folder {folder} ({error}); set TRITON_CACHE_DIR to a new, writable folder"
        ) from error


def identity_of(kernel: Kernel) -> tuple[object, ...]:
    """Equal for kernels that compile to one binary."""
    signature = tuple((p.type, p.divisor) for p in kernel.parameters)
    return kernel.source, signature, kernel.warps, kernel.registers, tuple(kernel.constants.values())


def load_kernel(kernel: Kernel, driver: Any, device: int) -> Loaded:
    """The compiled kernel, loaded on `device`, which must be current."""
    key = (*identity_of(kernel), driver, device)
    if loaded := _loaded.get(key):  # without waiting for another thread's compile
        return loaded
    with _lock, cache_errors():
        if key not in _loaded:
            compiled = compile_kernel(kernel)
            with _during_capture() if is_capturing() else contextlib.nullcontext():
                compiled[1, 1, 1]  # asking for a launcher loads the binary
            _loaded[key] = Loaded(compiled, starter(compiled, import_triton().knobs.runtime))
        return _loaded[key]


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


@contextlib.contextmanager
def _during_capture() -> Iterator[None]:
    """Some drivers refuse to load a kernel during a strict capture, and some may refuse during any."""
    try:
        with relaxed_capture():
            yield
    except (RuntimeError, AttributeError) as error:
        raise RuntimeError(
            f"a kernel could not be loaded while a CUDA graph was being captured ({error}); "
            "warm up first, by making the same call, and its backward pass, before the capture"
        ) from error


def loaded_kernels() -> int:
    """How many distinct kernels this process has loaded."""
    return len(_loaded)
