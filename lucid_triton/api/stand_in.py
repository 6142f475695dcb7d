"""What a fused function gets in place of a tensor: a `torch.Tensor` with no memory, whose ops are only noted."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from marshal import dumps
from threading import get_ident
from typing import TYPE_CHECKING, Any, NoReturn

import torch

from ..aten import Operator
from ..base.chains import Link
from ..compat.stand_ins import autocast_state, autograd_mode, has_forward_grad, without_memory
from ..ops import joining, reordering
from ..ops import layout as layouts
from ..ops.arguments import axis_index
from .conversion import Wrapper, plain
from .torch_calls import CALLS, JOINS, LIKE_ANOTHER, UNDER_AUTOCAST, bound, is_dense, refusal
from .values import Value

if TYPE_CHECKING:
    from .trace import Trace

# What a function may ask of a tensor that its layout settles
FACTS = frozenset({"shape", "size", "ndim", "dim", "numel", "stride", "is_contiguous", "dtype", "device"})
_READS = ("item", "tolist", "__bool__", "__int__", "__float__", "__complex__", "__index__")
_MAKERS = ("new_zeros", "new_ones", "new_full", "new_empty", "new_tensor")
_MAKERS_OF_LIKES = ("zeros_like", "ones_like", "full_like", "empty_like")
_QUESTIONS = ("numel", "is_floating_point", "is_complex")  # which are also functions of torch's
_OPERATORS = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
]
_OTHER_USES = ["pos", "abs", "invert", "lt", "le", "gt", "ge", "eq", "ne"]
_grad = torch.is_grad_enabled
_CONSTANTS = {"layout": torch.strided, "is_nested": False, "is_sparse": False, "is_quantized": False}


class StandIn(torch.Tensor):
    """Whatever this class does not define reaches `__torch_function__`, and is refused.

    This much is what torch's compiler can follow. Everywhere else, stand-ins are `Hollow`.
    """

    _number: int
    _trace: Trace

    # For the translations of calls, which `Trace.follow` runs

    def _following(self, op: Operator, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        keywords = {key: plain(value) for key, value in keywords.items()}
        return self._trace.add(Link(op, keywords, self._number, plain(arguments)))

    def _joining(self, op: Operator, tensors: Any, arguments: tuple[Any, ...]) -> Any:
        """For a list that this tensor is in."""
        numbers = tuple([self._trace.number_of(each) for each in tensors])
        return self._trace.add(Link(op, {}, numbers, plain(arguments)))

    # For this library's ops

    def _applying(self, op: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        if isinstance(op, Operator):  # from `lucid_triton.torch`, which first says whether it is on the CPU
            arguments = arguments[1:]
        return (_applying(op) if self._trace.remembers else _method(bound(_applied, _own(op))))(self, *arguments)

    def _joined(self, op: Callable[..., Any], tensors: Any, arguments: tuple[Any, ...]) -> Any:
        method = _joining(op) if self._trace.remembers else _method(bound(_joined, _own(op)))
        return method(self, self._operands(tensors), arguments)

    def _operands(self, tensors: Any) -> list[StandIn]:
        trace = self._trace
        if len(tensors) > joining.MOST_TENSORS:
            trace.refuse(joining.too_many(len(tensors)))
        return [each if type(each) is Hollow and each._trace is trace else trace.operand(each) for each in tensors]

    def _refuse(self, what: str) -> NoReturn:
        self._trace.require_open()
        self._trace.refuse(refusal(what))

    # What a function may ask

    @property
    def _value(self) -> Value:
        return self._trace.values[self._number]

    shape: Any = property(lambda self: self._trace.shape(self._number))
    dtype: Any = property(lambda self: self._value.dtype)
    device: Any = property(lambda self: self._value.device)
    ndim: Any = property(lambda self: self._value.rank)
    requires_grad: Any = property(lambda self: self._value.requires_grad)
    itemsize: Any = property(lambda self: self.dtype.itemsize)
    nbytes: Any = property(lambda self: self.numel() * self.itemsize)
    is_cuda: Any = property(lambda self: self.device.type == "cuda")
    is_cpu: Any = property(lambda self: self.device.type == "cpu")
    is_meta: Any = property(lambda self: self.device.type == "meta")
    _is_param = property(lambda self: self._trace.is_parameter(self._number))  # `isinstance` asks for this

    T: Any = property(lambda self: self._applying(reordering.transpose, ()))
    mT: Any = property(lambda self: self.swapaxes(-2, -1))
    data: Any = property(lambda self: self.detach())

    @property
    def grad_fn(self) -> None:  # type: ignore[override]
        if self.requires_grad:
            self._refuse("reading grad_fn, as a module's backward hook does,")

    def stride(self, dim: Any = None) -> Any:
        strides = self._trace.layout(self._number).strides
        return strides if dim is None else strides[self._axis(dim, len(strides))]

    def _axis(self, dim: Any, rank: int) -> int:
        try:
            return dim if type(dim) is int and -rank <= dim < rank else axis_index("dim", plain(dim), rank)
        except (ValueError, TypeError) as error:
            self._trace.refuse(error)

    def is_contiguous(self, memory_format: Any = torch.contiguous_format) -> bool:
        return is_dense(self._trace.layout(self._number), memory_format)

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return math.prod(self.shape)

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def is_complex(self) -> bool:
        return self.dtype.is_complex

    def element_size(self) -> int:
        return self.itemsize

    ndimension, nelement = dim, numel

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        name = TORCH_FUNCTIONS.get(function)
        if name in _METHODS and args and type(args[0]) is Hollow and not (kwargs and "out" in kwargs):
            return _METHODS[name](*args, **kwargs) if kwargs else _METHODS[name](*args)
        if name in _JOINS and args and not kwargs and type(x := args[0][0]) is Hollow:
            return _JOINS[name](x, x._operands(args[0]), *args[1:])
        return _function(name or _name(function), function, args, dict(kwargs or {}))


class Hollow(StandIn):
    """It has no memory, so what gets past Python reaches `__torch_dispatch__`, and is refused too."""

    __slots__ = ("_number", "_trace")

    __class__: Any = property(lambda self: torch.nn.Parameter if self._is_param else torch.Tensor)

    @classmethod
    def numbered(cls, trace: Trace, number: int) -> Hollow:
        self = without_memory(cls)
        object.__setattr__(self, "_trace", trace)
        object.__setattr__(self, "_number", number)
        return self

    def __repr__(self) -> str:  # type: ignore[override]
        if not self._trace.is_open:
            return "<a stand-in that was kept from inside a fused function>"
        return f"<a stand-in for a {self.dtype} tensor of shape {tuple(self.shape)}>"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __hash__(self) -> int:
        self._refuse("using a tensor as a key of a dict or a set")

    def __setattr__(self, name: str, value: Any) -> None:
        self._refuse(f"setting a tensor's .{name}")

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        _first((args, kwargs))._refuse(f"torch's operator {function}")


def _first(value: Any) -> Any:
    """The first stand-in among some arguments."""
    for each in value.values() if isinstance(value, dict) else value:
        if isinstance(each, slice):
            each = each.start, each.stop, each.step
        found = _first(each) if isinstance(each, (list, tuple, dict)) else each
        if isinstance(found, StandIn):
            return found
    return None


def _function(name: str, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    x = _first((args, keywords))
    if name not in _METHODS and name not in JOINS:
        x._refuse(f".{name}" if getattr(torch.Tensor, name, None) is function else f"torch's {name}")
    if keywords.pop("out", None) is not None:
        x._refuse(f"{name} with out=")
    args = args or tuple([keywords.pop(key) for key in ("input", "tensors", "tensor", "self") if key in keywords])
    if name in JOINS:
        return _JOINS[name](x, x._operands(args[0]), *args[1:], **keywords)
    if not args or not isinstance(args[0], torch.Tensor):
        x._refuse(f"{name} without a tensor to move")
    return _METHODS[name](x._trace.adopted(args[0]), *args[1:], **keywords)


def _name(function: Any) -> str:
    """torch's name for one of its functions, methods, properties or operators. Another library's keeps its module."""
    name = getattr(function, "__name__", str(function))
    if name in ("__get__", "__set__"):
        return f".{getattr(function.__self__, '__name__', 'property')}"
    module = getattr(function, "namespace", None) or getattr(function, "__module__", None) or "torch"
    is_torchs = module in ("torch", "aten", "torch._ops.aten", "torch._tensor", "torch.functional")
    is_torchs = is_torchs or module in ("torch.nn.functional", "torch._C._nn")
    return name.split(".")[0] if is_torchs else f"{module}.{name}"


# Calls


def _applied(op: Operator, x: StandIn, /, *arguments: Any) -> Any:
    return x._following(op, arguments, {})


def _joined(op: Operator, x: StandIn, tensors: Any, arguments: tuple[Any, ...]) -> Any:
    return x._joining(op, tensors, arguments)


def _own(op: Any) -> Operator:
    """A record for one of this library's ops, whose stages give it its format."""
    if isinstance(op, Operator):
        return op
    return Operator(op.__name__, op, is_view=op in (reordering.transpose, layouts.reshape))


