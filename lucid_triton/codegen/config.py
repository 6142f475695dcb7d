"""The choices that tuning makes for a kernel. None of them names a size, so one config serves many shapes."""

from dataclasses import dataclass, fields

CACHE_HINTS = ("default", "evict", "stream")


class Unsupported(ValueError):
    """This config cannot run this transfer."""


@dataclass(frozen=True, order=True)
class Config:
    strategy: str
    warps: int = 4
    unroll: int = 1  # accesses that a thread has in flight, or the planes that it walks
    width: int = 16  # the most bytes in one access
    tile: int = 1  # block shape: how many threads share a sum, or one side of a transposing tile
    splits: int = 1  # blocks that share a sum; more than one takes a second launch
    cache: str = "default"  # `evict`: loads leave the cache first; `stream`: so do stores
    exact: bool = False  # compile the sizes in

    def __post_init__(self) -> None:
        limits = {"warps": 32, "unroll": 64, "width": 16, "tile": 1024, "splits": 1024}
        for name, most in limits.items():
            value = getattr(self, name)
            if type(value) is not int or not 1 <= value <= most or value & (value - 1):
                raise ValueError(f"{name} must be a power of two up to {most}, not {value!r}")
        if self.cache not in CACHE_HINTS:
            raise ValueError(f"cache must be one of {', '.join(CACHE_HINTS)}, not {self.cache!r}")
        if not isinstance(self.strategy, str) or not isinstance(self.exact, bool):
            raise ValueError(f"strategy must be a name and exact a boolean, not {self.strategy!r} and {self.exact!r}")

    @property
    def threads(self) -> int:
        return 32 * self.warps

    def __str__(self) -> str:
        shown = [f for f in fields(self)[1:] if f.name in ("warps", "unroll") or getattr(self, f.name) != f.default]
        return f"{self.strategy}({', '.join(f'{f.name}={getattr(self, f.name)}' for f in shown)})"
