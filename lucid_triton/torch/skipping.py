"""The names by which a block counts operators, and by which `skip` leaves them to torch."""

import re
from collections.abc import Iterable

from .moves import MOVERS


def counted_as(operator: str) -> str:
    return operator.partition(".")[0]


def gradient_name(operator: str) -> str:
    """Of the gradient that we give a call which is taken above autograd."""
    return f"{counted_as(operator)}_backward"


def skipped_by(names: Iterable[str]) -> frozenset[str]:
    """The operators and gradients that these names cover. One string is one name."""
    if not isinstance(names, Iterable):
        raise TypeError(f"skip must be a list of operators' names, not {names!r}")
    skipped: set[str] = set()
    for name in [names] if isinstance(names, str) else names:
        if not isinstance(name, str):
            raise TypeError(f"skip takes names as calls.moves has them, such as 'roll', not {name!r}")
        if not (covered := {operator for operator in _operators() if name in _names_of(operator)}):
            known = ", ".join(sorted({_names_of(operator)[-1] for operator in _operators()}))
            raise ValueError(
                f"skip names {name!r}, which accelerate does not take. It takes {known}; "
                "copy_ stands for contiguous, clone, reshape and to, im2col for F.unfold, and col2im for F.fold"
            )
        skipped |= covered
    return frozenset(skipped)


def _operators() -> list[str]:
    met = [mover for mover in MOVERS.values() if not mover.through_copy]
    return [mover.name for mover in met] + [gradient_name(mover.name) for mover in met if mover.has_our_gradient]


def _names_of(operator: str) -> list[str]:
    """Its own, then those that include it. The last is the widest."""
    name = counted_as(operator)
    family = re.sub(r"^(constant_pad_nd|(reflection|replication)_pad\dd)", "pad", name)
    if name in ("slice_backward", "select_backward", "unfold_backward"):  # whose forward calls are views
        return [name]
    return [name, family, name.removesuffix("_backward"), re.sub(r"_backward$|(?<=tri[ul])_$", "", family)]
