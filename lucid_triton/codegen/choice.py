"""Which strategy to use when nothing has been measured, and which are worth measuring."""

from dataclasses import replace

from ..maps import Transfer
from .config import CACHE_HINTS, Config, Unsupported
from .elements import SUMMABLE, VECTOR
from .program import Program
from .strategies import STRATEGIES, reduce, rows, staged, words

_SMALL = 1 << 14  # elements read or written; below this a launch costs more than any strategy saves
_GATHER_WORK = 40  # instructions an element beyond which the plain gather is no worse
_EASY_ROWS, _HARD_ROWS = 44, 80  # instructions for each 16 bytes written


def generate(transfer: Transfer, config: Config) -> Program:
    """The kernels that run `transfer` in the way that `config` says. Raises `Unsupported` if they cannot."""
    if transfer.sums and transfer.dtype not in SUMMABLE:
        raise TypeError(f"a gradient of dtype {transfer.dtype} cannot be summed")
    if config.strategy not in STRATEGIES:
        raise Unsupported(f"there is no strategy named {config.strategy!r}")
    return STRATEGIES[config.strategy].generate(transfer, config)


def heuristic(transfer: Transfer) -> Config:
    return next(options[0] for name in _preference(transfer) if (options := STRATEGIES[name].configs(transfer)))


def _preference(transfer: Transfer) -> list[str]:
    if transfer.size * transfer.most_terms < _SMALL:
        return ["words", "gather"]
    shared = ["reduce"] if transfer.sums and reduce.starved(transfer) else []
    if words.widest(transfer) == VECTOR:
        return [*shared, "words", "gather"]
    if transfer.in_place:
        return ["triangle", "words", "gather"]
    return [*shared, "interleave", "triangle", "replicate", *_shifting(transfer), "transpose", "words", "gather"]


def _shifting(transfer: Transfer) -> list[str]:
    """Rows and staged, the better first, or neither."""
    work = {"rows": rows.work(transfer)}
    per_vector = work["rows"] * VECTOR / transfer.itemsize
    if per_vector > _EASY_ROWS:
        # Counts do not show staged's barriers and bank conflicts, so it has to win clearly unless rows is struggling.
        work["staged"] = staged.work(transfer) * (1.25 if per_vector < _HARD_ROWS else 1)
    return sorted((name for name in work if work[name] < _GATHER_WORK * transfer.most_terms), key=work.__getitem__)


def block_shapes(transfer: Transfer) -> list[Config]:
    """Every strategy that can run `transfer`, in each of its block shapes; the heuristic's choice first."""
    offered = (config for strategy in STRATEGIES.values() for config in strategy.configs(transfer))
    return list(dict.fromkeys([heuristic(transfer), *offered]))


def search_space(transfer: Transfer) -> list[Config]:
    """The block shapes crossed with warps, cache hints and exact sizes; the heuristic's choice first."""
    shapes = block_shapes(transfer)
    resized = [replace(shape, warps=warps) for shape in shapes for warps in (2, 4, 8)]
    shapes += [shape for shape in dict.fromkeys(resized) if shape not in shapes and _fits(transfer, shape)]
    return [replace(s, cache=cache, exact=exact) for exact in (False, True) for cache in CACHE_HINTS for s in shapes]


def _fits(transfer: Transfer, config: Config) -> bool:
    try:
        generate(transfer, config)
    except Unsupported:
        return False
    return True
