"""A tree of branches in which a block picks one piece's arguments among those of many."""

from collections.abc import Callable, Mapping

from .expr import Value


def picking(
    pieces: range, comes_before: Callable[[int], Value], own: Callable[[int], Mapping[str, object]]
) -> list[str]:
    """Statements that assign the variables of `own(piece)`. Its last is an integer, and the kernel has a `zero`.

    Left alone, the compiler makes the branches into selections or merges them, and then every thread fetches every
    piece's arguments. Adding `zero` stops the first, and `opaque` the second.
    """
    if half := len(pieces) // 2:
        below, above = (picking(part, comes_before, own) for part in (pieces[:half], pieces[half:]))
        return branch(comes_before(pieces[half]), below, above)
    *others, (name, value) = own(pieces[0]).items()
    last = f'{name} = opaque({value}, "mov.b32 $0, $1; // piece {pieces[0]}")'
    return [*(f"{name} = {value} + zero" for name, value in others), last]


def branch(condition: Value, then: list[str], otherwise: list[str]) -> list[str]:
    return [f"if {condition}:", *(f"    {line}" for line in then), "else:", *(f"    {line}" for line in otherwise)]
