"""Which strategy to use when nothing has been measured, and which are worth measuring."""

from dataclasses import replace
from types import ModuleType

from ..base.gpus import H100, Gpu
from ..maps import Transfer
from .config import CACHE_HINTS, Config, Unsupported
from .elements import SUMMABLE, VECTOR
from .occupancy import Forecast, traffic
from .program import Program
from .strategies import STRATEGIES, takes, words
from .work import Work

_SMALL = 1 << 14  # elements read or written; below this a launch costs more than any strategy saves
_NARROW = 192  # bytes in a row; below this, the borders of `rows` take more passes of L1 than all of `staged`
_GOOD_ENOUGH = 0.965  # of copy speed; nothing could be much better, and looking further costs the host time
_AS_GOOD = 0.975  # of the best estimate; forecasts cannot tell closer ones apart, and fewer choices compile less
_CLEARLY_BETTER = 1.12  # a faster GPU hides fewer of a forecast's errors, so a smaller lead is often wrong there
# A call that moves fewer bytes than this is over in 4 microseconds, and takes about as long again to launch.
_SHORT_CALL, _AS_GOOD_IF_SHORT = 12_000_000, 0.8


def generate(transfer: Work, config: Config) -> Program:
    """The kernels that run `transfer` in the way that `config` says. Raises `Unsupported` if they cannot."""
    if not isinstance(transfer, Transfer):
        return transfer.generate(config)
    if transfer.sums and transfer.dtype not in SUMMABLE:
        raise TypeError(f"a gradient of dtype {transfer.dtype} cannot be summed")
    if config.strategy not in STRATEGIES:
        raise Unsupported(f"there is no strategy named {config.strategy!r}")
    if not takes(config.strategy, transfer):
        raise Unsupported(f"{config.strategy} cannot convert or reshape as this transfer does")
    return STRATEGIES[config.strategy].generate(transfer, config)


def heuristic(transfer: Work, gpu: Gpu = H100) -> Config:
    """The first config on offer that is about as good as any on an H100, unless another is clearly better on `gpu`."""
    if not isinstance(transfer, Transfer):
        return transfer.configs(gpu)[0]
    if transfer.size * transfer.most_terms < _SMALL:
        return (STRATEGIES["words"].configs(transfer) or STRATEGIES["gather"].configs(transfer))[0]
    usual = _first_as_good(transfer, H100)
    if gpu is H100 or (share := estimate(transfer, usual, gpu)) * _CLEARLY_BETTER >= 1:
        return usual
    own = _first_as_good(transfer, gpu)
    return own if estimate(transfer, own, gpu) > share * _CLEARLY_BETTER else usual


def _first_as_good(transfer: Transfer, gpu: Gpu) -> Config:
    shares, tolerance = {}, _AS_GOOD if traffic(transfer) >= _SHORT_CALL else _AS_GOOD_IF_SHORT
    for config in (config for strategy in _strategies(transfer) for config in strategy.configs(transfer)):
        shares[config] = estimate(transfer, config, gpu)
        if shares[config] >= min(_GOOD_ENOUGH, tolerance):
            break
    best = max(shares.values())
    return next(config for config, share in shares.items() if share >= best * tolerance)


def estimate(transfer: Transfer, config: Config, gpu: Gpu) -> float:
    """The share of copy speed that is expected of a config that its strategy offers."""
    forecast: Forecast | None = STRATEGIES[config.strategy].forecast(transfer, config)
    return forecast.share(traffic(transfer), gpu) if forecast else 0.0


def _strategies(transfer: Transfer) -> list[ModuleType]:
    """In order of preference, which decides between estimates that are about as good."""
    names = [name for name in STRATEGIES if takes(name, transfer)]
    if "rows" in names and words.widest(transfer) < VECTOR:
        # Each width of word is another kernel, where `rows` serves every length with one.
        names.remove("words")
        names.insert(names.index("rows") + 1, "words")
    if "rows" in names and transfer.axes[-1].size * transfer.itemsize < _NARROW:
        # Most of a narrow row is its ends, and `rows` reads those by element, once for each term of a sum.
        for name in filter(names.__contains__, ("staged", "gather") if _adds_copies(transfer) else ("staged",)):
            names.remove(name)
            names.insert(names.index("rows"), name)
    return [STRATEGIES[name] for name in names]


def _adds_copies(transfer: Transfer) -> bool:
    """Whether it is the gradient of a tile or a repeat, in which every element is a sum."""
    return any(axis.only_sums for axis in transfer.all_axes)


def block_shapes(transfer: Work, gpu: Gpu = H100) -> list[Config]:
    """Every strategy that can run `transfer`, in each of its block shapes; the heuristic's choice first."""
    if not isinstance(transfer, Transfer):
        return list(dict.fromkeys(transfer.configs(gpu)))
    offered = (config for strategy in _strategies(transfer) for config in strategy.configs(transfer))
    return list(dict.fromkeys([heuristic(transfer, gpu), *offered]))


def search_space(transfer: Work, gpu: Gpu = H100) -> list[Config]:
    """The block shapes crossed with warps, cache hints and exact sizes; the heuristic's choice first."""
    shapes = block_shapes(transfer, gpu)
    resized = [replace(shape, warps=warps) for shape in shapes for warps in (2, 4, 8)]
    shapes += [shape for shape in dict.fromkeys(resized) if shape not in shapes and _fits(transfer, shape)]
    exactness = (False, True) if isinstance(transfer, Transfer) else (False,)  # other work's sizes are data
    return [replace(s, cache=cache, exact=exact) for exact in exactness for cache in CACHE_HINTS for s in shapes]


def _fits(transfer: Work, config: Config) -> bool:
    try:
        generate(transfer, config)
    except Unsupported:
        return False
    return True
