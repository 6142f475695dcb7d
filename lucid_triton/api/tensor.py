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

from .. import ops
from ..maps import IndexMap, Permute
from .conversion import from_host, to_device, to_dtype, to_numpy

no_grad = torch.no_grad
_Axes = int | tuple[int, ...] | None


def _binary(name: str, in_place: bool = False) -> Callable[[Tensor, Any], Tensor]:
    """The method `__name__`, run by torch."""
    special = f"__{name}__"

    def method(self: Tensor, other: Any) -> Tensor:
        result = getattr(self.data, special)(self._operand(other))
        return result if result is NotImplemented else self if in_place else Tensor.wrap(result)

    return method


def _unary(function: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda self: Tensor.wrap(function(self.data))


class Tensor:
    """An array with gradients. `data` is the torch tensor inside.

    Lists and NumPy arrays are copied, to CUDA where there is one. A torch tensor is wrapped where it is, without a
    copy. `pad`, `tile` and the other movement ops run this library's kernels; everything else runs torch's.

    >>> a = Tensor([1, 2, 3], requires_grad=True)
    >>> a.tile(2).backward()
    >>> a
    Tensor([1. 2. 3.], grad=[2. 2. 2.])
    """

    __slots__ = ("__weakref__", "data")
    __array_priority__ = 1000  # so that `array * tensor` is a Tensor
    data: torch.Tensor

    def __init__(
        self, data: Any, requires_grad: bool = False, keep_grad: bool = False, dtype: Any = None, device: Any = None
    ) -> None:
        dtype = None if dtype is None else to_dtype(dtype)
        data = data.data if isinstance(data, Tensor) else data
        if isinstance(data, torch.Tensor):
            data = data.to(device=None if device is None else to_device(device), dtype=dtype)
        else:
            data = from_host(data, dtype).to(to_device(device))
        if requires_grad and not data.requires_grad:
            data = data.detach() if dtype is not None or _is_differentiable(data) else data.float()
        self.data = data
        if requires_grad:
            self.requires_grad = True
        if keep_grad:
            self.keep_grad = True

    @classmethod
    def wrap(cls, data: torch.Tensor) -> Self:
        """Wrap a torch tensor, with no checks."""
        self = object.__new__(cls)
        self.data = data
        return self

    shape = property(lambda self: tuple(self.data.shape))
    ndim = property(lambda self: self.data.ndim)
    size = property(lambda self: self.data.numel(), doc="The number of elements.")
    dtype = property(lambda self: self.data.dtype)
    device = property(lambda self: self.data.device)
    is_leaf = property(lambda self: self.data.is_leaf)

    # Gradients

    @property
    def requires_grad(self) -> bool:
        return self.data.requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted and not _is_differentiable(self.data):
            raise TypeError(f"requires_grad=True needs a floating or complex dtype, not {self.dtype}")
        self.data.requires_grad_(wanted)

    @property
    def keep_grad(self) -> bool:
        """Whether `backward` leaves a gradient here. A leaf always keeps its own; set this on an intermediate."""
        return self.data.is_leaf or self.data.retains_grad

    @keep_grad.setter
    def keep_grad(self, wanted: bool) -> None:
        if wanted and not self.keep_grad:
            self.data.retain_grad()
        elif not wanted and self.data.retains_grad:
            raise ValueError("keep_grad cannot be turned off again; zero_grad() frees the gradient")

    @property
    def grad(self) -> Gradient | None:
        grad = self.data.grad if self.keep_grad else None
        return None if grad is None else Gradient.wrap(grad)

    @grad.setter
    def grad(self, value: Any) -> None:
        self.data.grad = None if value is None else self._shaped_like_this("grad", value)

    def zero_grad(self) -> None:
        self.data.grad = None

    def backward(self, gradient: Any = None, *, retain_graph: bool | None = None, create_graph: bool = False) -> None:
        """Add to every leaf's `grad`, starting from `gradient` or from ones. The keywords are torch's."""
        if not self.requires_grad:
            raise RuntimeError("backward needs a tensor computed, outside no_grad, from one with requires_grad=True")
        seed = torch.ones_like(self.data) if gradient is None else self._shaped_like_this("gradient", gradient)
        self.data.backward(seed, retain_graph, create_graph)

    def register_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(tensor, grad)`, or `hook(grad)`, during backward. What it returns, if not None, replaces `grad`.

        `remove()` on the result takes the hook off again.
        """
        # A strong reference from the graph to this tensor would be a cycle that Python cannot collect.
        owner, values, wants_tensor = weakref.ref(self), self.data.detach(), _needs_two_arguments(hook)

        def call(grad: torch.Tensor) -> torch.Tensor | None:
            tensor = owner()
            tensor = Tensor.wrap(values) if tensor is None else tensor
            result = hook(tensor, Gradient.wrap(grad)) if wants_tensor else hook(Gradient.wrap(grad))
            return None if result is None else tensor._shaped_like_this("the hook's result", result)

        return self.data.register_hook(call)

    detach = _unary(torch.Tensor.detach)

    # This library's kernels

    def pad(self, *args: Any, **kwargs: Any) -> Tensor:
        return functions.pad(self, *args, **kwargs)

    def pad_to(self, *args: Any, **kwargs: Any) -> Tensor:
        return functions.pad_to(self, *args, **kwargs)

    def tile(self, *args: Any, **kwargs: Any) -> Tensor:
        return functions.tile(self, *args, **kwargs)

    def repeat(self, *args: Any, **kwargs: Any) -> Tensor:
        return functions.repeat(self, *args, **kwargs)

    def triu(self, *args: Any, **kwargs: Any) -> Tensor:
        return functions.triu(self, *args, **kwargs)

    def tril(self, *args: Any, **kwargs: Any) -> Tensor:
        return functions.tril(self, *args, **kwargs)

    def roll(self, *args: Any, **kwargs: Any) -> Tensor:
        return functions.roll(self, *args, **kwargs)

    def flip(self, *args: Any, **kwargs: Any) -> Tensor:
        return functions.flip(self, *args, **kwargs)

    def padding_nd(self, *args: Any, **kwargs: Any) -> Tensor:
        from ..tensorrt import padding_nd

        return padding_nd(self, *args, **kwargs)

    def slice(self, *args: Any, **kwargs: Any) -> Tensor:
        from ..tensorrt import slice

        return slice(self, *args, **kwargs)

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
    __hash__ = object.__hash__
    __neg__, __pos__, __abs__ = _unary(operator.neg), _unary(operator.pos), _unary(torch.abs)
    exp, log = _unary(torch.exp), _unary(torch.log)

    def sum(self, axis: _Axes = None, keepdims: bool = False) -> Tensor:
        return Tensor.wrap(self.data.sum(axis, keepdim=keepdims))

    def mean(self, axis: _Axes = None, keepdims: bool = False) -> Tensor:
        data = self.data if _is_differentiable(self.data) else self.data.float()
        return Tensor.wrap(data.mean(axis, keepdim=keepdims))

    def reshape(self, *shape: Any) -> Tensor:
        return Tensor.wrap(self.data.reshape(*shape))

    def transpose(self, *order: Any, axes: Any = None) -> Tensor:
        """A view with the axes permuted as NumPy would, reversed by default. Two axes of a higher rank are swapped."""
        if order and axes is not None:
            raise TypeError(f"give the axes once, not as both {order!r} and axes={axes!r}")
        axes = (order[0] if len(order) == 1 else order) if order else axes
        (stage,) = ops.transpose(IndexMap.identity(self.shape), dispatch.plain(axes)).stages
        assert isinstance(stage, Permute)
        return Tensor.wrap(self.data.permute(stage.order))

    T = property(transpose, doc="The axes reversed.")
    mT = property(lambda self: Tensor.wrap(self.data.mT), doc="The last two axes swapped.")

    def to(self, device: Any = None, dtype: Any = None) -> Tensor:
        """This tensor on another device, or in another dtype, which may be given first. Gradients flow back."""
        if isinstance(device, torch.dtype | np.dtype | type):
            device, dtype = None, device
        device, dtype = None if device is None else to_device(device), None if dtype is None else to_dtype(dtype)
        return Tensor.wrap(self.data.to(device=device, dtype=dtype))

    def __getitem__(self, index: Any) -> Tensor:
        return Tensor.wrap(self.data[_unwrapped(index)])

    def __setitem__(self, index: Any, value: Any) -> None:
        value = self._operand(value)
        self.data[_unwrapped(index)] = value.to(self.dtype) if isinstance(value, torch.Tensor) else value

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[Tensor]:
        return map(Tensor.wrap, self.data)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        """torch's functions take Tensors and return them. One that works in place returns its own argument."""
        result = function(*_unwrapped(args), **{name: _unwrapped(value) for name, value in (kwargs or {}).items()})
        return Tensor.wrap(result) if isinstance(result, torch.Tensor) and not (args and result is args[0]) else result

    # Getting data out

    def numpy(self) -> np.ndarray:
        """Shares memory on the CPU. bfloat16 and float8 widen to float32."""
        return to_numpy(self.data)

    def tolist(self) -> Any:
        return self.data.tolist()

    def item(self) -> Any:
        return self.data.item()

    def __bool__(self) -> bool:
        return bool(self.data)

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.data.detach().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.data.__dlpack_device__()

    def __repr__(self) -> str:
        grad = self.grad
        if grad is not None and self.ndim > 1:
            return f"Tensor({self._text('Tensor(')},\n  grad={grad._text('  grad=')})"
        return f"Tensor({self._text('Tensor(')}, grad={grad})"

    def _text(self, prefix: str = "") -> str:
        return f"<{self.shape} on meta>" if self.data.is_meta else np.array2string(self.numpy(), prefix=prefix)

    def _operand(self, other: Any) -> Any:
        if isinstance(other, list | tuple | np.ndarray):
            return from_host(other).to(self.device)
        return other.item() if isinstance(other, np.generic) else _unwrapped(other)

    def _shaped_like_this(self, name: str, value: Any) -> torch.Tensor:
        data = Tensor(value, dtype=self.dtype, device=self.device).data
        if data.shape != self.data.shape:
            raise ValueError(f"{name} has shape {tuple(data.shape)}, but the tensor has shape {self.shape}")
        return data

    def torch(self) -> torch.Tensor:
        """The torch tensor inside, still part of the graph."""
        return self.data


class Gradient(Tensor):
    """What `Tensor.grad` gives: a Tensor that prints as a bare array."""

    __slots__ = ()

    def __repr__(self) -> str:
        return self._text()


def _is_differentiable(data: torch.Tensor) -> bool:
    return data.is_floating_point() or data.is_complex()


def _unwrapped(value: Any) -> Any:
    if type(value) in (tuple, list) and any(isinstance(item, Tensor | tuple | list) for item in value):
        return type(value)(map(_unwrapped, value))
    return value.data if isinstance(value, Tensor) else value


def _needs_two_arguments(hook: Callable[..., Any]) -> bool:
    try:
        inspect.signature(hook).bind(None)
    except TypeError:
        return True
    except ValueError:  # some built-ins have no signature
        pass
    return False


from . import dispatch, functions  # noqa: E402  (it needs Tensor, and the methods above need it only when called)
