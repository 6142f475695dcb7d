"""Figures as people read them."""

import math

COUNT_LABELS = {
    "dram": "DRAM bytes over the floor",
    "cache": "cache bytes over the floor",
    "requests": "memory requests over the floor",
    "instructions": "instructions per 16 bytes",
}


def number(value: float) -> str:
    """Three significant digits, and never an exponent."""
    rounded = float(f"{value:.3g}")
    places = max(0, 2 - math.floor(math.log10(rounded))) if rounded > 0 else 0
    return f"{value:.{places}f}"


def seconds(value: float) -> str:
    return _scaled(value * 1e6, ("µs", "ms", "s"))


def size(nbytes: float) -> str:
    return f"{nbytes:.0f} B" if nbytes < 1000 else _scaled(nbytes / 1000, ("kB", "MB", "GB"))


def gigabytes(bytes_per_second: float) -> str:
    return number(bytes_per_second / 1e9)


def percent(fraction: float) -> str:
    return f"{fraction:.0%}" if fraction >= 0.0995 else f"{fraction:.1%}"


def times(ratio: float) -> str:
    return f"{ratio:.2f}\N{MULTIPLICATION SIGN}"


def count(key: str, value: float) -> str:
    if key == "share":
        return percent(value)
    return f"{value:.{1 if key in ('instructions', 'trips', 'waves', 'passes') else 2 if key in COUNT_LABELS else 0}f}"


def printable(text: str) -> str:
    """Text from a user's file with its line breaks and other control characters spelled out."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _scaled(value: float, names: tuple[str, ...]) -> str:
    return _scaled(value / 1000, names[1:]) if value >= 999.5 and names[1:] else f"{number(value)} {names[0]}"
