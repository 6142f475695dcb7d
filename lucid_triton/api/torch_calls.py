"""torch's functions and methods on a stand-in, in terms of ATen's operators.

`CALLS[name]` takes the stand-in, and then the arguments that torch's takes. Its answer is remembered, so it may depend
only on those, on the stand-in's sizes and on grad mode; or on autocast, if it is among `UNDER_AUTOCAST`.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch

from ..aten import OPERATORS, Operator
from ..aten.views import narrow, slice_axis
from ..base.chains import Link
from ..base.dtypes import name_of
from ..compat.operators import constant
from ..compat.stand_ins import autograd_mode
from ..maps import IndexMap, Layout, channels_last_order
from ..maps.layouts import is_channels_last
from ..ops import reordering
from ..ops.arguments import axis_index, distinct_axes, integer, integers, is_sequence
from ..ops.arguments import index as as_index
from ..ops.layout import FORMATS
from ..ops.repetition import is_per_element
from .conversion import axis_order, plain

CALLS: dict[str, Callable[..., Any]] = {}
UNDER_AUTOCAST = ("pad", "interpolate", "upsample", "upsample_nearest", *[n for n in OPERATORS if "upsample" in n])
LIKE_ANOTHER = ("view_as", "reshape_as", "expand_as", "type_as", "to")  # these take sizes or a dtype from a tensor
MOST_PARTS = 4096  # of one split

_SPREAD = ("view", "reshape", "permute", "expand", "repeat", "tile", "flip", "squeeze")  # take `1, 2` for `(1, 2)`
_KEYWORDS = {"axis": "dim", "axis0": "dim0", "axis1": "dim1"}
# Of our ops that mean what torch's do
_OWN_KEYWORDS = {"roll": {"shift": "shifts", "axis": "dims"}, "flip": {"axis": "dims"}, "unfold": {"axis": "dimension"}}
_BY_SPELLING = {name: operator for operator in OPERATORS.values() for name in operator.spellings}
_TRANSPOSE = Operator("transpose", reordering.transpose, is_view=True)  # this library's
_FORMAT_RANKS = {torch.channels_last: 4, torch.channels_last_3d: 5}
_CASTS = {
    "half": torch.float16,
    "bfloat16": torch.bfloat16,
    "float": torch.float32,
    "double": torch.float64,
    "bool": torch.bool,
    "byte": torch.uint8,
    "char": torch.int8,
    "short": torch.int16,
    "int": torch.int32,
    "long": torch.int64,
    "cfloat": torch.complex64,
    "cdouble": torch.complex128,
}


def refusal(what: str) -> TypeError:
    return TypeError(
        f"{what} cannot be fused. A fused function may only move data: it may view, slice, pad, repeat, reorder, join, "
        "cast and negate its arguments. Do anything else outside it, or use torch.compile, which fuses arithmetic too"
    )


def refuse(what: str) -> NoReturn:
    raise refusal(what)


def bound(function: Callable[..., Any], first: Any) -> Callable[..., Any]:
    """`functools.partial`, which torch 2.11's compiler cannot follow into a tensor's method."""
    return lambda *arguments, **keywords: function(first, *arguments, **keywords)


def is_dense(layout: Layout, memory_format: torch.memory_format) -> bool:
    """torch's `is_contiguous`."""
    rank, step = len(layout.shape), 1
    if _FORMAT_RANKS.get(memory_format, rank) != rank:
        return False
    if memory_format not in _FORMAT_RANKS and 0 in layout.shape:
        return True
    for axis in reversed(channels_last_order(rank) if memory_format in _FORMAT_RANKS else range(rank)):
        if layout.shape[axis] != 1 and layout.strides[axis] != step:
            return False
        step *= layout.shape[axis]
    return True


