"""`Tensor`: lucid's conventions over torch's storage and autograd engine."""

from __future__ import annotations

import inspect
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import torch
from torch.utils.hooks import RemovableHandle

from ..maps import IndexMap, Permute
from ..ops import reordering
from .conversion import Wrapper, axis_order, from_host, names_dtype, plain, to_device, to_dtype, to_numpy
from .methods import Methods

no_grad = torch.no_grad
_DOUBLES = (torch.float64, torch.complex128)
_Axes = int | tuple[int, ...] | None


def _binary(name: str, in_place: bool = False) -> Callable[[Tensor, Any], Tensor]:
    """The method `__name__`, run by torch."""
    special = f"__{name}__"

    def method(self: Tensor, other: Any) -> Tensor:
        result = getattr(self._torch, special)(self._operand(other))
        return result if result is NotImplemented else self if in_place else Tensor.wrap(result)

    return method


def _unary(function: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda self: Tensor.wrap(function(self._torch))


class Tensor(Wrapper, Methods):
    """An array with gradients.

    Lists and NumPy arrays are copied, to CUDA where there is one. A torch tensor is wrapped where it is, without a
    copy. `pad`, `tile` and the other movement ops run this library's kernels; everything else runs torch's.

    >>> a = Tensor([1, 2, 3], requires_grad=True)
    >>> a.tile(2).backward()
    >>> a
    Tensor([1. 2. 3.], grad=[2. 2. 2.])
    """

    __slots__ = ()
    __array_priority__ = 1000  # so that `array * tensor` is a Tensor

    def __init__(
        self, data: Any, requires_grad: bool = False, keep_grad: bool = False, dtype: Any = None, device: Any = None
    ) -> None:
        dtype = None if dtype is None else to_dtype(dtype)
        data = data._torch if isinstance(data, Tensor) else data
        if _holds_tensors(data):
            data = _stacked(data, dtype)
        if isinstance(data, torch.Tensor):
            data = data.to(device=None if device is None else to_device(device), dtype=dtype)
        else:
            data = from_host(data, dtype).to(to_device(device))
        if requires_grad and not data.requires_grad:
            data = data.detach() if dtype is not None or _is_differentiable(data) else data.float()
        self._torch = data
        if requires_grad:
            self.requires_grad = True
        if keep_grad:
            self.keep_grad = True

    @classmethod
    def wrap(cls, data: torch.Tensor) -> Self:
        """Wrap a torch tensor, with no checks."""
        self = object.__new__(cls)
        self._torch = data
        return self

    @classmethod
    def zeros(cls, *shape: Any, requires_grad: bool = False, dtype: Any = None, device: Any = None) -> Self:
        """float32 by default. The shape is several integers, or one sequence of them."""
        return cls(_made(torch.zeros, shape or ((),), dtype, device), requires_grad, dtype=dtype)

    @classmethod
    def ones(cls, *shape: Any, requires_grad: bool = False, dtype: Any = None, device: Any = None) -> Self:
        """float32 by default. The shape is several integers, or one sequence of them."""
        return cls(_made(torch.ones, shape or ((),), dtype, device), requires_grad, dtype=dtype)

    @classmethod
    def arange(cls, *bounds: Any, requires_grad: bool = False, dtype: Any = None, device: Any = None) -> Self:
        """Takes `stop`, `start, stop` or `start, stop, step`, as `range` does, and floats too."""
        return cls(_made(torch.arange, bounds, dtype, device), requires_grad, dtype=dtype)

    @property
    def data(self) -> torch.Tensor:
        """The values, outside the graph. Writing or replacing them is how a parameter takes a step."""
        return self._torch.data

    @data.setter
    def data(self, values: Any) -> None:
        self._torch.data = Tensor(values, dtype=self.dtype, device=self.device)._torch.detach()

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (type(self), self._torch, self._torch.grad if self.is_leaf else None)

    shape = property(lambda self: tuple(self._torch.shape))
    ndim = property(lambda self: self._torch.ndim)
    size = property(lambda self: self._torch.numel(), doc="The number of elements.")
    dtype = property(lambda self: self._torch.dtype)
    device = property(lambda self: self._torch.device)
    is_leaf = property(lambda self: self._torch.is_leaf)

    # Gradients

    @property
    def requires_grad(self) -> bool:
        return self._torch.requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted and not _is_differentiable(self._torch):
            raise TypeError(f"requires_grad=True needs a floating or complex dtype, not {self.dtype}")
        self._torch.requires_grad_(wanted)

    @property
    def keep_grad(self) -> bool:
        """Whether `backward` leaves a gradient here. A leaf always keeps its own; set this on an intermediate."""
        return self._torch.is_leaf or self._torch.retains_grad

    @keep_grad.setter
    def keep_grad(self, wanted: bool) -> None:
        if wanted and not self.keep_grad:
            self._torch.retain_grad()
        elif not wanted and self._torch.retains_grad:
            raise ValueError("keep_grad cannot be turned off again; zero_grad() frees the gradient")

    @property
    def grad(self) -> Gradient | None:
        grad = self._torch.grad if self.keep_grad else None
        return None if grad is None else Gradient.wrap(grad)

    @grad.setter
    def grad(self, value: Any) -> None:
        self._torch.grad = None if value is None else self._shaped_like_this("grad", value)

    def zero_grad(self) -> None:
        self._torch.grad = None

    def backward(self, gradient: Any = None, *, retain_graph: bool | None = None, create_graph: bool = False) -> None:
        """Add to every leaf's `grad`, starting from `gradient` or from ones. The keywords are torch's."""
        if not self.requires_grad:
            raise RuntimeError("backward needs a tensor computed, outside no_grad, from one with requires_grad=True")
        seed = torch.ones_like(self._torch) if gradient is None else self._shaped_like_this("gradient", gradient)
        self._torch.backward(seed, retain_graph, create_graph)

    def register_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(tensor, grad)`, or `hook(grad)`, during backward. What it returns, if not None, replaces `grad`.

        `remove()` on the result takes the hook off again.
        """
        # A strong reference from the graph to this tensor would be a cycle that Python cannot collect.
        owner, values, wants_tensor = weakref.ref(self), self._torch.detach(), _needs_two_arguments(hook)

        def call(grad: torch.Tensor) -> torch.Tensor | None:
            tensor = owner()
            tensor = Tensor.wrap(values) if tensor is None else tensor
            result = hook(tensor, Gradient.wrap(grad)) if wants_tensor else hook(Gradient.wrap(grad))
            return None if result is None else tensor._shaped_like_this("the hook's result", result)

        return self._torch.register_hook(call)

    detach = _unary(torch.Tensor.detach)

    # torch's kernels

    __add__, __radd__, __iadd__ = _binary("add"), _binary("radd"), _binary("iadd", in_place=True)
    __sub__, __rsub__, __isub__ = _binary("sub"), _binary("rsub"), _binary("isub", in_place=True)
    __mul__, __rmul__, __imul__ = _binary("mul"), _binary("rmul"), _binary("imul", in_place=True)
    __truediv__, __rtruediv__ = _binary("truediv"), _binary("rtruediv")
    __itruediv__ = _binary("itruediv", in_place=True)
    __floordiv__, __rfloordiv__ = _binary("floordiv"), _binary("rfloordiv")
    __mod__, __rmod__, __pow__, __rpow__ = _binary("mod"), _binary("rmod"), _binary("pow"), _binary("rpow")
    __matmul__, __rmatmul__ = _binary("matmul"), _binary("rmatmul")
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")
    __eq__, __ne__ = _binary("eq"), _binary("ne")  # type: ignore[assignment]
    __and__, __or__, __xor__, __invert__ = _binary("and"), _binary("or"), _binary("xor"), _unary(operator.invert)
    __hash__ = object.__hash__
    __neg__, __pos__, __abs__ = _unary(operator.neg), _unary(operator.pos), _unary(torch.abs)
    exp, log, sqrt = _unary(torch.exp), _unary(torch.log), _unary(torch.sqrt)

    def sum(self, axis: _Axes = None, keepdims: bool = False, *, dtype: Any = None, out: None = None) -> Tensor:
        return Tensor.wrap(self._torch.sum(axis, keepdim=keepdims, dtype=_reduced_in(dtype, out)))

    def mean(self, axis: _Axes = None, keepdims: bool = False, *, dtype: Any = None, out: None = None) -> Tensor:
        dtype = _reduced_in(dtype, out) or (None if _is_differentiable(self._torch) else torch.float32)
        return Tensor.wrap(self._torch.mean(axis, keepdim=keepdims, dtype=dtype))

    def max(self, axis: _Axes = None, keepdims: bool = False, *, out: None = None) -> Tensor:
        """The values alone, as in NumPy. Equal maxima share the gradient."""
        _refuse_out(out)
        return Tensor.wrap(self._torch.amax(() if axis is None else axis, keepdims))

    def min(self, axis: _Axes = None, keepdims: bool = False, *, out: None = None) -> Tensor:
        """The values alone, as in NumPy. Equal minima share the gradient."""
        _refuse_out(out)
        return Tensor.wrap(self._torch.amin(() if axis is None else axis, keepdims))

    def squeeze(self, axis: _Axes = None) -> Tensor:
        return Tensor.wrap(self._torch.squeeze() if axis is None else self._torch.squeeze(axis))

    def unsqueeze(self, axis: int) -> Tensor:
        return Tensor.wrap(self._torch.unsqueeze(axis))

    def astype(self, dtype: Any) -> Tensor:
        """A copy, as in NumPy. Gradients flow back."""
        return Tensor.wrap(self._torch.to(to_dtype(dtype), copy=True))

    def reshape(self, *shape: Any) -> Tensor:
        return Tensor.wrap(self._torch.reshape(*shape))

    def transpose(self, *order: Any, axes: Any = None) -> Tensor:
        """A view with the axes permuted as NumPy would, reversed by default. Two bare integers swap those axes."""
        (stage,) = reordering.transpose(IndexMap.identity(self.shape), axis_order(self.ndim, order, axes)).stages
        assert isinstance(stage, Permute)
        return Tensor.wrap(self._torch.permute(stage.order))

    T = property(transpose, doc="The axes reversed.")
    mT = property(lambda self: Tensor.wrap(self._torch.mT), doc="The last two axes swapped.")

    def to(self, device: Any = None, dtype: Any = None) -> Tensor:
        """This tensor on another device, or in another dtype, which may be given first. Gradients flow back."""
        if names_dtype(device):
            device, dtype = dtype, device
        device, dtype = None if device is None else to_device(device), None if dtype is None else to_dtype(dtype)
        return Tensor.wrap(self._torch.to(device=device, dtype=dtype))

    def __getitem__(self, index: Any) -> Tensor:
        return Tensor.wrap(self._torch[_unwrapped(index)])

    def __setitem__(self, index: Any, value: Any) -> None:
        value = self._operand(value, self.dtype)
        self._torch[_unwrapped(index)] = value.to(self.dtype) if isinstance(value, torch.Tensor) else value

    def __len__(self) -> int:
        return len(self._torch)

    def __iter__(self) -> Iterator[Tensor]:
        return map(Tensor.wrap, self._torch)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        """torch's functions take Tensors and return them. One that works in place returns its own argument."""
        result = function(*_unwrapped(args), **{name: _unwrapped(value) for name, value in (kwargs or {}).items()})
        if isinstance(result, list | tuple) and result and all(isinstance(item, torch.Tensor) for item in result):
            return type(result)([Tensor.wrap(item) for item in result])
        return Tensor.wrap(result) if isinstance(result, torch.Tensor) and not (args and result is args[0]) else result

    # Getting data out

    def numpy(self) -> np.ndarray:
        """Shares memory on the CPU. bfloat16 and float8 widen to float32."""
        return to_numpy(self._torch)

    def tolist(self) -> Any:
        return self._torch.tolist()

    def item(self) -> Any:
        return self._torch.item()

    def __bool__(self) -> bool:
        return bool(self._torch)

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        return operator.index(self._torch)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._torch.detach().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._torch.__dlpack_device__()

    def __repr__(self) -> str:
        grad = self.grad
        if grad is not None and self.ndim > 1:
            return f"Tensor({self._text('Tensor(')},\n  grad={grad._text('  grad=')})"
        return f"Tensor({self._text('Tensor(')}, grad={grad})"

    def _text(self, prefix: str = "") -> str:
        return f"<{self.shape} on meta>" if self._torch.is_meta else np.array2string(self.numpy(), prefix=prefix)

    def _operand(self, other: Any, dtype: torch.dtype | None = None) -> Any:
        if isinstance(other, list | tuple | np.ndarray):
            convert = _stacked if _holds_tensors(other) else from_host
            return convert(other, dtype, self.dtype not in _DOUBLES).to(self.device)
        return other.item() if isinstance(other, np.generic) else _unwrapped(other)

    def _shaped_like_this(self, name: str, value: Any) -> torch.Tensor:
        data = Tensor(value, dtype=self.dtype, device=self.device).data
        if data.shape != self._torch.shape:
            raise ValueError(f"{name} has shape {tuple(data.shape)}, but the tensor has shape {self.shape}")
        return data

    def torch(self) -> torch.Tensor:
        """The torch tensor inside, still part of the graph."""
        return self._torch


class Gradient(Tensor):
    """What `Tensor.grad` gives: a Tensor that prints as a bare array."""

    __slots__ = ()

    def __repr__(self) -> str:
        return self._text()


zeros, ones, arange = Tensor.zeros, Tensor.ones, Tensor.arange


def _made(make: Callable[..., torch.Tensor], arguments: tuple[Any, ...], dtype: Any, device: Any) -> torch.Tensor:
    return make(*plain(arguments), dtype=None if dtype is None else to_dtype(dtype), device=to_device(device))


def _refuse_out(out: object) -> None:
    """NumPy's reductions pass this keyword on to the method."""
    if out is not None:
        raise TypeError("sum, mean, max and min of a Tensor do not take out=")


def _reduced_in(dtype: Any, out: object) -> torch.dtype | None:
    _refuse_out(out)
    return None if dtype is None else to_dtype(dtype)


def _is_differentiable(data: torch.Tensor) -> bool:
    return data.is_floating_point() or data.is_complex()


def _unwrapped(value: Any) -> Any:
    if type(value) in (tuple, list) and any(isinstance(item, Tensor | tuple | list) for item in value):
        return type(value)(map(_unwrapped, value))
    return value._torch if isinstance(value, Tensor) else value


def _needs_two_arguments(hook: Callable[..., Any]) -> bool:
    try:
        inspect.signature(hook).bind(None)
    except TypeError:
        return True
    except ValueError:  # some built-ins have no signature
        pass
    return False


def _holds_tensors(data: Any) -> bool:
    kinds = set(map(type, data)) if isinstance(data, list | tuple) else set()
    if any(issubclass(kind, Tensor | torch.Tensor) for kind in kinds):
        return True
    return not kinds.isdisjoint((list, tuple)) and any(map(_holds_tensors, data))


def _stacked(data: Any, dtype: torch.dtype | None, narrow: bool = True) -> torch.Tensor:
    """Nested lists of numbers and tensors, as one tensor. A Python float is rounded only to the result's dtype."""
    data = data._torch if isinstance(data, Tensor) else data
    if isinstance(data, torch.Tensor):
        return data.to(dtype=dtype)
    if not _holds_tensors(data):
        return from_host(data, dtype, narrow).to(to_device(None))
    items = [_stacked(item, dtype, narrow) for item in data]
    if len({item.shape for item in items}) > 1:
        raise ValueError(f"data must be rectangular, and has items of shapes {[tuple(item.shape) for item in items]}")
    stacked = torch.stack([item.to(items[0].device) for item in items])
    widened = stacked.dtype in _DOUBLES and any(item.dtype != stacked.dtype for item in items)
    return _stacked(data, stacked.dtype) if widened else stacked


def _restored(kind: type[Tensor], data: torch.Tensor, grad: torch.Tensor | None) -> Tensor:
    data.grad = grad
    return kind.wrap(data)
