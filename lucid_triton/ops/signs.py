"""The one op that is arithmetic. It rounds nothing, so it can go anywhere in a chain of moves."""

from ..maps import IndexMap
from .table import op


@op()
def negative(a: IndexMap) -> IndexMap:
    """Change the sign of each element, as `torch.neg` does. In a fused function, `-a` does the same.

    >>> import lucid_triton as lucid
    >>> lucid.negative([1.5, -2.0, 0.0]).tolist()
    [-1.5, 2.0, -0.0]
    """
    return a.negate()
