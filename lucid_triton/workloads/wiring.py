"""Between a chain and its steps as a file has them, where tensors go by names.

A step takes the result of the one before, unless its `of` names something else: an input, `x0`, `x1` and so on, or a
step that has a name under `as`. A first step takes `x0`, or every input if its op takes a list. The chain gives
the result of its last step, after those of the steps that have `result = true`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from ..base.chains import Chain, Link
from ..ops import OPS

KEYS = ("op", "of", "as", "result")  # of a step; its other entries are the op's arguments


def arguments_of(step: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in step.items() if name not in KEYS}


def chain_of(steps: Sequence[Mapping[str, Any]], inputs: int) -> Chain:
    names, links = {f"x{number}": number for number in range(inputs)}, list[Link]()
    for place, step in enumerate(steps, 1):
        listed, given = OPS[step["op"]].listed, step.get("of")
        if given is None:
            numbers = _usual(place, inputs, listed)
        elif isinstance(given, list) != listed or not given:
            wanted = "a list of names" if listed else "one name"
            raise ValueError(f"step {place} is a {step['op']}, so its 'of' must be {wanted}, not {given!r}")
        elif missing := [name for name in (given if listed else [given]) if name not in names]:
            raise ValueError(f"step {place} takes {missing[0]!r}, which names no input and no earlier step")
        else:
            numbers = tuple(names[name] for name in (given if listed else [given]))
        links.append(Link(step["op"], arguments_of(step), numbers if listed else numbers[0]))
        if "as" in step and names.setdefault(step["as"], inputs + place - 1) != inputs + place - 1:
            raise ValueError(f"step {place} is named {step['as']!r}, and that name is taken")
    results = [number for number, step in enumerate(steps[:-1], inputs) if step.get("result")]
    for number in sorted(set(range(inputs + len(steps) - 1)).difference(results, *(x.taken for x in links)))[:1]:
        raise ValueError(f"no step takes {f'x{number}' if number < inputs else f'step {number - inputs + 1}'}")
    return Chain(inputs, tuple(links), (*results, -1))


def steps_of(chain: Chain) -> list[dict[str, Any]]:
    """With only the names that are needed. Its results are links, in order, and end with the last."""
    inputs, links, results = chain
    names = [f"x{number}" for number in range(inputs)] + [f"s{place}" for place in range(1, len(links) + 1)]
    unusual = {place: link for place, link in enumerate(links, 1) if link.taken != _usual(place, inputs, link.joins)}
    named = {number for link in unusual.values() for number in link.taken}
    return [
        {"op": link.op}
        | ({"of": link.picked(names)} if place in unusual else {})
        | ({"as": f"s{place}"} if inputs + place - 1 in named else {})
        | ({"result": True} if inputs + place - 1 in results[:-1] else {})
        | dict(link.args)
        for place, link in enumerate(links, 1)
    ]


def _usual(place: int, inputs: int, listed: bool) -> tuple[int, ...]:
    return (inputs + place - 2,) if place > 1 else tuple(range(inputs if listed else 1))
