"""The ATen operators that move data, and for each call either how we run it or why it stays with torch.

A call is taken only if torch would accept it and give the same result, so a model works alike with and without us.
Nothing here reads a tensor's memory, so the tensors may be meta or fake ones.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ..base.dtypes import name_of
from ..engine.calls import Op
from ..maps import Cast, casts
from ..maps.layouts import is_channels_last
from ..maps.ragged import PerElement
from ..runtime.memory import overlaps_itself
from . import joining, sizes, translate, verdicts
from .running import Operands, Request, tensors_in

_INTEGERS = {torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
_FLOATS = {torch.float16, torch.bfloat16, torch.float32, torch.float64}
_INEXACT = _FLOATS | {torch.complex64, torch.complex128}
# torch's support for the rest varies by operator and device. So does whether it keeps a true byte that is not 1.
DTYPES = _INTEGERS | _INEXACT
_COPIED = DTYPES | {torch.float8_e4m3fn, torch.float8_e5m2}


def _first(tensor: torch.Tensor, *_: Any, out: torch.Tensor | None = None, **__: Any) -> Operands:
    return (tensor,), out


def _in_place(tensor: torch.Tensor, *_: Any) -> Operands:
    return (tensor,), tensor


def _copied(out: torch.Tensor, source: torch.Tensor, *_: Any) -> Operands:
    return (source,), out


@dataclass(frozen=True)
class Mover:
    """One operator. Its functions take the operator's arguments."""

    name: str  # in `torch.ops.aten`, with the overload where that is not the default
    kind: str
    size: sizes.Size
    request: Callable[..., Request]  # raises a `ValueError` that says why torch keeps the call
    is_fast: verdicts.Verdict | None = None  # whether torch runs the call at the speed of a copy
    operands: Callable[..., Operands] = _first  # the request's `sources` and `out`, without making it
    has_our_gradient: bool = False  # it is met above autograd too
    through_copy: bool = False  # torch allocates the result and calls `copy_`, and that is the call that we take

    @property
    def always_recorded(self) -> bool:
        """Whether `record` sees its calls at any size."""
        return self.has_our_gradient or self.kind == "triangle"


class Move(NamedTuple):
    """What `describe` says of a call. With a `request` we take it, and otherwise `refusal` says why not."""

    kind: str
    nbytes: int
    request: Request | None
    refusal: str | None


MOVERS: dict[str, Mover] = {}


def describe(
    operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None, min_bytes: int | None = None
) -> Move | None:
    """What `accelerate` does with a call, as a `TorchDispatchMode` sees it. None if the operator is not a move.

    Tensors that are not on the CPU are taken to be on a GPU. A tuning table that timed torch as faster is not asked.
    `min_bytes` is as in `accelerate`. By default a small call is taken only once it has recurred, which is assumed.
    """
    mover = MOVERS.get(operator.name().removeprefix("aten::"))
    if mover is None:
        return None
    kwargs = kwargs or {}
    if any(tensor.layout != torch.strided or tensor.is_nested for tensor in tensors_in(args, kwargs)):
        return Move(mover.kind, 0, None, "it is sparse or nested")
    if mover.name == "copy_" and not isinstance(args[1], torch.Tensor):
        return Move(mover.kind, args[0].nbytes, None, "it copies a scalar")
    nbytes = mover.size.of(*args, **kwargs)
    try:
        if mover.is_fast and mover.is_fast(*args, **kwargs):
            raise ValueError(_AT_COPY_SPEED)
        request = mover.request(*args, **kwargs)
        request.call().built()
    except (ValueError, TypeError, IndexError) as error:
        return Move(mover.kind, nbytes, None, str(error))
    min_bytes = sizes.default_min_bytes(mover.kind) if min_bytes is None else min_bytes
    if nbytes < max(min_bytes, 1):
        return Move(mover.kind, nbytes, None, f"it is under min_bytes, which is {min_bytes:,}")
    return Move(mover.kind, nbytes, request, None)


_AT_COPY_SPEED = "torch runs it at the speed of a dense copy"
BETWEEN_DEVICES = "it goes from one device to another"


def _moves(name: str, kind: str, size: sizes.Size = sizes.FIRST, **others: Any) -> Callable[[Any], Any]:
    def register(request: Callable[..., Request]) -> Callable[..., Request]:
        MOVERS[name] = Mover(name, kind, size, request, **others)
        return request

    return register


def _require(condition: object, refusal: str) -> None:
    if not condition:
        raise ValueError(refusal)


