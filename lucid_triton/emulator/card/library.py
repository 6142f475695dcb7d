"""What the preloaded library offers besides CUDA's functions. Only a process on the card can import this."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p

Dim3 = POINTER(c_uint * 3)
Load = CFUNCTYPE(c_int, c_char_p, POINTER(c_int), POINTER(c_int))
Run = CFUNCTYPE(c_void_p, c_int, c_int, Dim3, c_int, c_int, c_void_p)
Launched = CFUNCTYPE(None, c_char_p, c_void_p, Dim3, Dim3, c_size_t, c_int, c_void_p, POINTER(c_void_p))
Worked = CFUNCTYPE(None, c_char_p, c_size_t)


class Hooks(ctypes.Structure):
    """As in native/kernels.cpp."""

    _fields_ = (("load", Load), ("run", Run), ("launched", Launched), ("worked", Worked))


_library = ctypes.PyDLL(None)
_library.card_hooks.restype = POINTER(Hooks)
_library.card_host_offset.restype = _library.card_allocation.restype = c_size_t

hooks: Hooks = _library.card_hooks().contents
HOST_OFFSET: int = _library.card_host_offset()


def allocation(device: int, address: int) -> range:
    """The addresses that `cudaMalloc` gave on this device around this one, or none."""
    start = c_void_p()
    size = _library.card_allocation(device, c_void_p(address), ctypes.byref(start))
    return range(start.value or 0, (start.value or 0) + size)
