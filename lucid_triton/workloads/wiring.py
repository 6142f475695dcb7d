"""Which tensors each step of a chain takes.

A step takes the result of the one before, unless its `of` names something else: an input, `x0`, `x1` and so on, or a
step that has a name under `as`. A first step takes `x0`, or every input if its op takes a list.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..ops import OPS
from ..oracle.graph import Operands

KEYS = ("op", "of", "as")  # of a step; its other entries are the op's arguments
Written = Mapping[str, Any]


def each(operands: Operands) -> tuple[int, ...]:
    return operands if isinstance(operands, tuple) else (operands,)


def operands_of(steps: Sequence[Written], inputs: int) -> tuple[Operands, ...]:
    """As numbers, which count the inputs and then the steps."""
    names = {f"x{number}": number for number in range(inputs)}
    found: list[Operands] = []
    for place, step in enumerate(steps, 1):
        listed, given = OPS[step["op"]].listed, step.get("of")
        if given is None:
            numbers = (inputs + place - 2,) if place > 1 else tuple(range(inputs if listed else 1))
        elif isinstance(given, list) != listed or not given:
            wanted = "a list of names" if listed else "one name"
            raise ValueError(f"step {place} is a {step['op']}, so its 'of' must be {wanted}, not {given!r}")
        elif missing := [name for name in (given if listed else [given]) if name not in names]:
            raise ValueError(f"step {place} takes {missing[0]!r}, which names no input and no earlier step")
        else:
            numbers = tuple(names[name] for name in (given if listed else [given]))
        found.append(numbers if listed else numbers[0])
        if "as" in step and names.setdefault(step["as"], inputs + place - 1) != inputs + place - 1:
            raise ValueError(f"step {place} is named {step['as']!r}, and that name is taken")
    for number in sorted(set(range(inputs + len(steps) - 1)).difference(*map(each, found)))[:1]:
        raise ValueError(f"no step takes {f'x{number}' if number < inputs else f'step {number - inputs + 1}'}")
    return tuple(found)


def tidied(steps: Sequence[Written], inputs: int) -> list[dict[str, Any]]:
    """Steps that all have `of` and `as`, without those that go without saying."""
    before = [None, *(step["as"] for step in steps)]
    usual = [[f"x{number}" for number in range(inputs)] if OPS[steps[0]["op"]].listed else "x0", *before[1:]]
    kept = [{**step, "of": None if step["of"] == own else step["of"]} for step, own in zip(steps, usual, strict=False)]
    named = {name for step in kept for name in (step["of"] if isinstance(step["of"], list) else [step["of"]])}
    return [
        {
            key: value
            for key, value in step.items()
            if not (key == "of" and not value) and (key != "as" or value in named)
        }
        for step in kept
    ]


def connected(functions: Sequence[Callable[[Any], Any]], operands: Sequence[Operands]) -> Callable[..., Any]:
    """A function of the inputs, which lets go of each tensor after its last use."""
    uses = Counter(number for taken in operands for number in each(taken))
    spent: list[list[int]] = []
    for taken in operands:
        uses.subtract(each(taken))
        spent.append([number for number in each(taken) if not uses[number]])

    def chain(*inputs: Any) -> Any:
        made = list(inputs)
        for function, taken, done in zip(functions, operands, spent):  # noqa: B905  (torch's compiler traces this)
            made.append(function([made[number] for number in taken] if isinstance(taken, tuple) else made[taken]))
            for number in done:
                made[number] = None
        return made[-1]

    return chain
