"""The environment variables that steer the library. A change takes effect on the next call."""

import os
import sys
from pathlib import Path

_NAMES = ("LUCID_TRITON_BACKEND", "LUCID_TRITON_TUNING", "LUCID_TRITON_CACHE")

# `os.environ.get` costs most of a microsecond for a missing name, so calls read the dictionary behind it.
raw = os.environ._data.get  # type: ignore[attr-defined]
BACKEND, TUNING, CACHE = map(os.environ.encodekey, _NAMES)


def snapshot() -> tuple[object, ...]:
    """The raw settings, for use in a cache key."""
    return raw(BACKEND), raw(TUNING), raw(CACHE)


def backend() -> str:
    """`auto`, or `triton` to send tensors of every device to the kernels."""
    return _choice("LUCID_TRITON_BACKEND", ("auto", "triton"))


def tuning_enabled() -> bool:
    return _choice("LUCID_TRITON_TUNING", ("on", "off")) == "on"


def cache_folder() -> Path:
    """Where generated source and tuning results go. It may not exist yet, or be read-only."""
    if folder := os.environ.get("LUCID_TRITON_CACHE"):
        return Path(os.path.expanduser(folder))
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    root = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or os.path.expanduser(default)
    return Path(root, "lucid_triton")


def _choice(name: str, allowed: tuple[str, ...]) -> str:
    value = os.environ.get(name, "").strip().lower() or allowed[0]
    if value not in allowed:
        raise ValueError(f"{name} is {os.environ[name]!r}; it must be {' or '.join(allowed)}")
    return value