@functools.cache
def _applying(op: Any) -> Callable[..., Any]:
    return _method(bound(_applied, _own(op)))


@functools.cache
def _joining(op: Any) -> Callable[..., Any]:
    return _method(bound(_joined, _own(op)), _numbered)


def _method(translate: Callable[..., Any], spelled: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """Where its arguments are plain and its path was taken before, it is one dictionary lookup.

    `spelled` takes the stand-in, the arguments and the keywords, and gives plain data that decides the call.
    """

    def method(x: StandIn, /, *arguments: Any, **keywords: Any) -> Any:
        trace: Any = x._trace
        if not trace.remembers:
            return trace.follow(translate, (x, *arguments), keywords)
        data = spelled(x, arguments, keywords) if spelled else [arguments, keywords] if keywords else arguments
        try:  # unlike the arguments themselves, their bytes tell 1 from 1.0 and True
            key = translate, x._number, dumps(data, 2), _grad() if has_forward_grad() else autograd_mode()
            node = trace.node.next.get(key) or trace.under_sizes(key)
            if node and trace.thread == get_ident():
                result = trace.stand_ins[node.result]
                trace.node = node
                trace.values += node.values
                return result
        except (ValueError, IndexError, TypeError):  # it is not plain, needs more stand-ins, or gives several
            pass
        return trace.follow(translate, (x, *arguments), keywords, data)

    return method


def _with_autocast(x: StandIn, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return arguments, keywords, autocast_state()


def _without_slices(x: StandIn, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    (index,) = arguments
    entries = index if type(index) is tuple else arguments
    return [(each.start, each.stop, each.step) if type(each) is slice else [each] for each in entries]


def _numbered(x: StandIn, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """For a join, whose first argument lists stand-ins of one trace."""
    return [each._number for each in arguments[0]], arguments[1:], keywords


def _size(x: StandIn, dim: Any = None) -> Any:
    shape = x._trace.shape(x._number)
    return shape if dim is None else shape[x._axis(dim, len(shape))]


def _length(x: StandIn) -> int:
    if x.ndim == 0:
        raise TypeError("a tensor of rank 0 has no length")
    return x.shape[0]


def _like_another(name: str) -> Callable[..., Any]:
    """The other tensor only lends its sizes, or its dtype and device."""
    method = _METHODS[name.removesuffix("_as").replace("type", "to")]

    def like(x: StandIn, /, *arguments: Any, **keywords: Any) -> Any:
        arguments = (*[keywords.pop(key) for key in ("other", "tensor") if key in keywords], *arguments)
        if not (arguments and isinstance(arguments[0], (torch.Tensor, Wrapper))):
            return method(x, *arguments, **keywords) if name == "to" else x._refuse(f"{name} of what is not a tensor")
        other: Any = arguments[0]
        lent = (other.device, other.dtype) if name in ("to", "type_as") else (tuple(other.shape),)
        return method(x, *lent, *arguments[1:], **keywords)

    return like


def _reading(name: str) -> Callable[..., Any]:
    def read(x: StandIn) -> Any:
        if name != "tolist" and x.numel() != 1:
            x._refuse(f"{name} of a tensor that is not one number")
        return getattr(x._trace.real(x._number), name)()

    return read


def _making(name: str) -> Callable[..., Any]:
    return lambda x, *arguments, **keywords: getattr(torch.empty(0, dtype=x.dtype, device=x.device), name)(
        *arguments, **keywords
    )


def _making_like(name: str) -> Callable[..., Any]:
    def make(x: StandIn, /, *arguments: Any, device: Any = None, **keywords: Any) -> Any:
        like = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")
        return getattr(torch, name)(like, *arguments, device=x.device if device is None else device, **keywords)

    return make


_SPELLINGS = {"__getitem__": _without_slices} | dict.fromkeys(UNDER_AUTOCAST, _with_autocast)
_METHODS = {name: _method(CALLS[name], _SPELLINGS.get(name)) for name in CALLS.keys() - JOINS}
_JOINS = {name: _method(CALLS[name], _numbered) for name in JOINS}
_METHODS |= {name: _like_another(name) for name in LIKE_ANOTHER}
_METHODS |= {name: getattr(StandIn, name) for name in _QUESTIONS}
_METHODS |= {name: _reading(name) for name in _READS} | {name: _making(name) for name in _MAKERS}
_METHODS |= {name: _making_like(name) for name in _MAKERS_OF_LIKES}
_METHODS |= {
    "size": _size,
    "__len__": _length,
    "__iter__": lambda x: iter(x.unbind()),
    "getitem": _METHODS["__getitem__"],
}
TORCH_FUNCTIONS = {
    vars(module)[name]: name
    for module in (torch, torch.nn.functional)
    for name in (*_METHODS, *JOINS)
    if callable(vars(module).get(name))
}
TORCH_FUNCTIONS[torch.nn.functional.unfold] = "im2col"  # the method of that name is another op
TORCH_FUNCTIONS[operator.getitem] = "getitem"  # as a strict export reports indexing

# `api.functions` adds this library's ops. torch's meaning comes first, but our triangles take all that its own do.
TENSOR_METHODS = {  # each with the class that answers it
    name: Hollow if name.startswith("__") or name == "size" else StandIn
    for name in _METHODS
    if hasattr(torch.Tensor, name)
}
for _key in TENSOR_METHODS.keys() - {"triu", "tril"}:
    setattr(TENSOR_METHODS[_key], _key, _METHODS[_key])
# torch's own operators take a `TypeError` to mean that the other operand should be asked.
for _key in (*[f"{side}{name}" for side in ("", "r", "i") for name in _OPERATORS], *_OTHER_USES):
    setattr(Hollow, f"__{_key}__", lambda x, *_, what=f"__{_key}__": x._refuse(what))
for _key, _constant in _CONSTANTS.items():
    setattr(StandIn, _key, _constant)
