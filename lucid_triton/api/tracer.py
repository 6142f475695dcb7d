"""The stand-ins for tensors while a function is traced."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from ..compat import einops_backend
from ..maps import IndexMap, Layout, Shape
from ..ops import aten, reordering
from ..ops.arguments import axis_index
from .chains import Link, Values
from .conversion import axis_order, names_dtype, plain, to_device, to_dtype
from .errors import explained
from .torch_calls import CALLS, JOINS, refuse

MOST_JOINED = 256  # tensors in a join that does more than put its inputs side by side; each is planned by itself

# torch's compiler cannot read a function's name, but can look the function up.
_NAMES = {
    vars(m)[name]: name
    for m in (torch, torch.nn.functional)
    for name in (*CALLS, "numel")
    if callable(vars(m).get(name))
}
_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_OTHER_USES = "neg pos abs invert lt le gt ge eq ne setitem bool int float index array"


class Trace:
    """The ops applied so far. `facts` names what the function has read beyond its inputs' ranks, dtypes and devices."""

    def __init__(self, inputs: Sequence[IndexMap], tensors: Sequence[torch.Tensor]) -> None:
        einops_backend.register()
        self.values, self.tensors = Values(inputs), tensors
        self.links: list[Link] = []
        self.facts: set[str] = set()
        self.squeezed = False  # ranks then depend on sizes

    def follow(self, link: Link) -> int:
        try:
            self.values.follow(link)
        except (ValueError, TypeError) as error:
            first, name = self.values.reads[link.operands[0]].index_map, link.op.__name__.removesuffix("_axis")
            raise explained(error, name, first, "first input" if link.joins else "input") from None
        self.links.append(link)
        self.squeezed = self.squeezed or link.op is aten.squeeze
        return len(self.values.reads) - 1


