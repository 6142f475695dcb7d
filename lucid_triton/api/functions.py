"""The ops as users call them, and as methods of `Tensor`. Their types are in `functions.pyi`."""

from ..ops import OPS
from .methods import Methods
from .publishing import public_function
from .stand_in import StandIn

FUNCTIONS = {name: public_function(operation) for name, operation in OPS.items()}
globals().update(FUNCTIONS)
__all__ = [name for name, operation in OPS.items() if operation.module == "lucid_triton"]

for _name, _function in FUNCTIONS.items():
    for _kind in (Methods, StandIn):
        if not OPS[_name].listed and _name not in vars(_kind):
            setattr(_kind, _name, _function)
