"""How a stored entry names the work that was tuned, and the code that ran it."""

import functools
import hashlib
import json
import re
from typing import Any

from ..codegen import Work

KEY_VERSION = 2  # rises only when a field changes its meaning; version 1 was a bare digest

_PROSE = re.compile(
    r'''(?:\A|(?<=:\n)) *"""[\s\S]*?"""  # a docstring
    | \#.*                               # a comment
    | ("""[\s\S]*?""" | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*')  # any other string, which is code''',
    re.VERBOSE,
)
# A step's `pair` only tells which two bands belong together. Its value counts stages, even those that do nothing.
_UNKEYED = "pair"
_NUMBER = re.compile(r"(?<=[=\[ ])-?\d+")


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def key_of(work: Work) -> str:
    """Equal for work that one measurement covers, as in `v2 axes=[(size=8 dst_stride=1 src_stride=2)] itemsize=4`."""
    return f"v{KEY_VERSION} {_spelled(work.key_fields())[1:-1]}"


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        return f"({' '.join(f'{name}={_spelled(item)}' for name, item in sorted(value.items()) if name != _UNKEYED)})"
    return f"[{' '.join(map(_spelled, value))}]" if isinstance(value, list | tuple) else str(value)


def as_spelled_now(stored: str) -> str:
    """Earlier releases wrote a band's `pair` into its key."""
    return re.sub(rf" {_UNKEYED}=\d+", "", stored)


def numbers_in(key: str) -> tuple[int, ...] | None:
    """Those that a stored key spells. None for a digest."""
    return tuple(map(int, _NUMBER.findall(key))) if key.startswith(f"v{KEY_VERSION} ") else None


def numbers_of(fields: Any) -> tuple[int, ...]:
    """`numbers_in` the key of work with these `key_fields`, without spelling it."""
    if isinstance(fields, dict):
        fields = [fields[name] for name in sorted(fields) if name != _UNKEYED]
    if isinstance(fields, list | tuple):
        return tuple([number for item in fields for number in numbers_of(item)])
    return (fields,) if isinstance(fields, int) and not isinstance(fields, bool) else ()


@functools.lru_cache(256)
def code_of(source: str) -> str:
    """A generated module without its comments, docstrings and blank lines."""
    lines = _PROSE.sub(lambda match: match[1] or "", source).splitlines()
    return "\n".join(line.rstrip() for line in lines if line.strip())


# Version 1 digested these fields in this order, with these values where a key now leaves one out. Never edit them.
_V1_STEP = {"rule": None, "size": None, "length": None, "start": 0, "stride": 1, "layer": 0, "pair": 0}
_V1_AXIS = {"size": None, "dst_stride": None, "src_stride": None, "steps": ()}
_V1_TRANSFER = {
    "axes": None,
    "itemsize": None,
    "summed_dtype": None,
    "fills": (0,),
    "src_offset": 0,
    "dst_offset": 0,
    "src_span": (0, 0),
    "in_place": False,
    "src_layout": (),
    "dst_layout": (),
    "src_start": 0,
    "dst_start": 0,
}


def version_1_key(work: Work) -> str | None:
    """What the first release called this work. None if it has a field which that release did not."""
    fields = work.key_fields()
    try:
        axes = [
            _in_order(_V1_AXIS, axis | {"steps": [_in_order(_V1_STEP, step) for step in axis.get("steps", ())]})
            for axis in fields["axes"]
        ]
        return digest(_in_order(_V1_TRANSFER, fields | {"axes": axes}))
    except KeyError:
        return None


def _in_order(known: dict[str, Any], fields: dict[str, Any]) -> list[Any]:
    if unknown := fields.keys() - known.keys():
        raise KeyError(unknown)
    return list((known | fields).values())
