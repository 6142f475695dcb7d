"""How much work a thread can take while a large GPU stays full."""

FULL_CARD = 132 * 256  # threads: eight warps on each SM of an H100


def unroll_for(items: int, most: int) -> int:
    """The largest power of two up to `most` that still leaves a card's worth of threads for `items`."""
    return min(most, 1 << max(0, (items // FULL_CARD).bit_length() - 1))
