"""A tape's record as a Python function of new numbers."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .recording import Formula, Recorded, Tape, Term

Replay = Callable[[Sequence[int]], Any]  # gives the outputs, or the number of the first guard that fails

_OPPOSITE = {"<": ">=", ">=": "<", "==": "!=", "!=": "=="}
_LONGEST_INLINED = 300  # characters, which keeps brackets within the depth that Python parses


def replay_of(tape: Tape, outputs: tuple[Any, ...], guards: range | None = None) -> Replay:
    """Tests these guards, or all, taking earlier ones to hold. Then it gives `outputs`: nested or named tuples."""
    guards = range(len(tape.guards)) if guards is None else guards
    tested = tape.guards[guards.start : guards.stop]
    source = _Source(tape, [*[term for left, _, right in tested for term in (left, right)], *_terms_in(outputs, tape)])
    for place, (left, comparison, right) in zip(guards, tested, strict=True):
        source.add(f"if {source.spelled(left)} {_OPPOSITE[comparison]} {source.spelled(right)}: return {place}")
    source.add(f"return {source.built(outputs)}")
    return source.compiled()


class _Source:
    """A value is worked out where it is first needed, and gets a name only if it is needed again."""

    def __init__(self, tape: Tape, needed: list[Term]) -> None:
        self._tape, self._uses = tape, Counter(needed)
        self._names: dict[str, Any] = {"new": tuple.__new__, "gcd": math.gcd}
        self._lines = ["def replay(numbers):", f"{''.join(each.name + ', ' for each in tape.inputs)}= numbers"]
        self._pending: dict[Term, Formula] = {}
        for formula, number in reversed(tape.values.items()):
            if number.name in self._uses:
                self._pending[number.name] = template, *terms = formula
                for term in terms * (template.count("{") // len(terms)):  # `max` and `min` spell each one twice
                    self._uses[term] = self._uses.get(term, 0) + 1

    def add(self, line: str) -> None:
        self._lines.append(line)

    def spelled(self, term: Term) -> Term:
        formula = self._pending.pop(term, None)
        if formula is None:
            return term
        text = formula[0].format(*map(self.spelled, formula[1:]))
        text = text[2:] if text.startswith("0 - ") else text  # a negation
        if self._uses[term] == 1 and len(text) < _LONGEST_INLINED:
            return f"({text})"
        self.add(f"{term} = {text}")
        return term

    def built(self, value: Any) -> Term:
        if isinstance(value, tuple):
            items = f"({''.join([f'{self.built(item)}, ' for item in value])})"
            return items if type(value) is tuple else f"new({self._constant(type(value))}, {items})"
        if type(value) is Recorded:
            return self.spelled(value.name) if value.tape is self._tape else value.value
        return value if type(value) is int else self._constant(value)

    def compiled(self) -> Replay:
        exec("\n ".join(self._lines), self._names)
        return self._names.pop("replay")

    def _constant(self, value: Any) -> str:
        self._names[name := f"constant{id(value)}"] = value
        return name


def _terms_in(outputs: Any, tape: Tape) -> Iterator[Term]:
    if isinstance(outputs, tuple):
        for item in outputs:
            yield from _terms_in(item, tape)
    elif type(outputs) is Recorded and outputs.tape is tape:
        yield outputs.name
