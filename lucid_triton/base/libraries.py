"""Builds a C++ library once, keeps it, and checks that it is whole before anyone loads it."""

import atexit
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

_FLAGS = ("-std=c++2a", "-shared", "-fPIC")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def built_library(name: str, sources: Sequence[Path], arguments: Sequence[str], folder: Path, key: str = "") -> Path:
    """The path of a shared library made of `sources`, which `$CXX` or `c++` builds unless `folder` has it.

    List headers among the sources: they are not compiled, but a change to one means a new build. So does a change to
    `arguments`, or to `key`, which names whatever else the library depends on. Any number of processes may call this
    at once. If `folder` cannot be written, the library lasts until this process ends. A failure is an `OSError`.
    """
    inputs = [
        [source.read_bytes() for source in sources],
        list(arguments),
        key,
        platform.machine(),
        platform.libc_ver(),
    ]
    kept = folder / f"{name}_{hashlib.sha256(ascii(inputs).encode()).hexdigest()[:16]}.so"
    if _is_whole(kept):
        return kept
    if not _is_writable(folder):
        kept = Path(tempfile.mkdtemp(), kept.name)
        atexit.register(shutil.rmtree, kept.parent, ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=kept.parent) as scratch:
        draft = Path(scratch, kept.name)
        _compile([str(source) for source in sources if source.suffix != ".h"], arguments, draft)
        code = draft.read_bytes()
        draft.write_bytes(code + hashlib.sha256(code).digest())  # the loader ignores what follows the code
        return draft.replace(kept)


def _is_whole(library: Path) -> bool:
    """Loading a library that was cut short kills the process, so the loader cannot be left to find out."""
    try:
        content = library.read_bytes()
    except OSError:
        return False
    return hashlib.sha256(content[:-_CHECKSUM_BYTES]).digest() == content[-_CHECKSUM_BYTES:]


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK | os.X_OK)


def _compile(sources: Sequence[str], arguments: Sequence[str], target: Path) -> None:
    compiler = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    if shutil.which(compiler[0]) is None:
        raise FileNotFoundError(f"there is no C++ compiler named {compiler[0]!r}: install one, or set CXX to one")
    command = [*compiler, *_FLAGS, *sources, *arguments, "-o", str(target)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise OSError(f"{compiler[0]} exited with status {done.returncode}. {done.stderr[-1000:]}".strip())