def _require_dtype(tensor: torch.Tensor, dtypes: set[torch.dtype] = DTYPES) -> None:
    if tensor.dtype not in dtypes:
        raise ValueError(f"its dtype is {tensor.dtype}")


def _is_channels_last(tensor: torch.Tensor) -> bool:
    return is_channels_last(tensor.shape, tensor.stride())


def _by_rule(name: str, tensor: torch.Tensor, arguments: tuple[Any, ...], keeps_format: bool = False) -> Request:
    _require_dtype(tensor)
    return Request(translate.by_rule, (tensor,), (name, arguments, keeps_format))


def _gradient(
    name: str, gradient: torch.Tensor, shape: Sequence[int], arguments: tuple[Any, ...], keeps_format: bool = False
) -> Request:
    _require_dtype(gradient, _INEXACT)
    return Request(translate.gradient, (gradient,), (name, tuple(shape), arguments, keeps_format))


# Copies and joins


def _require_copyable(source: torch.dtype, target: torch.dtype) -> None:
    if source == target:
        _require(source in _COPIED, f"its dtype is {source}")
    elif not casts.fits_kernel(Cast(name_of(source), name_of(target))):
        raise ValueError(f"the kernels do not convert {source} to {target}")


@_moves("copy_", "copy", is_fast=verdicts.copy, operands=_copied)
def _copy(out: torch.Tensor, source: torch.Tensor, non_blocking: bool = False) -> Request:
    _require(out.device == source.device, BETWEEN_DEVICES)
    _require_copyable(source.dtype, out.dtype)
    _require(not overlaps_itself(out), "the elements that it writes overlap")
    return Request(translate.copy, (source,), (tuple(out.shape), str(out.dtype)), out)


@_moves("clone", "copy", through_copy=True)
@_moves("_to_copy", "copy", through_copy=True)
def _clone(source: torch.Tensor, *, non_blocking: bool = False, **options: Any) -> Request:
    device = torch.device(options.pop("device", None) or source.device)
    _require(device.type == source.device.type and device.index in (None, source.device.index), BETWEEN_DEVICES)
    out = torch.empty_like(source, **options)
    _require(not verdicts.copy(out, source), _AT_COPY_SPEED)
    return _copy(out, source)


def _add_join(name: str, op: Op, is_fast: verdicts.Verdict) -> None:
    @_moves(name, "join", sizes.PIECES, is_fast=is_fast, operands=lambda pieces, dim=0: (pieces, None))
    def join(pieces: Sequence[torch.Tensor], dim: int = 0) -> Request:
        _require(len({piece.device for piece in pieces}) == 1, "its pieces are on several devices")
        dtypes = {piece.dtype for piece in pieces}
        result = functools.reduce(torch.promote_types, dtypes) if dtypes <= {*DTYPES, torch.bool} else pieces[0].dtype
        for dtype in dtypes:
            _require_copyable(dtype, result)
        first = pieces[0]
        if name == "stack" and (len(pieces) == 1 or 1 in first.shape):
            channels_last = _is_channels_last(first) or is_channels_last((*first.shape, 1), (*first.stride(), 1))
            _require(not channels_last, "its strides are ambiguous, so we take the cat that torch makes of it")
        return Request(op, pieces, (dim, all(map(_is_channels_last, pieces))), listed=True)


_add_join("cat", joining.cat_map, verdicts.cat)
_add_join("stack", joining.stack_map, verdicts.stack)


# Pads


@_moves("pad", "pad", sizes.PADDED, is_fast=verdicts.pad, has_our_gradient=True)
def _pad(tensor: torch.Tensor, pad: list[int], mode: str = "constant", value: float | None = None) -> Request:
    _require_dtype(tensor)
    _require_torch_pads(tensor.shape, tensor.dtype, pad, mode, value)
    backward: tuple[Op, tuple[Any, ...]] | None = None
    if mode == "constant":
        backward = translate.untrimmed, (pad,)
    elif mode in ("reflect", "replicate") and tensor.is_cpu:  # there the upstream gradient's format plays no part
        backward = translate.by_rule, ("pad", (pad, mode), False)
    return Request(translate.pad, (tensor,), (pad, mode, value, str(tensor.dtype), not tensor.is_cpu), None, backward)


