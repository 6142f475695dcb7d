"""The base of `Tensor` that has the ops as methods. `functions` adds them, and their types are in `methods.pyi`."""


class Methods:
    __slots__ = ()