class Tracer:
    """It has a shape and no values. Its methods mean what they mean on a `Tensor`."""

    def __init__(self, trace: Trace, number: int, device: torch.device) -> None:
        self._trace, self._number, self.device = trace, number, device
        self._map = trace.values.reads[number].index_map
        self.dtype: torch.dtype = getattr(torch, str(self._map.dtype))

    def reading(self, fact: str) -> bool:
        """Notes that what the function does may depend on this."""
        self._trace.facts.add(fact)
        return True

    def is_traced(self, other: object) -> bool:
        return isinstance(other, Tracer)

    def applying(self, op: Callable[..., IndexMap], *arguments: Any) -> Any:
        """`op(map, *arguments)`, for one of this library's ops."""
        return self.following(op, arguments, {}, "view" if op is reordering.transpose else "own")

    def following(self, op: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], layout: str = "own") -> Any:
        keywords = {key: plain(value) for key, value in keywords.items()}
        number = self._trace.follow(Link(op, (self._number,), plain(arguments), keywords, layout))
        return type(self)(self._trace, number, self.device)

    def joining(self, op: Any, tensors: Any, arguments: tuple[Any, ...], layout: str = "own") -> Any:
        """`op(maps, *arguments)`, for a list that this tensor is in."""
        numbers = tuple([each._number for each in self.operands(tensors)])
        if len(numbers) > MOST_JOINED and numbers != tuple(range(len(numbers))):
            raise ValueError(
                f"a fused function can join at most {MOST_JOINED} tensors of its own making, not {len(numbers)}"
            )
        number = self._trace.follow(Link(op, numbers, plain(arguments), {}, layout, True))
        return type(self)(self._trace, number, self.device)

    def operands(self, tensors: Any) -> list[Any]:
        for number, each in enumerate(tensors):
            if not isinstance(each, Tracer) or each._trace is not self._trace:
                raise TypeError(
                    f"tensors[{number}] is not made from the fused function's arguments, so it cannot be fused; "
                    "pass it in as another argument"
                )
            if each.device != self.device:
                raise ValueError(f"tensors[{number}] is on device {each.device}, and another is on {self.device}")
        return list(tensors)

    def number_in(self, trace: Trace) -> int | None:
        return self._number if self._trace is trace else None

    @property
    def shape(self) -> Shape:
        self.reading("shape")
        return self._map.shape

    @property
    def ndim(self) -> int:
        return len(self.shape) if self._trace.squeezed else self._map.rank

    size = property(lambda self: math.prod(self.shape))
    T = property(lambda self: self.applying(reordering.transpose))
    mT = property(lambda self: self.swapaxes(-2, -1))

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("a tensor of rank 0 has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(CALLS["unbind"](self))

    def __getitem__(self, index: Any) -> Any:
        return CALLS["__getitem__"](self, index)

    def __repr__(self) -> str:
        return f"<traced {self._map.dtype} tensor of shape {tuple(self._map.shape)}>"

    def transpose(self, *order: Any, axes: Any = None) -> Any:
        return self.applying(reordering.transpose, axis_order(self.ndim, order, axes))

    def to(self, device: Any = None, dtype: Any = None) -> Any:
        device, dtype = (dtype, device) if names_dtype(device) else (device, dtype)
        return CALLS["to"](self, device=device and to_device(device), dtype=dtype and to_dtype(dtype))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return refuse(f".{name}")

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        name = _NAMES.get(function) or f"{getattr(function, '__name__', function)}".split(".")[0]
        keywords = dict(kwargs or {})
        if name == "numel":
            return math.prod(args[0].shape)
        if keywords.pop("out", None) is not None:
            raise TypeError(f"{name}: out= cannot be used in a fused function, which keeps no intermediates")
        if not args:
            args = tuple([keywords.pop(key) for key in ("input", "tensors", "tensor") if key in keywords])
        if name not in CALLS or not args:
            refuse(f"torch's {name}")
        if name in JOINS:
            return CALLS[name](next(each for each in args[0] if isinstance(each, Tracer)), *args, **keywords)
        if not isinstance(args[0], Tracer):
            refuse(f"{name} of a tensor that is not one of the fused function's arguments")
        return CALLS[name](*args, **keywords)


class TorchTracer(Tracer):
    """Stands in for a `torch.Tensor`, some of whose methods share a name with `Tensor`'s and mean something else."""

    layout = torch.strided
    is_nested = is_sparse = is_quantized = False
    is_cuda = property(lambda self: self.device.type == "cuda")
    is_cpu = property(lambda self: self.device.type == "cpu")
    itemsize = property(lambda self: self.dtype.itemsize)

    @property
    def shape(self) -> torch.Size:
        self.reading("shape")
        return torch.Size(self._map.shape)

    def size(self, dim: int | None = None) -> Any:  # type: ignore[override]
        return self.shape if dim is None else self.shape[axis_index("dim", plain(dim), self.ndim)]

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return math.prod(self.shape)

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def is_complex(self) -> bool:
        return self.dtype.is_complex

    def element_size(self) -> int:
        return self.dtype.itemsize

    ndimension, nelement = dim, numel

    def stride(self, dim: int | None = None) -> Any:
        strides = self._layout().strides
        return strides if dim is None else strides[axis_index("dim", plain(dim), self.ndim)]

    def is_contiguous(self, memory_format: torch.memory_format = torch.contiguous_format) -> bool:
        layout = self._layout()
        return torch.empty_strided(layout.shape, layout.strides, device="meta").is_contiguous(
            memory_format=memory_format
        )

    def _layout(self) -> Layout:
        self.reading("shape")
        self.reading("strides")
        trace = self._trace
        return trace.values.layouts(trace.links, [tensor.stride() for tensor in trace.tensors])[self._number]

    def transpose(self, *order: Any, axes: Any = None, **dims: int) -> Any:
        is_torchs = axes is None and len(order) + len(dims) == 2
        return CALLS["transpose"](self, *order, **dims) if is_torchs else super().transpose(*order, axes=axes, **dims)


def _as_method(name: str) -> Callable[..., Any]:
    return lambda self, *arguments, **keywords: CALLS[name](self, *arguments, **keywords)


# `api.functions` adds this library's ops. On a torch tensor torch's meaning comes first, but it has no method `pad` or
# `slice`, and our triangles take all that its own do.
for _name in ("reshape", "permute", "swapaxes"):
    setattr(Tracer, _name, _as_method(_name))
for _name in CALLS.keys() - {"triu", "tril", "transpose"}:
    if hasattr(torch.Tensor, _name):
        setattr(TorchTracer, _name, _as_method(_name))
for _name in (*[f"{side}{name}" for side in ("", "r", "i") for name in _OPERATORS.split()], *_OTHER_USES.split()):
    setattr(Tracer, f"__{_name}__", lambda self, *_, _what=f"__{_name}__", **__: refuse(_what))

einops_backend.STAND_INS += (Tracer, TorchTracer)
