"""How much work a thread can take while a large GPU stays full."""

MULTIPROCESSORS = 132  # of an H100
FULL_CARD = 1 << 15  # threads: about eight warps on each


def power_below(n: int) -> int:
    """The largest power of two up to `n`, and at least 1."""
    return 1 << max(0, n.bit_length() - 1)


def unroll_for(items: int, most: int) -> int:
    """The largest power of two up to `most` that still leaves a card's worth of threads for `items`."""
    return min(most, power_below(items // FULL_CARD))