def _call(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        CALLS.update(dict.fromkeys(names or [function.__name__], function))
        return function

    return register


def _by_record(name: str, x: Any, *arguments: Any, **keywords: Any) -> Any:
    if name == "view" and ("dtype" in keywords or (len(arguments) == 1 and isinstance(arguments[0], torch.dtype))):
        refuse("a view as another dtype")
    if name == "repeat_interleave" and is_per_element(arguments[0] if arguments else keywords.get("repeats")):
        refuse("repeat_interleave by a tensor of counts")
    if name == "squeeze":
        x.size()  # the result's rank depends on them
    if name in ("tile", "repeat") and keywords.keys() & {"reps", "interleave", "axis"}:
        raise TypeError(f".{name} on a torch tensor is torch's; call lucid_triton.{name}(x, ...) for this library's")
    if name in _SPREAD and len(arguments) > 1:
        arguments = (arguments,)
    renamed = _OWN_KEYWORDS.get(name, _KEYWORDS)
    keywords = {renamed.get(key, key): value for key, value in keywords.items()}
    if name == "broadcast_to" and "shape" in keywords:
        keywords = {"size": keywords["shape"]}
    if _BY_SPELLING[name].widens(x, *arguments, **keywords):
        x = to(x, torch.float32)
    return x._following(_BY_SPELLING[name], arguments, keywords)


CALLS.update({name: bound(_by_record, name) for name in _BY_SPELLING})


# Views


@_call()
def transpose(x: Any, *order: Any, axes: Any = None, **dims: Any) -> Any:
    """torch's, given two axes. Otherwise it is this library's."""
    if axes is None and len(order) + len(dims) == 2:
        return _by_record("transpose", x, *order, **dims)
    return x._following(_TRANSPOSE, (axis_order(x.ndim, order, axes, **dims),), {})


@_call()
def flatten(x: Any, start_dim: Any = 0, end_dim: Any = -1) -> Any:
    """torch gives the tensor itself where there is nothing to merge."""
    first, last = (axis_index("dim", as_index(plain(dim)), max(x.ndim, 1)) for dim in (start_dim, end_dim))
    return x if x.ndim and first == last else _by_record("flatten", x, start_dim, end_dim)


@_call()
def ravel(x: Any) -> Any:
    return _by_record("flatten", _copied(x, None, torch.contiguous_format))


@_call()
def detach(x: Any) -> Any:
    return x._trace.add(Link(OPERATORS["detach"], {}, x._number), detaches=True)


def _index(m: IndexMap, entries: Any) -> IndexMap:
    """Each entry is None for a new axis, an integer, or a slice's three numbers. One reshape follows the slicing."""
    shape: list[int] = []
    axis = 0
    for entry in entries:
        if is_sequence(entry):
            m = m if entry == (None, None, 1) else slice_axis(m, axis, *entry)
            shape.append(m.shape[axis])
        elif entry is None:
            shape.append(1)
        elif not -m.shape[axis] <= entry < m.shape[axis]:
            raise ValueError(f"index {entry} is out of range for axis {axis}, whose length is {m.shape[axis]}")
        else:
            m = narrow(m, axis, entry, 1)
        axis += entry is not None
    return m.reshape((*shape, *m.shape[axis:]))


_INDEXING = Operator("indexing", _index, is_view=True)


@_call("__getitem__")
def getitem(x: Any, index: Any) -> Any:
    given = list(index) if isinstance(index, tuple) else [index]
    masks = [place for place, each in enumerate(given) if _is_mask(each)]
    if len(masks) > 1:
        refuse("indexing by several booleans")
    if masks:  # it adds an axis, which is empty if it is false, and copies
        (place,), chosen = masks, bool(given[masks[0]])
        given[place] = None
    left = x.ndim - len([each for each in given if each is not None and each is not Ellipsis])
    if left < 0 or len([each for each in given if each is Ellipsis]) > 1:
        raise ValueError(f"the index {index!r} has more entries than the {x.ndim} axes, or more than one ellipsis")
    entries: list[Any] = []
    for each in given:
        if isinstance(each, slice):
            entries.append((each.start, each.stop, 1 if each.step is None else each.step))
        elif each is Ellipsis:
            entries += [(None, None, 1)] * left
        elif each is not None and (getattr(each, "ndim", 0) > 0 or isinstance(plain(each), (tuple, bool))):
            refuse("indexing by a tensor or a list")
        else:
            entries.append(None if each is None else integer("an index", as_index(plain(each))))
    result = x._following(_INDEXING, (entries,), {})
    if not masks:
        return result
    axis = sum(left if each is Ellipsis else each is None or isinstance(each, slice) for each in given[:place])
    return clone(_by_record("narrow", result, axis, 0, int(chosen)))


def _is_mask(index: Any) -> bool:
    """torch reads one uint8 as it reads one boolean, unless it is a NumPy scalar."""
    if isinstance(index, (torch.Tensor, np.ndarray)):
        return index.ndim == 0 and str(index.dtype).removeprefix("torch.") in ("bool", "uint8")
    return isinstance(index, bool)


@_call("split", "split_with_sizes", "unsafe_split")
def split(x: Any, split_size: Any = None, dim: Any = 0, **others: Any) -> tuple[Any, ...]:
    sizes = plain(others.pop("split_size_or_sections", others.pop("split_sizes", split_size)))
    axis = _axis(x, dim, others)
    length = x.shape[axis]
    if not is_sequence(sizes):
        if integer("split_size", sizes) < (1 if length else 0):
            raise ValueError(f"split_size must be positive, not {sizes}")
        _require_few_parts((length + sizes - 1) // max(sizes, 1))
        whole = [sizes for _ in range((length + sizes - 1) // sizes - 1)] if length else []
        sizes = [*whole, length - len(whole) * sizes]
    _require_few_parts(len(sizes))
    if sum(integers("split_sizes", sizes, least=0)) != length:
        raise ValueError(f"split_sizes {sizes} must add up to {length}, the length of axis {axis}")
    parts, start = [], 0
    for size in sizes:
        parts.append(_by_record("narrow", x, axis, start, size))
        start += size
    return tuple(parts)


@_call("chunk", "unsafe_chunk")
def chunk(x: Any, chunks: Any, dim: Any = 0, **others: Any) -> tuple[Any, ...]:
    (count,), axis = integers("chunks", integer("chunks", plain(chunks)), least=1), _axis(x, dim, others)
    return split(x, (x.shape[axis] + count - 1) // count if x.shape[axis] else [0] * count, axis)


@_call()
def unbind(x: Any, dim: Any = 0, **others: Any) -> tuple[Any, ...]:
    axis = _axis(x, dim, others)
    _require_few_parts(x.shape[axis])
    return tuple([_by_record("select", x, axis, i) for i in range(x.shape[axis])])


def _require_few_parts(count: int) -> None:
    if count > MOST_PARTS:
        raise ValueError(f"a fused function can cut a tensor into at most {MOST_PARTS:,} parts, not {count:,}")


def _axis(x: Any, dim: Any, others: dict[str, Any]) -> int:
    dim = others.pop("axis", dim)
    if others:
        raise TypeError(f"there is no argument named {next(iter(others))}")
    return axis_index("dim", plain(dim), x.ndim)


CALLS["fliplr"] = lambda x: _by_record("flip", x, 1)
CALLS["flipud"] = lambda x: _by_record("flip", x, 0)


@_call()
def rot90(x: Any, k: Any = 1, dims: Any = (0, 1)) -> Any:
    turns, (first, second) = integer("k", plain(k)) % 4, plain(dims)
    distinct_axes("dims", (first, second), x.ndim)
    if turns == 0:
        return _copied(x, None, torch.contiguous_format)
    flipped = _by_record("flip", x, [(second,), (first, second), (first,)][turns - 1])
    return _by_record("transpose", flipped, first, second) if turns % 2 else flipped


# Copies and casts


def _asking_for(x: Any, memory_format: Any) -> None:
    if memory_format not in (None, torch.preserve_format, torch.contiguous_format, *_FORMAT_RANKS):
        raise TypeError(f"memory_format must be a torch.memory_format, not {memory_format!r}")
    if _FORMAT_RANKS.get(memory_format, x.ndim) != x.ndim:
        raise ValueError(f"{memory_format} needs {_FORMAT_RANKS[memory_format]} axes, not {x.ndim}")
    if memory_format in _FORMAT_RANKS:
        x._trace.asks_format = True
        x.size()  # the result's format will depend on the sizes


def _copied(x: Any, dtype: torch.dtype | None, memory_format: Any) -> Any:
    _asking_for(x, memory_format)
    arguments = (
        None if dtype is None else name_of(dtype),
        FORMATS[torch.preserve_format if memory_format is None else memory_format],
    )
    return x._following(OPERATORS["clone"], arguments, {})


@_call()
def contiguous(x: Any, memory_format: Any = torch.contiguous_format) -> Any:
    _asking_for(x, memory_format)
    return x if _knows_strides(x) and x.is_contiguous(memory_format) else _copied(x, None, memory_format)


def _knows_strides(x: Any) -> bool:
    """Whether to find out if torch gives the tensor itself. A graph need not be tied to its strides for that, unless
    the answer decides a gradient."""
    return not torch.compiler.is_compiling() or autograd_mode() != x._trace.mode


@_call()
def clone(x: Any, *, memory_format: Any = None) -> Any:
    return _copied(x, None, memory_format)


@_call()
def to(x: Any, *arguments: Any, dtype: Any = None, device: Any = None, memory_format: Any = None, **flags: Any) -> Any:
    given = [each for each in arguments if isinstance(each, bool)]  # non_blocking and copy
    for each in arguments[: len(arguments) - len(given)]:
        if isinstance(each, torch.dtype):
            dtype = each
        else:
            device = each
    if unknown := [name for name in flags if name not in ("non_blocking", "copy")]:
        raise TypeError(f"to has no argument named {unknown[0]}")
    if dtype is not None and not isinstance(dtype, torch.dtype):
        raise TypeError(f"dtype must be a torch.dtype, not {dtype!r}")
    if device is not None and not _is_on(x, torch.device(device)):
        refuse(f"a move from {x.device} to {device}")
    _asking_for(x, memory_format)
    if flags.get("copy") or given[1:] == [True] or dtype not in (None, x.dtype):
        return _copied(x, dtype, memory_format)
    if memory_format in (None, torch.preserve_format):
        return x
    # torch leaves a tensor as it is if its strides suggest the format, even where it is not dense.
    suits = _knows_strides(x) and is_channels_last(x.shape, x.stride()) == (memory_format in _FORMAT_RANKS)
    return x if suits else _copied(x, None, memory_format)


def _is_on(x: Any, device: torch.device) -> bool:
    if device.type == "cuda" == x.device.type and device.index is None:
        x._trace.repeatable &= torch.cuda.device_count() == 1  # the current one may be another next time
        return torch.cuda.current_device() == x.device.index
    return device.type == x.device.type and (device.type == "cpu" or device.index in (None, x.device.index))


def _cast_to(dtype: torch.dtype, x: Any, *, memory_format: Any = None) -> Any:
    return to(x, dtype, memory_format=memory_format)


CALLS.update({name: bound(_cast_to, dtype) for name, dtype in _CASTS.items()})
CALLS["cpu"] = lambda x, memory_format=None: to(x, "cpu", memory_format=memory_format)
CALLS["type"] = lambda x, dtype, non_blocking=False: to(x, dtype=dtype)


@_call("interpolate", "upsample", "upsample_nearest")
def interpolate(
    x: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    if mode not in ("nearest", "nearest-exact"):
        refuse(f"interpolate with mode={mode!r}")
    if align_corners is not None or antialias:
        raise ValueError(f"interpolate: mode {mode!r} takes neither align_corners nor antialias")
    if (size is None) == (scale_factor is None) or (size is not None and recompute_scale_factor):
        raise ValueError(f"interpolate: give size or scale_factor, not size={size!r} and scale_factor={scale_factor!r}")
    name = (
        f"{'_upsample_nearest_exact' if mode == 'nearest-exact' else 'upsample_nearest'}{min(max(x.ndim - 2, 1), 3)}d"
    )
    scales = plain(scale_factor)
    return _by_record(name, x, size, tuple(map(constant, scales)) if is_sequence(scales) else constant(scales))


# Joins. Each gets a stand-in first, and then the list that it is in.


@_call("cat", "concat", "concatenate")
def cat(x: Any, tensors: Any, dim: Any = 0, *, axis: Any = None) -> Any:
    return x._joining(OPERATORS["cat"], tensors, (dim if axis is None else axis,))


@_call()
def stack(x: Any, tensors: Any, dim: Any = 0, *, axis: Any = None) -> Any:
    return x._joining(OPERATORS["stack"], tensors, (dim if axis is None else axis,))


def _side_by_side(axis: int, x: Any, tensors: Any) -> Any:
    """`vstack`, `hstack` and `dstack`, which first give each tensor the axes that it lacks."""
    least, widened = (2, 1, 3)[axis], []
    for each in tensors:
        while each.ndim < least:
            each = _by_record("unsqueeze", each, 2 if each.ndim == 2 else 0)
        widened.append(each)
    return cat(x, widened, min(axis, widened[0].ndim - 1))


CALLS.update({name: bound(_side_by_side, axis) for axis, name in enumerate(("vstack", "hstack", "dstack"))})
JOINS = ("cat", "concat", "concatenate", "stack", "vstack", "hstack", "dstack")
