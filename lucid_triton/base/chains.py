"""Ops with plain arguments, each reading inputs or earlier results. `fuse`, workloads and the fuzzer all make these."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Link(NamedTuple):
    """One op. Tensors go by numbers, which count the chain's inputs and then the result of each link."""

    op: Any  # the name of a public op, or in a fused function an operator's record
    args: Mapping[str, Any]
    takes: int | tuple[int, ...] = -1  # one tensor, by default the last so far; or those of a list
    positional: tuple[Any, ...] = ()  # the arguments that a fused function gave by position

    @property
    def joins(self) -> bool:
        return isinstance(self.takes, tuple)

    @property
    def taken(self) -> tuple[int, ...]:
        return self.takes if isinstance(self.takes, tuple) else (self.takes,)

    def picked(self, tensors: Sequence[Any] | Mapping[int, Any]) -> Any:
        """What it takes among these: one of them, or a list."""
        return [tensors[number] for number in self.takes] if isinstance(self.takes, tuple) else tensors[self.takes]

    def taking(self, numbers: Sequence[int]) -> "Link":
        """With these in place of `taken`."""
        return Link(self.op, self.args, tuple(numbers) if self.joins else numbers[0], self.positional)


class Chain(NamedTuple):
    """It knows no shapes."""

    inputs: int
    links: tuple[Link, ...]
    results: tuple[int, ...] = (-1,)  # the tensors that it gives, by default the last

    @staticmethod
    def of(tensors: Mapping[int, Link | None], results: Sequence[int] = ()) -> "Chain":
        """From tensors that are numbered in the order of their making. Each has its link, or None for an input."""
        inputs = [number for number in sorted(tensors) if tensors[number] is None]
        made = [number for number in sorted(tensors) if tensors[number] is not None]
        places = {number: place for place, number in enumerate([*inputs, *made])}
        links: list[Any] = [tensors[number] for number in made]
        links = [link.taking([places[each] for each in link.taken]) for link in links]
        return Chain(len(inputs), tuple(links), tuple([places[each] for each in results]) or (-1,))

    def follow(self, inputs: Sequence[T], apply: Callable[[Link, Any], T]) -> list[T]:
        """Every tensor, where `apply` makes one from a link and what that takes."""
        tensors = list(inputs)
        for link in self.links:
            tensors.append(apply(link, link.picked(tensors)))
        return tensors

    def connected(self, functions: Sequence[Callable[[Any], Any]]) -> Callable[..., Any]:
        """A function of the inputs, from one for each link. Several results come in a tuple.

        It lets go of each other tensor after its last use.
        """
        last_uses = {number: place for place, link in enumerate(self.links) for number in link.taken}
        last_uses |= dict.fromkeys(self.results, -1)
        spent = [[n for n in link.taken if last_uses[n] == place] for place, link in enumerate(self.links)]
        links, results = self.links, self.results

        def chain(*inputs: Any) -> Any:
            tensors = list(inputs)
            for function, link, done in zip(functions, links, spent):  # noqa: B905  (torch's compiler traces this)
                tensors.append(function(link.picked(tensors)))
                for number in done:
                    tensors[number] = None
            return tensors[results[0]] if len(results) == 1 else tuple([tensors[number] for number in results])

        return chain