def _require_torch_pads(shape: Sequence[int], dtype: torch.dtype, pad: list[int], mode: str, value: Any) -> None:
    count = len(pad) // 2
    sides = [(width, shape[-1 - i // 2]) for i, width in enumerate(pad)]
    if mode == "constant":
        within = all(min(pad[2 * i], 0) + min(pad[2 * i + 1], 0) >= -shape[-1 - i] for i in range(count))
        within &= value is None or _holds(dtype, value)
    else:
        _require(min(pad, default=0) >= 0, f"it trims in mode {mode!r}")
        within = mode != "symmetric" and 0 not in shape
        within &= 1 <= count <= 3 and len(shape) - count in (1, 2)
        within &= mode == "replicate" or all(width < size + (mode == "circular") for width, size in sides)
    _require(within, "torch refuses it, or has an answer of its own")


def _holds(dtype: torch.dtype, value: float) -> bool:
    """torch checks the range before it rounds."""
    if not math.isfinite(value):
        return True
    limits = torch.finfo(dtype) if dtype in _INEXACT else torch.iinfo(dtype)
    return limits.min <= value <= limits.max


@_moves("constant_pad_nd", "pad", sizes.PADDED, is_fast=verdicts.constant_pad)
def _constant_pad(tensor: torch.Tensor, pad: list[int], value: Any = 0) -> Request:
    exact = isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**24)
    _require(exact, "its fill is complex, or an integer that a float may not hold")
    return _pad(tensor, pad, "constant", value)


def _add_border_pads(prefix: str, mode: str, count: int) -> None:
    @_moves(f"{prefix}_pad{count}d", "pad", sizes.PADDED, is_fast=verdicts.elementwise)
    def forward(tensor: torch.Tensor, pad: list[int]) -> Request:
        _require(len(pad) == 2 * count, "torch refuses it")
        _require_dtype(tensor)
        _require_torch_pads(tensor.shape, tensor.dtype, pad, mode, None)
        return Request(translate.pad, (tensor,), (pad, mode, None, str(tensor.dtype), not tensor.is_cpu))

    @_moves(f"{prefix}_pad{count}d_backward", "pad gradient", sizes.BORDERS)
    def backward(gradient: torch.Tensor, tensor: torch.Tensor, pad: list[int]) -> Request:
        _require(len(pad) == 2 * count and gradient.dtype == tensor.dtype, "torch refuses it")
        _require_torch_pads(tensor.shape, tensor.dtype, pad, mode, None)
        channels_last = tensor.is_cpu and _is_channels_last(tensor)
        _require(not channels_last or _is_channels_last(gradient), "the input is channels-last and the gradient is not")
        return _gradient("pad", gradient, tensor.shape, (pad, mode), channels_last)


for _count in (1, 2, 3):
    _add_border_pads("reflection", "reflect", _count)
    _add_border_pads("replication", "replicate", _count)


# Repetitions and triangles


@_moves("tile", "repeat", sizes.TILED, is_fast=verdicts.tile, has_our_gradient=True)
def _tile(tensor: torch.Tensor, dims: list[int]) -> Request:
    return _by_rule("tile", tensor, (dims,))


@_moves("repeat", "repeat", sizes.TILED, is_fast=verdicts.tile, has_our_gradient=True)
def _repeat(tensor: torch.Tensor, repeats: list[int]) -> Request:
    return _by_rule("repeat", tensor, (repeats,))


@_moves("repeat_interleave.self_int", "repeat", sizes.REPEATED, is_fast=verdicts.interleave, has_our_gradient=True)
@_moves("repeat_interleave.self_Tensor", "repeat", sizes.REPEATED, has_our_gradient=True)
def _interleave(tensor: torch.Tensor, repeats: Any, dim: int | None = None, output_size: int | None = None) -> Request:
    _require_dtype(tensor)
    _require(dim is None or tensor.ndim, "torch refuses it")
    if isinstance(repeats, torch.Tensor):
        usual = repeats.dtype in (torch.int32, torch.int64) and repeats.ndim <= 1 and repeats.device == tensor.device
        _require(usual, "its counts are not a vector of integers on the input's device")
        if repeats.numel() != 1 or not repeats.is_cpu:
            axis = translate.dimension("repeat_interleave", dim, tensor.shape)
            return Request(translate.repeat_each, (tensor,), (PerElement(repeats, output_size), axis))
        repeats = int(repeats)
    return _by_rule("repeat_interleave", tensor, (repeats, dim, output_size))


def _add_triangles(name: str) -> None:
    @_moves(name, "triangle", is_fast=verdicts.elementwise, has_our_gradient=True)
    @_moves(f"{name}.out", "triangle", is_fast=verdicts.elementwise)
    def new(tensor: torch.Tensor, diagonal: int = 0, out: torch.Tensor | None = None) -> Request:
        _require(
            out is None or (out.shape, out.dtype) == (tensor.shape, tensor.dtype), "out has another shape or dtype"
        )
        return _by_rule(name, tensor, (diagonal,))._replace(out=out)

    @_moves(f"{name}_", "triangle", is_fast=verdicts.elementwise, operands=_in_place)
    def in_place(tensor: torch.Tensor, diagonal: int = 0) -> Request:
        return new(tensor, diagonal, tensor)


_add_triangles("triu")
_add_triangles("tril")


# Reorderings


@_moves("roll", "roll", is_fast=verdicts.roll)
def _roll(tensor: torch.Tensor, shifts: list[int], dims: Sequence[int] = ()) -> Request:
    _require_dtype(tensor)
    _require(len(shifts) == max(len(dims), 1), "torch refuses it")
    return Request(translate.roll, (tensor,), (shifts, dims, tensor.is_cpu))


@_moves("flip", "flip", is_fast=verdicts.flip)
def _flip(tensor: torch.Tensor, dims: list[int]) -> Request:
    _require_dtype(tensor)
    return Request(translate.flip, (tensor,), (dims,))


def _add_pixel_shuffle(name: str) -> None:
    @_moves(name, "shuffle", is_fast=verdicts.pixel_shuffle)
    def shuffle(tensor: torch.Tensor, factor: int) -> Request:
        channels_last = tensor.is_cpu and _is_channels_last(tensor)
        _require(tensor.ndim == 4 or not channels_last, "torch refuses it")
        return _by_rule(name, tensor, (factor,), channels_last)


_add_pixel_shuffle("pixel_shuffle")
_add_pixel_shuffle("pixel_unshuffle")


@_moves("channel_shuffle", "shuffle", is_fast=verdicts.channel_shuffle)
def _channel_shuffle(tensor: torch.Tensor, groups: int) -> Request:
    # On a GPU torch goes through views, which then may fail, or be the whole answer.
    _require(tensor.ndim > 2 and 1 < groups < tensor.shape[1] and math.prod(tensor.shape[2:]) > 1, "it moves nothing")
    last = _is_channels_last(tensor)
    dense = tensor.movedim(1, -1).is_contiguous() if last else tensor.is_contiguous()
    _require(dense or tensor.is_cpu, "its input is not dense")
    return _by_rule("channel_shuffle", tensor, (groups,), last and tensor.is_cpu)


# Gradients of views, and upsampling


@_moves("slice_backward", "slice gradient", sizes.SHAPED, is_fast=verdicts.slice_backward)
def _slice_backward(gradient: torch.Tensor, shape: list[int], dim: int, start: int, end: int, step: int) -> Request:
    return _gradient("slice", gradient, shape, (dim, start, end, step))


@_moves("select_backward", "slice gradient", sizes.SHAPED, is_fast=verdicts.select_backward)
def _select_backward(gradient: torch.Tensor, shape: list[int], dim: int, index: int) -> Request:
    return _gradient("select", gradient, shape, (dim, index))


def _add_upsampling(name: str, count: int) -> None:
    def arguments(tensor: torch.Tensor, size: list[int], scales: tuple[float | None, ...]) -> tuple[Any, ...]:
        _require(tensor.ndim == count + 2 and len(size) == count, "torch refuses it")
        return size, [*scales, None, None, None][:count]

    @_moves(name, "upsampling", sizes.RESIZED, is_fast=verdicts.upsample)
    def forward(tensor: torch.Tensor, size: list[int], *scales: float | None) -> Request:
        _require_dtype(tensor, _FLOATS | {torch.uint8})
        return _by_rule(name, tensor, arguments(tensor, size, scales), keeps_format=True)

    @_moves(f"{name}_backward", "upsampling gradient", is_fast=verdicts.upsample_backward)
    def backward(gradient: torch.Tensor, size: list[int], shape: list[int], *scales: float | None) -> Request:
        _require_dtype(gradient, _FLOATS)
        return _gradient(name, gradient, shape, arguments(gradient, size, scales), keeps_format=count == 2)


for _count in (1, 2, 3):
    _add_upsampling(f"upsample_nearest{_count}d", _count)
    _add_upsampling(f"_upsample_nearest_exact{_count}d", _count)
